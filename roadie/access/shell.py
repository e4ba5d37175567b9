"""Read a shell line as the commands that it runs.

The parser misses some commands that bash would run, so a line is plain only if every part of it is of a kind listed
here: literal words, joined by pipes and lists. Anything else (expansions, assignments, files redirected to) is not.
"""

import re
import shlex
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

LONGEST_PARSED = 20_000
_parser = Parser(Language(tree_sitter_bash.language()))
_JOINTS = {"program", "list", "pipeline", "redirected_statement", ";", "&&", "||", "|"}
_WORD = r"""(?:[\w@%+=:,./^*?~-]|'[^']*'|"[^"$`\\!]*")++"""
_PROGRAM = re.compile(r"[\w@+./-]+(?:[ \t]|$)")
_COMMAND = re.compile(rf"{_WORD}(?:[ \t]+{_WORD})*+")
_HARMLESS_REDIRECT = re.compile(r"[12]?>&[12]|[12&]?>[ \t]*/dev/null")
_ODD_SPACE = re.compile(r"[^\S \t\n]|\\\s|\0")  # The parser skips these, and bash does not.
_COMPARISON = re.compile(r"\s=[=~](?!\S)")  # The parser takes whatever follows for its operand.


@dataclass(frozen=True, slots=True)
class ShellLine:
    commands: tuple[tuple[str, ...], ...]
    """The words of each command that could be made out."""
    is_plain: bool
    """Whether those are sure to be all that it runs."""


def read(line: str) -> ShellLine:
    if len(line) > LONGEST_PARSED:
        return ShellLine((), is_plain=False)
    root = _parser.parse(line.encode(errors="replace")).root_node
    commands, is_plain = [], not (root.has_error or _ODD_SPACE.search(line) or _COMPARISON.search(line))
    nodes = [(root, False)]
    while nodes:
        node, is_covered = nodes.pop()
        if node.type == "command":
            commands.append(_words(node))
        if not is_covered and node.type not in _JOINTS:
            is_plain, is_covered = is_plain and _is_plain(node), True
        nodes += [(child, is_covered) for child in reversed(node.children)]
    return ShellLine(tuple(filter(None, commands)), is_plain and bool(commands))


def _is_plain(node: Node) -> bool:
    text = _text(node)
    if node.type == "command":
        return bool(_PROGRAM.match(text) and _COMMAND.fullmatch(text))
    return node.type == "file_redirect" and bool(_HARMLESS_REDIRECT.fullmatch(text))


def _words(command: Node) -> tuple[str, ...]:
    name = command.child_by_field_name("name")
    text = (command.text or b"")[name.start_byte - command.start_byte if name else 0 :].decode(errors="replace")
    try:
        return tuple(shlex.split(text))
    except ValueError:
        return tuple(text.split())


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
