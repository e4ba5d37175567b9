"""Neutral messages and commands as Discord's payloads. No I/O."""

import json
import re
from collections.abc import Sequence
from typing import Any

from roadie.chat.discord.directory import Json
from roadie.chat.types import Button, CommandHint, Content
from roadie.wording import clip, literal, one_line

MESSAGE_LIMIT = 2000
TEXT_LIMIT = 1800
SUPPRESS_EMBEDS = 1 << 2  # Discord would otherwise fetch every address that an agent writes.
EPHEMERAL = 1 << 6
MOST_COMMANDS = 100
ROW, BUTTON = 1, 2
STRING_OPTION = 3
_STYLES = {"primary": 1, "plain": 2, "danger": 4}


def length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def message(content: Content) -> Json:
    text = content.text
    if content.note:
        note = literal(one_line(content.note, MESSAGE_LIMIT))
        while length(f"{text}\n-# {note}") > MESSAGE_LIMIT:
            note = clip(note, len(note) - 8)
        text = f"{text}\n-# {note}".lstrip("\n")
    rows = [content.buttons[start : start + 5] for start in range(0, len(content.buttons), 5)]
    return {
        "content": text,
        "components": [{"type": ROW, "components": list(map(_button, row))} for row in rows],
        "allowed_mentions": {"parse": []},
        "flags": SUPPRESS_EMBEDS,
    }


def body(payload: Json, content: Content) -> dict[str, Any]:
    """The keyword arguments that send a payload, as a form if it has a file."""
    if not content.upload:
        return {"json": payload}
    payload = {**payload, "attachments": [{"id": 0, "filename": content.upload.name}]}
    with content.upload.open() as file:
        return {
            "data": {"payload_json": json.dumps(payload)},
            "files": {"files[0]": (content.upload.name, file.read())},
        }


def commands(hints: Sequence[CommandHint]) -> list[Json]:
    fitting = [hint for hint in hints if re.fullmatch(r"[a-z0-9_-]{1,32}", hint.name)]
    return list(map(_command, fitting[:MOST_COMMANDS]))


def _button(button: Button) -> Json:
    return {"type": BUTTON, "style": _STYLES[button.style], "label": clip(button.label, 80), "custom_id": button.action}


def _command(hint: CommandHint) -> Json:
    option = {"type": STRING_OPTION, "name": hint.argument, "description": hint.argument.capitalize()}
    description = one_line(hint.summary, 100) or hint.name
    return {
        "name": hint.name,
        "description": description,
        "contexts": [0],
        "options": [option] if hint.argument else [],
    }
