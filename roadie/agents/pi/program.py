"""Which releases of Pi will do, and where it keeps its settings."""

import os
from collections.abc import Mapping
from pathlib import Path

from roadie.agents.programs import Program
from roadie.errors import UsageError

PI = Program(
    "pi", "Pi", "pi", "@earendil-works/pi-coding-agent", "1.11.0", needs="Pi 1.0 or newer on Node 22.19 or newer"
)
OLDEST = (1, 0)
CURE = PI.cure


def agent_dir(variables: Mapping[str, str]) -> Path:
    """Where Pi keeps its settings and logins."""
    return Path(os.path.expanduser(variables.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")).absolute()


def require(version: tuple[int, ...], path: str) -> None:
    if () < version < OLDEST:
        raise UsageError(f"{path} is Pi {'.'.join(map(str, version))}, which is too old.\n{CURE}")
