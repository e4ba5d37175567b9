"""Check that each model in use has a stored account in some pool. With such accounts, no agent's login is needed."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing

from roadie.findings import Finding, failed, ok
from roadie.service import paths
from roadie.service.settings import Settings


def check(settings: Settings, models: Collection[str]) -> list[Finding]:
    """Nothing if the agents' own logins pay."""
    try:
        with closing(sqlite3.connect(f"{(settings.data_dir / paths.DATABASE).as_uri()}?mode=ro", uri=True)) as reader:
            accounts = list(reader.execute("SELECT provider, pool FROM account WHERE kind != 'claude-code'"))
            rotations = dict(reader.execute("SELECT 'roadie/' || name, models FROM rotation"))
    except sqlite3.Error:
        return []  # The database has a check of its own.
    providers = {provider for provider, pool in accounts if pool == "shared" or settings.has_personal_credentials}
    named = {model or settings.text("ROADIE_PI_MODEL") for model in models}
    return list(_judge(named, providers, rotations)) if providers else []


def _judge(models: set[str], providers: set[str], rotations: dict[str, str]) -> Iterator[Finding]:
    yield ok("credentials", f"pools have accounts for {', '.join(sorted(providers))}")
    for model in sorted(it for it in models if "/" in it):
        behind = json.loads(rotations[model.lower()]) if model.lower() in rotations else [model]
        if not any(it.partition("/")[0].lower() in providers for it in behind):
            cure = "Add an account or a rotation with `roadie credentials`, or choose another model."
            yield failed("credentials", f"no account can pay for {model}", cure)
