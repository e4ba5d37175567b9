"""The database thread.

Work is a plain function that runs there as one transaction and never yields. Work runs in the order it was given,
and whatever has piled up meanwhile shares one commit, so a burst pays for one flush to disk.
"""

import logging
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import gevent
import peewee
from gevent.queue import Queue
from gevent.threadpool import ThreadPool

from roadie.errors import RoadieError
from roadie.promise import Promise
from roadie.store.migrations import migrate
from roadie.store.models import connection

log = logging.getLogger(__name__)
Result = TypeVar("Result")

PRAGMAS = {"synchronous": "full", "journal_size_limit": 8 << 20}


class StorageFailure(RoadieError):
    """Nothing can be stored any more. The service stops, so that it accepts nothing it could lose."""


@dataclass
class _Job:
    work: Callable[[], Any]
    result: Promise[Any] = field(default_factory=Promise)
    callbacks: list[Callable[[], None]] = field(default_factory=list)
    value: Any = None
    error: Exception | None = None


class Database:
    def __init__(self, path: Path, on_failure: Callable[[StorageFailure], None]) -> None:
        self._path = path
        self._on_failure = on_failure
        self._failure: StorageFailure | None = None
        self._thread = ThreadPool(1)
        self._jobs: Queue[_Job] = Queue()
        self._running: _Job
        connection.init(str(path), pragmas=PRAGMAS)
        try:
            connection.connect()
            migrate()
            connection.pragma("journal_mode", "wal")
        except (peewee.DatabaseError, sqlite3.DatabaseError) as error:
            raise self._explain(error) or error from None
        self._reading_thread = ThreadPool(1)
        self._reader = peewee.SqliteDatabase(
            f"{path.absolute().as_uri()}?mode=ro", uri=True, thread_safe=False, check_same_thread=False
        )
        self._greenlet = gevent.spawn(self._serve)

    def read(self, work: Callable[[peewee.SqliteDatabase], Result]) -> Result:
        """Run `work` on a read-only connection with a thread of its own, where it holds up no write."""
        return self._reading_thread.apply(work, (self._reader,))

    def run(self, work: Callable[[], Result]) -> Result:
        """Run `work` and wait until it is committed."""
        return self.soon(work).outcome()

    def soon(self, work: Callable[[], Result]) -> Promise[Result]:
        job = _Job(work)
        self._jobs.put(job)
        return job.result

    def after_commit(self, callback: Callable[[], None]) -> None:
        """From inside a transaction: call back on the main thread, in commit order. The callback must not yield."""
        self._running.callbacks.append(callback)

    def close(self) -> None:
        self.soon(lambda: None).wait()
        self._greenlet.kill()
        self.read(lambda reader: reader.close())
        connection.close()

    def _serve(self) -> None:
        while True:
            batch = [self._jobs.get()]
            batch += [self._jobs.get() for _ in range(self._jobs.qsize())]
            if not self._failure and (failure := self._thread.apply(self._commit, (batch,))):
                self._failure = failure
                self._on_failure(failure)
            for job in batch:
                if error := self._failure or job.error:
                    job.result.set_exception(error)
                    continue
                for callback in job.callbacks:
                    try:
                        callback()
                    except Exception:
                        log.exception("a callback failed after its commit")
                job.result.set(job.value)

    def _commit(self, batch: list[_Job]) -> StorageFailure | None:
        execute = connection.connection().execute
        try:
            execute("BEGIN")
            for job in batch:
                self._running = job
                execute("SAVEPOINT job")
                try:
                    job.value = job.work()
                except Exception as error:
                    if failure := self._explain(error):
                        return failure
                    if not isinstance(error, RoadieError):
                        log.exception("a transaction failed")
                    job.error = error
                    execute("ROLLBACK TO job")
                execute("RELEASE job")
            execute("COMMIT")
        except sqlite3.Error as error:
            return self._explain(error) or StorageFailure(f"{self._path}: {error}")
        return None

    def _explain(self, error: Exception) -> StorageFailure | None:
        """The failure behind an error, if it is the storage's and not the query's."""
        cause = getattr(error, "orig", error)
        match getattr(cause, "sqlite_errorcode", 0) & 0xFF:
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                cure = "The disk is full or failing. Free some space and start Roadie again; it goes on from here."
            case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                cure = "The database is damaged. Bring back a backup with `roadie restore`, or move the file away."
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                cure = "Check that the data directory belongs to this user and can be written."
            case sqlite3.SQLITE_BUSY:
                cure = "Another program is holding the database. Close it and start Roadie again."
            case _:
                return None
        return StorageFailure(f"{self._path}: {cause}\n{cure}")
