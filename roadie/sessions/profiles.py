"""What an agent is set up with for one speaker in one place. Features have their say through the `profile` filter."""

from dataclasses import dataclass

from roadie.access.identity import Person
from roadie.access.policy import Policy, Verbosity
from roadie.agents.backend import SessionSpec
from roadie.chat.types import Actor, Place
from roadie.sessions import prompts
from roadie.sessions.context import Workshop


@dataclass(frozen=True, slots=True)
class Profile:
    agent: str = ""
    """The name of an agent definition."""
    model: str = ""
    thinking: str = ""
    verbosity: Verbosity = "normal"
    instructions: str = ""
    permissions: tuple[str, ...] = ()
    """The agent definition's rules."""
    problem: str = ""
    """Why nothing may run, such as a broken agent definition."""


@dataclass(frozen=True, slots=True)
class ProfileContext:
    """A session that is opened ahead of need has only a policy."""

    policy: Policy
    place: Place | None = None
    actor: Actor | None = None
    session_id: str = ""
    agent: str = ""
    """Set when an agent definition is asked for by name, as for a subagent."""
    person: Person | None = None


def profile_for(workshop: Workshop, context: ProfileContext) -> Profile:
    return workshop.hooks.filter("profile", Profile(model=context.policy.model), context)


def spec_for(workshop: Workshop, policy: Policy, profile: Profile | None = None) -> SessionSpec:
    profile = profile or profile_for(workshop, ProfileContext(policy))
    instructions = f"{prompts.INSTRUCTIONS}\n\n{profile.instructions}".strip()
    tools = tuple(tool.spec for tool in workshop.tools.values())
    return SessionSpec(policy.directory, instructions, profile.model, profile.thinking, tools)
