"""Where everything that platforms hear arrives: it is checked, stored, and then run as a command or as a prompt."""

import logging
import time
from collections.abc import Callable
from functools import partial

from roadie import limits
from roadie.access.gate import Denied, Grant
from roadie.chat.platform import Platform
from roadie.chat.types import Content, Form, Incoming, Interaction
from roadie.commands._parsing import parse
from roadie.errors import RoadieError
from roadie.plugin import Call, Roadie
from roadie.redaction import well_formed
from roadie.service import calls
from roadie.service.pairing import Pairings
from roadie.sessions import attachments
from roadie.sessions.catch_up import CatchUp
from roadie.sessions.inbox import Arrival
from roadie.sessions.registry import Submission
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
        calls.slash(self._roadie, interaction)

    def click(self, interaction: Interaction) -> None:
        calls.click(self._roadie, interaction)

    def form(self, interaction: Interaction) -> Form | Content:
        return calls.form(self._roadie, interaction)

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
        files = attachments.assign_paths(incoming.files, self._roadie.workshop.data_dir)
        place = incoming.place
        arrival = Arrival(place.platform, incoming.key, place, incoming.actor, text, incoming.id, files)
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
        text = arrival.text or ("/help" if incoming.mentions_bot and not arrival.files else "")
        typed = None if incoming.actor.is_bot else parse(text, partial(self._roadie.find_command, grant=grant))
        may_start = incoming.mentions_bot or grant.policy.respond == "always"
        if not (typed or arrival.text or arrival.files):
            self._roadie.sessions.decline(arrival)
        elif obstacle := self._obstacle(incoming):
            is_for_us = typed or may_start or (incoming.place.thread and self._roadie.sessions.current(incoming.place))
            self._roadie.sessions.decline(arrival, obstacle if is_for_us and not incoming.actor.is_bot else "")
        elif not typed:
            self._roadie.sessions.submit(Submission(arrival, grant, may_start))
        elif stored := self._roadie.database.run(partial(self._inbox.begin_command, arrival)):
            command, argument = typed
            origin = {"chat_id": incoming.id, "reply_to": incoming.reply_to}
            call = Call(self._roadie, arrival.actor, arrival.origin, argument, (), arrival.files, **origin)
            return partial(calls.typed, stored, command, call)
        return None

    def _obstacle(self, incoming: Incoming) -> str:
        if (age_s := time.time() - incoming.sent_at) > self._oldest_s:
            return (
                f"I was away when this was written {duration(age_s)} ago, and I do not run messages older than "
                f"{duration(self._oldest_s)}. Send it again if it is still wanted."
            )
        try:
            limits.check_prompt(incoming.text)
            attachments.check(incoming.files)
        except RoadieError as error:
            return str(error)
        return ""
