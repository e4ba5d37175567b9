"""The ways in which a turn closes: what its thread is shown, and what becomes of its messages, in one transaction."""

import logging
import time
from dataclasses import replace

from roadie.chat.types import Actor, Content
from roadie.redaction import well_formed
from roadie.replies.posts import Post
from roadie.replies.view import TurnView
from roadie.sessions.inbox import Settlement
from roadie.sessions.interruption import Interruption
from roadie.sessions.retrying import Retry
from roadie.sessions.seat import Seat
from roadie.store.models import Message, Outcome, Run, Session

log = logging.getLogger(__name__)

Closed = tuple[Settlement, list[Post]]


class Closing:
    def __init__(self, seat: Seat, turn_id: str, view: TurnView) -> None:
        self._seat = seat
        self._workshop = seat.workshop
        self._session = seat.session
        self._turn_id = turn_id
        self._view = view

    def completed(self, answer: str, afterword: list[Post]) -> Closed:
        finished = self._view.finish(ending="" if answer else "Done, with nothing more to say")
        return Settlement(Outcome.COMPLETED, answer), finished + afterword

    def failed(self, reason: str) -> Closed:
        log.warning("a turn failed in session %s: %s", self._session.id, reason)
        return Settlement(Outcome.FAILED, self._workshop.redact(well_formed(reason))), self._view.finish(problem=reason)

    def stopped(self, actor: Actor | None) -> Closed:
        stopped = f"Stopped by {actor.name}" if actor else "Stopped"
        return Settlement(Outcome.ABORTED, f"{stopped}."), self._view.finish(ending=stopped)

    def halted(self, reason: str, refusal: Content) -> Closed:
        finished = self._view.finish(ending="Stopped")
        notice = self._workshop.outbox.compose(self._session.place, replace(refusal, text=f"⚠️ {refusal.text}"))
        return Settlement(Outcome.ABORTED, reason), finished + notice

    def settle(self, messages: list[Message], settlement: Settlement, finished: list[Post], backend: str) -> None:
        """`backend` is the one that the turn ran on, which the session may have left meanwhile."""
        session, progress = self._session, self._view.progress
        if session.backend == backend:
            session.last_model = progress.model
            session.context_tokens, session.context_window = progress.context_tokens, progress.context_window
        session.active_at = time.time()

        def store() -> None:
            self._workshop.outbox.add(*finished)
            self._workshop.inbox.settle(messages, settlement)
            self._end_run(settlement.outcome)
            session.save(only=[Session.last_model, Session.context_tokens, Session.context_window, Session.active_at])

        self._workshop.database.run(store)

    def interrupt(self, messages: list[Message], cause: str) -> None:
        finished = self._view.abandon()

        def store() -> list[Message]:
            self._workshop.outbox.add(*finished)
            return Interruption(self._session, self._turn_id, messages, cause).record(self._workshop)

        self._seat.waiting.extendleft(reversed(self._workshop.database.run(store)))

    def put_back(self, messages: list[Message], retry: Retry) -> None:
        outbox, finished = self._workshop.outbox, self._view.abandon()
        finished += outbox.compose(self._session.place, retry.notice) if retry.notice else []

        def store() -> list[Message]:
            outbox.add(*finished)
            self._end_run(Outcome.INTERRUPTED)
            return self._workshop.inbox.requeue(messages, retry.at)

        self._seat.waiting.extendleft(reversed(self._workshop.database.run(store)))

    def _end_run(self, outcome: Outcome) -> None:
        Run(id=self._turn_id).change(outcome=outcome, alive_at=time.time())
