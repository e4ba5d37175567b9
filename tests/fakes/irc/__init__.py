"""People on a real IRC server, behind the interface of the other fakes."""

from tests.fakes.irc.network import BareIrc, FakeIrc, ScriptedIrc

__all__ = ["BareIrc", "FakeIrc", "ScriptedIrc"]
