"""Reinstall Roadie from where this copy came.

Usage:
  roadie upgrade [--check] [--data-dir DIR]

Runs pip on the git URL, folder or wheel that this copy was installed from, and
never on a package name. An editable git checkout is first fast-forwarded to the
branch it follows. If the new copy does not load, the old one is put back.
Otherwise a service that runs this copy restarts, and interrupted work goes on.

Options:
  --check         Change nothing: load this copy, and print its version and source.
  --data-dir DIR  The service's data directory.

Environment:
  ROADIE_MANAGED  With 1, the host owns the installation: Roadie refuses, or has the host upgrade it.

Examples:
  roadie upgrade
  sudo /opt/roadie/bin/roadie upgrade --data-dir /var/lib/roadie/.roadie
"""

from __future__ import annotations

import contextlib
import signal

from roadie.cli._client import ask, note, show
from roadie.cli._rights import require_admin
from roadie.errors import NotRunning, RoadieError, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roadie.cli import Arguments


def run(arguments: Arguments) -> None:
    from roadie import installation
    from roadie.service.settings import Settings

    if arguments["--check"]:
        _load_service()
        show(str(installation.Installation.find()))
        return
    require_admin()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that half-done work is taken back.
    with contextlib.suppress(NotRunning):
        if from_host := ask(arguments, "before-upgrade"):
            show(from_host)
            return
    if Settings(arguments["--data-dir"]).switch("ROADIE_MANAGED", False):
        raise UsageError(installation.MANAGED)
    note(f"Upgrading {installation.Installation.find()}…")
    show(f"Installed {installation.upgrade()}")
    with contextlib.suppress(NotRunning):
        restarts = ask(arguments, "after-upgrade", package=str(installation.PACKAGE))["restarts"]
        note("The service is restarting." if restarts else "The service runs another copy, and goes on as it was.")


def _load_service() -> None:
    import importlib
    import pkgutil

    try:
        importlib.import_module("roadie.service.process")
        commands = importlib.import_module("roadie.commands")
        for module in pkgutil.iter_modules(commands.__path__, "roadie.commands."):
            importlib.import_module(module.name)
    except Exception as error:
        raise RoadieError(f"{type(error).__name__}: {error}") from None
