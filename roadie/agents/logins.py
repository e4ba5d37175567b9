"""The providers that an agent knows, and what passes between its login flow and a person."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Protocol


@dataclass(frozen=True, slots=True)
class Provider:
    id: str
    models: tuple[str, ...]
    takes_key: bool
    has_login: bool


@dataclass(frozen=True, slots=True)
class LoginQuestion:
    text: str
    kind: Literal["text", "secret", "select", "manual_code"]
    """A `manual_code` is needed only if the browser cannot reach this machine. Only a `text` may be left blank."""
    options: Mapping[str, str]
    """The labels of a `select`, by the answers they stand for."""


class Guide(Protocol):
    """Leads one person through a login, where nobody else can see it."""

    def show(self, text: str, url: str) -> None: ...

    def ask(self, question: LoginQuestion) -> str:
        """Runs on a greenlet of its own, which is killed if the question is withdrawn. Raising ends the login."""
