"""What someone may do in a place."""

from enum import StrEnum


class Capability(StrEnum):
    SESSIONS = "sessions"
    SHELL = "shell"
    ADMIN = "admin"


Capabilities = frozenset[Capability]

NOBODY: Capabilities = frozenset()
GUEST = frozenset({Capability.SESSIONS})
TEAM = GUEST | {Capability.SHELL}
ADMIN = TEAM | {Capability.ADMIN}
