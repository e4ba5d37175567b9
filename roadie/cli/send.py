"""Send a prompt to a channel or a thread.

Usage:
  roadie send (--channel ID | --thread ID) [--file PATH]... [options] [--] [PROMPT...]

In a channel the prompt opens a new thread and session; in a thread it
continues the session. With no PROMPT, or with a dash, it is read from stdin.

Roadie prints the session's id as soon as the prompt is stored. If the service
is down, the prompt is kept and runs at its next start.

A user who cannot open the data directory can send through the service's HTTP
endpoint, by setting the two variables below. Nothing is kept for them while the
service is down.

Options:
  --channel ID    A project channel, as ID or PLATFORM:ID.
  --thread ID     A thread that has a session.
  --file PATH     Attach a file; up to 10 of them, 100 MiB in all.
  --wait          Wait for the turn to end and print only the answer.
  --json          Print one object: session_id, thread_id, status, and text after waiting.
  --data-dir DIR  The service's data directory.

Environment:
  ROADIE_SERVICE_TOKEN  The service's token; ROADIE_SERVICE_TOKEN_FILE names a file holding it.
  ROADIE_LOCK_PORT      The port of its endpoint.

Exit status:
  0  The prompt was stored, or the awaited turn completed.
  1  The prompt was refused, or the awaited turn failed or was stopped.
  2  Wrong usage, or no such channel or thread.
  3  The service is not running, and the prompt was not kept.

Examples:
  roadie send --channel C0123ABCD "Update the dependencies and run the tests"
  git diff | roadie send --channel C0123ABCD --wait > review.md
  roadie send --channel C0123ABCD --file build.log "Why did this fail?"
"""

from __future__ import annotations

import json
import os
import sys
import time

from roadie import limits
from roadie.cli import _attachments
from roadie.cli._client import Connection, Disconnected, note, patiently, show
from roadie.errors import NotRunning, RoadieError, UsageError
from roadie.service import paths, uploads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from roadie.cli import Arguments
    from roadie.cli._attachments import Attachment
    from roadie.cli._client import Exchange, Json


def run(arguments: Arguments) -> None:
    data_dir = paths.data_dir(arguments["--data-dir"])
    attachments = _attachments.open_all(arguments["--file"])
    request = {
        "op": "send",
        "key": os.urandom(12).hex(),  # With it, sending again after a lost connection is harmless.
        "prompt": _prompt(arguments["PROMPT"]),
        "channel": arguments["--channel"],
        "thread": arguments["--thread"],
        "wait": arguments["--wait"],
        "json": arguments["--json"],
    }
    result = _send_by_token(data_dir, request, attachments) or _send(data_dir, request, attachments)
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


def _send_by_token(data_dir: str, request: Json, attachments: list[Attachment]) -> Json | None:
    """None if the data directory is the way to the service."""
    given = os.environ.get
    has_token = given("ROADIE_SERVICE_TOKEN") or given("ROADIE_SERVICE_TOKEN_FILE")
    if not has_token or given("ROADIE_TURN_TOKEN") or os.access(os.path.join(data_dir, paths.SOCKET), os.W_OK):
        return None
    can_open = os.access(data_dir, os.R_OK | os.W_OK | os.X_OK)
    if can_open and not given("ROADIE_LOCK_PORT"):
        return None
    from roadie.cli._remote import Remote

    try:
        return _ask(lambda: Remote(request, attachments), request["wait"])
    except NotRunning:
        # The folder may be this user's own, from `roadie chat`. Only a service's has a spool.
        if can_open and os.path.exists(os.path.join(data_dir, paths.SPOOL)):
            return None
        raise


def _send(data_dir: str, request: Json, attachments: list[Attachment]) -> Json:
    if attachments:
        paths.make_private(data_dir)
        request = {**request, "files": uploads.stage(data_dir, [(it.name, it.pieces()) for it in attachments])}
    try:
        return _ask(lambda: Connection(data_dir, request), request["wait"])
    except UsageError:
        uploads.discard(request.get("files", ()))
        raise
    except NotRunning as error:
        if request["wait"] or os.environ.get("ROADIE_TURN_TOKEN"):
            raise
        _spool(data_dir, {**request, "json": False})
        note(f"{error} The prompt is stored, and runs as soon as it can.")
        return {"session_id": None, "thread_id": None, "status": "stored"}


def _ask(connect: Callable[[], Exchange], outlasts_restarts: bool) -> Json:
    exchange = connect()
    while True:
        try:
            return dict(exchange.result())
        except Disconnected:
            if not outlasts_restarts:
                raise
            exchange = patiently(connect)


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
