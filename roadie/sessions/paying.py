"""Who pays for a turn. Features have their say through the `payer` filter; left alone, the agent's own login does."""

from dataclasses import dataclass

from roadie.access.gate import Grant
from roadie.agents.backend import SessionSpec
from roadie.agents.routing import ModelRequest, Route
from roadie.sessions.context import Workshop
from roadie.store.models import Session


class Payer:
    """One serves a whole turn, with its subagents, its compactions and its title."""

    waiting_requests = 0
    """Those that no account can pay for yet."""

    def adapt(self, spec: SessionSpec) -> SessionSpec:
        return spec

    def check(self, spec: SessionSpec) -> None:
        """Raises `RoadieError` if this adapted spec cannot be paid for."""

    def begin(self, spec: SessionSpec) -> None:
        """A turn, or a subagent, is about to open it."""

    def covers(self, grant: Grant) -> bool:
        """Whether this speaker's message may join the running turn. Never waits."""
        return True

    def more_models(self) -> list[str]:
        """Those to offer beside the agent's own."""
        return []

    def route(self, request: ModelRequest, is_aside: bool = False) -> Route | None:
        """A `Router`, for specs that have a pool. An aside, such as a title, waits for no account."""
        return None


@dataclass(frozen=True, slots=True)
class PayerContext:
    """A session that is opened ahead of need has only a backend."""

    backend: str
    grant: Grant | None = None
    session: Session | None = None


def payer_for(workshop: Workshop, context: PayerContext) -> Payer:
    """It may wait for the gate. A filter that fails is not skipped, since someone else would then pay."""
    return workshop.hooks.guard("payer", Payer(), context)
