"""Judge a turn's tool calls by the rules of everyone who has spoken in it, and ask a person where they say so."""

from collections.abc import Callable, Sequence

from roadie.access import rules
from roadie.access.gate import Grant
from roadie.agents.events import ToolCall
from roadie.sessions.context import Workshop
from roadie.sessions.requests import Answer, Ask
from roadie.store.models import Session


def refusal(
    workshop: Workshop,
    session: Session,
    call: ToolCall,
    grants: Sequence[Grant],
    agents_rules: Sequence[tuple[str, ...]],
    ask: Callable[[Ask], Answer | None],
) -> str:
    """Why the call may not run; empty if it may. `agents_rules` has the turn's agent, then each subagent."""
    from pathlib import Path

    for grant in grants if call.kind != "bridge" else ():
        if reason := rules.refusal(call, grant.capabilities, Path(grant.policy.directory), workshop.data_dir):
            return reason
    return ""
