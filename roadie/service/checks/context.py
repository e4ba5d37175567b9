"""Check what the host adds to prompts and shells. The context provider is looked for, and not run."""

from collections.abc import Iterator

from roadie.errors import UsageError
from roadie.features import context_provider, prompt_config, shell_env
from roadie.findings import Finding, from_error, ok
from roadie.service.settings import Settings

READERS = {
    "prompt file": prompt_config.configured,
    "context provider": context_provider.configured,
    "shell variables": shell_env.configured,
}


def require(settings: Settings) -> None:
    for read in READERS.values():
        read(settings)


def check(settings: Settings) -> Iterator[Finding]:
    for name, read in READERS.items():
        try:
            if found := read(settings):
                yield ok(name, str(found))
        except UsageError as error:
            yield from_error(name, error, "Correct it; the service does not start until then.")
