"""Run programs where a project is, through a command such as `ssh HOST`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from roadie.agents.child import Child
from roadie.agents.processes import ProcessLedger


class Launcher:
    def __init__(self, words: Sequence[str], environment: Mapping[str, str], ledger: ProcessLedger) -> None:
        """`environment` is for the launcher itself. None of it reaches the other machine."""
        self._words = words
        self._environment = environment
        self._ledger = ledger

    def start(
        self,
        command: Sequence[str],
        directory: str,
        variables: Mapping[str, str],
        on_record: Callable[[dict[str, Any]], None],
        on_exit: Callable[[str], None],
    ) -> Child:
        """The program and all that it starts end with the child, and with the connection."""
        raise NotImplementedError

    def run(self, command: Sequence[str], stdin: bytes = b"") -> bytes:
        """A short command's output. Raises `AgentError` if it fails."""
        raise NotImplementedError
