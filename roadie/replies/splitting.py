"""Cut Markdown into parts that each fit a message and stand alone.

A cut falls between blocks where it can, else between lines, else between words. Whatever is open at the cut (a code
block, a table, bold text) is closed there and opened again in the next part. No text is dropped.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate, count
from typing import TYPE_CHECKING

from roadie.chat.platform import Abilities
from roadie.replies.markdown import blocks, simplify

if TYPE_CHECKING:
    from markdown_it.token import Token

LONGEST_REOPENING = 0.25  # The share of a message that a repeated table header or fence line may take.
_SPAN = re.compile(r"\\.|`+|\*\*|~~")


def render(text: str, abilities: Abilities) -> str:
    return (text if abilities.full_markdown else simplify(text)).strip("\n").rstrip()


def fits(text: str, abilities: Abilities) -> bool:
    return len(text) <= abilities.text_limit and abilities.measure(render(text, abilities)) <= abilities.text_limit


def split(text: str, abilities: Abilities) -> Iterator[str]:
    """The rendered parts of a text, in time linear in its length."""
    tail, position = "", 0
    while tail or position < len(text):
        if len(tail) <= abilities.text_limit:
            tail += text[position : position + 2 * abilities.text_limit]
            position += 2 * abilities.text_limit
        head, tail = (tail, "") if fits(tail, abilities) else cut(tail, abilities)
        if part := render(head, abilities):
            yield part


def cut(text: str, abilities: Abilities) -> tuple[str, str]:
    """A head that fits, and the rest. Only the beginning of `text` is looked at."""
    window = _Window(text[: abilities.text_limit], int(abilities.text_limit * LONGEST_REOPENING))

    def last_that_fits(positions: Sequence[int]) -> int:
        index = bisect_left(positions, True, key=lambda position: not fits(window.head(position), abilities))
        return positions[index - 1] if index else 0

    def advances(position: int) -> bool:
        return position > len(window.reopening(position))

    furthest = next(filter(advances, count(last_that_fits(range(1, len(window.text))))))
    spaces = [found.end() for found in re.finditer(" ", window.text)]
    nearby = (
        [at for at in kind if furthest // 2 <= at <= furthest]
        for kind in (window.block_starts, window.line_starts, spaces)
    )
    position = next(filter(advances, map(last_that_fits, nearby)), furthest)
    return window.head(position), window.reopening(position) + text[position:]


class _Window:
    """The beginning of a text, and what is open at each position in it."""

    def __init__(self, text: str, longest_reopening: int) -> None:
        self.text = text
        self._longest_reopening = longest_reopening
        self._lines = text.split("\n")
        self._offsets = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self._leaves: list[tuple[int, int, Token]] = []
        self.block_starts: list[int] = []
        for token in blocks(text):
            if token.map:
                start, end = (self._offsets[min(line, len(self._lines))] for line in token.map)
                is_unclosed = token.type == "fence" and token.content.count("\n") == token.map[1] - token.map[0] - 1
                if is_unclosed and not text[end:].strip():  # The window ends in the indent of its next line.
                    end = len(text) + 1
                if token.level == 0:
                    self.block_starts.append(start)
                if token.type in ("fence", "table_open", "paragraph_open"):
                    self._leaves.append((start, end, token))
        self._starts = [start for start, _, _ in self._leaves]
        self.line_starts = [offset for offset in self._offsets[1:-1] if not self._is_at_block_edge(offset)]

    def head(self, position: int) -> str:
        head = self.text[:position]
        start, token = self._leaf_around(position)
        if token and token.type == "fence":
            indent = re.sub(r"[^\s>]", " ", self.text[start : self.text.index(token.markup, start)])
            return head.removesuffix("\n") + f"\n{indent}{token.markup}"
        if token and token.type == "paragraph_open":
            return head.rstrip() + "".join(reversed(_open_spans(head[start:])))
        return head

    def reopening(self, position: int) -> str:
        start, token = self._leaf_around(position)
        if not token or not token.map:
            return ""
        if token.type == "paragraph_open":
            reopening = "".join(_open_spans(self.text[start:position]))
        else:
            header_lines = 1 if token.type == "fence" else 2
            reopening = "".join(line + "\n" for line in self._lines[token.map[0] : token.map[0] + header_lines])
            if token.type == "fence":
                # The list around it is left behind, where a deep indent would make the fence ordinary text.
                reopening = re.sub(r"^[^`~>]*", "", reopening)
        return reopening if len(reopening) <= self._longest_reopening else ""

    def _leaf_around(self, position: int) -> tuple[int, Token | None]:
        if index := bisect_left(self._starts, position):
            start, end, token = self._leaves[index - 1]
            if position < end:
                return start, token
        return 0, None

    def _is_at_block_edge(self, offset: int) -> bool:
        """Whether a cut here would part a fence or a table's header from all of its content."""
        _, token = self._leaf_around(offset)
        if not token or not token.map or token.type == "paragraph_open":
            return False
        line = bisect_left(self._offsets, offset)
        if token.type == "table_open":
            return line <= token.map[0] + 2
        return line == token.map[0] + 1 or self._lines[line].strip(" >") == token.markup


def _open_spans(text: str) -> list[str]:
    stack: list[str] = []
    for mark in _SPAN.findall(text):
        if stack and stack[-1] == mark:
            stack.pop()
        elif not (stack and stack[-1].startswith("`")) and not mark.startswith("\\") and mark not in stack:
            stack.append(mark)
    return stack
