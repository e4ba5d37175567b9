"""Open a file in a place that an agent can write, where a pipe or a device could be waiting under its name."""

import os
import stat
from typing import BinaryIO


def open_regular(path: str | os.PathLike[str], follows_links: bool = False) -> BinaryIO:
    """Raises `FileNotFoundError` for anything but a regular file."""
    if not stat.S_ISREG(os.stat(path, follow_symlinks=follows_links).st_mode):
        raise FileNotFoundError(path)
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follows_links else os.O_NOFOLLOW)), "rb")


def read_small(path: str | os.PathLike[str]) -> bytes:
    with open_regular(path, follows_links=True) as file:
        return file.read(1 << 20) or b""
