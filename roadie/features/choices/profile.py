"""Add up the choices, the channel's policy and the agent's definition. The most specific value wins."""

import logging
from dataclasses import replace
from typing import cast

from roadie.access.policy import Verbosity
from roadie.errors import OWN_FAULT, RoadieError
from roadie.features.choices.definitions import DEFAULT, Definition, Definitions
from roadie.features.choices.names import no_such
from roadie.features.choices.store import EVERYWHERE, Choices
from roadie.sessions.profiles import Profile, ProfileContext
from roadie.wording import literal

log = logging.getLogger(__name__)


class Profiler:
    def __init__(self, choices: Choices, definitions: Definitions) -> None:
        self._choices = choices
        self._definitions = definitions

    def refine(self, profile: Profile, context: ProfileContext) -> Profile:
        """A filter that raises is skipped, and that would run the turn without its agent's rules."""
        try:
            return self._refine(profile, context)
        except RoadieError as error:
            problem = str(error)
        except Exception:
            log.exception("could not work out a profile")
            problem = OWN_FAULT
        return replace(profile, permissions=("*:deny",), problem=problem)

    def _refine(self, profile: Profile, context: ProfileContext) -> Profile:
        policy = context.policy
        session = self._choices.of_session(context.place, context.session_id)
        channel = self._choices.of_channel(context.place, policy.directory)

        def wider(key: str) -> str:
            personal = getattr(context.person, key, "")
            return personal or channel.get(key) or getattr(policy, key) or self._choices.of(EVERYWHERE).get(key, "")

        agent = context.agent or session.get("agent") or wider("agent")
        definition = usable(agent or DEFAULT, self._definitions.of(policy))

        def chosen(key: str) -> str:
            defined: str = getattr(definition, key, "")
            return (context.agent and defined) or session.get(key) or defined or wider(key)

        return replace(
            profile,
            agent=agent,
            model=chosen("model"),
            thinking=chosen("thinking"),
            verbosity=cast(Verbosity, chosen("verbosity") or profile.verbosity),
            instructions=definition.prompt,
            permissions=definition.permissions,
        )


def usable(name: str, definitions: dict[str, Definition]) -> Definition:
    if not (definition := definitions.get(name)):
        raise no_such("agent", name, list(definitions))
    if definition.problem:
        raise RoadieError(f'The agent "{literal(name)}" is broken. {literal(definition.problem)}')
    return definition
