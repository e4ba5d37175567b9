"""A fake of Telegram's Bot API."""

from tests.fakes.telegram.server import FakeTelegram

__all__ = ["FakeTelegram"]
