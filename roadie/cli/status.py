"""Show what the service is doing.

Usage:
  roadie status [--json] [--data-dir DIR]

Lists the platforms and whether they are connected, the running turns with the
messages that wait behind them, and what has yet to be delivered.

Options:
  --json          Print one object.
  --data-dir DIR  The service's data directory.

Exit status:
  0  The service is running.
  3  It is not.

Examples:
  roadie status --json | jq '.runs | length'
"""

from __future__ import annotations

import json

from roadie.cli._client import ask, show
from roadie.wording import count, duration

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roadie.cli import Arguments
    from roadie.cli._client import Json


def run(arguments: Arguments) -> None:
    status = ask(arguments, "status")
    show(json.dumps(status) if arguments["--json"] else _describe(status))


def _describe(status: Json) -> str:
    channel_file = status["channel_file"]
    rows = [
        ("roadie", f"{status['version']}, pid {status['pid']}, up {duration(status['uptime_s'])}"),
        *((platform["id"], platform["trouble"] or "connected") for platform in status["platforms"]),
        *(("not sent", f"{it['path']}: {it['error']}") for it in status["failed_sends"]),
        ("channels", channel_file["problem"] or f"{channel_file['entries']} in {channel_file['path']}"),
        ("agents", f"{count(status['live_sessions'], 'live session')}, pids {status['agent_pids']}"),
        ("outbox", f"{status['unsent']} unsent"),
    ]
    for run in status["runs"]:
        waiting = f" ({run['waiting']} waiting)" if run["waiting"] else ""
        rows.append(("running", f"{run['session_id']} {run['place']}: {run['status']}{waiting}"))
    return "\n".join(f"{name:<9} {text}" for name, text in rows)
