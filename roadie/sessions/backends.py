"""Which backend a new session gets: the `agent_backend` filter's, the channel's, or else the first."""

from roadie.access.gate import Grant
from roadie.access.speaker import SpeakerContext
from roadie.sessions.context import Workshop


def backend_for(workshop: Workshop, grant: Grant) -> str:
    """It may wait for the host's filter, so never ask inside a transaction."""
    name = next(iter(grant.policy.backend or workshop.backends))
    return workshop.hooks.filter("agent_backend", name, SpeakerContext.of(grant, ""))
