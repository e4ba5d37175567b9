"""What the fake chat services share: the records that tests read, the simulated network, faults and rate limits.

State changes only on the loop. Methods that only read run on the caller's thread and never wait for the loop, so they
are safe inside a `wait` predicate; methods marked `on_loop` are not.

A request can fail in two ways. If the client broke a rule that it could have known, the failure is a refusal and is
listed in `refusals`. Anything else (an injected fault, a deleted thread, a lost permission) is only answered.
"""

import asyncio
import bisect
import collections
import contextlib
import functools
import json
import traceback
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from time import perf_counter
from urllib.parse import parse_qsl

from aiohttp import web

from tests.fakes.loop import LoopServer
from tests.fakes.websocket import Socket

ACK_DEADLINE_S = 3
IN_FLIGHT_GRACE_S = 0.25  # A request this soon after a warning may have left before the warning arrived.
FAULT_KINDS = {"post", "edit", "delete", "react", "thread", "history", "connect", "any"}

Request = collections.namedtuple("Request", "route payload status")
Refusal = collections.namedtuple("Refusal", "route payload reason")
Budget = collections.namedtuple("Budget", "key count period_s")


@dataclass(frozen=True)
class User:
    id: str
    name: str
    admin: bool = False
    bot: bool = False


@dataclass(frozen=True)
class Place:
    channel: str
    thread: str | None = None


@dataclass(eq=False, repr=False)
class Message:
    id: str
    place: Place
    author: User
    wire: dict = field(default_factory=dict)  # The service's own fields, as they are stored now.
    raw: dict | None = None
    versions: list = field(default_factory=list)
    buttons: list = field(default_factory=list)
    options: list = field(default_factory=list)
    files: dict = field(default_factory=dict)
    reactions: set = field(default_factory=set)
    pings: set = field(default_factory=set)
    deleted: bool = False
    private_to: str | None = None
    reply_to: str | None = None
    speaker: str = ""  # The nick or user name of the persona under which the bot said it.
    notice: bool = False  # In the service's history, but said by nobody: "started a thread", "is thinking".
    can_branch: bool = True
    is_unconfirmed: bool = False  # The response to its posting was lost.
    created_at: float = field(default_factory=perf_counter)
    edited_at: float | None = None
    delivered_at: float | None = None

    @property
    def text(self):
        return self.versions[-1] if self.versions else ""

    @property
    def thread(self):
        return Place(self.place.channel, self.id) if self.can_branch and not self.place.thread else self.place

    def show(self, text):
        if self.versions[-1:] != [text]:
            self.versions.append(text)

    def __repr__(self):
        extras = "".join(f" {part}" for part in (self.buttons, self.options, list(self.files), self.reactions) if part)
        return f"<{self.id} {self.author.name}: {self.text[:300]!r}{extras}>"


@dataclass(eq=False)
class Interaction:
    """A command, click, choice or dialog submission, and what the client made of it."""

    id: str
    kind: str  # "command", "component" or "submit"
    user: User
    place: Place
    message: Message | None = None  # The one that held the button or select.
    original: Message | None = None  # The one that later responses replace.
    replies: list = field(default_factory=list)
    dialog: "Dialog | None" = None
    ack: dict | None = None
    created_at: float = field(default_factory=perf_counter)
    delivered_at: float | None = None
    acked_at: float | None = None

    @property
    def age_s(self):
        return perf_counter() - self.created_at

    @property
    def dawdled(self):
        """Whether the client had the whole time to answer, and let it pass."""
        return self.delivered_at is not None and perf_counter() - self.delivered_at > ACK_DEADLINE_S

    def replied(self, message):
        if message not in self.replies:
            self.replies.append(message)


@dataclass(eq=False)
class Dialog:
    title: str
    fields: list  # The labels of its inputs.
    raw: dict
    opener: Interaction = field(repr=False)


@dataclass
class Fault:
    kind: str
    status: int
    times: int
    after: int
    retry_after: float | None
    lose_response: bool
    place: Place | None
    body: dict | None


@dataclass
class Window:
    """What is left of one budget, and since when the client has known that nothing is."""

    budget: Budget
    left: int
    resets_at: float
    told_at: float | None = None

    @property
    def wait_s(self):
        return max(0, self.resets_at - perf_counter())

    def tell(self):
        self.told_at = self.told_at or perf_counter()


class Rejection(Exception):
    """An error response. With `blame`, which says what the client did wrong, it is also a refusal."""

    def __init__(self, status, body, blame=None, headers=None):
        super().__init__(blame or body)
        self.status, self.body, self.blame, self.headers = status, body, blame, headers or {}


class Call:
    """One HTTP request on its way through a fake."""

    def __init__(self, request):
        self.request = request
        self.path = request.match_info
        self.route = f"{request.method} {request.path}"
        self.body = dict(request.query)
        self.data = b""
        self.files = {}
        self.response_headers = {}
        self.window = None
        self.lose_response = False

    async def read(self):
        if self.request.content_type != "multipart/form-data":
            self.data = await self.request.read()
            return
        async for part in await self.request.multipart():
            if part.filename:
                self.files[part.filename] = bytes(await part.read())
            else:
                self.body[part.name] = await part.text()

    def decode(self):
        if self.data and self.request.content_type == "application/json":
            self.body = json.loads(self.data)
        elif self.data:
            self.body.update(parse_qsl(self.data.decode(), keep_blank_values=True))


