"""Settings come from flags, then the environment, then the data directory's `env` file."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path

from roadie.errors import UsageError
from roadie.service import paths

SECRETS = (
    "ROADIE_BOT_TOKEN",
    "ROADIE_SLACK_BOT_TOKEN",
    "ROADIE_SLACK_APP_TOKEN",
    "ROADIE_TELEGRAM_BOT_TOKEN",
    "ROADIE_IRC_PASSWORD",
    "ROADIE_GITHUB_TOKEN",
    "ROADIE_SERVICE_TOKEN",
    "ROADIE_SECRET_KEY",
)
NUMBERS = (
    "ROADIE_CATCH_UP_AGE",
    "ROADIE_IDLE_TIMEOUT",
    "ROADIE_NOTIFY_AFTER",
    "ROADIE_PI_HANG_TIMEOUT",
    "ROADIE_PI_SESSIONS_PER_HOST",
    "ROADIE_PLUGIN_TIMEOUT",
    "ROADIE_SHELL_TIMEOUT",
    "ROADIE_VOICE_LONGEST",
    "ROADIE_VOICE_TIMEOUT",
)
CHOICES = {
    "ROADIE_CREDENTIALS": ("global", "per-person", "per-person-fallback"),
    "ROADIE_THREAD_BILLING": ("owner", "speaker"),
}
"""The first of each is the default."""
LONGEST_SECRET = 4096
_OTHERS_SECRETS = re.compile(r"(_KEY|_TOKEN|_SECRET|_PASSWORD)$")
_NOT_FOR_AGENTS = re.compile(r"ROADIE_|NOTIFY_SOCKET$|WATCHDOG_|CREDENTIALS_DIRECTORY$")
_SWITCH = {**dict.fromkeys(("1", "true", "yes", "on"), True), **dict.fromkeys(("0", "false", "no", "off"), False)}


class Settings:
    def __init__(self, data_dir: str | None = None, flags: Mapping[str, str | None] | None = None) -> None:
        """`flags` are given under the names of the variables that they override."""
        self.data_dir = Path(paths.data_dir(data_dir))
        self._flags = flags
        self.variables: dict[str, str] = {}
        self._secrets: set[str] = set()
        for layer in (_read_env_file(self.data_dir / paths.ENV), os.environ, flags or {}):
            found = with_secret_files({name: value for name, value in layer.items() if value})
            self._secrets |= {value.strip() for name, value in found.items() if _OTHERS_SECRETS.search(name)}
            self.variables |= found

    def read_again(self) -> "Settings":
        return Settings(str(self.data_dir), self._flags)

    def check(self) -> None:
        """Raise now for what would otherwise be found only after the running service has been stopped."""
        port(self.text("ROADIE_LOCK_PORT"))
        self.switch("ROADIE_RESUME_INTERRUPTED", True)
        self.switch("ROADIE_TITLES", True)
        for name in NUMBERS:
            self.number(name, 1)
        for name in CHOICES:
            self.choice(name)

    def text(self, name: str, default: str = "") -> str:
        return self.variables.get(name, default).strip()

    def require(self, name: str, purpose: str) -> str:
        if not (value := self.text(name)):
            raise UsageError(f"{name} is not set, and {purpose} needs it. Set it, or {name}_FILE.")
        return value

    def number(self, name: str, default: float) -> float:
        try:
            value = float(self.text(name) or default)
        except ValueError:
            value = 0
        if not 0 < value < math.inf:
            raise UsageError(f"{name} must be a number above zero, not {self.text(name)!r}.")
        return value

    def switch(self, name: str, default: bool) -> bool:
        if (text := self.text(name).lower()) and text not in _SWITCH:
            raise UsageError(f"{name} must be 1 or 0, not {self.text(name)!r}.")
        return _SWITCH.get(text, default)

    def choice(self, name: str) -> str:
        *others, last = values = CHOICES[name]
        if (value := self.text(name).lower() or values[0]) not in values:
            raise UsageError(f"{name} must be {', '.join(others)} or {last}, not {self.text(name)!r}.")
        return value

    def path(self, name: str) -> Path | None:
        return Path(os.path.abspath(os.path.expanduser(text))) if (text := self.text(name)) else None

    @property
    def port(self) -> int:
        """The endpoint's port; 0 if there is to be no endpoint."""
        return port(self.text("ROADIE_LOCK_PORT"))

    @property
    def channel_file(self) -> Path:
        return self.path("ROADIE_CHANNELS_CONFIG") or self.data_dir / paths.CHANNELS

    @property
    def plugins(self) -> list[str]:
        text = self.variables.get("ROADIE_PLUGINS", "")
        return list(dict.fromkeys(filter(None, map(str.strip, text.split("\n" if "\n" in text else ",")))))

    @property
    def has_personal_credentials(self) -> bool:
        return self.choice("ROADIE_CREDENTIALS") != "global"

    @property
    def secrets(self) -> set[str]:
        """What must never be shown: our own tokens, and the keys that agents are given."""
        return self._secrets

    def agent_environment(self) -> dict[str, str]:
        """Everything but Roadie's own variables and secrets, with `roadie` reachable from tool shells."""
        ours = {self.text(name) for name in SECRETS} - {""}
        environment = {
            name: value
            for name, value in self.variables.items()
            if not _NOT_FOR_AGENTS.match(name) and not any(secret in value for secret in ours)
        }
        path = os.pathsep.join([str(self.data_dir / paths.BIN), environment.get("PATH", os.defpath)])
        return environment | {"PATH": path, "ROADIE_DATA_DIR": str(self.data_dir)}


def port(text: str) -> int:
    if (text := text.strip()) and not (re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise UsageError(f"ROADIE_LOCK_PORT must be a port from 1 to 65535, not {text!r}.")
    return int(text or 0)


def _read_env_file(path: Path) -> Mapping[str, str | None]:
    try:
        if not path.exists():
            return {}
        from dotenv import dotenv_values

        values = dotenv_values(path, interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    return {name.upper() if name.upper().startswith("ROADIE_") else name: value for name, value in values.items()}


def _read_secret(path: str) -> str:
    with open(os.path.expanduser(path.strip()), encoding="utf-8-sig") as file:
        return file.read(LONGEST_SECRET + 1).strip()


def with_secret_files(variables: dict[str, str]) -> dict[str, str]:
    for name in SECRETS:
        if path := variables.get(f"{name}_FILE"):
            if name in variables:
                raise UsageError(f"Both {name} and {name}_FILE are set. Keep one of them.")
            try:
                variables[name] = _read_secret(path)
            except (OSError, UnicodeDecodeError) as error:
                raise UsageError(
                    f"{name}_FILE: cannot read {path}: {getattr(error, 'strerror', 'not text')}."
                ) from None
            if not variables[name]:
                raise UsageError(f"{name}_FILE: {path} is empty.")
        if not re.fullmatch(rf"[!-~]{{0,{LONGEST_SECRET}}}", variables.get(name, "").strip()):
            raise UsageError(f"{name} has spaces or other characters that no token has. Copy it again.")
    return variables
