"""Scheduled tasks."""

import contextlib
import json
import socket
import sqlite3
import sys
import time
from statistics import median
from subprocess import run

import psutil

from tests.bench.tools import mb, memory, ms, staged, timed

IDLE_S = 3


def schedule(stage, when, prompt):
    """As `roadie send` does, without the time that a process takes to start."""
    request = {"op": "send", "channel": stage.channel.channel, "send_at": when, "tz": "UTC", "prompt": prompt}
    with contextlib.closing(socket.socket(socket.AF_UNIX)) as connection:
        connection.connect(str(stage.data_dir / "roadie.sock"))
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile() as lines:
            return json.loads(lines.readline())["result"]


def multiply(stage, total):
    """Copy a task and its timer in the database, since making each would take minutes."""
    with contextlib.closing(sqlite3.connect(stage.data_dir / "roadie.db")) as database, database:
        database.row_factory = sqlite3.Row
        for table, condition in (("task", "state = 'active'"), ("timer", "true")):
            rows = database.execute(f"SELECT * FROM {table} WHERE {condition}").fetchall()
            names = (f"{number:012x}" for number in range(len(rows), total))
            copies = [[*(dict(rows[0]) | {"id": it if table == "task" else None, "key": it}).values()] for it in names]
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", copies)


def bench_tasks():
    """Scheduled tasks: listing them, firing one, and what they cost while idle"""
    with staged() as (stage, _, model):
        stage.start()
        service = psutil.Process(stage.process.pid)
        schedule(stage, "0 9 29 2 *", "Say that it is a leap day")

        def seconds(*command):
            return timed(run, command, env=stage.env, capture_output=True, check=True)

        for total in (10, 10_000):
            multiply(stage, total)
            commands = ((sys.executable, "-c", "pass"), (stage.program, "task", "list", "--json"))
            pairs = [[seconds(*command) for command in commands] for _ in range(21 if total == 10 else 3)]
            bare, listing = map(median, zip(*pairs, strict=True))
            yield f"task list --json, {total:,} tasks", ms(listing), f"{listing / bare:.1f} times `python -c pass`"
            before = sum(service.cpu_times()[:2])
            time.sleep(IDLE_S)
            used = sum(service.cpu_times()[:2]) - before
            yield f"CPU in {IDLE_S} idle seconds, {total:,} tasks", ms(used), mb(memory(stage, with_agents=False))
            due_at, prompt = time.time() + 1, f"due among {total}"
            schedule(stage, "in 1s", prompt)
            model.wait(lambda prompt=prompt: prompt in model.heard, prompt)
            yield f"from its time to the model, among {total:,} tasks", ms(time.time() - due_at), ""
