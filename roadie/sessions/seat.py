"""What a live session keeps from one turn to the next: its queue, its open agent and that agent's events."""

from collections import deque
from collections.abc import Callable

from gevent.event import Event
from gevent.queue import Queue

from roadie.access.gate import Grant
from roadie.access.policy import Policy
from roadie.agents import events
from roadie.agents.backend import AgentSession, SessionSpec, Verdict
from roadie.errors import RoadieError
from roadie.sessions import prompts
from roadie.sessions.context import Workshop
from roadie.sessions.inbox import Settlement
from roadie.store.models import Line, Message, Outcome, Session


def spec_for(policy: Policy) -> SessionSpec:
    return SessionSpec(policy.directory, prompts.INSTRUCTIONS, policy.model)


class Seat:
    def __init__(self, workshop: Workshop, session: Session, permit: Callable[[events.ToolCall], Verdict]) -> None:
        self.workshop = workshop
        self.session = session
        self.waiting: deque[Message] = deque()
        self.mailbox: Queue[events.Event | Event | None] = Queue()
        """The agent's events; None only wakes the reader."""
        self._permit = permit
        self.agent: AgentSession | None = None
        self._spec: SessionSpec | None = None

    def report(self, event: events.Event) -> None:
        self.mailbox.put(event)

    def permit(self, call: events.ToolCall) -> Verdict:
        # Events that came before the call may change who is speaking, so it waits its turn behind them.
        reached = Event()
        self.mailbox.put(reached)
        reached.wait()
        return self._permit(call)

    def next_event(self, timeout_s: float) -> events.Event | None:
        """None if there is nothing to hear but something may have changed. Raises `Empty` after the timeout."""
        event = self.mailbox.get(timeout=timeout_s)
        if isinstance(event, Event):
            event.set()
            return None
        return event

    def admit(self, message: Message) -> Grant | None:
        """The sender's rights as they are now. A waiting message whose sender has lost them is turned away."""
        try:
            return self.workshop.gate.check(message.actor, self.session.place)
        except RoadieError:
            self.turn_away([message], f"{message.actor.name} no longer has access here, so their message did not run.")
            return None

    def turn_away(self, messages: list[Message], reason: str, quietly: bool = False) -> None:
        """Settle waiting messages without running them."""
        for message in messages:
            self.waiting.remove(message)
        notice = [] if quietly else self.workshop.outbox.compose(self.session.place, f"⚠️ {reason}")

        def store() -> None:
            self.workshop.outbox.add(*notice)
            self.workshop.inbox.settle(messages, Settlement(Outcome.REFUSED, reason))

        self.workshop.database.soon(store)

    def open_agent(self, policy: Policy) -> AgentSession:
        spec = spec_for(policy)
        if not (self.agent and self.agent.is_open and spec == self._spec):
            self.close_agent()
            backend = self.workshop.backends[self.session.backend]
            self.agent, self._spec = backend.open(spec, self.session.native_id, self), spec
        return self.agent

    def remember_agent(self, agent: AgentSession) -> None:
        """Record the agent's session, which exists from the model's first step on."""
        session = self.session
        if self._spec and (session.native_id, session.directory) != (agent.native_id, self._spec.directory):
            session.native_id, session.directory = agent.native_id, self._spec.directory
            self.workshop.database.soon(lambda: session.save(only=[Session.native_id, Session.directory]))

    def forget_agent(self, newest_lines_to_skip: int) -> list[Line]:
        """Give up a session that the agent has lost, and return the recent history to begin a new one with."""
        self.session.native_id = ""
        lines = Line.select().where(Line.session_id == self.session.id).order_by(Line.id.desc())
        recent = lines.offset(newest_lines_to_skip).limit(prompts.HISTORY_LINES)
        history: list[Line] = self.workshop.database.run(lambda: list(recent))[::-1]
        if history:
            notice = "⚠️ The agent no longer has this session. I am going on in a new one, with the recent messages."
            self.workshop.outbox.say(self.session.place, notice)
        return history

    def close_agent(self) -> None:
        agent, self.agent = self.agent, None
        if agent:
            agent.close()
