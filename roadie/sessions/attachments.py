"""Bring a message's files from the chat service into the data directory."""

import os
import re
import secrets
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from roadie import limits
from roadie.chat.http import patiently
from roadie.chat.platform import ChatError, Platform
from roadie.chat.types import Attachment
from roadie.errors import RoadieError, UsageError

FOLDER = "files"
LONGEST_NAME_BYTES = 120


def check(files: tuple[Attachment, ...]) -> None:
    limits.check_files([file.size for file in files])
    if any(file.is_prompt and file.size > limits.PROMPT_BYTES for file in files):
        raise UsageError(limits.LONG_PROMPT)


def assign_paths(files: Iterable[Attachment], data_dir: Path) -> tuple[Attachment, ...]:
    """Safe, distinct names in a folder that cannot be guessed. Knowing its name is what lets an agent read there."""
    folder, placed = data_dir / FOLDER / secrets.token_hex(12), dict[str, Attachment]()
    for file in files:
        name = safe_name(file.name)
        while name.lower() in placed:
            name = f"{len(placed) + 1}-{name}"
        placed[name.lower()] = replace(file, path=str(folder / name))
    return tuple(placed.values())


def safe_name(name: str) -> str:
    plain = re.sub(r"[^\w.+-]+", "_", re.split(r"[/\\]", name)[-1])
    return plain.encode()[-LONGEST_NAME_BYTES:].decode(errors="ignore").lstrip(".-") or "file"


def fetch(platform: Platform, file: Attachment) -> None:
    """Harmless to repeat: the file appears under its name only when it is whole."""
    path = Path(file.path)
    if path.exists():
        return
    draft = path.with_name(f".{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        patiently(partial(_download, platform, file, draft))
        os.replace(draft, path)
    except (ChatError, OSError) as error:
        draft.unlink(missing_ok=True)
        raise RoadieError(f"I could not get {path.name}: {getattr(error, 'strerror', error)}.") from None


def _download(platform: Platform, file: Attachment, draft: Path) -> None:
    with draft.open("wb") as stream:
        platform.fetch(file, stream)
