"""The service's side of `roadie chat`. Clients are sent the newest state of each message, under a stable id."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, BinaryIO

import gevent
from gevent.event import Event

from roadie import limits
from roadie.chat.lanes import Lanes
from roadie.chat.platform import Abilities, Listener, Platform, Refused, Unavailable
from roadie.chat.types import Actor, Attachment, Channel, CommandHint, Content, Incoming, Interaction, Place

Json = dict[str, Any]
RETURN_PATIENCE_S = 60  # Clients reconnect by themselves after a restart.
_PATH = re.compile(r"""'[^']+'|"[^"]+"|\S+""")


class Terminal(Platform):
    id = "terminal"
    abilities = Abilities(
        text_limit=32_000,
        full_markdown=True,
        most_parts=None,
        edit_interval_s=0.05,
        progress_per_s=1000,
        upload_bytes=limits.FILE_BYTES,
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
            files = _local_files(place, record.get("files", ()))
            incoming = Incoming(record["id"], place, actor, record["text"], time.time(), True, files)
            stored = partial(self._send_if_there, place, {"type": "stored", "id": incoming.id})
            self._lanes.run(str(place), partial(self._listener.message, incoming, stored))
        elif record.get("type") in ("click", "fill"):
            name, _, argument = record["action"].partition(":")
            values = tuple(map(str, record.get("values", ())))
            interaction = Interaction(place, actor, name, argument, partial(self._reply, place), values)
            gevent.spawn(self._listener.click if record["type"] == "click" else self._fill, interaction)

    def fetch(self, attachment: Attachment, file: BinaryIO) -> None:
        if not os.path.isfile(attachment.source):
            raise Refused("there is no such file")
        with open(attachment.source, "rb") as source:
            gevent.get_hub().threadpool.apply(shutil.copyfileobj, (source, file))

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

    def _fill(self, interaction: Interaction) -> None:
        """A terminal has no dialogs: the values come with the click, as text or as the paths of files."""
        form = self._listener.form(interaction)
        if isinstance(form, Content):
            interaction.reply(form)
            return
        name, _, argument = form.action.partition(":")
        filled = replace(interaction, name=name, argument=argument)
        if any(field.kind == "files" for field in form.fields):
            paths = [path.strip("'\"") for path in _PATH.findall(" ".join(interaction.values))]
            filled = replace(filled, values=(), files=_local_files(interaction.place, paths))
        self._listener.click(filled)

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


def _local_files(place: Place, paths: Iterable[str]) -> tuple[Attachment, ...]:
    whole = [os.path.join(place.channel, os.path.expanduser(path)) for path in paths]
    return tuple(
        Attachment(os.path.basename(path), os.path.getsize(path) if os.path.isfile(path) else 0, source=path)
        for path in whole
    )
