"""Stop a turn, and start a conversation afresh."""

import gevent

from roadie.access.gate import Grant
from roadie.access.people import Capability
from roadie.errors import UsageError
from roadie.operations import needs
from roadie.plugin import Roadie
from roadie.sessions.conversation import Conversation


@needs(Capability.SESSIONS)
def abort(roadie: Roadie, grant: Grant, run_id: str = "") -> Conversation | None:
    """Stop the turn in a thread, or the only one in a channel. Returns once its work has ceased."""
    running = [it for it in roadie.sessions.running(grant.place) if it.turn and run_id in ("", it.turn.id)]
    if not grant.place.thread:
        running = [it for it in running if roadie.gate.admits(grant.actor, it.session.place)]
    if len(running) > 1:
        links = ", ".join(roadie.platforms[grant.place.platform].link(it.session.place) for it in running[:10])
        raise UsageError(f"Several turns are running here. Write `.abort` in the one to stop: {links}")
    return running[0] if running and running[0].abort(grant.actor) else None


@needs(Capability.SESSIONS)
def stop_chores(roadie: Roadie, grant: Grant) -> int:
    return roadie.workshop.chores.stop(grant.place)


@needs(Capability.SESSIONS)
def start_over(roadie: Roadie, grant: Grant) -> bool:
    """Leave a thread's session behind. Returns whether there was one."""
    if session := roadie.sessions.current(grant.place):
        roadie.sessions.retire(session, grant.actor, "The messages that were waiting for the old session did not run.")
    return session is not None


@needs(Capability.SESSIONS)
def wait_until_quiet(roadie: Roadie, grant: Grant) -> str:
    """Wait until a thread has no work left and shows all of it. Returns the outcome of its latest message."""
    outcome = roadie.workshop.inbox.wait_for_latest(grant.place)
    while roadie.outbox.owes(grant.place):
        gevent.sleep(0.005)
    return outcome
