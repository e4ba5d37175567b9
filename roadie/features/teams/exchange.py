"""Carry what is said to the teammates who hear it, and what they say to chat.

Speech is stored together with its post, and then routed. What a crash leaves unrouted is routed at the next start.
"""

import logging
import operator
import time
from collections import Counter, defaultdict
from dataclasses import replace
from datetime import date
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from gevent.queue import Queue

from roadie import limits
from roadie.chat.types import Actor, Content, Incoming, Place, Presence
from roadie.commands._parsing import parse
from roadie.errors import RoadieError
from roadie.features._listings import NOWHERE
from roadie.features.teams import words
from roadie.features.teams.rooms import spot
from roadie.features.teams.spending import USED_UP
from roadie.operations import finding
from roadie.redaction import well_formed
from roadie.sessions import attachments
from roadie.sessions.inbox import Arrival, Settled
from roadie.sessions.registry import Submission
from roadie.store.database import StorageFailure
from roadie.store.models import Kind, Outcome, Session, Speech, Teammate

if TYPE_CHECKING:
    from roadie.features.teams.team import Team

log = logging.getLogger(__name__)

CONTEXT_LINES = 50
RANKS_HOLD_S = 60
RUNAWAY = (
    f"That is {limits.BOT_MESSAGES_IN_A_ROW} messages between teammates in a row. They wait until a person writes here."
)


