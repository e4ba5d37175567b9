"""`roadie credentials`."""

import sqlite3
from contextlib import closing
from statistics import median

from tests.bench.tools import ms, staged, timed


def bench_credentials():
    """Adding and listing accounts, from start to exit"""
    with staged() as (stage, _, _):

        def measure(*arguments):
            return ms(median(timed(lambda: stage.run("credentials", *arguments, stdin="dummy")) for _ in range(3))), ""

        yield "add, the service down", *measure("add", "--provider", "openai")
        stage.start()
        yield "add, the service up", *measure("add", "--provider", "openai")
        yield "list 6 accounts", *measure("list")
        with closing(sqlite3.connect(stage.data_dir / "roadie.db")) as database, database:
            columns = "id, pool, position, provider, kind, label, base_url, secret, cooling_until, added_at"
            insert = f"INSERT INTO account ({columns}) VALUES (?, ?, 1, 'openai', 'key', '', '', '', 0, 0)"
            database.executemany(insert, ((f"{n:08x}", f"slack:U{n}") for n in range(10_000)))
        yield "list 10,000 accounts", *measure("list")
