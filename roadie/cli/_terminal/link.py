"""A terminal's connection to the service. It outlasts a restart, and sends again what had not been stored."""

import contextlib
import secrets
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, Self

from roadie.cli._client import Connection, Disconnected
from roadie.errors import NotRunning, RoadieError, with_status
from roadie.service import paths

Json = dict[str, Any]


class Link:
    def __init__(self, data_dir: str, directory: str) -> None:
        self._data_dir = data_dir
        self._hello = {"op": "chat", "directory": directory, "thread": secrets.token_hex(6)}
        self._unconfirmed: dict[str, Json] = {}
        self.greeting: Json = {}
        self._service: subprocess.Popen[bytes] | None = None
        self._service_errors = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> Self:
        self._connect()
        self._records = self._listen()
        self.greeting = next(self._records)
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        if self._service:  # It stops by itself, unless another terminal is using it.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._service.wait(timeout=3)

    def __iter__(self) -> Iterator[Json]:
        return self._records

    def say(self, text: str, message_id: str = "", files: Sequence[str] = ()) -> None:
        message_id = message_id or secrets.token_hex(6)
        self._send_until_confirmed(message_id, {"type": "say", "id": message_id, "text": text, "files": files})

    def sync(self) -> None:
        """Ask for a "quiet" record once everything said so far has been answered."""
        self._send_until_confirmed("sync", {"type": "sync"})

    def click(self, action: str) -> None:
        self.send({"type": "click", "action": action})

    def _send_until_confirmed(self, key: str, record: Json) -> None:
        self._unconfirmed[key] = record
        self.send(record)

    def send(self, record: Json) -> None:
        with contextlib.suppress(Disconnected):
            self._connection.send(record)

    def _listen(self) -> Iterator[Json]:
        while True:
            try:
                for record in self._connection.records():
                    if record.get("type") in ("stored", "quiet"):
                        self._unconfirmed.pop(record.get("id", "sync"), None)
                    if record.get("type") == "moved":
                        self._hello["thread"] = record["thread"]
                    if "type" in record:
                        yield record
            except Disconnected:
                self._connect()
                for record in list(self._unconfirmed.values()):
                    self.send(record)

    def _connect(self) -> None:
        try:
            self._connection = Connection.when_back(self._data_dir, self._hello, self._expect_service)
        except NotRunning as error:
            raise self._failure() or error from None

    def _expect_service(self) -> bool:
        """Before the chat has begun, start a private service, and again if it gave way to one that was leaving."""
        if not self.greeting and (not self._service or self._service.poll() == 0):
            command = [*paths.own_command(), "serve", "--private", "--data-dir", self._data_dir]
            null = subprocess.DEVNULL
            self._service = subprocess.Popen(
                command, stdin=null, stdout=null, stderr=self._service_errors, start_new_session=True
            )
        return not self._failure()

    def _failure(self) -> RoadieError | None:
        """Why the private service has ended, if it did so unasked."""
        if not self._service or not (status := self._service.poll()):
            return None
        self._service_errors.seek(0)
        said = self._service_errors.read().decode(errors="replace").strip().removeprefix("roadie: ")
        return with_status(status, said or "The private service ended unexpectedly.")
