"""A fake Discord: API v10 and the gateway, on loopback."""

from tests.fakes.discord.server import FakeDiscord

__all__ = ["FakeDiscord"]
