"""Fork, list and search, from the command's arrival to its answer."""

import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.bench.tools import ms, settle, staged
from tests.talk import Thread

ADD_LINES = "INSERT INTO line (session_id, text, speaker, said_at, inbox_id, chat_id, point, is_unseen)"


def bench_fork():
    """From `fork` to the link to the new thread"""
    for messages in (2, 2000):
        with staged() as (stage, chat, _):
            thread = _begin(stage, chat)
            with closing(sqlite3.connect(stage.data_dir / "roadie.db")) as database, database:
                session_id, file = database.execute("SELECT id, native_id FROM session").fetchone()
                lines = [(session_id, "word " * 200)] * (messages - 2)
                database.executemany(f"{ADD_LINES} VALUES (?, ?, '', 0, 0, '', '', 0)", lines)
            _lengthen(Path(file), messages - 2)
            yield f"fork {messages:,} messages", ms(*(_answer_s(thread, ".fork") for _ in range(3))), "under 1 s"


def bench_finding():
    """From a listing or a search to its answer"""
    for sessions in (100, 10_000):
        with staged() as (stage, chat, _):
            thread = _begin(stage, chat)
            _fill(stage, sessions)
            for command in (".sessions", ".search the", ".search w4000 the", ".search absent"):
                taken = ms(*(_answer_s(thread, command) for _ in range(5)))
                yield f"{command}, {sessions:,} sessions of 50 messages", taken, "under 100 ms"


def _begin(stage, chat):
    stage.start()
    thread = Thread.start(chat, stage.channel, "hello")
    thread.answer()
    settle()
    return thread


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
    with closing(sqlite3.connect(stage.data_dir / "roadie.db")) as database, database:
        database.execute("CREATE TEMP TABLE copy AS SELECT * FROM session")
        database.execute("CREATE TEMP TABLE said (session_id, text)")
        for number in range(sessions):
            name = f"{number:012x}"
            database.execute("UPDATE copy SET id = ?1, thread = ?1, active_at = active_at - 1", (name,))
            database.execute("INSERT INTO session SELECT * FROM copy")
            lines = ((name, " ".join(["the", *chance.choices(words, k=12)])) for _ in range(50))
            database.executemany("INSERT INTO said VALUES (?, ?)", lines)
        database.execute(f"{ADD_LINES} SELECT *, '', 0, 0, '', '', 0 FROM said")
