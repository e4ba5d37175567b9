"""What becomes of a run that was cut off, whether Roadie died or the agent did."""

import time
from dataclasses import dataclass

from roadie.sessions.context import Workshop
from roadie.sessions.inbox import Settlement
from roadie.store.models import Message, Outcome, Run, Session

MOST_CONTINUATIONS = 3  # So that a command which restarts Roadie cannot loop.
LONGEST_GAP_S = 15 * 60


@dataclass(frozen=True)
class Interruption:
    session: Session
    run_id: str
    messages: list[Message]
    """Those that the run had taken up and not answered."""
    cause: str
    gap_s: float = 0

    def obstacle(self, workshop: Workshop) -> str:
        """Why the work does not go on by itself; empty if it does."""
        if not self.messages or not workshop.resume_interrupted:
            return "The work has stopped"
        if self.gap_s > LONGEST_GAP_S:
            return "That was more than 15 minutes ago"
        if max(message.interruptions for message in self.messages) >= MOST_CONTINUATIONS:
            return f"That has now happened {MOST_CONTINUATIONS + 1} times in a row"
        return ""

    def record(self, workshop: Workshop) -> list[Message]:
        """Inside a transaction: end the run and tell the thread. Returns the messages to continue with."""
        obstacle = self.obstacle(workshop)
        outlook = f"{obstacle}, so write here when I should carry on." if obstacle else "I am carrying on."
        notice = f"⚠️ This turn was interrupted: {self.cause}. {outlook}"
        Run.update(outcome=Outcome.INTERRUPTED, alive_at=time.time()).where(Run.id == self.run_id).execute()
        workshop.outbox.add(*workshop.outbox.compose(self.session.place, notice, f"{self.run_id}/interrupted"))
        if obstacle:
            workshop.inbox.settle(self.messages, Settlement(Outcome.INTERRUPTED, notice))
            return []
        return workshop.inbox.requeue(self.messages)
