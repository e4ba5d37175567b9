"""The channel file. It is read again when it changes, and an invalid version leaves the last valid one in force."""

import gc
import logging
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gevent
from gevent.lock import Semaphore

from roadie.access import budget, rules
from roadie.access.capabilities import Capability
from roadie.access.policy import (
    CHOICES,
    DIRECT,
    THINKING_LEVELS,
    VERBOSITIES,
    WILDCARD,
    Directory,
    Entry,
    Policies,
    Transcriber,
)
from roadie.access.yaml_reader import Value, unknown
from roadie.errors import UsageError

log = logging.getLogger(__name__)

SETTLE_S = 0.1
"""How long the file must have been left alone. Half of one can be valid, and lack a `who`."""
MOST_READINGS = 10
LOOK_INTERVAL_S = 0.2
IRC = "irc"
WHISPER_MODEL = "small"
_TRANSCRIBERS = ("whisper", "endpoint", "command")
_ON = ("on", "true", "yes")

Sourced = dict[str, tuple[Any, str]]
"""`Policy` fields, each with its value and where that is written."""


class ChannelFile:
    def __init__(self, path: Path, is_required: bool) -> None:
        """Raises `UsageError` if the file is invalid, or required and missing."""
        self.path = path
        self.problem = ""
        self._version = self._stat()
        self._policies = load(path) if is_required or self._version else Policies()
        self._reading = Semaphore()
        self._revision = 0

    @property
    def has_changed(self) -> bool:
        return self._stat() != self._version

    @property
    def policies(self) -> Policies:
        """After a change this waits for the new version, while other greenlets run on."""
        if self.has_changed:
            gevent.spawn(self._catch_up).join()  # The reading outlives an asker who is killed.
        return self._policies

    def bind(self, bindings: Mapping[str, str]) -> None:
        self._policies = replace(self._policies, bindings=bindings)
        self._revision += 1

    def revisions(self) -> Iterator[Policies]:
        """The policies now, and again after each reading of the file or change of the bindings."""
        seen = None
        while True:
            policies = self.policies
            if seen != self._revision:
                seen = self._revision
                yield policies
            gevent.sleep(LOOK_INTERVAL_S)

    def _catch_up(self) -> None:
        with self._reading:
            if not self.has_changed:
                return
            for _ in range(MOST_READINGS):
                version = self._stat()
                gevent.sleep(SETTLE_S)
                found = gevent.get_hub().threadpool.apply(self._read)
                if self._stat() == version:
                    break
            else:
                found = UsageError(f"{self.path} keeps changing while it is read.")
            self._version = version
            self._revision += 1
            if isinstance(found, UsageError):
                self.problem = str(found)
                log.error("%s\nThe last valid version stays in force.", found)
            else:
                self._policies, self.problem = replace(found, bindings=self._policies.bindings), ""
                log.info("read %s again", self.path)

    def _read(self) -> Policies | UsageError:
        try:
            if os.stat(self.path).st_size == 0 and self._policies.origins:
                return UsageError(f"{self.path} is empty. To answer nowhere, write `channels: {{}}`.")
            return load(self.path)
        except OSError as error:
            return UsageError(f"{self.path}: {error.strerror}")
        except UsageError as error:
            return error

    def _stat(self) -> tuple[int, ...]:
        try:
            stat = os.stat(self.path)
        except OSError:
            return ()
        return stat.st_dev, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size


def load(path: Path) -> Policies:
    gc.disable()  # A collection among the parser's many nodes would hold up every thread, and find nothing.
    try:
        policies = _load(document := Value.read(path))
        document.release()
        return policies
    finally:
        gc.enable()


def _load(document: Value) -> Policies:
    sections = document.entries(("projects", "channels", "dm", "notify", "project_roots", "backends"))
    backends = {name.lower(): _words(value) for name, value in _section(sections, "backends").items()}
    projects = {
        name: _settings(value.entries(SETTINGS), f" (project {name})")
        for name, value in _section(sections, "projects").items()
    }
    channels: dict[str, Entry] = {}
    origins: dict[str, Mapping[str, str]] = {}
    for key, value in _section(sections, "channels").items():
        if (name := _channel_key(key, value)) in channels:
            raise value.error("this channel is given twice")
        if name == DIRECT:
            raise value.error("`dm` goes at the top level, beside `channels`")
        channels[name], origins[name] = _split(_channel(value, projects))
    dm: Entry = {}
    if "dm" in sections:
        dm, origins[DIRECT] = _split(_direct(sections["dm"], projects))
    for name, entry in (*channels.items(), (DIRECT, dm)):
        inherited = "" if name == DIRECT else WILDCARD
        _check_far({**channels.get(inherited, {}), **entry}, {**origins.get(inherited, {}), **origins.get(name, {})})
    notify = [_channel_key(it.tagged(), it) for it in sections["notify"].each()] if "notify" in sections else []
    roots = [it.path() for it in sections["project_roots"].each()] if "project_roots" in sections else []
    return Policies(channels, tuple(notify), dm, tuple(roots), backends, origins)


