"""Reach the event loop from a thread of the operating system."""

from _queue import SimpleQueue
from collections.abc import Callable
from typing import Any, TypeVar, cast

import gevent

Result = TypeVar("Result")

_LOOP = gevent.get_hub()


def run_on_loop(work: Callable[[], Result]) -> Result:
    """From any thread. Waits for the result."""
    if gevent.get_hub() is _LOOP:
        return work()
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
    _LOOP.loop.run_callback_threadsafe(gevent.spawn, lambda: outcomes.put(attempt(work)))
    result, error = outcomes.get()
    if error:
        raise error
    return cast(Result, result)


def attempt(work: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        return work(), None
    except BaseException as error:
        return None, error
