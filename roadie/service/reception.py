"""Where everything that platforms hear arrives: it is checked, stored, and then run as a command or as a prompt."""

import logging
import time
from collections.abc import Callable
from functools import partial

from roadie import limits
from roadie.access.gate import Denied, Grant
from roadie.chat.platform import Platform
from roadie.chat.types import Content, Incoming, Interaction
from roadie.commands._parsing import parse
from roadie.errors import OWN_FAULT, RoadieError
from roadie.plugin import Call, Handler, Roadie
from roadie.redaction import well_formed
from roadie.service.pairing import Pairings
from roadie.sessions.catch_up import CatchUp
from roadie.sessions.inbox import Arrival, Settlement
from roadie.sessions.registry import Submission
from roadie.store.models import Message, Outcome
from roadie.wording import duration

log = logging.getLogger(__name__)


class Reception:
    def __init__(self, roadie: Roadie, oldest_s: float) -> None:
        self.catch_up = CatchUp(roadie.database, roadie.gate, self._receive)
        self.pairings = Pairings(roadie)
        self._roadie = roadie
        self._inbox = roadie.workshop.inbox
        self._oldest_s = oldest_s

    def connected(self, platform: Platform) -> None:
        log.info("connected to %s", platform.id)
        self.catch_up.begin(platform)

    def message(self, incoming: Incoming, acknowledge: Callable[[], object] | None = None) -> None:
        self.catch_up.hold(incoming)
        if self._receive(incoming, acknowledge or (lambda: None)):
            self.catch_up.heard(incoming)

    def command(self, interaction: Interaction) -> None:
        command = self._roadie.commands.get(interaction.name.lower() or "help")
        self._interact(interaction, command.run if command else _unknown, otherwise="Done.")

    def click(self, interaction: Interaction) -> None:
        self._interact(interaction, self._roadie.buttons.get(interaction.name, _unknown), otherwise="")

    def _receive(self, incoming: Incoming, acknowledge: Callable[[], object] = lambda: None) -> bool:
        """Returns whether the message was in a project channel, and so has been stored."""
        if self.pairings.hear(incoming):
            acknowledge()
            return False
        if not self._roadie.gate.policy(incoming.place):
            if incoming.mentions_bot:
                log.info("not answering in %s, which is not a project channel", incoming.place)
            acknowledge()
            return False
        text = well_formed(incoming.text).strip()
        arrival = Arrival(incoming.place.platform, incoming.key, incoming.place, incoming.actor, text, incoming.id)
        try:
            follow_up = self._store(incoming, arrival, self._roadie.gate.check(incoming.actor, incoming.place))
        except Denied:
            log.info(
                "not answering %s (%s), who has no access to %s", incoming.actor.name, incoming.actor.id, incoming.place
            )
            self._roadie.sessions.decline(arrival)
            follow_up = None
        acknowledge()
        if follow_up:
            follow_up()
        return True

    def _store(self, incoming: Incoming, arrival: Arrival, grant: Grant) -> Callable[[], None] | None:
        """Returns what is left to do once the message has been acknowledged."""
        text = arrival.text or ("/help" if incoming.mentions_bot else "")
        typed = None if incoming.actor.is_bot else parse(text, self._roadie.commands)
        may_start = incoming.mentions_bot or grant.policy.respond == "always"
        if not typed and not arrival.text:
            self._roadie.sessions.decline(arrival)
        elif obstacle := self._obstacle(incoming):
            is_for_us = typed or may_start or (incoming.place.thread and self._roadie.sessions.current(incoming.place))
            self._roadie.sessions.decline(arrival, obstacle if is_for_us and not incoming.actor.is_bot else "")
        elif not typed:
            self._roadie.sessions.submit(Submission(arrival, grant, may_start))
        elif stored := self._roadie.database.run(partial(self._inbox.begin_command, arrival)):
            command, argument = typed
            return partial(self._run_typed, stored, command.run, argument)
        return None

    def _obstacle(self, incoming: Incoming) -> str:
        if (age_s := time.time() - incoming.sent_at) > self._oldest_s:
            return (
                f"I was away when this was written {duration(age_s)} ago, and I do not run messages older than "
                f"{duration(self._oldest_s)}. Send it again if it is still wanted."
            )
        try:
            limits.check_prompt(incoming.text)
        except RoadieError as error:
            return str(error)
        return ""

    def _run_typed(self, stored: Message, handler: Handler, argument: str) -> None:
        content, outcome = _answer(handler, Call(self._roadie, stored.actor, stored.place, argument))
        posts = self._roadie.outbox.compose(stored.place, content) if content else []

        def settle() -> None:
            self._roadie.outbox.add(*posts)
            self._inbox.settle([stored], Settlement(outcome, ""))

        self._roadie.database.run(settle)

    def _interact(self, interaction: Interaction, handler: Handler, otherwise: str) -> None:
        call = Call(self._roadie, interaction.actor, interaction.place, well_formed(interaction.argument).strip())
        content, _ = _answer(handler, call)
        if content or otherwise:
            for part in self._roadie.outbox.fit(call.place, content or Content(otherwise)):
                interaction.reply(part)


def _answer(handler: Handler, call: Call) -> tuple[Content | None, Outcome]:
    try:
        call.roadie.gate.check(call.actor, call.place)
        answer = handler(call)
    except RoadieError as error:
        return Content(f"⚠️ {error}"), Outcome.FAILED
    except Exception:
        log.exception("a command failed in %s", call.place)
        return Content(f"⚠️ {OWN_FAULT}"), Outcome.FAILED
    return Content(answer) if isinstance(answer, str) else answer, Outcome.COMPLETED


def _unknown(call: Call) -> str:
    return "I do not know that command. `help` lists them."
