"""A value that one greenlet provides and others wait for."""

from collections.abc import Callable
from typing import Generic, TypeVar, cast

from gevent.event import AsyncResult

Value = TypeVar("Value")


class Promise(AsyncResult, Generic[Value]):  # type: ignore[type-arg]
    def outcome(self) -> Value:
        """Wait for the value, or raise the exception that was set in its place."""
        return cast(Value, self.get())

    def keep(self, work: Callable[[], Value]) -> None:
        """Provide what `work` returns or raises. On a greenlet of its own, that spares the log a traceback."""
        try:
            self.set(work())
        except Exception as error:
            self.set_exception(error)
