"""The policy of a channel, and how the entries of the channel file add up to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from roadie.chat.types import Channel, Place

Entry = Mapping[str, Any]
"""The `Policy` fields that one entry sets, itself or through its project."""

WILDCARD = "*"
THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
Verbosity = Literal["quiet", "normal", "verbose"]
VERBOSITIES = {
    "quiet": "Only the answer",
    "normal": "Text as it is written, and the running tool",
    "verbose": "Also a line for each tool call",
}


@dataclass(frozen=True, slots=True)
class Policy:
    directory: str = ""
    project: str = ""
    who: tuple[str, ...] | None = None
    """None leaves it to the platform's own ranks and roles."""
    respond: Literal["always", "mention", "never"] = "always"
    model: str = ""
    permissions: tuple[str, ...] = ()
    approvers: tuple[str, ...] | None = None
    """None: those who have `shell`."""
    thinking: str = ""
    agent: str = ""
    verbosity: str = ""

    @property
    def is_answered(self) -> bool:
        return bool(self.directory) and self.respond != "never"


@dataclass(frozen=True)
class Policies:
    channels: Mapping[str, Entry] = field(default_factory=dict)
    """By `id`, `platform:id` or the wildcard."""
    notify: tuple[str, ...] = ()
    """The channels that are told when Roadie has started."""

    def named(self, platform: str) -> set[str]:
        """The ids that could be this platform's."""
        pairs = (key.rpartition(":") for key in self.channels)
        return {name for owner, _, name in pairs if owner in ("", platform) and name != WILDCARD}

    def names(self, platform: str, channel_id: str) -> bool:
        return channel_id in self.channels or f"{platform}:{channel_id}" in self.channels

    def projects(self) -> list[Policy]:
        """One policy for each directory that is answered in."""
        policies = (Policy(**{**self.channels.get(WILDCARD, {}), **entry}) for entry in self.channels.values())
        return list({policy.directory: policy for policy in policies if policy.is_answered}.values())

    def resolve(self, place: Place, channel: Channel, wildcard_applies: bool) -> Policy | None:
        """The most specific value wins: thread, channel, category, then the wildcard. None: do not answer."""
        merged: dict[str, Any] = {}
        for name in filter(None, [WILDCARD if wildcard_applies else "", channel.category, place.channel, place.thread]):
            for key in (name, f"{place.platform}:{name}"):
                merged |= self.channels.get(key, {})
        policy = Policy(**merged)
        return policy if policy.is_answered else None
