"""Tell a typed command from a prompt that only looks like one, such as `.env is missing` or `/etc/hosts`."""

import re
from collections.abc import Mapping

from roadie.plugin import Command

_TYPED = re.compile(r"[./]([\w-]{1,64})(?:\s+(.*))?", re.DOTALL)


def parse(text: str, commands: Mapping[str, Command]) -> tuple[Command, str] | None:
    if not (found := _TYPED.fullmatch(text.strip())):
        return None
    command, argument = commands.get(found[1].lower()), found[2] or ""
    return (command, argument) if command and (command.argument or not argument) else None
