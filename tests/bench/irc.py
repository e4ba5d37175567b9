"""IRC, on InspIRCd behind a relay that delays each line."""

from tests.bench.tools import DISTANCE_S, begin, ms, settle, staged
from tests.fakes.irc import FakeIrc
from tests.fakes.model import Pause


def bench_irc_first_text():
    """From a message reaching Roadie to its first line reaching a person on IRC, 100 ms away"""
    with staged(FakeIrc, latency_s=DISTANCE_S) as (stage, chat, model):
        model.fallback = lambda request: ["First\n", Pause(0.15), "and last."]
        thread, times = begin(stage, chat), []
        for number in range(15):
            message = thread.say(f"again {number}")
            thread.answer(number + 2)
            times.append(thread.posts[-1].created_at - message.delivered_at)
            settle()
    yield "irc, follow-up", ms(*times), f"floor {ms(DISTANCE_S / 2)}"
