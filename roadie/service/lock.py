"""One service per data directory. The lock dies with its process, so it is never stale."""

import contextlib
import fcntl
import os
import signal
import time
from pathlib import Path

from roadie.errors import RoadieError

POLITE_S = 16  # A little longer than a shutdown may take.


class Lock:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def try_to_take(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        os.pwrite(self._file, f"{os.getpid():<20}".encode(), 0)
        return True

    def take_over(self) -> int | None:
        """Ask the holder to stop, and kill it if it does not. Returns its pid, if there was one."""
        holder = None
        for number, patience_s in ((0, 0.05), (signal.SIGTERM, POLITE_S), (signal.SIGKILL, 2)):
            # The first round only waits: someone who has just taken the lock has yet to write their pid.
            if number and (holder := int(os.pread(self._file, 20, 0).strip() or 0)):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(holder, number)
            deadline = time.monotonic() + patience_s
            while time.monotonic() < deadline:
                if self.try_to_take():
                    return holder
                time.sleep(0.01)
        raise RoadieError(f"Another Roadie (pid {holder}) holds this data directory and will not stop.")
