"""Send a prompt to a channel or a thread.

Usage:
  roadie send (--channel ID | --thread ID) [options] [--] [PROMPT...]

In a channel the prompt opens a new thread and session; in a thread it
continues the session. With no PROMPT, or with a dash, it is read from stdin.

Roadie prints the session's id as soon as the prompt is stored. If the service
is down, the prompt is kept and runs at its next start.

Options:
  --channel ID    A project channel, as ID or PLATFORM:ID.
  --thread ID     A thread that has a session.
  --wait          Wait for the turn to end and print only the answer.
  --json          Print one object: session_id, thread_id, status, and text after waiting.
  --data-dir DIR  The service's data directory.

Exit status:
  0  The prompt was stored, or the awaited turn completed.
  1  The prompt was refused, or the awaited turn failed or was stopped.
  2  Wrong usage, or no such channel or thread.
  3  Asked to wait while the service is not running.

Examples:
  roadie send --channel C0123ABCD "Update the dependencies and run the tests"
  git diff | roadie send --channel C0123ABCD --wait > review.md
"""

from __future__ import annotations

import json
import os
import sys
import time

from roadie import limits
from roadie.cli._client import Connection, Disconnected, note, show
from roadie.errors import NotRunning, RoadieError, UsageError
from roadie.service import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roadie.cli import Arguments
    from roadie.cli._client import Json


def run(arguments: Arguments) -> None:
    data_dir = paths.data_dir(arguments["--data-dir"])
    request = {
        "op": "send",
        "key": os.urandom(12).hex(),  # With it, sending again after a lost connection is harmless.
        "prompt": _prompt(arguments["PROMPT"]),
        "channel": arguments["--channel"],
        "thread": arguments["--thread"],
    }
    try:
        result = _ask(data_dir, {**request, "wait": arguments["--wait"], "json": arguments["--json"]})
    except NotRunning as error:
        if arguments["--wait"] or os.environ.get("ROADIE_TURN_TOKEN"):
            raise
        _spool(data_dir, request)
        note(f"{error} The prompt is stored, and runs as soon as it can.")
        result = {"session_id": None, "thread_id": None, "status": "stored"}
    if arguments["--json"]:
        show(json.dumps(result))
    elif text := result.get("text", result["session_id"]):
        show(text)
    if "error" in result:
        raise RoadieError(result["error"])


def _prompt(words: list[str]) -> str:
    if words and words != ["-"]:
        prompt = " ".join(words)
    elif not words and sys.stdin.isatty():
        raise UsageError("Give a prompt, or pipe one in.")
    else:
        prompt = sys.stdin.buffer.read(limits.PROMPT_BYTES + 4).decode("utf-8-sig", "replace")
    limits.check_prompt(prompt)
    if not prompt.strip():
        raise UsageError("The prompt is empty.")
    return prompt.replace("\r\n", "\n")


def _ask(data_dir: str, request: Json) -> Json:
    connection = Connection(data_dir, request)
    while True:
        try:
            return dict(connection.result())
        except Disconnected:
            if not request["wait"]:
                raise
            connection = Connection.when_back(data_dir, request)


def _spool(data_dir: str, request: Json) -> None:
    paths.make_private(data_dir)
    folder = os.path.join(data_dir, paths.SPOOL)
    path = os.path.join(folder, f"{time.time_ns()}-{request['key']}")
    try:
        os.makedirs(folder, exist_ok=True)
        with open(path, "w") as file:
            json.dump(request, file)
            file.flush()
            os.fsync(file.fileno())
        os.rename(path, f"{path}.json")
    except OSError as error:
        raise RoadieError(f"The service is not running, and the prompt could not be stored: {error}") from None
