"""Send a prompt that was not written in chat."""

import secrets
from collections.abc import Callable

from roadie import limits
from roadie.access.capabilities import Capability
from roadie.access.gate import Grant
from roadie.chat.types import Attachment, Content, Place
from roadie.errors import NotRunning, RoadieError, UsageError
from roadie.operations import needs
from roadie.plugin import Roadie
from roadie.redaction import well_formed
from roadie.sessions.inbox import Arrival
from roadie.sessions.registry import Submission
from roadie.store.models import Kind, Message, Outcome, Session
from roadie.wording import clip

ECHO_LENGTH = 1200


@needs(Capability.SESSIONS)
def send(
    roadie: Roadie,
    grant: Grant,
    prompt: str,
    key: str = "",
    files: tuple[Attachment, ...] = (),
    kind: Kind = Kind.PROMPT,
    chat_id: str = "",
    set_up: Callable[[Session], None] | None = None,
) -> Message:
    """Start a session in a channel, or continue one in a thread. Repeating a key changes nothing.

    With the `chat_id` of a typed command that it comes from, the prompt is not shown again.
    """
    limits.check_prompt(prompt)
    limits.check_files([file.size for file in files])
    if not (prompt := well_formed(prompt).strip()) and kind != Kind.COMPACT:
        raise UsageError("The prompt is empty.")
    arrival = Arrival("send", key or secrets.token_hex(8), grant.place, grant.actor, prompt, chat_id, files, kind)
    note = " · ".join([f"Sent by {grant.actor.name}", *(file.name for file in files)])
    echo = Content(clip(roadie.workshop.redact(prompt), ECHO_LENGTH), note)
    message = roadie.sessions.submit(Submission(arrival, grant, echo=None if chat_id else echo, set_up=set_up))
    assert message
    if message.outcome == Outcome.REFUSED:
        raise RoadieError(message.answer)
    return message


def find_channel(roadie: Roadie, name: str) -> Place:
    """A channel by its id, or by `platform:id`."""
    platform_id, _, channel_id = name.rpartition(":")
    platforms = [platform for platform in roadie.platforms.values() if platform_id.lower() in ("", platform.id)]
    for platform in platforms:
        if any(channel.id == channel_id for channel in platform.channels({channel_id})):
            return Place(platform.id, channel_id)
    if connecting := [platform.id for platform in platforms if not platform.ready.is_set()]:
        raise NotRunning(f"Roadie is not connected to {' or '.join(connecting)} yet.")
    connected = ", ".join(platform for platform in roadie.platforms if platform != "terminal") or "no chat platform"
    raise UsageError(f"There is no channel {name} on {connected}. Give the id of a channel that the bot is in.")


def find_thread(roadie: Roadie, name: str) -> Place:
    """A thread that has or had a session, by its id or by `platform:id`."""
    platform_id, _, thread_id = name.rpartition(":")
    rows = Session.select().where((Session.thread == thread_id) & (Session.thread != ""))
    found: set[Place] = {session.place for session in roadie.database.run(lambda: list(rows))}
    places = [place for place in found if platform_id.lower() in ("", place.platform)]
    if len(places) != 1:
        raise UsageError(f"{name} names several threads." if places else f"Roadie knows no thread {name}.")
    if (platform := roadie.platforms.get(places[0].platform)) and not platform.ready.is_set():
        raise NotRunning(f"Roadie is not connected to {platform.id} yet.")
    return places[0]
