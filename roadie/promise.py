"""A value that one greenlet provides and others wait for."""

from typing import Generic, TypeVar, cast

from gevent.event import AsyncResult

Value = TypeVar("Value")


class Promise(AsyncResult, Generic[Value]):  # type: ignore[type-arg]
    def outcome(self) -> Value:
        """Wait for the value, or raise the exception that was set in its place."""
        return cast(Value, self.get())
