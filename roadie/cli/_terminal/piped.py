"""`roadie chat` for scripts and programs."""

import json
import sys
import threading
from collections.abc import Iterator
from itertools import takewhile

from roadie import limits
from roadie.cli._client import note
from roadie.cli._terminal.link import Link
from roadie.cli._terminal.messages import Printed, stop_action
from roadie.wording import printable


def converse(link: Link) -> int:
    """Answers go to stdout as they are written, and their footers to stderr. Fails if any turn does."""
    printed, status = Printed(), 0
    for line in _lines():
        limits.check_prompt(line)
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
    return status


def relay_json(link: Link) -> int:
    def read() -> None:
        for line in _lines():
            try:
                match json.loads(line):
                    case {"type": "say", "text": str(text), **rest}:
                        link.say(text, str(rest.get("id", "")))
                    case {"type": "click", "action": str(action)}:
                        link.click(action)
                    case _:
                        raise ValueError("it is neither a say nor a click")
            except ValueError as error:
                note(f"Skipped a line: {error}.")
        link.sync()

    _write(json.dumps(link.greeting) + "\n")
    threading.Thread(target=read, daemon=True).start()
    for record in takewhile(lambda record: record["type"] != "quiet", link):
        _write(json.dumps(record) + "\n")
    return 0


def _lines() -> Iterator[str]:
    with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False) as stream:
        yield from filter(None, map(str.strip, stream))


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