def _check_far(entry: Entry, origins: Mapping[str, str]) -> None:
    if entry.get("launcher") and "directory" in entry and not os.path.isabs(written := entry["directory"].written):
        raise UsageError(
            f"{origins['directory']}: behind a `launcher`, `directory` is an absolute path on the far side, "
            f"and {written} is not."
        )


def _split(fields: Sourced) -> tuple[Entry, Mapping[str, str]]:
    return {name: it[0] for name, it in fields.items()}, {name: it[1] for name, it in fields.items()}


def _direct(value: Value, projects: Mapping[str, Sourced]) -> Sourced:
    fields = _channel(value, projects)
    entry, _ = _split(fields)
    if entry.get("respond") != "never" and not ("who" in value.entries(_CHANNEL_KEYS) and "directory" in entry):
        raise value.error("needs a `who` of its own, and a `directory` or a `project` that has one")
    return fields


def _section(sections: Mapping[str, Value], name: str) -> dict[str, Value]:
    return sections[name].entries() if name in sections else {}


def _channel_key(key: str, value: Value) -> str:
    platform, colon, name = key.rpartition(":")
    if platform.strip().lower() == IRC and name.strip() != WILDCARD:
        if not re.fullmatch(r"[#&][^\s,]+", name.strip()):
            raise value.error(f"an IRC channel is written {IRC}:#name")
        name = _in_lower_case(name)
    elif name.startswith("#"):
        raise value.error(f"give the channel's id, not its name; on IRC, write {IRC}:{name}")
    elif key.lower() == IRC or (key in _CHANNEL_KEYS and not (value.is_mapping() or value.is_blank())):
        raise value.error(f"not a channel. YAML takes # after a space for a comment: on IRC, write {IRC}:#name")
    return platform.strip().lower() + colon + name.strip()


def _in_lower_case(name: str) -> str:
    """IRC takes names that differ in the case of ASCII letters for one."""
    return name.encode().lower().decode()


def _channel(value: Value, projects: Mapping[str, Sourced]) -> Sourced:
    entries = value.entries(_CHANNEL_KEYS)
    if not (project := entries.pop("project", None)):
        return _settings(entries)
    name = project.text()
    alike = [name] if name in projects else [known for known in projects if known.casefold() == name.casefold()]
    if len(alike) != 1:
        raise project.error(unknown("project", name, projects))
    return {**projects[alike[0]], "project": (alike[0], project.where), **_settings(entries)}


def _settings(entries: Mapping[str, Value], remark: str = "") -> Sourced:
    fields: Sourced = {}
    for key, value in entries.items():
        if key == "budget":
            fields |= _budget(value, remark)
        elif key == "intake":
            fields |= _intake(value, remark)
        else:
            fields[key] = SETTINGS[key](value), value.where + remark
    return fields


def _intake(value: Value, remark: str = "") -> Sourced:
    """Each part is a field of its own, so that a channel can change one and inherit the rest."""
    parts = value.entries(("start", "continue", "join", "other"))
    named = {f"intake_{name}": part for name, part in parts.items()}
    return {name: (part.choice(CHOICES[name]), part.where + remark) for name, part in named.items()}


def _budget(value: Value, remark: str = "") -> Sourced:
    """As with intake, each scope is a field of its own. A cap with no scope is the channel's."""
    if value.is_mapping() or value.is_blank():
        parts = value.entries(budget.SCOPES)
    elif value.is_off():
        parts = dict.fromkeys(budget.SCOPES, value)
    else:
        parts = {"channel": value}
    return {f"budget_{scope}": (_caps(scope, part), part.where + remark) for scope, part in parts.items()}


def _caps(scope: str, value: Value) -> tuple[budget.Cap, ...]:
    if value.is_off() and not value.is_blank():  # A forgotten value must not lift an inherited cap.
        return ()
    by_period = value.entries(budget.PERIODS) if value.is_mapping() else {"": value}
    caps: list[budget.Cap] = []
    for period, item in ((period, item) for period, part in by_period.items() for item in part.each()):
        text = f"{item.text()} {period}"
        try:
            caps += budget.parse(scope, text)
        except UsageError as error:
            raise item.error(str(error)) from None
        if len({(cap.unit, cap.period) for cap in caps}) < len(caps):
            raise item.error("two caps have the same unit and period; keep one")
    return tuple(caps)


