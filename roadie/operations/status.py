"""Say what Roadie is doing: in one place, or as a whole."""

import os
import time
from dataclasses import dataclass
from typing import Any

from roadie import __version__
from roadie.access.capabilities import Capability
from roadie.access.gate import Grant
from roadie.access.policy import Policy
from roadie.chat.types import Actor, Place
from roadie.operations import needs
from roadie.plugin import Roadie
from roadie.sessions.conversation import Conversation
from roadie.store.models import Session


@dataclass(frozen=True)
class Running:
    session_id: str
    place: Place
    status: str
    waiting: int


@dataclass(frozen=True)
class PlaceStatus:
    policy: Policy
    session: Session | None
    running: list[Running]


@needs(Capability.SESSIONS)
def of_place(roadie: Roadie, grant: Grant) -> PlaceStatus:
    session = roadie.sessions.current(grant.place) if grant.place.thread else None
    return PlaceStatus(grant.policy, session, _running(roadie, grant.actor, roadie.sessions.running(grant.place)))


def of_service(roadie: Roadie, actor: Actor) -> dict[str, Any]:
    """Lists only the runs in places that the actor may use."""
    channel_file = roadie.gate.channel_file
    channel_count = len(channel_file.policies.channels)
    return {
        "pid": os.getpid(),
        "version": __version__,
        "uptime_s": round(time.time() - roadie.started_at, 1),
        "platforms": platforms(roadie),
        "channel_file": {"path": str(channel_file.path), "entries": channel_count, "problem": channel_file.problem},
        "runs": [
            {"session_id": run.session_id, "place": str(run.place), "status": run.status, "waiting": run.waiting}
            for run in _running(roadie, actor, list(roadie.sessions.live.values()))
        ],
        "live_sessions": len(roadie.sessions.live),
        "unsent": len(roadie.outbox),
        "agent_pids": [pid for backend in roadie.workshop.backends.values() for pid in backend.process_ids()],
    }


def health(roadie: Roadie) -> dict[str, Any]:
    """For anyone who can reach the endpoint, so it names no channel and no person."""
    rows = platforms(roadie)
    is_ready = all(row["ready"] for row in rows)
    return {
        "status": "ok" if is_ready else "degraded",
        "pid": os.getpid(),
        "chatPlatform": rows[0]["id"],
        "chatReady": is_ready,
        "version": __version__,
        "uptimeSeconds": round(time.time() - roadie.started_at, 1),
        "platforms": rows,
    }


def platforms(roadie: Roadie) -> list[dict[str, Any]]:
    redact = roadie.workshop.redact
    return [{"id": it.id, "ready": not it.trouble, "trouble": redact(it.trouble)} for it in roadie.platforms.values()]


def _running(roadie: Roadie, actor: Actor, conversations: list[Conversation]) -> list[Running]:
    return [
        Running(it.session.id, it.session.place, it.turn.view.status, len(it.waiting))
        for it in conversations
        if it.turn and roadie.gate.admits(actor, it.session.place)
    ]
