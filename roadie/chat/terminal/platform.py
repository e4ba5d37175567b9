"""The service's side of `roadie chat`. Clients are sent the newest state of each message, under a stable id."""

import contextlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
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
_LEADING_ELSEWHERE = ("fork", "resume")  # What is typed after these choices belongs to another session.
_PATH = re.compile(r"""'[^']+'|"[^"]+"|\S+""")


@dataclass(eq=False)
class Client:
    send: Callable[[Json], None]
    places: list[Place]
    """The threads that it has been in. It speaks in the last, and still hears what is finished in the others."""
    offers: dict[str, Place] = field(default_factory=dict)
    """The thread that each button or menu was shown in."""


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
        self._clients: dict[Place, Client] = {}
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
    def attached(self, place: Place, send: Callable[[Json], None]) -> Iterator[Client]:
        client = self._clients[place] = Client(send, [place])
        try:
            yield client
        finally:
            for visited in client.places:
                if self._clients.get(visited) is client:
                    del self._clients[visited]

    def hear(self, client: Client, actor: Actor, record: Json) -> None:
        if record.get("type") == "say":
            self.after_input(client, partial(self._take_in, client, actor, record))
        elif record.get("type") in ("click", "fill"):
            place = client.offers.get(record["action"], client.places[-1])
            name, _, argument = record["action"].partition(":")
            values = tuple(map(str, record.get("values", ())))
            interaction = Interaction(place, actor, name, argument, partial(self._reply, place), values)
            handle = partial(self._listener.click if record["type"] == "click" else self._fill, interaction)
            if name in _LEADING_ELSEWHERE:
                self.after_input(client, handle)
            else:
                gevent.spawn(handle)

    def fetch(self, attachment: Attachment, file: BinaryIO) -> None:
        if not os.path.isfile(attachment.source):
            raise Refused("there is no such file")
        with open(attachment.source, "rb") as source:
            gevent.get_hub().threadpool.apply(shutil.copyfileobj, (source, file))

    def after_input(self, client: Client, job: Callable[[], Any]) -> None:
        """Run a job once all that the client has said so far has been taken in."""
        self._lanes.run(str(client.places[0]), job)

    def channel(self, channel_id: str) -> Channel:
        return Channel(channel_id, directory=channel_id)

    def new_thread(self, place: Place) -> Place:
        return replace(place, thread=secrets.token_hex(6))

    def lead(self, place: Place, thread: Place) -> None:
        if client := self._clients.get(place):
            client.places.append(thread)
            self._clients[thread] = client
            self._send_if_there(thread, {"type": "moved", "thread": thread.thread})

    def is_attended(self, place: Place) -> bool:
        return place in self._clients

    def link(self, place: Place) -> str:
        return f"thread {place.thread[:6]}"

    def post(self, place: Place, key: str, content: Content) -> str:
        self.edit(place, key, content)
        return key

    def edit(self, place: Place, message_id: str, content: Content) -> None:
        if (client := self._clients.get(place)) and place != client.places[-1]:
            if any(button.action.startswith("stop:") for button in content.buttons):
                return  # Two answers cannot stream on one screen.
            content = replace(content, note=" · ".join(filter(None, [f"In {self.link(place)}", content.note])))
        self._note_offers(place, content)
        self._send(place, {"type": "message", "id": message_id, **asdict(content)})

    def delete(self, place: Place, message_id: str) -> None:
        self._send(place, {"type": "delete", "id": message_id})

    def mark(self, place: Place, message_id: str, waiting: bool) -> None:
        self._send(place, {"type": "mark", "id": message_id, "waiting": waiting})

    def _take_in(self, client: Client, actor: Actor, record: Json) -> None:
        place = client.places[-1]
        files = _local_files(place, record.get("files", ()))
        incoming = Incoming(record["id"], place, actor, record["text"], time.time(), True, files)
        self._listener.message(incoming, partial(self._send_if_there, place, {"type": "stored", "id": incoming.id}))

    def _note_offers(self, place: Place, content: Content) -> None:
        if client := self._clients.get(place):
            client.offers |= {offer.action: place for offer in (*content.buttons, content.menu) if offer}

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
            self._clients[place].send(record)
            return True
        return False


def _local_files(place: Place, paths: Iterable[str]) -> tuple[Attachment, ...]:
    whole = [os.path.join(place.channel, os.path.expanduser(path)) for path in paths]
    return tuple(
        Attachment(os.path.basename(path), os.path.getsize(path) if os.path.isfile(path) else 0, source=path)
        for path in whole
    )