def on_loop(method):
    """Make a method that changes state callable from a test's thread."""

    @functools.wraps(method)
    def run(self, *args, **keywords):
        try:
            return self.call(lambda: method(self, *args, **keywords))
        finally:
            self.changed()

    return run


def position(message):
    """Snowflakes and Slack's timestamps both sort as numbers."""
    return Decimal(message.id)


def size_of(content):
    return content.stat().st_size if isinstance(content, Path) else len(content)


def file_response(content):
    return web.FileResponse(content) if isinstance(content, Path) else web.Response(body=content)


def pick(choices, label):
    """What a person gets by pointing at a label among (label, thing) pairs."""
    choices = list(choices)
    found = [thing for shown, thing in choices if shown == label]
    assert found, f"there is no {label!r} among {[shown for shown, _ in choices]}"
    return found[0]


def listed(labels):
    return [labels] if isinstance(labels, str) else list(labels)


class Shape:
    """Checks on a payload, which raise the error that `invalid` makes from a description of the problem."""

    def __init__(self, invalid):
        self._invalid = invalid

    def require(self, condition, problem):
        if not condition:
            raise self._invalid(problem)

    def text(self, value, name, most, least=1):
        self._sized("" if value is None else value, str, name, least, most)

    def items(self, value, name, most, least=0):
        return self._sized([] if value is None else value, list, name, least, most)

    def unique(self, values, name):
        repeated = [value for value, count in collections.Counter(values).items() if value is not None and count > 1]
        self.require(not repeated, f"{name} is repeated: {repeated}")

    def _sized(self, value, kind, name, least, most):
        self.require(isinstance(value, kind), f"{name} must be a {kind.__name__}")
        self.require(least <= len(value) <= most, f"{name} has length {len(value)}, not {least} to {most}")
        return value


