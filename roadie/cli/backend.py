"""Install a coding agent for Roadie's own use.

Usage:
  roadie backend install NAME [--data-dir DIR]

NAME is pi. It is installed from npm into the data directory, and is then
preferred to a pi on PATH. Pi needs Node 22.19 or newer. Roadie takes it from
PATH, else from conda-forge if micromamba or conda is there, else from npm's
node package. Nothing outside the data directory and the installers' own caches
is changed.

Prints the path of the installed program. Run it and type /login to give Pi a
model, or add an account with `roadie credentials`.

Options:
  --data-dir DIR  The service's data directory.

Examples:
  roadie backend install pi
"""

from __future__ import annotations

from pathlib import Path

from roadie.cli._client import note, show
from roadie.errors import UsageError
from roadie.service import catalogue, paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roadie.cli import Arguments


def run(arguments: Arguments) -> None:
    name = arguments["NAME"].lower()
    if name not in catalogue.INSTALLERS:
        raise UsageError(f'There is no backend "{name}". The backends are: {", ".join(catalogue.INSTALLERS)}.')
    paths.make_private(data_dir := paths.data_dir(arguments["--data-dir"]))
    show(str(catalogue.INSTALLERS[name](Path(data_dir), note)))
