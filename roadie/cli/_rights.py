"""Subcommands that change the installation work without the service, but a tool shell must ask it first."""

import os

from roadie.cli._client import ask


def require_admin() -> None:
    # The turn belongs to the service that started this shell, whichever data directory the subcommand names.
    if os.environ.get("ROADIE_TURN_TOKEN"):
        ask({"--data-dir": None}, "require-admin")
