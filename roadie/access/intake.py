"""What a message from someone who is admitted does: start a turn, be kept as context, or nothing."""

from dataclasses import dataclass
from typing import Literal

from roadie.access.policy import Policy

Decision = Literal["respond", "context", "ignore"]


@dataclass(frozen=True, slots=True)
class Situation:
    mentions_bot: bool
    is_in_thread: bool
    """A channel with `threads: none` counts as one."""
    has_session: bool = False
    is_starter: bool = False
    is_participant: bool = False


def decide(policy: Policy, situation: Situation) -> Decision:
    if situation.has_session:
        if _continues(policy, situation):
            return "respond"
        return "context" if policy.intake_other == "context" else "ignore"
    if policy.threads == "existing-only" and not situation.is_in_thread:
        return "ignore"
    start = policy.intake_start or ("message" if policy.respond == "always" else "mention")
    return "respond" if start == "message" or (start == "mention" and situation.mentions_bot) else "ignore"


def _continues(policy: Policy, situation: Situation) -> bool:
    match policy.intake_continue:
        case "eligible":
            # In a channel that is its own conversation, everything would otherwise be a reply.
            return situation.mentions_bot or policy.respond == "always" or policy.threads != "none"
        case "mention":
            return situation.mentions_bot
        case "starter":
            return situation.is_starter
    joins = policy.intake_join == "message" or (policy.intake_join == "mention" and situation.mentions_bot)
    return situation.is_starter or situation.is_participant or joins
