"""Change variables in the data directory's `env` file. Every other line stays as it is."""

import io
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream

from roadie.errors import RoadieError


def update(path: Path, changes: Mapping[str, str | None]) -> None:
    """None removes a variable. The file is replaced in one step, and only its owner can ever read it."""
    path = path.resolve()
    try:
        old = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        pending, text = dict(changes), ""
        for line in parse_stream(io.StringIO(old)):
            if (name := (line.key or "").upper()) not in changes:
                text += line.original.string
            elif line.value and line.value == pending.get(name):
                text += line.original.string
                del pending[name]
        text += "\n" if text and not text.endswith("\n") else ""
        text += "".join(f"{name}={_quoted(value)}\n" for name, value in pending.items() if value)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            with open(draft := Path(folder, path.name), "w", encoding="utf-8") as file:
                os.fchmod(file.fileno(), 0o600)
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise RoadieError(f"Cannot write {path}: {error.strerror}.") from None


def _quoted(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
