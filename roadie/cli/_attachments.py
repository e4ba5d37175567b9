"""The files named by `--file`. They are read with the rights of whoever runs the command, never the service's."""

from __future__ import annotations

import os
import stat

from roadie import limits
from roadie.errors import UsageError
from roadie.service import uploads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


class Attachment:
    def __init__(self, path: str) -> None:
        self.name = os.path.basename(path)
        try:
            # Without O_NONBLOCK, opening a pipe would wait for its writer.
            self._file = os.open(os.path.expanduser(path), os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise UsageError(f"Cannot attach {path}: {error.strerror}.") from None
        found = os.fstat(self._file)
        if not stat.S_ISREG(found.st_mode):
            raise UsageError(f"Cannot attach {path}: it is not a regular file.")
        self.size = found.st_size

    def pieces(self) -> Iterator[bytes]:
        os.lseek(self._file, 0, os.SEEK_SET)
        return uploads.pieces(lambda size: os.read(self._file, size), self.name, self.size)


def open_all(paths: list[str]) -> list[Attachment]:
    attachments = [Attachment(path) for path in paths]
    limits.check_files([it.size for it in attachments])
    return attachments
