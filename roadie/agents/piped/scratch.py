"""Each agent process has a scratch folder, whose path is in the environment of all that it starts.

Agents detach their tool shells without saying so. That path is how those are found, even after Roadie was killed.
"""

import contextlib
import shutil
from collections.abc import Collection
from pathlib import Path

import gevent
import psutil

FOLDER = "scratch"
VARIABLE = "ROADIE_SCRATCH"
MOST_ROUNDS = 10


def clear(folders: Collection[Path]) -> None:
    """Kill what belongs to these folders, and remove them."""
    if folders:
        gevent.get_hub().threadpool.apply(_clear, (folders,))


def _clear(folders: Collection[Path]) -> None:
    names, spared = set(map(str, folders)), {psutil.Process(), *psutil.Process().parents()}
    for _ in range(MOST_ROUNDS):  # A process may have forked just before it died.
        found = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process not in spared and process.environ().get(VARIABLE) in names:
                    found |= {process, *process.children(recursive=True)}
        if not found:
            break
        for process in found:
            with contextlib.suppress(psutil.Error):
                process.kill()
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
