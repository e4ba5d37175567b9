"""What an adapter must remember across a restart, because its service will not tell it again."""

import math
import time
from typing import Any


class Notebook:
    """Pages of JSON, read from memory. This one forgets them at exit; the service gives each platform a stored one."""

    def __init__(self) -> None:
        self._pages: dict[str, tuple[Any, float]] = {}

    def get(self, key: str) -> Any:
        value, expires_at = self._pages.get(key, (None, 0))
        return value if expires_at > time.time() else None

    def put(self, key: str, value: Any, kept_s: float = math.inf) -> None:
        """Returns at once. The page is stored before anything that is stored later."""
        self._pages[key] = value, time.time() + kept_s

    def flush(self) -> None:
        """Wait until every page is stored."""
