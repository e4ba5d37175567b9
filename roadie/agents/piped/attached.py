"""The attachments that a model can be shown."""

import base64
import contextlib
import re
from collections.abc import Iterable

MOST_BYTES = 3_750_000
"""Providers take 5 MB, encoded. The agent can still open a larger one with its own tools."""
MOST_TEXT_BYTES = 100_000
_SIGNS = {"png": rb"\x89PNG", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}


def images(paths: Iterable[str]) -> list[tuple[str, str]]:
    """Each image's media type, and its content in base64."""
    found = []
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            head = file.read(12)
            kind = next((kind for kind, sign in _SIGNS.items() if re.match(sign, head, re.DOTALL)), "")
            if kind and len(content := head + file.read(MOST_BYTES)) <= MOST_BYTES:
                found.append((f"image/{kind}", base64.b64encode(content).decode()))
    return found


def texts(paths: Iterable[str]) -> dict[str, str]:
    """The short text files, by path."""
    found = {}
    for path in paths:
        with contextlib.suppress(OSError, UnicodeDecodeError), open(path, "rb") as file:
            if len(content := file.read(MOST_TEXT_BYTES + 1)) <= MOST_TEXT_BYTES and b"\0" not in content:
                found[path] = content.decode("utf-8-sig")
    return found
