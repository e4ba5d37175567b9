"""How an agent is told, request by request, which model to ask and whose account pays."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class Pool:
    """What a session that is paid from Roadie's accounts may use. It holds no secret."""

    providers: tuple[str, ...]
    """Those of the agent's catalogue that have an account."""
    endpoints: tuple[str, ...]
    """The provider names of custom endpoints, which may have any model."""
    rotation: tuple[str, ...] = ()
    """If the session's model is a rotation, its models."""


@dataclass(frozen=True, slots=True)
class Failure:
    account: str
    model: str
    kind: Literal["limit", "overflow", "other"]
    retry_after_s: float | None = None


@dataclass(frozen=True, slots=True)
class ModelRequest:
    windows: Mapping[str, int]
    """The models that may answer, in order, each with the size of its context."""
    tokens: int
    failures: tuple[Failure, ...]
    """The attempts so far. Only the last one is news."""
    refresh: Callable[[str, str], str]
    """Given a provider and a subscription's credential, returns the next credential. Raises `AgentError`."""


@dataclass(frozen=True, slots=True)
class Route:
    model: str
    account: str
    pool: str
    base_url: str
    is_subscription: bool
    secret: str = field(repr=False)


Router = Callable[[ModelRequest], Route | None]
"""It may wait for an account. None lets the last failure stand, and a `RoadieError` fails the request in its words."""
