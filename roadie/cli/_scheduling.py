"""`roadie send --send-at`: it takes the same ways to the service as any send."""

from __future__ import annotations

import json
import time
from itertools import islice

from roadie.cli import _attachments, send
from roadie.cli._client import note, show
from roadie.errors import RoadieError
from roadie.features.schedule import spelling, when
from roadie.service import paths, uploads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roadie.cli import Arguments
    from roadie.cli._client import Json


def schedule(arguments: Arguments, request: Json) -> None:
    staged, now = request.get("files", ()), time.time()
    try:
        # The service reads it again, but may not be there to say what is wrong with it.
        plan = spelling.parse(arguments["--send-at"], arguments["--tz"] or "", now)
        missed = spelling.missed(arguments["--missed"])
    except RoadieError:
        uploads.discard(staged)
        raise
    parts = {"send_at": arguments["--send-at"], "tz": plan.zone, "missed": missed, "pre_run": arguments["--pre-run"]}
    request = request | {name: value for name, value in parts.items() if value is not None}
    data_dir, watch = paths.data_dir(arguments["--data-dir"]), send.Watch(arguments["--timeout"])
    with watch:
        if result := send.send_by_token(data_dir, request, _attachments.open_all(arguments["--file"]), watch):
            uploads.discard(staged)
        else:
            result = send.send_or_store(data_dir, request | {"given_at": now}, watch)
    times = islice(plan.starting(plan.after(now)), when.NEXT_RUNS)
    result = {"task_id": None, "next_runs": [when.iso(moment, plan.zone) for moment in times]} | result
    if arguments["--json"]:
        show(json.dumps(result))
        return
    note(f"Next in {plan.zone}: {', '.join(result['next_runs']) or 'none'}")
    if result["task_id"]:
        show(result["task_id"])
