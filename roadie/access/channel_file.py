"""The channel file. It is read again when it changes, and an invalid version leaves the last valid one in force."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from roadie.access import rules
from roadie.access.capabilities import Capability
from roadie.access.policy import CHOICES, THINKING_LEVELS, VERBOSITIES, Entry, Policies
from roadie.access.yaml_reader import Value, unknown
from roadie.errors import UsageError

log = logging.getLogger(__name__)


class ChannelFile:
    def __init__(self, path: Path, is_required: bool) -> None:
        """Raises `UsageError` if the file is invalid, or required and missing."""
        self.path = path
        self.problem = ""
        self._version = self._stat()
        self._policies = load(path) if is_required or self._version else Policies()

    @property
    def policies(self) -> Policies:
        if (version := self._stat()) != self._version:
            self._version = version
            try:
                self._policies, self.problem = load(self.path), ""
                log.info("read %s again", self.path)
            except UsageError as error:
                self.problem = str(error)
                log.error("%s\nThe last valid version stays in force.", error)
        return self._policies

    def _stat(self) -> tuple[int, ...]:
        try:
            stat = os.stat(self.path)
        except OSError:
            return ()
        return stat.st_ino, stat.st_mtime_ns, stat.st_size


def load(path: Path) -> Policies:
    sections = Value.read(path).entries(("projects", "channels", "dm", "notify", "project_roots"))
    projects = {name: _settings(value.entries(SETTINGS)) for name, value in _section(sections, "projects").items()}
    channels: dict[str, Entry] = {}
    for key, value in _section(sections, "channels").items():
        if (name := _channel_key(key, value)) in channels:
            raise value.error("this channel is given twice")
        channels[name] = _channel(value, projects)
    if channels and not any("directory" in entry for entry in channels.values()):
        answered = [key for key, entry in channels.items() if entry.get("respond") != "never"]
        if answered:
            raise sections["channels"].error(f"{answered[0]} needs a `directory`, or a `project` that has one")
    notify = sections["notify"].each() if "notify" in sections else []
    roots = sections["project_roots"].each() if "project_roots" in sections else []
    dm = _direct(sections["dm"], projects) if "dm" in sections else {}
    return Policies(channels, tuple(_channel_key(it.tagged(), it) for it in notify), dm, tuple(map(Value.path, roots)))


def _direct(value: Value, projects: Mapping[str, Entry]) -> Entry:
    entry = _channel(value, projects)
    if entry.get("respond") != "never" and not (
        "who" in value.entries((*SETTINGS, "project")) and "directory" in entry
    ):
        raise value.error("needs a `who` of its own, and a `directory` or a `project` that has one")
    return entry


def _section(sections: Mapping[str, Value], name: str) -> dict[str, Value]:
    return sections[name].entries() if name in sections else {}


def _channel_key(key: str, value: Value) -> str:
    platform, colon, name = key.rpartition(":")
    if name.startswith("#"):
        raise value.error("give the channel's id, not its name")
    return platform.strip().lower() + colon + name.strip()


def _channel(value: Value, projects: Mapping[str, Entry]) -> Entry:
    entries = value.entries((*SETTINGS, "project"))
    if not (project := entries.pop("project", None)):
        return _settings(entries)
    name = project.text()
    alike = [name] if name in projects else [known for known in projects if known.casefold() == name.casefold()]
    if len(alike) != 1:
        raise project.error(unknown("project", name, projects))
    return {**projects[alike[0]], "project": alike[0], **_settings(entries)}


def _settings(entries: Mapping[str, Value]) -> Entry:
    settings = {key: SETTINGS[key](value) for key, value in entries.items()}
    return {**settings.pop("intake", {}), **settings}


def _intake(value: Value) -> Entry:
    """Each part is a field of its own, so that a channel can change one and inherit the rest."""
    parts = value.entries(("start", "continue", "join", "other"))
    return {f"intake_{name}": part.choice(CHOICES[f"intake_{name}"]) for name, part in parts.items()}


def _people(value: Value) -> tuple[str, ...]:
    people = []
    for item in value.each():
        kind, colon, name = (part.strip() for part in item.tagged().partition(":"))
        person = kind.lower() + colon + name
        if person not in ("owner", "everyone") and not (kind.lower() in ("user", "role", "person") and name):
            raise item.error(f'"{item.tagged()}" is not one of: owner, everyone, user:ID, role:NAME, person:ID')
        if "," in name:
            raise item.error(f'"{item.tagged()}" names several people; write a list, as in [owner, "user:ID"]')
        people.append(person)
    return tuple(people)


def permissions(value: Value) -> tuple[str, ...]:
    for item in value.each():
        try:
            rules.parse(item.tagged(), "channel")
        except UsageError as error:
            raise item.error(str(error)) from None
    return tuple(item.tagged() for item in value.each())


SETTINGS: dict[str, Callable[[Value], Any]] = {
    "directory": Value.path,
    "who": _people,
    "respond": lambda value: value.choice(CHOICES["respond"]),
    "threads": lambda value: value.choice(CHOICES["threads"]),
    "intake": _intake,
    "capabilities": lambda value: frozenset(Capability(item.choice(list(Capability))) for item in value.each()),
    "invites": Value.switch,
    "context": Value.text,
    "trust": Value.switch,
    "backend": lambda value: value.text().lower(),
    "model": Value.text,
    "thinking": lambda value: value.choice(THINKING_LEVELS),
    "agent": lambda value: value.text().lower(),
    "verbosity": lambda value: value.choice(VERBOSITIES),
    "permissions": permissions,
    "approvers": _people,
}