def _directory(value: Value) -> Directory:
    directory = Directory(value.path())
    directory.written = os.path.normpath(value.text())
    return directory


def _people(value: Value) -> tuple[str, ...]:
    people = []
    for item in value.each():
        kind, colon, name = (part.strip() for part in item.tagged().partition(":"))
        is_account = kind.lower() == "user" and name.lower().startswith(f"{IRC}:")
        person = kind.lower() + colon + (_in_lower_case(name) if is_account else name)
        if person not in ("owner", "paired", "everyone") and not (kind.lower() in ("user", "role", "person") and name):
            raise item.error(f'"{item.tagged()}" is not one of: owner, paired, everyone, user:ID, role:NAME, person:ID')
        if "," in name:
            raise item.error(f'"{item.tagged()}" names several people; write a list, as in [owner, "user:ID"]')
        people.append(person)
    return tuple(people)


def _names(value: Value) -> tuple[str, ...]:
    texts = () if value.is_off() else (item.text().lower().replace(",", " ") for item in value.each())
    return tuple(dict.fromkeys(name for text in texts for name in text.split()))


def _words(value: Value) -> tuple[str, ...]:
    """A command line, as a list or as a shell would split it."""
    if value.is_off():
        return ()
    if len(items := value.each()) > 1:
        return tuple(item.text() for item in items)
    try:
        return tuple(shlex.split(items[0].text()))
    except ValueError as error:
        raise value.error(str(error).lower()) from None


def _transcribers(value: Value) -> tuple[Transcriber, ...]:
    return () if value.is_off() else tuple(map(_transcriber, value.each()))


def _transcriber(value: Value) -> Transcriber:
    if not value.is_mapping():
        value.choice(("whisper", *_ON))
        return Transcriber("whisper", (WHISPER_MODEL,))
    entries = value.entries((*_TRANSCRIBERS, "model", "key", "language"))
    if len(kinds := [kind for kind in _TRANSCRIBERS if kind in entries]) != 1:
        raise value.error(f"give one of {', '.join(_TRANSCRIBERS)} in each item of a list")
    target = entries.pop(kind := kinds[0])
    options = {name: it.text() for name, it in entries.items()}
    if kind == "command":
        words = tuple(map(os.path.expanduser, _words(target))) or (target.text(),)
    else:
        words = (target.path() if target.text().startswith(("/", ".", "~")) else target.text().rstrip("/"),)
    if kind == "endpoint" and not words[0].startswith(("http://", "https://")):
        raise target.error("must start with http:// or https://")
    if not re.fullmatch(r"([A-Z][A-Z0-9]*_[A-Z0-9_]+)?", options.get("key", "")):
        raise entries["key"].error("give the name of a variable, such as ROADIE_VOICE_KEY, and not the key itself")
    return Transcriber(kind, words, **options)


def _memory(value: Value) -> str:
    if value.is_off() or value.text().lower() in _ON:
        return "" if value.is_off() else "on"
    if not (text := value.text()).lower().endswith(".md"):
        if "/" not in text:
            raise value.error("expected on, off, a file such as MEMORY.md, or a folder such as ~/notes")
        return value.path()
    if text.startswith(("/", "~")) or ".." in text.split("/"):
        raise value.error("give a file from the project's top, or a folder, so that no two projects share one")
    return text


def permissions(value: Value) -> tuple[str, ...]:
    for item in value.each():
        try:
            rules.parse(item.tagged(), "channel")
        except UsageError as error:
            raise item.error(str(error)) from None
    return tuple(item.tagged() for item in value.each())


SETTINGS: dict[str, Callable[[Value], Any]] = {
    "directory": _directory,
    "who": _people,
    "respond": lambda value: value.choice(CHOICES["respond"]),
    "threads": lambda value: value.choice(CHOICES["threads"]),
    "intake": _intake,
    "budget": _budget,
    "capabilities": lambda value: frozenset(Capability(item.choice(list(Capability))) for item in value.each()),
    "invites": Value.switch,
    "context": Value.text,
    "trust": Value.switch,
    "sandbox": Value.switch,
    "backend": _names,
    "fallback": _names,
    "launcher": _words,
    "flags": _words,
    "voice": _transcribers,
    "memory": _memory,
    "model": Value.text,
    "thinking": lambda value: value.choice(THINKING_LEVELS),
    "agent": lambda value: value.text().lower(),
    "verbosity": lambda value: value.choice(VERBOSITIES),
    "permissions": permissions,
    "approvers": _people,
}
_CHANNEL_KEYS = (*SETTINGS, "project")
