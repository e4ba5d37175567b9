"""Remember the processes that agents start, so that they can be stopped even after Roadie itself was killed.

Agents and their tool shells each lead a process session of their own. The ledger is a folder with one small file per
leader, holding its start time: a pid that has since gone to another program does not match it, and is left alone.
"""

import contextlib
import logging
import os
import time
from collections.abc import Iterable
from pathlib import Path

import gevent
import psutil

log = logging.getLogger(__name__)
DEATH_TIMEOUT_S = 2


class ProcessLedger:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = str(data_dir)
        self._folder = data_dir / "processes"
        self._folder.mkdir(exist_ok=True)

    def record(self, pid: int) -> None:
        try:
            (self._folder / str(pid)).write_text(_birth(pid))
        except OSError as error:
            log.warning("could not record process %d: %s", pid, error)

    def record_self(self) -> None:
        """For a child to call before its program runs, or a crash of Roadie just then would leave it unknown."""
        self.record(os.getpid())

    def forget_finished(self, pids: Iterable[int]) -> set[int]:
        """Drop the leaders that have left nothing behind, and return the others."""
        alive = set()
        for pid in pids:
            try:
                os.killpg(pid, 0)
                alive.add(pid)
            except OSError:
                (self._folder / str(pid)).unlink(missing_ok=True)
        return alive

    def stop_all(self) -> int:
        return self.stop([int(entry.name) for entry in self._folder.iterdir() if entry.name.isdigit()])

    def stop(self, pids: Iterable[int]) -> int:
        """Kill these leaders and all they have started, and wait until that is done. Returns how many there were."""
        births = {}
        for pid in pids:
            with contextlib.suppress(FileNotFoundError):
                births[pid] = (self._folder / str(pid)).read_text()
        killed: set[psutil.Process] = set()
        deadline = time.monotonic() + DEATH_TIMEOUT_S
        # Look again after each round: a process may have forked just before it died.
        while births and (found := self._members(births) | set(filter(_is_alive, killed))):
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            killed |= found
            if time.monotonic() > deadline:
                log.warning("could not stop processes %s", sorted(process.pid for process in found))
                break
            gevent.sleep(0.005)
        for pid in births:
            (self._folder / str(pid)).unlink(missing_ok=True)
        return len(killed)

    def _members(self, births: dict[int, str]) -> set[psutil.Process]:
        members: set[psutil.Process] = set()
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if (leader := os.getsid(pid)) in births and self._is_ours(pid, leader, births[leader]):
                    process = psutil.Process(pid)
                    members.update([process, *process.children(recursive=True)])
        if members:  # A tool may have started this very Roadie.
            members -= {psutil.Process(), *psutil.Process().parents()}
        return set(filter(_is_alive, members))

    def _is_ours(self, pid: int, leader: int, birth: str) -> bool:
        if found := _birth(leader):
            return found == birth
        # The leader is gone, and its pid may have led a stranger's session since. Ours inherit one of these.
        return self._data_dir in map(psutil.Process(pid).environ().get, ("ROADIE_DATA_DIR", "ROADIE_SANDBOX"))


def leader_outside(sandbox_pid: int, leader_inside: int) -> int | None:
    """Our pid for a leader that a sandbox knows by another. None if nothing of its session is left."""
    with contextlib.suppress(OSError, psutil.Error):
        depth = len(_session_ids(sandbox_pid))
        for process in psutil.Process(sandbox_pid).children(recursive=True):
            with contextlib.suppress(OSError):
                if (ids := _session_ids(process.pid))[depth : depth + 1] == [leader_inside]:
                    return ids[0]
    return None


def terminate_inside(sandbox_pid: int) -> None:
    """Bubblewrap passes no signal on. Its child is the sandbox's init, whose children are the programs."""
    with contextlib.suppress(psutil.Error):
        for init in psutil.Process(sandbox_pid).children():
            for process in init.children():
                process.terminate()


def mark(pid: int) -> str:
    """Names a living process, and none that gets its pid later. Empty if it has ended."""
    with contextlib.suppress(psutil.Error):
        if _is_alive(psutil.Process(pid)):
            return f"{pid}@{_birth(pid)}"
    return ""


def _session_ids(pid: int) -> list[int]:
    """A process's session in each pid namespace, from ours inwards."""
    status = Path(f"/proc/{pid}/status").read_bytes()
    return list(map(int, status.partition(b"\nNSsid:")[2].partition(b"\n")[0].split()))


def _birth(pid: int) -> str:
    """When a process started, counted from boot so that a change of the clock does not matter; empty if gone."""
    try:
        return f"{psutil.Process(pid).create_time() - psutil.boot_time():.2f}"
    except psutil.Error:
        return ""


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
