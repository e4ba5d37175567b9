"""List, search and name sessions. Nobody is shown one in a place that they may not use.

With a place, the result is fit to be shown there: it has only sessions that everyone who reads that place could read.
Without one, it has all that the actor may reach, and is for their eyes alone.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from peewee import SqliteDatabase, Tuple

from roadie.chat.types import Actor, Place
from roadie.errors import UsageError
from roadie.plugin import Roadie
from roadie.redaction import well_formed
from roadie.store.models import Line, Session
from roadie.store.search import newest_matches
from roadie.wording import code, one_line

MOST_LISTED = 15
LONGEST_QUERY = 500
EXCERPT_LENGTH = 140


@dataclass(frozen=True, slots=True)
class Hit:
    session: Session
    speaker: str
    excerpt: str


def may_show(roadie: Roadie, session: Session, place: Place) -> bool:
    """Whether a place's audience is the session's own. Who can read another channel is not ours to know."""
    if session.place == place:
        return True
    theirs, ours = roadie.gate.policy(session.place), roadie.gate.policy(place)
    is_beside = session.place.parent == place.parent and not session.is_private
    return bool(is_beside and theirs and ours and theirs.who == ours.who)


def recent(
    roadie: Roadie,
    actor: Actor,
    place: Place | None,
    most: int = MOST_LISTED,
    with_archived: bool = False,
    with_subagents: bool = False,
) -> list[Session]:
    query = _within(_channels(roadie, actor, place), with_subagents)
    query = query if with_archived else query.where(~Session.is_archived)
    return _reachable(roadie, actor, place, most, lambda limit, reader: list(query.limit(limit).execute(reader)))


def find(roadie: Roadie, actor: Actor, place: Place | None, prefix: str) -> Session:
    """The one session whose id starts like this. One that is out of reach is as good as missing."""
    prefix = one_line(prefix, 40).strip("`").lower()
    query = _within(_channels(roadie, actor, place), True).where(Session.id.between(prefix, f"{prefix}~"))
    found = _reachable(roadie, actor, place, 2, lambda limit, reader: list(query.limit(limit).execute(reader)))
    if not (prefix and found):
        raise UsageError(f"There is no session {code(prefix or '?')} here. `sessions` lists them.")
    if len(found) > 1:
        raise UsageError(f"Several sessions start with {code(prefix)}. Give more of the id.")
    return found[0]


def search(
    roadie: Roadie, actor: Actor, place: Place | None, text: str, most: int = MOST_LISTED, with_subagents: bool = False
) -> list[Hit]:
    """The sessions with a message that has all of the words, newest first. No character is an operator."""
    if len(text) > LONGEST_QUERY:
        raise UsageError(f"A search may have at most {LONGEST_QUERY} characters.")
    channels = _channels(roadie, actor, place)
    words = [word for word in well_formed(text).replace("\0", " ").split() if any(map(str.isalnum, word))]
    if not (words and channels):
        return []
    line_ids: dict[str, int] = {}

    def load(limit: int, reader: SqliteDatabase) -> list[Session]:
        line_ids.update(newest_matches(reader, words, channels, with_subagents, limit))
        sessions = Session.select().where(Session.id.in_(list(line_ids))).execute(reader)
        return sorted(sessions, key=lambda session: -line_ids[session.id])

    sessions = _reachable(roadie, actor, place, most, load)
    wanted = Line.select().where(Line.id.in_([line_ids[session.id] for session in sessions]))
    lines = roadie.database.read(lambda reader: {line.session_id: line for line in wanted.execute(reader)})
    redact = roadie.workshop.redact
    return [Hit(it, lines[it.id].speaker, _excerpt(redact(lines[it.id].text), words)) for it in sessions]


def _channels(roadie: Roadie, actor: Actor, place: Place | None) -> list[Place]:
    if place:
        return [roadie.gate.check(actor, place).place.parent]
    query = Session.select(Session.platform, Session.channel).distinct().tuples()
    channels = roadie.database.read(lambda reader: [Place(*row) for row in query.execute(reader)])
    return [channel for channel in channels if roadie.gate.admits(actor, channel)]


def _within(channels: list[Place], with_subagents: bool) -> Any:
    names = [(channel.platform, channel.channel) for channel in channels]
    query = Session.select().where(Tuple(Session.platform, Session.channel).in_(names))
    return (query if with_subagents else query.where(Session.parent_id == "")).order_by(Session.active_at.desc())


def _reachable(
    roadie: Roadie, actor: Actor, place: Place | None, most: int, load: Callable[[int, SqliteDatabase], list[Session]]
) -> list[Session]:
    """Load ever more candidates until enough of them pass the gate, which the reading thread may not use."""
    limit = most
    while True:
        loaded = roadie.database.read(partial(load, limit))
        kept = [it for it in loaded if roadie.gate.admits(actor, it.place) and _fits(roadie, actor, it, place)]
        if len(kept) >= most or len(loaded) < limit:
            return kept[:most]
        limit *= 4


def _fits(roadie: Roadie, actor: Actor, session: Session, place: Place | None) -> bool:
    if place:
        return may_show(roadie, session, place)
    return not session.is_private or actor.rank == "host" or actor.person == session.owner.person


def _excerpt(text: str, words: list[str]) -> str:
    found = re.search("|".join(map(re.escape, words)), text, re.IGNORECASE)
    start = max(0, found.start() - EXCERPT_LENGTH // 3) if found else 0
    return "…" * bool(start) + one_line(text[start:], EXCERPT_LENGTH)
