"""Permission rules: `TOOL:ACTION` or `TOOL:PATTERN:ACTION`. The last one that matches decides."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from roadie.access.yaml_reader import unknown
from roadie.errors import UsageError

TOOLS = ("bash", "read", "edit", "web", "task", "mcp", "outside", "*")
SECRET_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", "*.pem", "*.key", "*.p12", "id_rsa*", "id_ecdsa*", "id_ed25519*"),
    *(".npmrc", ".netrc", ".pypirc", ".git-credentials", "*.git/config", "auth.json", "credentials", "*.tfstate"),
)
Source = Literal["built-in", "agent", "channel", "person", "filter"]


class Action(IntEnum):
    """From the most lenient to the strictest."""

    ALLOW = 0
    ASK = 1
    DENY = 2


@dataclass(frozen=True, slots=True)
class Act:
    """One thing that a tool call does, as rules see it."""

    tool: str
    text: str
    """A command, a path (from the project, if it is inside), an address or a tool's name."""
    aliases: tuple[str, ...] = ()
    """Other names for the same thing, such as the absolute path."""
    lookalikes: tuple[str, ...] = ()
    """Names that are near enough for a rule to hold it back, but not to let it through."""
    reach: Literal["exact", "runs others", "unknown"] = "exact"
    """Whether it may do more than `text` says."""


@dataclass(frozen=True, slots=True)
class Rule:
    tool: str
    pattern: str
    action: Action
    source: Source

    def matches(self, act: Act) -> bool:
        if self.action == Action.ALLOW:
            return act.reach != "unknown" and any(_fits(name, self.pattern) for name in (act.text, *act.aliases))
        return any(_fits(name.lower(), self.pattern.lower()) for name in (act.text, *act.aliases, *act.lookalikes))

    def __str__(self) -> str:
        return ":".join([self.tool, *[self.pattern] * (self.pattern != "*"), self.action.name.lower()])


class Firm(tuple[str, ...]):
    """An agent's rules that hold whatever the channel's say, as those of an agent that must only read."""


@lru_cache(maxsize=4096)
def parse(text: str, source: Source) -> Rule:
    tool, _, rest = (part.strip() for part in text.partition(":"))
    pattern, _, action = (part.strip() for part in rest.rpartition(":"))
    if not action:
        raise UsageError(f'"{text}" is not of the form TOOL:ACTION or TOOL:PATTERN:ACTION')
    if "\0" in pattern:
        raise UsageError("a rule's pattern cannot hold a null character")
    if tool.lower() not in TOOLS:
        raise UsageError(unknown("tool", tool, TOOLS))
    if action.upper() not in Action.__members__:
        raise UsageError(unknown("action", action, ("allow", "ask", "deny")))
    if tool.lower() in ("read", "edit", "outside"):
        pattern = os.path.expanduser(pattern).removeprefix("./") + "*" * pattern.endswith("/")
    return Rule(tool.lower(), pattern or "*", Action[action.upper()], source)


def parse_all(texts: Iterable[str], source: Source) -> list[Rule]:
    return [parse(text, source) for text in texts]


def built_in(has_shell: bool) -> list[Rule]:
    guarded = ("*:ask", "read:allow", *(f"read:{name}:ask" for name in SECRET_FILES))
    return parse_all(("*:allow",) if has_shell else guarded, "built-in")


def decide(act: Act, rules: Sequence[Rule]) -> Rule:
    """The rule that decides an act. `rules` begin with the built-in ones."""
    decisive, doubt = rules[0], None
    for rule in rules:
        if rule.tool not in (act.tool, "*"):
            continue
        if rule.pattern == "*" or rule.matches(act):
            if not _is_beyond(decisive, rule):
                decisive, doubt = rule, doubt if _is_beyond(doubt, rule) else None
        elif rule.action != Action.ALLOW and act.reach != "exact" and not _is_beyond(doubt, rule):
            doubt = rule  # It might do the very thing that this rule is about.
    if doubt and decisive.action == Action.ALLOW:
        return Rule(doubt.tool, doubt.pattern, Action.ASK, doubt.source)
    return decisive


def _is_beyond(earlier: Rule | None, later: Rule) -> bool:
    """A person's rule never lifts a channel's `deny`."""
    return (
        later.source == "person"
        and earlier is not None
        and (earlier.source, earlier.action) == ("channel", Action.DENY)
    )


def allows_all(tool: str, rules: Sequence[Rule]) -> bool:
    return all(rule.action == Action.ALLOW for rule in rules if rule.tool in (tool, "*"))


def _fits(name: str, pattern: str) -> bool:
    """Only `*` and `?` are special, and `git *` also fits `git` alone."""
    return fnmatchcase(name, pattern.replace("[", "[[]")) or (pattern.endswith(" *") and name == pattern[:-2])
