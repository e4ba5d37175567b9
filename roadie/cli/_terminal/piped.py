"""`roadie chat` for scripts and programs."""

import json
import sys
import threading
from collections.abc import Iterator
from itertools import takewhile

from roadie import limits
from roadie.cli._client import note
from roadie.cli._terminal.choices import Choices
from roadie.cli._terminal.link import Link
from roadie.cli._terminal.messages import Printed, stop_action
from roadie.wording import printable


def converse(link: Link) -> int:
    """Answers go to stdout as they are written, and their footers to stderr. Fails if any turn does."""
    printed, choices, lines, status = Printed(), Choices(), _lines(), 0
    held = ""
    while line := held or next(lines, ""):
        held = ""
        limits.check_prompt(line)
        if choice := choices.record(line):
            link.send(choice)
        else:
            link.say(line)
        link.sync()
        for record in link:
            if record["type"] == "quiet":
                status |= record["outcome"] != "completed"
                break
            if record["type"] in ("message", "private"):
                is_finished = not stop_action(record)
                _write(printed.news(record) + ("\n" if is_finished and record["text"] else ""))
                if is_finished and record["note"]:
                    print(printable(record["note"]), file=sys.stderr)
                if listing := choices.listing(record):
                    print(listing, file=sys.stderr)
                if listing and record["buttons"] and record["buttons"][-1]["action"].startswith(("choose:", "skip:")):
                    # The turn waits. Unless the next line is a choice, the last button denies or skips.
                    held = held or next(lines, "")
                    choice = choices.record(held)
                    link.send(choice or {"type": "click", "action": record["buttons"][-1]["action"]})
                    held = "" if choice else held
    return status


def relay_json(link: Link) -> int:
    def read() -> None:
        for line in _lines():
            try:
                match json.loads(line):
                    case {"type": "say", "text": str(text), **rest}:
                        link.say(text, str(rest.get("id", "")), _texts(rest.get("files")))
                    case {"type": "click" | "fill" as kind, "action": str(action), **rest}:
                        link.send({"type": kind, "action": action, "values": _texts(rest.get("values"))})
                    case _:
                        raise ValueError("it is not a say, a click or a fill")
            except ValueError as error:
                note(f"Skipped a line: {error}.")
        link.sync()

    _write(json.dumps(link.greeting) + "\n")
    threading.Thread(target=read, daemon=True).start()
    for record in takewhile(lambda record: record["type"] != "quiet", link):
        _write(json.dumps(record) + "\n")
    return 0


def _texts(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else []


def _lines() -> Iterator[str]:
    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False) as stream:
        yield from filter(None, map(str.strip, stream))


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