class FakeChat(LoopServer):
    """A chat service. Subclasses add the wire protocol, the people's actions, and the two error shapes below."""

    has_threads = True
    waiting_mark = "⏳"
    may_repeat_posts = False  # Whether a client has no way to learn what became of a post.
    lacks = ()  # The faults of the chaos run that cannot befall it.

    def __init__(self, latency_s=0, rate_limits=False):
        super().__init__()
        self.latency_s = latency_s
        self.rate_limits = rate_limits
        self.requests = []
        self.refusals = []
        self.typing = []
        self.peers = set()
        self.sockets = []
        self.by_id = {}
        self._history = {}
        self._private = {}
        self._earlier = set()
        self._forbidden = set()
        self._faults = []
        self._windows = {}
        self._refusing = False

    def malformed(self, problem):
        """The Rejection for a request that cannot be understood."""
        raise NotImplementedError

    def throttled(self, window, blame):
        """The Rejection for a request over a rate limit."""
        raise NotImplementedError

    # What tests read.

    def messages(self, place):
        return [message for message in list(self.history(place)) if not message.notice]

    def posts(self, place):
        return [message for message in self.messages(place) if message.author == self.bot]

    def private(self, user):
        return [it for it in list(self._private.get(user.id, ())) if not it.notice and it not in self._earlier]

    @property
    def connections(self):
        return sum(socket.ready and socket.live for socket in list(self.sockets))

    def wait_connected(self, timeout=20):
        self.wait(lambda: self.connections, f"a connection to {self.name}", timeout)

    def describe(self):
        lines = [f"{self.name}: {self.connections} connections; latest messages:"]
        for message in list(self.by_id.values())[-30:]:
            state = " (deleted)" * message.deleted + " (private)" * bool(message.private_to)
            lines.append(f"  {message.place.channel}/{message.place.thread or ''} {message}{state}")
        lines += ["latest requests:", *(f"  {route} {status}" for route, _, status in self.requests[-15:])]
        lines += [f"refused: {route}: {reason}" for route, _, reason in self.refusals[-10:]]
        return "\n".join(lines)

    @on_loop
    def clear_records(self):
        """Leave what has happened so far out of `requests` and `private`."""
        self.requests.clear()
        self._earlier.update(*self._private.values())

    # Faults.

    @on_loop
    def fail(self, kind, status=500, times=1, after=0, retry_after=None, lose_response=False, place=None, body=None):
        """Fail requests of a kind, at exactly `place` if one is given. A 429 shuts its bucket for `retry_after`."""
        assert kind in FAULT_KINDS, f"{kind!r} is not one of {sorted(FAULT_KINDS)}"
        self._faults.append(Fault(kind, status, times, after, retry_after, lose_response, place, body))

    @on_loop
    def clear_faults(self):
        """Undo `fail` and `refuse_connections`, and refill every rate limit."""
        self._faults.clear()
        self._windows.clear()
        self._refusing = False

    @on_loop
    def refuse_connections(self, on=True):
        self._refusing = on

    @on_loop
    def forbid(self, place, on=True):
        """Take away the bot's permissions in a thread, or in a channel and its threads. Events still arrive."""
        (self._forbidden.add if on else self._forbidden.discard)(place)

    @on_loop
    def drop_socket(self, code=None):
        for socket in self.sockets:
            if code:
                socket.close(code)
            else:
                socket.drop()

    @on_loop
    def cut_mid_frame(self):
        for socket in self.sockets:
            socket.cut_mid_frame()

    @on_loop
    def go_silent(self):
        for socket in self.sockets:
            socket.silent = True

    # For the protocol modules, on the loop.

    def history(self, place):
        """The live list of what is in a place, oldest first."""
        return self._history.get(place, [])

    def store(self, message):
        self.by_id[message.id] = message
        bisect.insort(self._shelf(message), message, key=position)

    def remove(self, message):
        message.deleted = True
        shelf = self._shelf(message)
        del shelf[bisect.bisect_left(shelf, position(message), key=position)]

    def forbidden(self, place):
        return place in self._forbidden or Place(place.channel) in self._forbidden

    def refuse(self, route, payload, reason):
        self.refusals.append(Refusal(route, payload, reason))

    def forget(self, socket):
        self.sockets.remove(socket)
        # The client may have died with its socket, and its successor has been told nothing.
        for window in self._windows.values():
            window.told_at = None
        self.changed()

    def route(self, method, path, handler):
        """Serve a path. The handler takes a Call and returns JSON, None, a response, or a Socket to upgrade to."""
        self.app.router.add_route(method, path, functools.partial(self._serve, handler))

    def admit(self, call, kind=None, place=None, budgets=()):
        """Charge a call to its budgets, its own bucket first, and spring any fault that waits for it."""
        windows = [self._window(budget) for budget in budgets]
        call.window = windows[0] if windows else None
        for window in windows:
            if window.left <= 0:
                raise self._over_limit(window)
        if self.rate_limits:
            for window in windows:
                window.left -= 1
        fault = self._take_fault(kind, place)
        if fault is None:
            return
        if fault.lose_response:
            call.lose_response = True
        elif fault.status == 429:
            window = call.window or self._window(Budget((call.route,), 1, 1))
            window.left, window.resets_at, window.told_at = 0, perf_counter() + (fault.retry_after or 1), None
            raise self._over_limit(window)
        else:
            headers = {"Retry-After": str(fault.retry_after)} if fault.retry_after else None
            raise Rejection(
                fault.status, fault.body or f"<html><body>Error {fault.status}</body></html>", headers=headers
            )

    def _shelf(self, message):
        if message.private_to:
            return self._private.setdefault(message.private_to, [])
        return self._history.setdefault(message.place, [])

    def _window(self, budget):
        window = self._windows.get(budget.key)
        if window is None or not window.wait_s:
            window = self._windows[budget.key] = Window(budget, budget.count, perf_counter() + budget.period_s)
        return window

    def _over_limit(self, window):
        window.tell()
        knew = perf_counter() - window.told_at > self.latency_s + IN_FLIGHT_GRACE_S
        return self.throttled(window, f"sent {window.wait_s:.2f} s before a known rate limit ended" if knew else None)

    def _take_fault(self, kind, place):
        for fault in self._faults:
            if fault.kind not in (kind, "any") or fault.place not in (None, place):
                continue
            if fault.after:
                fault.after -= 1
                continue
            fault.times -= 1
            if fault.times <= 0:
                self._faults.remove(fault)
            return fault
        return None

    async def _serve(self, handler, request):
        call = Call(request)
        self.peers.add(request.transport and request.transport.get_extra_info("peername"))
        # A client that is killed in the middle of a request is no error of ours.
        with contextlib.suppress(ConnectionError):
            await call.read()
            await self._travel()
            if not self._refusing:
                response = self._answer(handler, call)
                await self._travel()
                if request.transport and not call.lose_response:
                    return await response.serve() if isinstance(response, Socket) else response
        if request.transport:
            request.transport.abort()
        return web.Response()

    async def _travel(self):
        if self.latency_s:
            await asyncio.sleep(self.latency_s / 2)

    def _answer(self, handler, call):
        try:
            response = handler(call)
        except Rejection as rejection:
            response = self._reject(call, rejection)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            response = self._reject(call, self.malformed(traceback.format_exc(limit=-2)))
        if isinstance(response, Socket):
            status = 101
        else:
            response = response if isinstance(response, web.StreamResponse) else _response(response)
            response.headers.update(call.response_headers)
            status = response.status
        self.requests.append(Request(call.route, call.body, status))
        self.changed()
        return response

    def _reject(self, call, rejection):
        if rejection.blame:
            self.refuse(call.route, call.body, rejection.blame)
        call.response_headers.update(rejection.headers)
        return _response(rejection.body, rejection.status)


def _response(body, status=200):
    if body is None:
        return web.Response(status=204)
    if isinstance(body, str):
        return web.Response(status=status, text=body, content_type="text/html")
    # Bytes, because discord.py takes a content type that names a charset for plain text.
    return web.Response(status=status, body=json.dumps(body).encode(), content_type="application/json")
