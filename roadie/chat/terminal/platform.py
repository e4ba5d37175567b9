"""The service's side of `roadie chat`. Clients are sent the newest state of each message, under a stable id."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import gevent
from gevent.event import Event

from roadie.chat.lanes import Lanes
from roadie.chat.platform import Abilities, Listener, Platform, Refused, Unavailable
from roadie.chat.types import Actor, Channel, CommandHint, Content, Incoming, Interaction, Place

Json = dict[str, Any]
RETURN_PATIENCE_S = 60  # Clients reconnect by themselves after a restart.


class Terminal(Platform):
    id = "terminal"
    abilities = Abilities(
        text_limit=32_000, full_markdown=True, most_parts=None, edit_interval_s=0.05, progress_per_s=1000
    )

    def __init__(self) -> None:
        super().__init__()
        self._clients: dict[Place, Callable[[Json], None]] = {}
        self._lanes = Lanes()
        self._listener: Listener
        self._started_at = time.monotonic()

    def run(self, listener: Listener, commands: Sequence[CommandHint]) -> None:
        self._listener = listener
        self.trouble = ""
        self.ready.set()
        try:
            Event().wait()
        finally:
            self._lanes.close()

    @contextlib.contextmanager
    def attached(self, place: Place, send: Callable[[Json], None]) -> Iterator[None]:
        self._clients[place] = send
        try:
            yield
        finally:
            if self._clients.get(place) is send:
                del self._clients[place]

    def hear(self, place: Place, actor: Actor, record: Json) -> None:
        if record.get("type") == "say":
            incoming = Incoming(record["id"], place, actor, record["text"], time.time(), mentions_bot=True)
            stored = partial(self._send_if_there, place, {"type": "stored", "id": incoming.id})
            self._lanes.run(str(place), partial(self._listener.message, incoming, stored))
        elif record.get("type") == "click":
            name, _, argument = record["action"].partition(":")
            gevent.spawn(self._listener.click, Interaction(place, actor, name, argument, partial(self._reply, place)))

    def after_input(self, place: Place, job: Callable[[], Any]) -> None:
        """Run a job once all that the client has said so far has been taken in."""
        self._lanes.run(str(place), job)

    def channel(self, channel_id: str) -> Channel:
        return Channel(channel_id, directory=channel_id)

    def post(self, place: Place, key: str, content: Content) -> str:
        self.edit(place, key, content)
        return key

    def edit(self, place: Place, message_id: str, content: Content) -> None:
        self._send(place, {"type": "message", "id": message_id, **asdict(content)})

    def delete(self, place: Place, message_id: str) -> None:
        self._send(place, {"type": "delete", "id": message_id})

    def mark(self, place: Place, message_id: str, waiting: bool) -> None:
        self._send(place, {"type": "mark", "id": message_id, "waiting": waiting})

    def _reply(self, place: Place, content: Content) -> None:
        self._send_if_there(place, {"type": "private", "id": f"private/{time.time_ns()}", **asdict(content)})

    def _send(self, place: Place, record: Json) -> None:
        if not self._send_if_there(place, record):
            may_return = time.monotonic() - self._started_at < RETURN_PATIENCE_S
            raise (Unavailable if may_return else Refused)("nobody is at that terminal")

    def _send_if_there(self, place: Place, record: Json) -> bool:
        with contextlib.suppress(OSError, KeyError):
            self._clients[place](record)
            return True
        return False
