"""The one place that says what someone may do in a place. Chat, the shell and agents all pass through it."""

from collections.abc import Mapping
from dataclasses import dataclass

from roadie.access import people
from roadie.access.channel_file import ChannelFile
from roadie.access.people import Capabilities, Capability
from roadie.access.policy import Policy
from roadie.chat.platform import Platform
from roadie.chat.types import Actor, Place
from roadie.errors import RoadieError, UsageError


class Denied(RoadieError):
    pass


@dataclass(frozen=True, slots=True)
class Grant:
    """Someone's rights in one place, as they are at this moment."""

    actor: Actor
    place: Place
    policy: Policy
    capabilities: Capabilities


class Gate:
    def __init__(self, channel_file: ChannelFile, platforms: Mapping[str, Platform]) -> None:
        self.channel_file = channel_file
        self.paired: Mapping[str, Capabilities] = {}
        """By `platform:id`."""
        self.paired_servers: set[str] = set()
        self._platforms = platforms

    def policy(self, place: Place) -> Policy | None:
        if not (platform := self._platforms.get(place.platform)):
            return None
        channel = platform.channel(place.channel)
        if channel.directory:
            return Policy(directory=channel.directory, who=())
        if channel.is_direct:
            return None
        policies = self.channel_file.policies
        # Anyone can add a public bot to a server of their own, so the wildcard reaches only servers named here.
        neighbours = (place.channel, *platform.server_channels(channel.server))
        is_ours = channel.server in ("", *self.paired_servers) or any(
            policies.names(place.platform, name) for name in neighbours
        )
        return policies.resolve(place, channel, wildcard_applies=is_ours)

    def admits(self, actor: Actor, place: Place) -> bool:
        policy = self.policy(place)
        return policy is not None and Capability.SESSIONS in people.capabilities(policy, actor, self.paired)

    def check(self, actor: Actor, place: Place, capability: Capability = Capability.SESSIONS) -> Grant:
        if not (policy := self.policy(place)):
            if actor.rank in ("host", "service"):
                raise UsageError(f"{place.parent} is not a project channel. Add it to {self.channel_file.path}.")
            raise Denied("This is not a project channel.")
        capabilities = people.capabilities(policy, actor, self.paired)
        if Capability.SESSIONS not in capabilities:
            raise Denied("You do not have access to Roadie in this channel.")
        if capability not in capabilities:
            raise Denied(f"That needs the `{capability}` capability, which you do not have in this channel.")
        return Grant(actor, place, policy, capabilities)
