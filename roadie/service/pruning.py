"""Remove finished rows and old attachments, a little at a time. Sessions and their transcripts are kept."""

import contextlib
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import gevent
from peewee import fn

from roadie.sessions.inbox import UNSETTLED
from roadie.store.database import Database
from roadie.store.models import Delivery, Message, PlannedRun, Row, Run, Speech, Stage, Task, TaskRun, TaskState

KEPT_S = 30 * 24 * 3600  # Longer than catch-up looks back, so a pruned message is never taken for a new one.
FIRST_AFTER_S = 2
EVERY_S = 6 * 3600
ROWS_AT_ONCE = 250


def keep_pruning(database: Database, files: Path, spool: Path) -> None:
    gevent.sleep(FIRST_AFTER_S)
    while True:
        before = time.time() - KEPT_S
        _prune_rows(database, before)
        if not any(spool.glob("*.json")):  # A stored send has no row yet to say which files are its own.
            _prune_files(database, files, before)
        gevent.sleep(EVERY_S)


def _prune_rows(database: Database, before: float) -> None:
    # Written so that SQLite walks the index on the time: nearly every row is finished.
    finished: dict[type[Row], Any] = {
        Message: (Message.received_at < before) & (Message.stage.concat("") == Stage.SETTLED),
        Speech: Speech.said_at < before,
        Run: (Run.alive_at < before) & (Run.outcome != ""),
        Delivery: (Delivery.created_at < before) & ~Delivery.is_pending,
        PlannedRun: PlannedRun.ended_at.between(1, before),
        TaskRun: TaskRun.ended_at.between(1, before),
        Task: (Task.changed_at < before) & (Task.state == TaskState.DONE),
    }
    for table, condition in finished.items():
        while database.run(partial(_delete_some, table, condition)):
            gevent.sleep(0.01)


def _delete_some(table: Any, condition: Any) -> int:
    some = table.select(table.id).where(condition).limit(ROWS_AT_ONCE)
    deleted: int = table.delete().where(table.id.in_(some)).execute()
    return deleted


def _prune_files(database: Database, files: Path, before: float) -> None:
    waiting = database.run(lambda: list(Message.select(Message.files).where(UNSETTLED)))
    tasks = database.run(lambda: list(Task.select(Task.files).where(fn.json_array_length(Task.files) > 0)))
    needed = {Path(file.path).parent for message in waiting for file in message.files}
    needed |= {Path(file.path).parent for task in tasks for file in task.files}

    def remove_old() -> None:
        for folder in set(files.glob("*")) - needed:
            with contextlib.suppress(OSError):
                if folder.stat().st_mtime < before:
                    shutil.rmtree(folder)

    gevent.get_hub().threadpool.apply(remove_old)
