"""Turn the usage texts into man pages.

A usage text is a summary line and then blocks, parted by blank lines. A block under a `Heading:` is a section; an
indented block is shown as it is; any other is a paragraph.
"""

import re

from roadie import __version__, cli

_TITLES = {"Usage": "SYNOPSIS"}
_VERBATIM = ("Usage", "Examples")


def text(name: str) -> str:
    """The usage of a command; with no name, of `roadie` itself."""
    if name:
        return cli.load(name).__doc__ or ""
    width = max(map(len, cli.COMMANDS))
    rows = "".join(f"  {command:<{width}}  {text(command).splitlines()[0]}\n" for command in cli.COMMANDS)
    return (cli.__doc__ or "").replace("Exit status:", f"Commands:\n{rows}\nExit status:")


def page_name(name: str) -> str:
    return f"roadie-{name}".rstrip("-")


def roff(name: str) -> str:
    summary, *blocks = text(name).strip().split("\n\n")
    lines = [
        f'.TH {page_name(name).upper()} 1 2027-01-01 "Roadie {__version__}" "Roadie Manual"',
        ".SH NAME",
        f"{page_name(name)} \\- {_escape(summary[0].lower() + summary[1:].rstrip('.'))}",
    ]
    section = ""
    for block in blocks:
        heading, _, body = block.partition(":\n")
        if re.fullmatch(r"[A-Z][a-z]+( [a-z]+)?", heading) and body.startswith("  "):
            section = heading
            lines += [
                f".SH {_TITLES.get(heading, heading.upper())}",
                *(_verbatim if heading in _VERBATIM else _table)(body),
            ]
        else:
            lines += [".SH DESCRIPTION" if section == "Usage" else ".PP"]
            lines += [".RS", *_verbatim(block), ".RE"] if block.startswith("  ") else _prose(block)
            section = ""
    related = ["roadie"] if name else sorted(map(page_name, cli.COMMANDS))
    return "\n".join([*lines, ".SH SEE ALSO", ",\n".join(f".BR {page} (1)" for page in related)]) + "\n"


def write_all(folder: str) -> None:
    for name in ("", *cli.COMMANDS):
        with open(f"{folder}/{page_name(name)}.1", "w") as file:
            file.write(roff(name))


def _verbatim(block: str) -> list[str]:
    return [".nf", *(_escape(line[2:]) for line in block.splitlines()), ".fi"]


def _table(block: str) -> list[str]:
    lines = []
    for row in re.split(r"\n(?=  \S)", block):
        term, meaning = re.split(r"\s{2,}", row.strip(), maxsplit=1)
        lines += [".TP", f"\\fB{_escape(term)}\\fR", *_prose(meaning)]
    return lines


def _prose(block: str) -> list[str]:
    bold = re.sub(r"`([^`]+)`", r"\\fB\1\\fR", _escape(" ".join(block.split())))
    return [_protect(sentence) for sentence in re.split(r"(?<=[a-z)]\.) (?=[A-Z])", bold)]


def _escape(line: str) -> str:
    line = line.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq").replace("~", "\\(ti")
    return _protect(re.sub(r"[^\0-\x7f]", lambda found: f"\\[u{ord(found[0]):04X}]", line))


def _protect(line: str) -> str:
    return f"\\&{line}" if line.startswith(".") else line
