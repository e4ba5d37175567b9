"""Save conversations and settings to one archive.

Usage:
  roadie backup [FILE] [--secrets] [--data-dir DIR]

Saves the database, Pi's session files, the files people sent, the channel file,
and the data directory's team.yaml, agent definitions and notes. The service may
keep running. Projects, the other agents' sessions and all agents' own logins
are not saved.

FILE must not exist yet. If it is a folder, or left out, the archive is named
for the time and goes in that folder, or in the current one. Only you can read
it. Prints its path.

Options:
  --secrets       Also save `env`, with its tokens, and `secret.key`, which opens stored credentials.
  --data-dir DIR  The service's data directory.

Examples:
  roadie backup /srv/backups
  roadie backup --secrets move.tar.gz
"""

from __future__ import annotations

import os
import signal
import time
from pathlib import Path

from roadie.cli._client import note, show
from roadie.cli._configuring import file_in_use
from roadie.errors import UsageError
from roadie.service import paths
from roadie.wording import count

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roadie.cli import Arguments


def run(arguments: Arguments) -> None:
    from roadie.cli._archive import FILES, SECRETS, SESSIONS, TEAM, packing

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that half-done work is taken back.
    data_dir = Path(paths.data_dir(arguments["--data-dir"]))
    if not os.path.exists(data_dir / paths.DATABASE):
        raise UsageError(f"There is nothing to back up: {data_dir} has no {paths.DATABASE} that you can read.")
    target = _target(arguments["FILE"] or ".", data_dir / FILES)
    secrets = {name: data_dir / name for name in SECRETS if arguments["--secrets"]}
    saved = packing.pack(data_dir, {paths.CHANNELS: file_in_use(arguments), TEAM: data_dir / TEAM, **secrets}, target)
    note(
        f"Saved the database, {count(saved[SESSIONS], 'agent session')}, {count(saved[FILES], 'file')}, "
        f"{'the' if saved[paths.CHANNELS] else 'no'} channel file and "
        f"{'the' if saved.keys() & secrets else 'no'} secrets."
    )
    show(str(target))


def _target(name: str, saved_folder: Path) -> Path:
    target = Path(os.path.realpath(os.path.expanduser(name)))
    if os.path.isdir(target) or name.endswith("/"):
        target /= time.strftime("roadie-%Y%m%d-%H%M%S.tar.gz")
    if os.path.lexists(target):
        raise UsageError(f"{target} exists already. Name another file, or a folder.")
    if not os.path.isdir(target.parent):
        raise UsageError(f"There is no folder {target.parent}.")
    if target.is_relative_to(saved_folder):
        raise UsageError(f"A backup cannot go in {saved_folder}, which is part of it.")
    return target
