"""The seams through which a feature learns what models use, and keeps them from being asked.

The action `usage` gets a `Spending`. The filter `refusal` gets a `Spender` before a message is admitted and before each
further request to a model, and returns what to tell the thread if that may not happen. Both hold up the session.
The action `limits` gets a `Gauge`, and holds up nothing.
"""

from dataclasses import dataclass

from roadie.access.gate import Grant
from roadie.agents.events import Limits, Usage
from roadie.chat.types import Content
from roadie.hooks import Hooks
from roadie.store.models import Session


@dataclass(frozen=True, slots=True)
class Spender:
    session: Session
    """The thread's session, also when it is a subagent that spends."""
    grant: Grant
    turn_id: str = ""
    """Empty for a message that has no turn yet."""

    def refusal(self, hooks: Hooks) -> Content | None:
        return hooks.filter("refusal", None, self)

    def spend(self, hooks: Hooks, usage: Usage, subagent_id: str = "") -> None:
        if usage.tokens or usage.cost:
            hooks.run("usage", Spending(self, usage, subagent_id))


@dataclass(frozen=True, slots=True)
class Spending:
    spender: Spender
    usage: Usage
    subagent_id: str


@dataclass(frozen=True, slots=True)
class Gauge:
    backend: str
    limits: Limits
