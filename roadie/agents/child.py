"""An agent's process, spoken to in JSON lines."""

import contextlib
import json
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gevent
from gevent import subprocess
from gevent.queue import Queue

from roadie.agents.backend import AgentError
from roadie.agents.processes import ProcessLedger, terminate_inside

log = logging.getLogger(__name__)


def start_piped(
    command: Sequence[str], directory: str, environment: Mapping[str, str], ledger: ProcessLedger
) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=ledger.record_self,
        )
    except (OSError, ValueError) as error:
        raise AgentError(f"Could not start {command[0]}: {getattr(error, 'strerror', error)}.") from None


class Child:
    def __init__(
        self,
        command: Sequence[str],
        directory: str,
        environment: Mapping[str, str],
        ledger: ProcessLedger,
        on_record: Callable[[dict[str, Any]], None],
        on_exit: Callable[[str], None],
        is_sandboxed: bool = False,
    ) -> None:
        """`on_exit` is told how the process ended and its last words, once its group has been stopped."""
        self._is_sandboxed = is_sandboxed
        self._attend(start_piped(command, directory, environment, ledger), ledger, on_record, on_exit)

    def _attend(
        self,
        process: "subprocess.Popen[bytes]",
        ledger: ProcessLedger,
        on_record: Callable[[dict[str, Any]], None],
        on_exit: Callable[[str], None],
    ) -> None:
        self._process = process
        self.pid: int = process.pid
        self._ledger = ledger
        self._outgoing: Queue[bytes] = Queue()
        self._last_words: deque[str] = deque(maxlen=5)
        self._pumps: list[gevent.Greenlet[..., None]] = [
            gevent.spawn(self._read, on_record),
            gevent.spawn(self._read_errors),
        ]
        self._writer = gevent.spawn(self._write)
        self._watcher = gevent.spawn(self._watch, on_exit)

    def send(self, record: Mapping[str, Any]) -> None:
        """Never blocks, even when the process has stopped reading."""
        self._outgoing.put(json.dumps(record).encode() + b"\n")

    def stop(self, grace_s: float) -> None:
        """Ask, wait until the deadline, then kill."""
        self._ask_to_end()
        self._watcher.join(grace_s)
        self._process.kill()
        self._watcher.join()

    def _ask_to_end(self) -> None:
        if self._is_sandboxed and self._process.poll() is None:
            terminate_inside(self.pid)
        else:
            self._process.terminate()

    def _read(self, on_record: Callable[[dict[str, Any]], None]) -> None:
        # Lines are framed on the newline byte and only then decoded: U+2028 and split characters stay whole.
        for line in self._process.stdout or ():
            try:
                on_record(json.loads(line))
            except Exception:
                log.exception("could not understand process %d: %r", self.pid, line[:200])

    def _read_errors(self) -> None:
        for line in self._process.stderr or ():
            if text := line.decode(errors="replace").strip():
                log.info("process %d: %s", self.pid, text)
                self._last_words.append(text[:300])

    def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as stdin:
            for line in self._outgoing:
                stdin.write(line)
                stdin.flush()

    def _watch(self, on_exit: Callable[[str], None]) -> None:
        status = self._process.wait()
        self._ledger.stop([self.pid])
        gevent.joinall(self._pumps, timeout=1)
        gevent.killall([*self._pumps, self._writer])
        ending = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        on_exit(": ".join(filter(None, [ending, " ".join(self._last_words)])))
