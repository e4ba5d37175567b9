"""The public Python API. Built-in commands and features use it exactly as a plugin would."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from roadie.chat.types import Actor, CommandHint, Content, Place
from roadie.sessions.context import Workshop
from roadie.sessions.registry import Sessions

Answer = Content | str | None
"""What a command shows the person who gave it: Markdown, a whole message, or nothing."""


@dataclass(frozen=True)
class Call:
    """A chat command or a click, from someone who may use the place."""

    roadie: "Roadie"
    actor: Actor
    place: Place
    argument: str = ""


Handler = Callable[[Call], Answer]


@dataclass(frozen=True)
class Command:
    """One declaration gives the slash command, the typed form and the line in `help`."""

    name: str
    summary: str
    run: Handler
    argument: str = ""
    """The name of the text that may follow it. Without one, a message with more text is a prompt."""
    aliases: tuple[str, ...] = ()

    @property
    def hints(self) -> list[CommandHint]:
        return [CommandHint(name, self.summary, self.argument) for name in (self.name, *self.aliases)]


class Roadie:
    def __init__(self, workshop: Workshop) -> None:
        self.workshop = workshop
        self.sessions = Sessions(workshop)
        self.gate = workshop.gate
        self.database = workshop.database
        self.outbox = workshop.outbox
        self.platforms = workshop.platforms
        self.started_at = time.time()
        self.commands: dict[str, Command] = {}
        """By name and by alias."""
        self.buttons: dict[str, Handler] = {}

    def add_filter(self, name: str, callback: Callable[[Any, Any], Any], priority: int = 10) -> None:
        self.workshop.hooks.add(name, callback, priority)

    def add_action(self, name: str, callback: Callable[[Any], object], priority: int = 10) -> None:
        self.workshop.hooks.add(name, callback, priority)

    def add_command(self, command: Command) -> None:
        self.commands |= dict.fromkeys((command.name, *command.aliases), command)

    def add_button(self, name: str, handler: Handler) -> None:
        """Handle clicks on buttons whose action is `name:ARGUMENT`."""
        self.buttons[name] = handler
