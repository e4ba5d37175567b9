"""`roadie send`."""

from pathlib import Path
from typing import Any

import gevent

from roadie.chat.types import Attachment, Place
from roadie.errors import NotRunning, UsageError
from roadie.operations import send as sending
from roadie.service import paths
from roadie.service.control import Json, Request
from roadie.store.models import Outcome

CONNECT_PATIENCE_S = 5


def handle(request: Request) -> Json:
    roadie, arguments = request.roadie, request.arguments
    place, files = _destination(request), _staged_files(request)
    message = sending.send(roadie, request.actor, place, arguments["prompt"], arguments.get("key", ""), files)
    result: dict[str, Any] = {"session_id": message.session_id, "thread_id": None, "status": "queued"}
    request.tell(result)
    if arguments.get("wait") or arguments.get("json"):
        result["thread_id"] = roadie.sessions.thread_of(message.session_id).thread
        request.tell(result)
    if arguments.get("wait"):
        settlement = roadie.workshop.inbox.wait(message.id)
        is_answered = settlement.outcome == Outcome.COMPLETED
        result |= {"status": settlement.outcome, "text": settlement.answer if is_answered else ""}
        if not is_answered:
            result["error"] = settlement.answer
    return result


def _staged_files(request: Request) -> tuple[Attachment, ...]:
    files = [Path(path).resolve() for path in request.arguments.get("files") or ()]
    for file in files:
        if file.parent.parent != request.roadie.workshop.data_dir / paths.FILES or not file.is_file():
            raise UsageError(f"The attached file {file.name} is no longer there.")
    return tuple(Attachment(file.name, file.stat().st_size, str(file)) for file in files)


def _destination(request: Request) -> Place:
    roadie, arguments = request.roadie, request.arguments

    def find() -> Place:
        if arguments.get("thread"):
            return sending.find_thread(roadie, arguments["thread"])
        return sending.find_channel(roadie, arguments["channel"])

    try:
        return find()
    except NotRunning:
        gevent.wait([platform.ready for platform in roadie.platforms.values()], timeout=CONNECT_PATIENCE_S)
        return find()
