"""A fake Slack: the Web API and Socket Mode, on loopback."""

from tests.fakes.slack.server import FakeSlack

__all__ = ["FakeSlack"]
