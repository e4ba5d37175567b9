"""What sessions work with, and what they tell the hooks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from roadie.access.gate import Gate
from roadie.agents.backend import Backend
from roadie.chat.platform import Platform
from roadie.chat.types import Actor
from roadie.hooks import Hooks
from roadie.redaction import Redactor
from roadie.replies.outbox import Outbox
from roadie.sessions.inbox import Inbox
from roadie.sessions.tokens import TurnTokens
from roadie.store.database import Database


@dataclass(frozen=True)
class Workshop:
    database: Database
    inbox: Inbox
    outbox: Outbox
    gate: Gate
    hooks: Hooks
    tokens: TurnTokens
    redact: Redactor
    platforms: Mapping[str, Platform]
    backends: Mapping[str, Backend]
    """The first one is the default."""
    data_dir: Path
    idle_timeout_s: float
    resume_interrupted: bool
    is_managed: bool
    """Whether the host, and not Roadie, owns the installation."""
    restart: Callable[[], None]
    """As SIGUSR2 does. Raises `UsageError` instead if the service could not come back."""


@dataclass(frozen=True)
class TurnContext:
    """Given to `session_idle` and `session_error` actions."""

    session_id: str
    platform: str
    channel_id: str
    thread_id: str
    directory: str
    actor: Actor
    outcome: str
    text: str
    """The answer, or what went wrong."""
