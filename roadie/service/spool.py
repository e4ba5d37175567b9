"""Run the sends that were left in the spool folder while the service was down, oldest first."""

import json
import logging
from pathlib import Path

import gevent

from roadie.errors import NotRunning, RoadieError
from roadie.plugin import Roadie
from roadie.service.control import make_request
from roadie.service.handlers import send
from roadie.store.database import StorageFailure

log = logging.getLogger(__name__)
LOOK_EVERY_S = 5


def watch(roadie: Roadie, folder: Path) -> None:
    """A send may also be spooled while a platform is still connecting, so keep looking."""
    folder.mkdir(exist_ok=True)  # It also tells `roadie send` that a service uses this data directory.
    while True:
        for path in sorted(folder.glob("*.json")):
            _submit(roadie, path)
        gevent.sleep(LOOK_EVERY_S)


def _submit(roadie: Roadie, path: Path) -> None:
    try:
        # The key in the file makes this harmless to repeat.
        send.handle(make_request(roadie, json.loads(path.read_bytes())))
        path.unlink(missing_ok=True)
    except (NotRunning, StorageFailure, FileNotFoundError):
        return
    except (RoadieError, ValueError, KeyError) as error:
        kept = path.rename(path.with_suffix(".failed"))
        log.error("a stored send could not run, and is kept as %s: %s", kept, error)
