"""Where sandboxed sessions are kept. A sandbox can write its project's folder, so no link in there is followed."""

import hashlib
import os
import shutil
from pathlib import Path

from roadie.agents.backend import Sandbox
from roadie.regular import open_regular

PREFIX = "sandbox-"


def folder_for(root: Path, sandbox: Sandbox | None, native_id: str = "") -> Path | None:
    """The folder that a session must be in to be opened there; None if any will do."""
    if sandbox:
        return root / f"{PREFIX}{hashlib.sha256(os.fsencode(sandbox.project)).hexdigest()[:16]}"
    return root / "unsandboxed" if Path(native_id).parent.name.startswith(PREFIX) else None


def copy(native_id: str, target: Path) -> None:
    """If there is nothing to copy, nothing is at `target`, and Pi reports the session as lost."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        source = open_regular(native_id)
    except FileNotFoundError:
        return
    with source, target.open("xb") as file:
        shutil.copyfileobj(source, file)
