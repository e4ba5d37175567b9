"""The control socket, through which subcommands reach the service.

A client sends one JSON line, `{"op": …, "token": …, …}`. It gets any number of progress lines and then
`{"result": …}` or `{"error": …, "status": …}`. The data directory's mode keeps other users out.
"""

import contextlib
import getpass
import json
import logging
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gevent.lock import Semaphore
from gevent.pool import Pool
from gevent.server import StreamServer

from roadie import limits
from roadie.chat.types import Actor
from roadie.errors import OWN_FAULT, NotRunning, RoadieError, UsageError
from roadie.plugin import Roadie
from roadie.service import paths

log = logging.getLogger(__name__)
Json = dict[str, Any]

LONGEST_LINE = 8 * limits.PROMPT_BYTES  # JSON may spell one byte with six.


@dataclass(frozen=True)
class Request:
    roadie: Roadie
    actor: Actor
    arguments: Json
    session_id: str = ""
    """The session whose tool shell is asking, if one is."""
    tell: Callable[[Json], None] = lambda progress: None
    more: Iterator[Json] = field(default_factory=lambda: iter(()))
    """Further lines from the client."""


Handler = Callable[[Request], Any]


def host() -> Actor:
    """Whoever can open the data directory."""
    try:
        name = getpass.getuser()
    except (KeyError, OSError):
        name = str(os.getuid())
    return Actor("terminal", name, name, rank="host")


def make_request(roadie: Roadie, arguments: Json, **channel: Any) -> Request:
    if token := arguments.get("token"):
        bearer = roadie.workshop.tokens.bearer(token)
        roadie.gate.check(bearer.actor, roadie.sessions.thread_of(bearer.session_id)).require_member()
        return Request(roadie, bearer.actor, arguments, bearer.session_id, **channel)
    return Request(roadie, host(), arguments, **channel)


def outcome_of(work: Callable[[], Any]) -> Json:
    """The last line of an exchange."""
    try:
        return {"result": work()}
    except RoadieError as error:
        return {"error": str(error), "status": error.status}
    except ConnectionError:
        raise
    except Exception:
        log.exception("a request failed")
        return {"error": OWN_FAULT, "status": RoadieError.status}


class Control:
    def __init__(self, roadie: Roadie, data_dir: Path, handlers: Mapping[str, Handler]) -> None:
        self._roadie = roadie
        self._handlers = handlers
        self._path = data_dir / paths.SOCKET
        self._path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        with paths.Inside(str(data_dir)):
            listener.bind(paths.SOCKET)
        listener.listen(1024)
        self._server = StreamServer(listener, self._serve, spawn=Pool())
        self._server.start()

    def stop(self) -> None:
        self._path.unlink(missing_ok=True)
        self._server.stop(timeout=0.05)

    def _serve(self, connection: socket.socket, _: object) -> None:
        writing = Semaphore()

        def tell(record: Json) -> None:
            with writing:
                connection.sendall(json.dumps(record).encode() + b"\n")

        def handle() -> Any:
            lines = _records(connection)
            if not (arguments := next(lines, None)):
                return None
            if not (handler := self._handlers.get(arguments.get("op", ""))):
                raise NotRunning("The running service does not take this request.")
            return handler(make_request(self._roadie, arguments, tell=tell, more=lines))

        with contextlib.suppress(OSError):
            tell(outcome_of(handle))


def _records(connection: socket.socket) -> Iterator[Json]:
    with connection.makefile("rb") as stream:
        while line := stream.readline(LONGEST_LINE):
            try:
                yield dict(json.loads(line))
            except (ValueError, TypeError):
                raise UsageError("A request must be one JSON object on a line of at most 8 MB.") from None
