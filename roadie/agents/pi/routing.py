"""Answer the relay's question before each attempt at a model request, and remember who paid."""

import json
import re
import time
from contextlib import suppress
from dataclasses import asdict, replace
from email.utils import parsedate_to_datetime

from roadie.agents import events
from roadie.agents.backend import SessionSpec
from roadie.agents.pi.host import Host, Json
from roadie.agents.routing import Failure, ModelRequest, Route, Router

_LIMIT = re.compile(r"\b429\b|rate.?limit|too many requests|usage.?limit|quota|throttl|resource.?exhausted", re.I)
_MINUTES = re.compile(r"Try again in ~(\d{1,6}) min")  # How Pi passes on a ChatGPT plan's reset time.


class Routing:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._last: Route | None = None

    def answer(self, record: Json, router: Router) -> Json:
        failures = tuple(map(failure, record["failures"]))
        if not (route := router(ModelRequest(record["windows"], record["tokens"], failures, self._refresh))):
            return {}
        self._last = route
        secret = {"credential": json.loads(route.secret)} if route.is_subscription else {"key": route.secret}
        return {"model": route.model, "account": route.account, "baseUrl": route.base_url, **secret}

    def billed(self, usage: events.Usage) -> events.Usage:
        if not (route := self._last):
            return usage
        model = route.model if usage.purpose == "compaction" else usage.model  # Pi does not say who summarised.
        return replace(usage, model=model, account=route.account, pool=route.pool)

    def _refresh(self, provider: str, credential: str) -> str:
        return json.dumps(self._host.begin("refresh", provider=provider, credential=json.loads(credential)).outcome())


def pool_of(spec: SessionSpec) -> Json | None:
    return asdict(spec.pool) if spec.pool else None


def failure(attempt: Json) -> Failure:
    status, message = attempt.get("status", 200), attempt["message"]
    # A limit may also be reported within a stream, over a websocket, or by an SDK that hides its HTTP.
    if status == 429 or (status < 400 and _LIMIT.search(message)):
        return Failure(attempt["account"], attempt["model"], "limit", retry_after_s(attempt.get("retryAfter"), message))
    return Failure(attempt["account"], attempt["model"], "overflow" if attempt["isOverflow"] else "other")


def retry_after_s(header: str | None, message: str) -> float | None:
    if header and re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", header):
        return float(header)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(header or "").timestamp() - time.time()
    return int(found[1]) * 60 if (found := _MINUTES.search(message)) else None
