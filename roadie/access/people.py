"""Whom a channel admits, and with which capabilities."""

from collections.abc import Mapping
from enum import StrEnum

from roadie.access.policy import Policy
from roadie.chat.types import Actor


class Capability(StrEnum):
    SESSIONS = "sessions"
    SHELL = "shell"
    ADMIN = "admin"


Capabilities = frozenset[Capability]

NOBODY: Capabilities = frozenset()
GUEST = frozenset({Capability.SESSIONS})
TEAM = GUEST | {Capability.SHELL}
ADMIN = TEAM | {Capability.ADMIN}

TEAM_ROLE = "roadie"
BLOCKING_ROLE = "no-roadie"


def capabilities(policy: Policy, actor: Actor, paired: Mapping[str, Capabilities]) -> Capabilities:
    if actor.rank == "host":
        return ADMIN
    if actor.rank == "service":
        return TEAM
    if BLOCKING_ROLE in actor.roles:
        return NOBODY
    if policy.who is None:
        if actor.rank != "member" and not actor.is_bot:
            return ADMIN
        return paired.get(actor.person, TEAM if TEAM_ROLE in actor.roles else NOBODY)
    return NOBODY.union(*(_granted_by(entry, actor) for entry in policy.who))


def _granted_by(entry: str, actor: Actor) -> Capabilities:
    kind, _, name = entry.partition(":")
    match kind:
        case "owner" if actor.rank == "owner":
            return ADMIN
        case "user" if name in (actor.id, actor.person):
            return TEAM
        case "role" if name.casefold() in actor.roles:
            return TEAM
        case "everyone" if not actor.is_bot:
            return GUEST
    return NOBODY


def may_approve(policy: Policy, actor: Actor, held: Capabilities) -> bool:
    if policy.approvers is None or actor.rank == "host":
        return Capability.SHELL in held
    return any(_granted_by(entry, actor) for entry in policy.approvers)


def named_approvers(policy: Policy, platform: str) -> tuple[str, ...]:
    """The ids of those approvers who can be notified, because the policy names them one by one."""
    entries = (policy.who or ()) if policy.approvers is None else policy.approvers
    ids = (entry.removeprefix("user:").removeprefix(f"{platform}:") for entry in entries if entry.startswith("user:"))
    return tuple(user_id for user_id in ids if user_id.isalnum())
