"""Decide what one platform is sent next: one call at a time in each place, the most urgent first across places."""

import math
import time
from collections.abc import Callable

import gevent
from gevent.event import Event
from gevent.pool import Group

from roadie.chat.platform import Platform
from roadie.chat.types import Place
from roadie.replies.entries import Entry, ProgressBudget, sendable
from roadie.replies.posts import Kind, Post

CALLS_AT_ONCE = 48
Lane = tuple[Place, bool]


class Pacer:
    def __init__(self, platform: Platform, send: Callable[[Entry], None]) -> None:
        self.entries: dict[str, Entry] = {}
        self._platform = platform
        self._send = send
        self._budget = ProgressBudget(platform.abilities)
        self._lanes: dict[Lane, list[Entry]] = {}
        self._owing: set[Lane] = set()
        self._busy: set[Lane] = set()
        self._wake = Event()
        self._greenlets = Group()
        self._greenlets.spawn(self._run)

    def update(self, entry: Entry) -> None:
        """Take note of a new or changed entry."""
        lane = _lane(entry.post)
        if entry.post.key not in self.entries:
            self.entries[entry.post.key] = entry
            self._lanes.setdefault(lane, []).append(entry)
        self._owing.add(lane)
        self._wake.set()

    def remove(self, entry: Entry) -> None:
        lane = _lane(entry.post)
        del self.entries[entry.post.key]
        self._lanes[lane].remove(entry)
        if not self._lanes[lane]:
            del self._lanes[lane]

    def in_place(self, place: Place) -> list[Entry]:
        return self._lanes.get((place, False), [])

    def stop(self, grace_s: float) -> None:
        """Let finished messages go out until the deadline. What is left is sent after the next start."""
        deadline = time.monotonic() + grace_s
        while time.monotonic() < deadline and (self._busy or self._has_due_before(deadline)):
            gevent.sleep(0.02)
        self._greenlets.kill()

    def _has_due_before(self, deadline: float) -> bool:
        healthy = (entry for entry in self.entries.values() if not entry.is_draft and not entry.failures)
        return self._platform.ready.is_set() and any(entry.not_before < deadline for entry in healthy)

    def _run(self) -> None:
        self._platform.ready.wait()
        while True:
            self._wake.clear()
            next_at = self._dispatch(time.monotonic())
            self._wake.wait(None if next_at == math.inf else max(next_at - time.monotonic(), 0.001))

    def _dispatch(self, now: float) -> float:
        """Start every call that may start, and return when the next one may."""
        if len(self._busy) >= CALLS_AT_ONCE:
            return math.inf
        candidates = []
        for lane in self._owing - self._busy:
            entries = sendable(self._lanes.get(lane, ()))
            candidates += [(entry, lane) for entry in entries]
            if not entries:
                self._owing.remove(lane)
        candidates.sort(
            key=lambda pair: (pair[0].urgency, pair[0].sent_at if pair[0].is_draft else 0, pair[0].created_at)
        )
        next_at = math.inf
        for entry, lane in candidates:
            if lane in self._busy or len(self._busy) >= CALLS_AT_ONCE:
                continue
            if (due_at := self._budget.due_at(entry)) > now:
                next_at = min(next_at, due_at)
                continue
            self._budget.spend(entry, now)
            self._busy.add(lane)
            self._greenlets.spawn(self._call, entry, lane)
        return next_at

    def _call(self, entry: Entry, lane: Lane) -> None:
        try:
            self._send(entry)
        finally:
            self._busy.remove(lane)
            self._wake.set()


def _lane(post: Post) -> Lane:
    """Marks have a lane of their own, so that a reaction never delays text."""
    return post.place, post.kind == Kind.MARK