class Exchange:
    def __init__(self, team: "Team") -> None:
        self._team = team
        self._roadie = roadie = team.roadie
        self._unrouted: dict[str, Queue[Speech]] = {}
        self._streaks: defaultdict[Place, Counter[frozenset[str]]] = defaultdict(Counter)
        """Wake-ups since a person last wrote in a place: in the open, and directly between each two teammates."""
        self._spoke_in: defaultdict[str, set[Place]] = defaultdict(set)
        self._looked_up_at: dict[str, float] = {}
        roadie.add_filter("claimed", self._hear)
        roadie.add_action("presence", self._notice)
        roadie.add_action("settled", self._report)
        for speech in sorted(roadie.database.run(partial(Speech.having, is_routed=False)), key=lambda it: it.id):
            self._route_soon(speech)

    # These three run inside a transaction. A key that has been used does nothing.

    def speak(self, mate: Teammate, place: Place, key: str, text: str, actor: Actor) -> str:
        """Post in a teammate's name. Returns what came of it, in words for its model."""
        outbox, place = self._roadie.outbox, spot(place)
        outbox.add(*outbox.compose(place, Content(text, speaker=mate.id), f"speech/{key}"))
        self._spoke_in[mate.id].add(place)
        if self._roadie.platforms[place.platform].channel(place.channel).is_direct:
            return "Sent."
        names = words.addressed(text, {it.id for it in self._team.within_call(place)} - {mate.id})
        woken = self._within_limit(place, frozenset(), names)
        self._store(key, place, "teammate", mate.id, actor, text, addressees=woken)
        return RUNAWAY if names and not woken else f"Posted. It wakes {', '.join(woken) or 'nobody'}."

    def whisper(
        self, mate: Teammate, other: Teammate, key: str, text: str, actor: Actor, kind: str = "teammate"
    ) -> str:
        home, names = mate.place.parent, [other.id]
        woken = names if kind == "request" else self._within_limit(home, frozenset([mate.id, other.id]), names)
        self._store(key, home, kind, mate.id, actor, text, addressees=woken, is_direct=True)
        return "Sent." if woken else RUNAWAY

    def announce(self, place: Place, key: str, text: str, actor: Actor, wakes: bool, source: str = "GitHub") -> None:
        """Something from outside. Names in it address nobody."""
        self._roadie.outbox.add(*self._roadie.outbox.compose(place, text, f"speech/{key}"))
        names = [mate.id for mate in self._team.listening(place)] if wakes else []
        self._store(key, spot(place), "event", source, actor, text, addressees=names)

    def history(self, places: list[Place], after: int = 0, before: float = float("inf")) -> list[Speech]:
        """Inside a transaction: the latest, oldest first."""
        if not places:
            return []
        there = reduce(operator.or_, map(Speech.at, places)) & ~Speech.is_direct
        found = Speech.select().where(there & (Speech.id > after) & (Speech.id < min(before, 1 << 62)))
        return list(found.order_by(Speech.id.desc()).limit(CONTEXT_LINES))[::-1]

    def _store(self, key: str, place: Place, kind: str, speaker: str, actor: Actor, text: str, **more: Any) -> None:
        if not Speech.one(key=key):
            said = {"kind": kind, "speaker": speaker, "actor": actor, "text": self._roadie.workshop.redact(text)}
            speech = Speech.add(key=key, is_routed=not more.get("addressees"), **Speech.columns(place), **said, **more)
            self._roadie.database.after_commit(partial(self._route_soon, speech))

    def _within_limit(self, place: Place, pair: frozenset[str], names: list[str]) -> list[str]:
        streaks = self._streaks[place]
        streaks[pair] += bool(names)
        if names and streaks[pair] == limits.BOT_MESSAGES_IN_A_ROW + 1:
            self._roadie.outbox.add(*self._roadie.outbox.compose(place, f"⚠️ {RUNAWAY}"))
        return names if streaks[pair] <= limits.BOT_MESSAGES_IN_A_ROW else []

    def _hear(self, is_claimed: bool, incoming: Incoming) -> bool:
        """Only those who may use Roadie are heard. What addresses nobody goes its usual way too, except in a room."""
        roadie, team, place, actor = self._roadie, self._team, spot(incoming.place), incoming.actor
        is_direct = roadie.platforms[place.platform].channel(place.channel).is_direct
        near = (
            [it for it in team.mates.values() if it.platform == place.platform]
            if is_direct
            else team.within_call(place)
        )
        text = well_formed(incoming.text).strip()
        if is_claimed or not near or (not incoming.addressee and parse(text, roadie.commands.get)):
            return is_claimed
        known = {mate.id for mate in near}
        names = [*known & {incoming.addressee}] or words.addressed(text, known)
        if not (names or team.listening(place)):
            return False
        if not roadie.gate.admits(actor, team.mates[names[0]].place if is_direct else place):
            return bool(incoming.addressee)
        try:
            limits.check_prompt(text)
            attachments.check(incoming.files)
        except RoadieError:
            return False  # The usual way refuses it, and says why.
        if time.time() - incoming.sent_at > roadie.workshop.options.number("ROADIE_CATCH_UP_AGE", 3600):
            return False
        is_ours = bool(names) or (place in team.rooms and not incoming.mentions_bot)
        arrival = Arrival(place.platform, incoming.key, incoming.place, actor)
        files = attachments.assign_paths(incoming.files, roadie.workshop.data_dir) if names else ()

        def store() -> None:
            if roadie.workshop.inbox.earlier_copy(arrival):
                return
            if not actor.is_bot:
                self._streaks.pop(place, None)
            more = {"files": files, "chat_id": incoming.id, "is_direct": is_direct, "said_at": incoming.sent_at}
            self._store(
                f"{place.platform}/{incoming.key}", place, "person", actor.name, actor, text, addressees=names, **more
            )
            if is_ours:
                roadie.workshop.inbox.note(arrival, Outcome.COMPLETED)

        stored = roadie.database.soon(store)
        return is_ours and stored.outcome() is None

    def _notice(self, presence: Presence) -> None:
        place, nobody = spot(presence.place), Actor(presence.place.platform, "", "")
        if self._team.listening(place):
            key, text = f"presence/{time.time_ns()}", "joined" if presence.has_joined else "left"
            self._roadie.database.soon(partial(self._store, key, place, "presence", presence.name, nobody, text))

    def _route_soon(self, speech: Speech) -> None:
        """One greenlet for each platform keeps the order."""
        if speech.is_routed or speech.platform not in self._roadie.platforms:
            return
        if speech.platform not in self._unrouted:
            self._unrouted[speech.platform] = Queue()
            self._roadie.workshop.chores.run(NOWHERE, partial(self._route, speech.platform))
        self._unrouted[speech.platform].put(speech)

    def _route(self, platform: str) -> None:
        self._roadie.platforms[platform].ready.wait()
        for speech in self._unrouted[platform]:
            for name in speech.addressees:
                try:
                    self._wake(self._team.named(name), speech)
                except StorageFailure:
                    return
                except Exception as error:
                    if speech.kind == "event" and name not in (it.id for it in self._team.listening(speech.place)):
                        continue  # It has left meanwhile.
                    if not isinstance(error, RoadieError):
                        log.exception("could not wake %s", name)
                    self._roadie.outbox.say(
                        speech.place, f"⚠️ {name} did not get that. {error}", f"unheard/{speech.id}/{name}"
                    )
            self._roadie.database.soon(partial(speech.change, is_routed=True))

    def _wake(self, mate: Teammate, speech: Speech) -> None:
        roadie, team = self._roadie, self._team
        self._look_up_creator(mate)
        actor = replace(speech.actor, name=speech.speaker)
        grant = roadie.gate.check(actor, mate.place)
        meanwhile = []
        if speech.id > mate.heard_until + 1:
            heard = roadie.database.run(partial(self.history, team.places_of(mate), mate.heard_until, speech.id))
            meanwhile = [it for it in heard if (it.kind, it.speaker) != ("teammate", mate.id)]
        origin = mate.place if speech.is_direct and speech.kind != "person" else speech.place
        text = words.prompt(speech, meanwhile, team.rooms.label)
        arrival = Arrival("team", f"{speech.key}/{mate.id}", origin, actor, text, speech.chat_id, speech.files)
        # A turn's answer goes to where its messages came from, so only a person in that same place may join one.
        live = roadie.sessions.live.get(mate.session_id)
        joins = live and live.turn and not live.waiting and all(it.place == origin for it in live.turn.messages)
        arrival = replace(arrival, kind=Kind.PROMPT if joins and speech.kind == "person" else Kind.QUEUED)
        mate.heard_until = until = max(mate.heard_until, speech.id)
        message = roadie.sessions.submit(
            Submission(arrival, grant, False, set_up=lambda _: mate.change(heard_until=until))
        )
        if not message or message.outcome == Outcome.IGNORED:
            raise RoadieError("Its session has been left behind. Shut it down, and spawn it again.")
        if message.outcome == Outcome.REFUSED and message.answer:
            raise RoadieError(message.answer)

    def _look_up_creator(self, mate: Teammate) -> None:
        if time.monotonic() - self._looked_up_at.get(mate.id, -RANKS_HOLD_S) < RANKS_HOLD_S:
            return
        creator = finding.as_of_now(self._roadie, mate.creator, mate.place.parent)
        self._looked_up_at[mate.id] = time.monotonic()
        if creator != mate.creator:
            mate.creator = creator
            self._roadie.database.soon(partial(mate.change, creator=creator))
            self._roadie.database.soon(partial(Session(id=mate.session_id).change, owner=creator))
            if live := self._roadie.sessions.live.get(mate.session_id):
                live.session.owner = creator

    def _report(self, settled: Settled) -> None:
        """Inside the transaction: a turn's outcome goes to where it was asked for."""
        if not (mate := self._team.teammate_of(settled.messages[0].session_id)):
            return
        outbox, outcome, text = self._roadie.outbox, settled.settlement.outcome, settled.settlement.answer
        spoke_in, is_completed = self._spoke_in.pop(mate.id, set()), outcome == Outcome.COMPLETED
        weakest = next((it.actor for it in settled.messages if it.actor.person != mate.creator.person), mate.creator)
        for message in {it.place: it for it in settled.messages}.values():
            place, key = message.place, f"answer/{message.id}"
            if not (is_completed or mate.places or message.chat_id):
                continue  # It has been shut down, and no person is waiting.
            if not is_completed:
                # A runaway is told of once. A person who asks is told each time.
                key = f"team-budget/{date.today()}" if text == USED_UP and not message.chat_id else key
                notice = Content(text if text.startswith("⚠️") else f"⚠️ {text}", speaker=mate.id)
                outbox.add(*outbox.compose(place.parent if place.is_backstage else place, notice, key))
            elif not place.is_backstage and place not in spoke_in and (text or message.chat_id):
                self.speak(mate, place, key, text or "Done.", weakest)
        self._spoke_in.pop(mate.id, None)
