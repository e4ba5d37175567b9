"""What the agent last said that each project's commands are. It is asked in the background, so reading never waits."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from gevent.event import Event

from roadie.agents.backend import AgentCommand, Backend, SessionSpec
from roadie.chat.types import Place
from roadie.errors import RoadieError
from roadie.sessions.context import Workshop

log = logging.getLogger(__name__)

NOWHERE = Place("", "")
"""The place of chores that no thread's `abort` reaches, and that end with the service."""
OLDEST_S = 600
"""An MCP server's prompts can change while no file does."""


@dataclass(frozen=True)
class Listing:
    version: str = ""
    commands: tuple[AgentCommand, ...] = ()
    asked_at: float = 0


class Listings:
    def __init__(self, workshop: Workshop, on_change: Callable[[], object]) -> None:
        self._workshop = workshop
        self._on_change = on_change
        self._known: dict[str, Listing] = {}
        self._asking: dict[str, Event] = {}

    def read(self, directory: str) -> tuple[tuple[AgentCommand, ...], bool]:
        """The commands, and whether the agent has confirmed them since the files last changed."""
        glance = self._backend.glance(directory)
        if not glance.version:
            return (), True
        if directory not in self._known:
            self._known[directory] = self._recall(directory)
        known = self._known[directory]
        if known.version == glance.version:
            return known.commands, True
        self._ask_soon(directory, glance.version)
        names = {command.name for command in known.commands}
        return (*known.commands, *(it for it in glance.commands if it.name not in names)), False

    def settle(self, directory: str, timeout_s: float | None = None) -> None:
        """Wait until the agent has had its say on the files as they are."""
        self.read(directory)
        if asking := self._asking.get(directory):
            asking.wait(timeout_s)

    def renew(self, directory: str, oldest_s: float = OLDEST_S) -> None:
        if (known := self._known.get(directory)) and time.time() - known.asked_at > oldest_s:
            self._ask_soon(directory, self._backend.glance(directory).version)

    def offered(self, directory: str) -> tuple[AgentCommand, ...]:
        """Ask now, for all but the MCP prompts."""
        return self._backend.offer(SessionSpec(directory, "")).commands

    @property
    def _backend(self) -> Backend:
        return next(iter(self._workshop.backends.values()))

    def _ask_soon(self, directory: str, version: str) -> None:
        if directory not in self._asking:
            self._asking[directory] = Event()
            self._workshop.chores.run(NOWHERE, partial(self._ask, directory, version))

    def _ask(self, directory: str, version: str) -> None:
        earlier = self._known[directory]
        try:
            commands = list(self.offered(directory))
            # A slow server must not hold back the other commands.
            prompts = [it for it in earlier.commands if it.source == "mcp"]
            self._known[directory] = Listing("", (*commands, *prompts))
            for server in self._backend.mcp_servers(directory):
                # A server that is down for now keeps its place in the menus.
                kept = [it for it in prompts if it.name.startswith(f"mcp:{server.name}:")]
                commands += kept if server.state == "failed" else server.prompts
            self._known[directory] = listing = Listing(version, tuple(commands), time.time())
            self._file(directory).parent.mkdir(exist_ok=True)
            self._file(directory).write_text(json.dumps(asdict(listing)))
            self._on_change()
        except (RoadieError, OSError) as error:
            log.warning("could not list the commands of %s: %s", directory, error)
        finally:
            self._asking.pop(directory).set()

    def _recall(self, directory: str) -> Listing:
        try:
            saved = json.loads(self._file(directory).read_text())
            return Listing(saved["version"], tuple(AgentCommand(**it) for it in saved["commands"]), saved["asked_at"])
        except (OSError, ValueError, KeyError, TypeError):
            return Listing()

    def _file(self, directory: str) -> Path:
        return self._workshop.data_dir / "commands" / f"{hashlib.sha256(os.fsencode(directory)).hexdigest()[:16]}.json"
