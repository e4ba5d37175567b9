"""The courier of a platform on which what is said stays said, and cannot be looked up either.

A change to a message is told in a new one, and a post of unknown outcome is sent again: better twice than never.
"""

from dataclasses import replace

from roadie.chat.platform import Platform
from roadie.chat.types import Content
from roadie.replies.entries import UNKNOWN, Entry
from roadie.replies.numbering import Numbering
from roadie.replies.posts import Kind
from roadie.wording import one_line


class Crier:
    def __init__(self, numbering: Numbering, platform: Platform) -> None:
        self._numbering = numbering
        self._platform = platform

    def advance(self, entry: Entry) -> None:
        """Raises `ChatError`."""
        post = entry.post
        news = _news(entry.shown, post.content) if entry.message_id else post.content
        if news and post.kind == Kind.MESSAGE:
            if not entry.spelt or entry.spelt[0] != news:  # Another try keeps its numbers.
                entry.spelt = news, self._numbering.spell(post.place, news, self._platform.abilities)
            entry.message_id = self._platform.post(post.place, entry.wire_key, entry.spelt[1])
        entry.shown, entry.is_uncertain = post.content, False


def _news(shown: Content | None, wanted: Content | None) -> Content | None:
    """If only the note is new, it follows a reminder of what it is about."""
    if not (wanted and shown):
        return wanted
    if wanted.text != shown.text and not (shown is UNKNOWN and wanted.note):
        return wanted
    lines = [line for line in wanted.text.split("\n") if line.strip() and not line.startswith("```")]
    about = one_line(" ".join(lines[:2]), 60)
    news = replace(wanted, text="", note=" → ".join(filter(None, [about, wanted.note])), notify=())
    return news if wanted.note or wanted.buttons or wanted.menu else None
