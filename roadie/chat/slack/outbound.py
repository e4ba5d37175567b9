"""Neutral messages as Slack's payloads. No I/O."""

import re
from dataclasses import replace
from typing import Any

from roadie import limits
from roadie.chat.types import Button, Content, Form, FormField, Menu
from roadie.wording import clip, literal, one_line

Json = dict[str, Any]

TEXT_LIMIT = 3600  # `text` repeats the whole message for notifications, and Slack refuses it above 4,000.
SECTION_LIMIT = 3000
MOST_NOTIFIED = 5
OPENS_FORM = "+"
IN_THREAD = "@"
FIELD = "field"
_PING = re.compile(
    r"<(?=@[UWB][A-Z0-9]|!(?:channel|here|everyone|group|subteam))|(?<!\w)@(?=(?:channel|here|everyone)\b)"
)
_STYLES = {"plain": {}, "primary": {"style": "primary"}, "danger": {"style": "danger"}}


def length(text: str) -> int:
    return len(_escape(_silence(text)).encode("utf-16-le")) // 2


def message(content: Content, as_plain_text: bool = False, thread: str = "") -> Json:
    """With `as_plain_text`, for Markdown that Slack has refused. `content.reply_to` is a message's address by now.

    A click in a private message does not say which thread it is in, so the block that was clicked does.
    """
    text, note = _silence(content.text), _silence(one_line(content.note, 300))
    mentions = " ".join(f"<@{user_id}>" for user_id in content.notify[:MOST_NOTIFIED])
    blocks: list[Json] = [{"type": "section", "text": {"type": "mrkdwn", "text": mentions}}] if mentions else []
    if content.reply_to:
        blocks.append({"type": "context", "elements": [{"type": "mrkdwn", "text": f"<{content.reply_to}|↩ In reply>"}]})
    if as_plain_text:
        pieces = (text[start : start + SECTION_LIMIT] for start in range(0, len(text), SECTION_LIMIT))
        blocks += [{"type": "section", "text": _plain(piece)} for piece in pieces]
    elif text:
        blocks.append({"type": "markdown", "text": text})
    if note:
        blocks.append({"type": "context", "elements": [_plain(note)]})
    if menu := content.menu:  # Only a section can hold a select of several.
        select = {"text": _plain(menu.placeholder), "accessory": _select(menu)}
        blocks.append({"type": "section", "block_id": f"menu{IN_THREAD}{thread}", **select})
    if content.buttons:
        buttons = list(map(_button, content.buttons))
        blocks.append({"type": "actions", "block_id": f"buttons{IN_THREAD}{thread}", "elements": buttons})
    return {"text": "\n".join(filter(None, [mentions, _escape(text or note)])) or "…", "blocks": blocks}


def signed(content: Content) -> Content:
    """With the persona's name in front, for where it cannot be the author's."""
    if not content.speaker:
        return content
    gap = "\n" if "\n" in content.text else " "
    return replace(content, text=f"**{literal(content.speaker)}:**{gap}{content.text}", speaker="")


def modal(form: Form, metadata: str) -> Json:
    blocks = [
        {"type": "input", "block_id": str(number), "label": _plain(field.label), "element": _input(field)}
        for number, field in enumerate(form.fields)
    ]
    words = {"title": _plain(clip(form.title, 24)), "submit": _plain("Send")}
    return {"type": "modal", "callback_id": form.action, "private_metadata": metadata, "blocks": blocks, **words}


def _input(field: FormField) -> Json:
    if field.kind == "files":
        return {"type": "file_input", "action_id": FIELD, "max_files": limits.FILES}
    initial = {"initial_value": field.initial} if 0 < len(field.initial) <= SECTION_LIMIT else {}
    return {"type": "plain_text_input", "action_id": FIELD, "multiline": field.kind == "text", **initial}


def _select(menu: Menu) -> Json:
    options = [
        {"text": _plain(one_line(it.label, 75)), "value": it.value}
        | ({"description": _plain(one_line(it.description, 75))} if it.description.strip() else {})
        for it in menu.options
    ]
    kind = "multi_static_select" if menu.is_multiple else "static_select"
    return {"type": kind, "action_id": menu.action, "placeholder": _plain("Choose"), "options": options}


def _button(button: Button) -> Json:
    label = _plain(clip(button.label, 75))
    return {
        "type": "button",
        "text": label,
        "action_id": OPENS_FORM * button.opens_form + button.action,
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
