"""The log goes to a rotating file and to stderr, without secrets and without control characters."""

import logging
from logging.handlers import RotatingFileHandler
from pathlib import Path

from roadie.redaction import Redactor
from roadie.wording import printable

FILE_BYTES = 5_000_000
OLD_FILES = 3


class _Formatter(logging.Formatter):
    def __init__(self, redact: Redactor) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        # Indenting keeps someone's text from passing for a log line.
        return printable(self._redact(super().format(record))).replace("\n", "\n    ")


def start(path: Path, redact: Redactor, to_stderr: bool) -> None:
    handlers: list[logging.Handler] = [RotatingFileHandler(path, "a", FILE_BYTES, OLD_FILES, "utf-8")]
    if to_stderr:
        handlers.append(logging.StreamHandler())
        handlers[-1].addFilter(lambda record: not hasattr(record, "is_fatal"))  # That one is printed on the way out.
    for handler in handlers:
        handler.setFormatter(_Formatter(redact))
    logging.basicConfig(level=logging.ERROR, handlers=handlers)
    logging.getLogger("roadie").setLevel(logging.INFO)
    logging.raiseExceptions = False  # A full disk must not fill stderr with tracebacks.
