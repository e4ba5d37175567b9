"""One run of an agent, from its first message to its one visible outcome.

Messages that arrive meanwhile are handed to the agent, which takes them up between steps. Messages settle in the
same transaction that puts their answer in the outbox.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import gevent
from gevent.event import Event
from gevent.queue import Empty

from roadie.access import rules
from roadie.access.gate import Grant
from roadie.agents import events
from roadie.agents.backend import AgentCrashed, AgentSession, Prompt, SessionLost, Verdict
from roadie.chat.types import Actor
from roadie.errors import OWN_FAULT, RoadieError
from roadie.replies.posts import Post
from roadie.replies.progress import Progress
from roadie.replies.view import TurnView
from roadie.sessions import prompts
from roadie.sessions.context import TurnContext
from roadie.sessions.inbox import Settlement, new_id
from roadie.sessions.interruption import Interruption
from roadie.sessions.seat import Seat
from roadie.sessions.tokens import Bearer
from roadie.store.database import StorageFailure
from roadie.store.models import Line, Message, Outcome, Run, Session

log = logging.getLogger(__name__)


class Turn:
    def __init__(self, seat: Seat, messages: list[Message], grants: list[Grant]) -> None:
        """With no messages, follow a turn that the agent has begun by itself."""
        self.id = new_id()
        self.started_at = time.time()
        self.is_over = Event()
        self._seat = seat
        self._workshop = workshop = seat.workshop
        self._session = session = seat.session
        self._seen = messages
        self._handed: dict[int, Grant] = {}
        self.grants = grants
        """Everyone who has spoken in this run, the current speaker last."""
        self._token = ""
        self._agent: AgentSession | None = None if messages else seat.agent
        self._is_responding = False
        self._aborted_by: Actor | None = None
        self._said = ""
        progress = Progress(session.backend, session.last_model, session.context_tokens, session.context_window)
        platform = workshop.platforms[session.platform]
        self.view = TurnView(self.id, session.place, progress, platform, workshop.outbox, workshop.redact)

    def run(self) -> None:
        self._commit(self._begin)
        opening = gevent.spawn(self._open)
        try:
            ending = self._follow()
        except StorageFailure:
            raise
        except Exception:
            ending = self._own_failure()
        finally:
            opening.kill()
            self._workshop.tokens.revoke(self._token)
        try:
            self._end(ending)
        finally:
            self.is_over.set()

    def abort(self, actor: Actor) -> None:
        """Returns when the work has ceased and the thread has been told."""
        if not self._aborted_by:
            self._aborted_by = actor
            if self._agent:
                self._agent.abort()
            else:
                self._seat.report(events.Ended("aborted"))
        self.is_over.wait()

    def permit(self, call: events.ToolCall) -> Verdict:
        """When several people have spoken in a run, the strictest of their rules holds."""
        project, data_dir = Path(self.grants[0].policy.directory), self._workshop.data_dir
        for grant in self.grants:
            if refusal := rules.refusal(call, grant.capabilities, project, data_dir):
                return Verdict(refusal)
        return Verdict(environment=self._environment())

    def _begin(self) -> None:
        Run.insert(id=self.id, session_id=self._session.id).execute()
        self._workshop.inbox.see(self._seen)

    def _open(self) -> None:
        """Runs beside `_follow`, so that a slow start shows a status line and can be stopped."""
        if self._agent:
            return
        history: list[Line] = []
        try:
            try:
                agent = self._seat.open_agent(self.grants[0].policy)
            except SessionLost:
                history = self._seat.forget_agent(newest_lines_to_skip=len(self._seen))
                agent = self._seat.open_agent(self.grants[0].policy)
        except RoadieError as error:
            self._seat.report(events.Ended("crashed" if isinstance(error, AgentCrashed) else "failed", str(error)))
            return
        except Exception:
            self._seat.report(self._own_failure())
            return
        if not self._aborted_by:
            self._agent = agent
            self.view.progress.model = agent.model
            agent.prompt(Prompt(self._seen[0].id, prompts.for_turn(self._seen, history)))

    def _own_failure(self) -> events.Ended:
        log.exception("a turn failed in session %s", self._session.id)
        self._seat.close_agent()
        return events.Ended("failed", OWN_FAULT)

    def _follow(self) -> events.Ended:
        while True:
            try:
                event = self._seat.next_event(self.view.due_in_s)
            except Empty:
                event = None
            match event:
                case events.Ended():
                    return event
                case events.Responding():
                    self._on_step()
                case events.Taken(message_id) if message_id in self._handed:
                    self._take_up(message_id)
                case events.ToolStarted():
                    self._note(self.view.end_step())
                    self._said = ""
                case events.Notice(text):
                    self._workshop.outbox.say(self._session.place, text)
            if event:
                self.view.apply(event)
            if self._is_responding and not self._aborted_by:
                self._hand_over()
            if self._seat.mailbox.empty() or not self.view.due_in_s:
                self.view.refresh()

    def _on_step(self) -> None:
        self._is_responding = True
        self._note(self.view.end_step())
        assert self._agent
        self._seat.remember_agent(self._agent)

    def _hand_over(self) -> None:
        """Give the agent the waiting messages, in order. They stay in our queue until it has taken them."""
        assert self._agent
        for message in list(islice(self._seat.waiting, len(self._handed), None)):
            if message.interruptions or not (grant := self._seat.admit(message)):
                return
            self._handed[message.id] = grant
            self._workshop.database.soon(partial(self._workshop.inbox.hand, message))
            self._agent.steer(Prompt(message.id, prompts.for_turn([message])))

    def _take_up(self, message_id: int) -> None:
        message = next(message for message in self._seat.waiting if message.id == message_id)
        self._seat.waiting.remove(message)
        self.grants.append(self._handed.pop(message_id))
        self._workshop.tokens.revoke(self._token)
        self._token = ""
        self._note(self.view.end_step())
        # A step that ended in text and called no tool has answered the earlier messages.
        answer, self._said = self._said, ""
        answered, self._seen = (self._seen, [message]) if answer else ([], [*self._seen, message])
        finished = self.view.break_off()

        def store() -> None:
            self._settle(answered, Settlement(Outcome.COMPLETED, answer), finished)
            self._workshop.inbox.see([message])

        self._commit(store)

    def _note(self, text: str) -> None:
        if text:
            self._said = text
            self._workshop.database.soon(Line.insert(session_id=self._session.id, speaker="", text=text).execute)

    def _end(self, ending: events.Ended) -> None:
        if ending.how == "crashed" and not self._aborted_by:
            self._interrupt(ending.reason)
            return
        self._note(self.view.end_step())
        if self._aborted_by or ending.how == "aborted":
            stopped = f"Stopped by {self._aborted_by.name}" if self._aborted_by else "Stopped"
            settlement, finished = Settlement(Outcome.ABORTED, f"{stopped}."), self.view.finish(ending=stopped)
        elif ending.how == "failed":
            log.warning("a turn failed in session %s: %s", self._session.id, ending.reason)
            settlement = Settlement(Outcome.FAILED, self._workshop.redact(ending.reason))
            finished = self.view.finish(problem=ending.reason)
        else:
            settlement = Settlement(Outcome.COMPLETED, self._said)
            finished = self.view.finish(ending="" if self._said else "Done, with nothing more to say")
        session, progress = self._session, self.view.progress
        session.last_model = progress.model
        session.context_tokens, session.context_window = progress.context_tokens, progress.context_window
        session.active_at = time.time()

        def store() -> None:
            self._settle(self._seen, settlement, finished)
            Run.update(outcome=settlement.outcome, alive_at=time.time()).where(Run.id == self.id).execute()
            session.save(only=[Session.last_model, Session.context_tokens, Session.context_window, Session.active_at])

        self._commit(store)
        action = "session_error" if settlement.outcome == Outcome.FAILED else "session_idle"
        self._workshop.hooks.fire(action, self._context(settlement))

    def _interrupt(self, cause: str) -> None:
        finished = self.view.abandon()

        def store() -> list[Message]:
            self._workshop.outbox.add(*finished)
            return Interruption(self._session, self.id, self._seen, cause).record(self._workshop)

        self._seat.waiting.extendleft(reversed(self._workshop.database.run(store)))

    def _settle(self, messages: list[Message], settlement: Settlement, finished: list[Post]) -> None:
        self._workshop.outbox.add(*finished)
        self._workshop.inbox.settle(messages, settlement)

    def _commit(self, work: Callable[[], None]) -> None:
        self._workshop.database.run(work)

    def _environment(self) -> dict[str, str]:
        actor, session = self.grants[-1].actor, self._session
        self._token = self._token or self._workshop.tokens.issue(Bearer(actor, session.id))
        return {
            "ROADIE_SESSION_ID": session.id,
            "ROADIE_THREAD_ID": session.thread,
            "ROADIE_CHANNEL_ID": session.channel,
            "ROADIE_PERSON_ID": actor.person,
            "ROADIE_ACTOR_ID": actor.id,
            "ROADIE_ACTOR_NAME": actor.name,
            "ROADIE_ACTOR_PLATFORM": actor.platform,
            "ROADIE_TURN_TOKEN": self._token,
        }

    def _context(self, settlement: Settlement) -> TurnContext:
        session, grant = self._session, self.grants[-1]
        where = (session.id, session.platform, session.channel, session.thread, grant.policy.directory)
        return TurnContext(*where, grant.actor, settlement.outcome, settlement.answer)
