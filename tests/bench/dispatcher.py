"""Polling GitHub."""

import psutil

from roadie.cli._client import ask
from tests.bench.tools import ms, staged, timed
from tests.fakes.github import FakeGitHub

POLL_S = 0.1
POLLS = 10


def bench_dispatcher():
    """The dispatcher against a fake GitHub on loopback, polling every 0.1 s"""
    for kind in ("issues", "pull requests"):
        with FakeGitHub() as github, staged() as (stage, chat, _):
            stage.start(**github.env)
            (stage.data_dir / "team.yaml").write_text(f"repos: {github.repo}\npoll: {POLL_S}\n")
            for size in (1, 100):
                while len(github.issues) < size:
                    number = github.open_issue("Work") if kind == "issues" else github.open_pull("Work")
                    watch = {"target": str(number), "channel": stage.channel.channel, "room": "work"}
                    ask({"--data-dir": str(stage.data_dir)}, "team", action="watch", **watch)
                yield f"CPU of an idle poll, {kind}: {size}", *_idle_poll(stage, github)
            if kind == "issues":
                times = [timed(_comment, github, chat, f"remark-{number}") for number in range(10)]
                yield "a comment until it is in its room", ms(*times), f"of which {ms(POLL_S)} is the pause"


def _idle_poll(stage, github):
    service = psutil.Process(stage.process.pid)
    github.wait_polls()
    first, cpu_s = len(github.requests), sum(service.cpu_times()[:2])
    github.wait_polls(POLLS - 1)
    requests, cpu_s = github.requests[first:], sum(service.cpu_times()[:2]) - cpu_s
    counted = sum(status != 304 for _, status in requests)
    return ms(cpu_s / POLLS), f"{len(requests) / POLLS:.0f} requests, {counted / POLLS:.0f} counted by the rate limit"


def _comment(github, chat, text):
    github.comment(1, text)
    chat.wait(lambda: any(text in it.text for it in list(chat.by_id.values())))
