"""Fork, list and search, from the command's arrival to its answer."""

import json
import random
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median
from threading import Event

from roadie.cli._client import ask
from roadie.store.search import spaced
from tests.bench.tools import begin, ms, settle, staged, timed

ADD_LINES = "INSERT INTO line (session_id, text, speaker, said_at, inbox_id, chat_id, point, is_unseen)"


def bench_fork():
    """From `fork` to the link to the new thread"""
    for messages in (2, 2000):
        with staged() as (stage, chat, _):
            thread = begin(stage, chat)
            with _database(stage) as database, database:
                session_id, file = database.execute("SELECT id, native_id FROM session").fetchone()
                lines = [(session_id, "word " * 200)] * (messages - 2)
                database.executemany(f"{ADD_LINES} VALUES (?, ?, '', 0, 0, '', '', 0)", lines)
            _lengthen(Path(file), messages - 2)
            yield f"fork {messages:,} messages", ms(*(_answer_s(thread, ".fork") for _ in range(3))), "under 1 s"


def bench_finding():
    """From a listing or a search to its answer"""
    for sessions in (100, 10_000):
        with staged() as (stage, chat, _):
            thread = begin(stage, chat)
            _fill(stage, sessions)
            for command in (".sessions", ".search the", ".search w4000 the", ".search absent"):
                taken = ms(*(_answer_s(thread, command) for _ in range(5)))
                yield f"{command}, {sessions:,} sessions of 50 messages", taken, "under 100 ms"


def bench_session_command():
    """`roadie session` and `roadie status`, from start to exit"""
    for sessions in (100, 10_000):
        with staged() as (stage, chat, _):
            thread = begin(stage, chat)
            _fill(stage, sessions)
            yield from _subcommands(stage, sessions)
            quiet, busy = _turn_s(thread), _while_searching(stage, thread)
            yield f"a turn during searches, {sessions:,} sessions", ms(busy), f"{ms(quiet)} without them"


def _subcommands(stage, sessions):
    def run(*command):
        return timed(subprocess.run, command, env=stage.env, capture_output=True, check=True)

    for line in (
        "status",
        "session list --json",
        "session list --project project --before 60d",
        "session search the",
        "session search w4000 the",
        "session search the --before 60d",
        "session search absent",
    ):
        pairs = [(run(stage.program, *line.split()), run(sys.executable, "-c", "pass")) for _ in range(5)]
        seconds, bare = map(median, zip(*pairs, strict=True))
        yield f"{line}, {sessions:,} sessions", ms(seconds), f"{seconds / bare:.1f} times `python -c pass`"


def _while_searching(stage, thread):
    def search():
        request = {"action": "search", "words": "the", "project": None, "all": False, "most": 50}
        while not done.is_set():
            ask({"--data-dir": str(stage.data_dir)}, "session", **request)

    done = Event()
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search)
        try:
            return _turn_s(thread)
        finally:
            done.set()
            searching.result()


def _turn_s(thread):
    def once():
        settle()
        return timed(thread.ask, "hello")

    return median(once() for _ in range(5))


def _database(stage):
    database = sqlite3.connect(stage.data_dir / "roadie.db")
    database.create_function("spaced", 1, spaced)
    return closing(database)


def _answer_s(thread, command):
    before = len(thread.posts)
    said = thread.say(command)
    return thread.chat.wait(lambda: thread.posts[before:], "the answer")[0].created_at - said.delivered_at


def _lengthen(file, messages):
    last = json.loads(file.read_text().splitlines()[-1])
    last["message"]["content"] = [{"type": "text", "text": "word " * 200}]
    with file.open("a") as out:
        for number in range(messages):
            last |= {"parentId": last["id"], "id": f"{number:08x}"}
            print(json.dumps(last), file=out)


def _fill(stage, sessions):
    chance, words = random.Random(0), [f"w{number}" for number in range(5000)]
    stage.stop()  # It would give up on a database that is held for this long.
    with _database(stage) as database, database:
        database.execute("CREATE TEMP TABLE copy AS SELECT * FROM session")
        # Old enough that a start does not ask the chat service about their made-up threads.
        database.execute("UPDATE copy SET active_at = active_at - 90 * 86400")
        database.execute("CREATE TEMP TABLE said (session_id, text)")
        for number in range(sessions):
            name = f"{number:012x}"
            database.execute("UPDATE copy SET id = ?1, thread = ?1, active_at = active_at - 1", (name,))
            database.execute("INSERT INTO session SELECT * FROM copy")
            lines = ((name, " ".join(["the", *chance.choices(words, k=12)])) for _ in range(50))
            database.executemany("INSERT INTO said VALUES (?, ?)", lines)
        database.execute(f"{ADD_LINES} SELECT *, '', 0, 0, '', '', 0 FROM said")
    stage.start()
