"""Which backend a new session gets: the `agent_backend` filter's, the channel's, or else the first."""

from roadie.access.gate import Grant
from roadie.access.speaker import SpeakerContext
from roadie.agents.backend import Backend
from roadie.errors import UsageError
from roadie.sessions.context import Workshop


class Backends(dict[str, Backend]):
    def __missing__(self, name: str) -> Backend:
        raise UsageError(
            f'There is no backend "{name}". The backends are: {", ".join(self)}. '
            "Load its plugin, or correct the channel's `backend` and start again with `new`."
        )


def backend_for(workshop: Workshop, grant: Grant) -> str:
    """It may wait for the host's filter, so never ask inside a transaction."""
    name = grant.policy.backend or next(iter(workshop.backends))
    return workshop.hooks.filter("agent_backend", name, SpeakerContext.of(grant, ""))
