"""Where the `pi` program is, and which versions will do."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from roadie.agents.sandbox.view import installation_of, real
from roadie.errors import UsageError

PACKAGE = "@earendil-works/pi-coding-agent"
PINNED = "1.11.0"
OLDEST = (1, 0)
CURE = "Run `roadie backend install pi`, or set ROADIE_PI_BIN to Pi 1.0 or newer on Node 22.19 or newer."


def private_home(data_dir: Path) -> Path:
    return data_dir / "backends" / "pi"


def agent_dir(variables: Mapping[str, str]) -> Path:
    """Where Pi keeps its settings and logins."""
    return Path(os.path.expanduser(variables.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")).absolute()


def files(program: str) -> list[Path]:
    """What a `pi` program needs to run: its packages, and the Node that a launcher of ours names."""
    with open(program, "rb") as file:
        launcher = re.match(rb'#!/bin/sh\nexec (.*) "\$@"\n', file.read(8192))
    found = []
    for path in filter(os.path.isabs, [program, *(shlex.split(os.fsdecode(launcher[1])) if launcher else ())]):
        packages = [it for it in real(path).parents if it.name == "node_modules"]
        found += [Path(path), *(packages[-1:] or installation_of(real(path).parent))]
    return found


def locate(variables: Mapping[str, str], data_dir: Path) -> str:
    """ROADIE_PI_BIN, else the private installation, else PATH."""
    named = variables.get("ROADIE_PI_BIN")
    for candidate in [named] if named else [str(private_home(data_dir) / "pi"), "pi"]:
        if found := shutil.which(Path(candidate).expanduser() if "/" in candidate else candidate):
            return str(Path(found).absolute())
    problem = f"ROADIE_PI_BIN is {named}, which is not a program." if named else "Pi is not installed."
    raise UsageError(f"{problem}\n{CURE}")


def parse_version(text: str) -> tuple[int, ...]:
    found = re.search(r"\d+\.\d+(\.\d+)?", text)
    return tuple(map(int, found[0].split("."))) if found else ()


def require(version: str, path: str) -> None:
    if () < parse_version(version) < OLDEST:
        raise UsageError(f"{path} is Pi {version}, which is too old.\n{CURE}")
