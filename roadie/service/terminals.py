"""Join `roadie chat` clients to the terminal platform."""

from collections.abc import Callable

import gevent
from gevent.event import Event

from roadie.chat.terminal.platform import Client, Terminal
from roadie.chat.types import Place
from roadie.operations import turns
from roadie.service.control import Request


class Terminals:
    def __init__(self, terminal: Terminal, started: Event, on_leave: Callable[[], None]) -> None:
        self.count = 0
        self._terminal = terminal
        self._started = started
        self._on_leave = on_leave

    def chat(self, request: Request) -> None:
        place = Place(self._terminal.id, request.arguments["directory"], request.arguments["thread"])
        self.count += 1
        try:
            self._started.wait()
            problem = request.roadie.sessions.prepare(request.roadie.gate.check(request.actor, place).policy)
            request.tell({"type": "attached", "problem": problem})
            with self._terminal.attached(place, request.tell) as client:
                for record in request.more:
                    if record.get("type") == "sync":
                        self._terminal.after_input(client, lambda: gevent.spawn(_report_quiet, request, client))
                    else:
                        self._terminal.hear(client, request.actor, record)
        finally:
            self.count -= 1
            self._on_leave()


def _report_quiet(request: Request, client: Client) -> None:
    outcome = ""
    for place in client.places:
        outcome = turns.wait_until_quiet(request.roadie, request.actor, place) or outcome
    request.tell({"type": "quiet", "outcome": outcome})
