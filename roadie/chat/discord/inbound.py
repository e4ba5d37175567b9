"""Discord's messages as neutral ones. No I/O."""

import re

from roadie.chat.discord.directory import Directory, Json, time_of
from roadie.chat.types import Incoming, Place

WRITTEN_TYPES = (0, 19)  # A message and a reply; the other types are notices.
_MENTION = re.compile(r"<@[!&]?(\d+)>")


def is_written_by_others(message: Json, bot_id: str) -> bool:
    return message.get("type", 0) in WRITTEN_TYPES and message["author"]["id"] != bot_id


def incoming(message: Json, member: Json, place: Place, directory: Directory) -> Incoming:
    text: str = message.get("content", "").strip()
    users = {user["id"]: user.get("global_name") or user["username"] for user in message.get("mentions", ())}
    ours = directory.bot_mentions(place)
    mentions_bot = directory.bot_id in users or any(mention in text for mention in ours)
    if (leading := _MENTION.match(text)) and leading[0] in ours:
        text = text[leading.end() :].lstrip(" ,:")
    text = _MENTION.sub(lambda found: f"@{users[found[1]]}" if found[1] in users else found[0], text)
    forwarded = (f"[Forwarded]\n{it['message'].get('content', '')}" for it in message.get("message_snapshots", ()))
    text = "\n\n".join(filter(None, [text, *forwarded]))
    actor = directory.actor(message["author"], member, place)
    return Incoming(message["id"], place, actor, text, time_of(message["id"]), mentions_bot)
