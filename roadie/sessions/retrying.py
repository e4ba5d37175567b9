"""What follows a failed turn. The filter `retry` gets a `Setback`, and may return a `Retry` to keep its messages alive.

It runs on the session's own greenlet, and so may give the seat another agent.
"""

import time
from dataclasses import dataclass

import gevent

from roadie.access.gate import Grant
from roadie.agents.events import Ended
from roadie.sessions.seat import Seat
from roadie.store.models import Message

LONGEST_SLEEP_S = 20
"""A sleep does not notice that the clock was set or the machine suspended."""


@dataclass(frozen=True, slots=True)
class Setback:
    seat: Seat
    grant: Grant
    messages: list[Message]
    ending: Ended


@dataclass(frozen=True, slots=True)
class Retry:
    notice: str = ""
    at: float = 0
    """The turn that takes the messages up again waits until then."""


def sleep_until(moment: float) -> None:
    while (left_s := moment - time.time()) > 0:
        gevent.sleep(min(left_s, LONGEST_SLEEP_S))
