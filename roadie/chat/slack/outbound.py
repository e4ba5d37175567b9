"""Neutral messages as Slack's payloads. No I/O."""

import re

from roadie.chat.slack.web import Json
from roadie.chat.types import Button, Content
from roadie.wording import clip, one_line

TEXT_LIMIT = 3600  # `text` repeats the whole message for notifications, and Slack refuses it above 4,000.
SECTION_LIMIT = 3000
_PING = re.compile(
    r"<(?=@[UWB][A-Z0-9]|!(?:channel|here|everyone|group|subteam))|(?<!\w)@(?=(?:channel|here|everyone)\b)"
)
_STYLES = {"plain": {}, "primary": {"style": "primary"}, "danger": {"style": "danger"}}


def length(text: str) -> int:
    return len(_escape(_silence(text)).encode("utf-16-le")) // 2


def message(content: Content, as_plain_text: bool = False) -> Json:
    """With `as_plain_text`, for Markdown that Slack has refused."""
    text, note = _silence(content.text), _silence(one_line(content.note, 300))
    blocks: list[Json] = []
    if as_plain_text:
        pieces = (text[start : start + SECTION_LIMIT] for start in range(0, len(text), SECTION_LIMIT))
        blocks += [{"type": "section", "text": _plain(piece)} for piece in pieces]
    elif text:
        blocks.append({"type": "markdown", "text": text})
    if note:
        blocks.append({"type": "context", "elements": [_plain(note)]})
    if content.buttons:
        blocks.append({"type": "actions", "elements": list(map(_button, content.buttons))})
    return {"text": _escape(text or note) or "…", "blocks": blocks}


def _button(button: Button) -> Json:
    label = _plain(clip(button.label, 75))
    return {
        "type": "button",
        "text": label,
        "action_id": button.action,
        "value": button.action,
        **_STYLES[button.style],
    }


def _plain(text: str) -> Json:
    return {"type": "plain_text", "text": text, "emoji": False}


def _silence(text: str) -> str:
    """A zero-width space inside a mention leaves it readable, in code too, and keeps it from notifying anyone."""
    return _PING.sub("\\g<0>\u200b", text)


def _escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
