"""What judging a path needs to know of the machine that it is on."""

import os
from pathlib import Path


class Disk:
    """This machine's."""

    def __init__(self, data_dir: Path | None = None) -> None:
        self._data_dirs = (data_dir,) if data_dir else ()

    @property
    def data_dirs(self) -> tuple[Path, ...]:
        """Roadie's own folders, which are closed but for their attachments."""
        return self._data_dirs

    def real(self, path: str | Path) -> Path:
        return Path(os.path.realpath(path))

    def is_file(self, path: Path) -> bool:
        return path.is_file()

    def is_dir(self, path: Path) -> bool:
        return path.is_dir()

    def is_taken(self, path: Path) -> bool:
        """Also by a link that leads nowhere."""
        return os.path.lexists(path)

    def root(self, project: str) -> Path:
        """A project's directory without links. A policy's has none, if it is on this machine."""
        return Path(project)

    def names(self, path: Path) -> tuple[str, ...]:
        """What a rule may call an absolute path."""
        return (str(path),)
