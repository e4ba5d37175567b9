"""Scheduled tasks."""

import contextlib
import json
import socket
import sys
import time
from statistics import median
from subprocess import run

import psutil

from tests.bench.tools import mb, memory, ms, staged, timed

IDLE_S = 5


def schedule(stage, when, prompt):
    """As `roadie send` does, without a process for each of thousands."""
    request = {"op": "send", "channel": stage.channel.channel, "send_at": when, "tz": "UTC", "prompt": prompt}
    with contextlib.closing(socket.socket(socket.AF_UNIX)) as connection:
        connection.connect(str(stage.data_dir / "roadie.sock"))
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile() as lines:
            return json.loads(lines.readline())["result"]


def bench_tasks():
    """Scheduled tasks: listing them, firing one, and what they cost while idle"""
    with staged() as (stage, _, model):
        stage.start()
        service, made = psutil.Process(stage.process.pid), 0

        def seconds(*command, times=9):
            return median(timed(run, command, env=stage.env, capture_output=True, check=True) for _ in range(times))

        for total in (10, 10_000):
            for number in range(made, total):
                schedule(stage, f"{number % 60} 9 29 2 *", f"task {number}")
            made, bare = total, seconds(sys.executable, "-c", "pass")
            listing = seconds(stage.program, "task", "list", "--json", times=9 if total == 10 else 3)
            yield f"task list --json, {total:,} tasks", ms(listing), f"{listing / bare:.1f} times `python -c pass`"
            before = sum(service.cpu_times()[:2])
            time.sleep(IDLE_S)
            used = sum(service.cpu_times()[:2]) - before
            yield f"CPU in {IDLE_S} idle seconds, {total:,} tasks", ms(used), mb(memory(stage, with_agents=False))
            due_at, prompt = time.time() + 1, f"due among {total}"
            schedule(stage, "in 1s", prompt)
            model.wait(lambda prompt=prompt: prompt in model.heard, prompt)
            yield f"from its time to the model, among {total:,} tasks", ms(time.time() - due_at), ""
