"""Tokens that let `roadie`, run from a tool shell, act for the person who is speaking and only during their turn."""

import secrets
from dataclasses import dataclass

from roadie.access.gate import Denied
from roadie.chat.types import Actor
from roadie.store.models import Session


@dataclass(frozen=True, slots=True)
class Bearer:
    actor: Actor
    session_id: str


class TurnTokens:
    def __init__(self) -> None:
        self._bearers: dict[str, Bearer] = {}

    def issue(self, bearer: Bearer) -> str:
        self._bearers[token := secrets.token_urlsafe(24)] = bearer
        return token

    def revoke(self, token: str) -> None:
        self._bearers.pop(token, None)

    def bearer(self, token: str) -> Bearer:
        if token not in self._bearers:
            raise Denied("The turn that started this shell is over, and its rights have ended with it.")
        return self._bearers[token]


def shell_variables(session: Session, actor: Actor, token: str) -> dict[str, str]:
    return {
        "ROADIE_SESSION_ID": session.id,
        "ROADIE_THREAD_ID": session.thread,
        "ROADIE_CHANNEL_ID": session.channel,
        "ROADIE_PERSON_ID": actor.person,
        "ROADIE_ACTOR_ID": actor.id,
        "ROADIE_ACTOR_NAME": actor.name,
        "ROADIE_ACTOR_PLATFORM": actor.platform,
        "ROADIE_TURN_TOKEN": token,
    }
