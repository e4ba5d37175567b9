"""Rules and requests."""

import time

from roadie.access import acts, rules
from roadie.agents.events import ToolCall
from tests.bench.tools import CHATS, ms, settle, staged, timed
from tests.fakes.model import Bash, Tool
from tests.talk import Thread


def bench_click():
    """From a click on Allow reaching Roadie to the command running"""
    for fake in CHATS:
        with staged(fake) as (stage, chat, model):
            stage.bind(permissions="bash:ask")
            model.on("run", Bash("echo $EPOCHREALTIME"), lambda request: request.results[-1])
            stage.start()
            delays = []
            for _ in range(15):
                thread = Thread.start(chat, stage.channel, "run")
                card = thread.button("Allow")
                settle()
                click = chat.click(card, "Allow")
                delays.append(float(thread.answer()) - time.time() + time.perf_counter() - click.delivered_at)
        yield f"{chat.name}, with the start of bash", ms(*delays), ""


def bench_rules():
    """An allowed tool call"""
    many = ["bash:ask", *(f"bash:tool{number} *:allow" for number in range(50)), "bash:true *:allow"]
    for name, permissions in (("the default rules", []), ("52 rules", many)):
        with staged() as (stage, chat, model):
            stage.bind(permissions=permissions)
            model.on("work", *[Bash("true a && true 'b c' | true")] * 100, "Done.")
            stage.start()
            settle()
            seconds = [timed(Thread.start(chat, stage.channel, "work").answer, timeout=120) / 100 for _ in range(3)]
        yield f"a whole step with three commands, {name}", ms(*seconds), ""
    all_rules = [*rules.built_in(has_shell=True), *rules.parse_all(many, "channel")]
    for count in (3, 300):
        call = ToolCall("1", "bash", "bash", " && ".join(["true 'a b' c"] * count))

        def judge(call=call):
            return [rules.decide(act, all_rules) for act in acts.of(call, "/")]

        yield f"judging {count} commands by 52 rules", ms(*(timed(judge) for _ in range(21))), ""


def bench_subagents():
    """Subagents in one step, until the parent's answer"""
    with staged() as (stage, chat, model):
        stage.start()
        for count in (1, 10, 100):
            model.on("divide", [Tool("task", {"title": "Part", "prompt": "hello"})] * count, "Done.")
            settle()
            yield str(count), ms(timed(Thread.start(chat, stage.channel, "divide").answer, timeout=120)), ""
