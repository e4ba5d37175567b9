"""Run one Roadie between all the fakes, in rounds of messages and faults that each end in a kill.

The seed fixes what is done and in which order. Where in Roadie's work each blow lands is up to the machine.
"""

import contextlib
import signal
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import psutil

from tests.chaos import work
from tests.chaos.crowd import Crowd
from tests.chaos.tally import FAILURES, OUTCOMES, REPEATS, tally
from tests.fakes.discord import FakeDiscord
from tests.fakes.irc import ScriptedIrc
from tests.fakes.model import ScriptedModel
from tests.fakes.slack import FakeSlack
from tests.fakes.telegram import FakeTelegram
from tests.stage import Stage

FAKES = {
    "discord": partial(FakeDiscord, heartbeat_s=0.5),
    "slack": FakeSlack,
    "telegram": FakeTelegram,
    "irc": ScriptedIrc,
}
# Pings like the heartbeat above, so that a silent socket shows soon, and room for an essay's last line.
SETTINGS = {"ROADIE_SLACK_PING_INTERVAL": 0.5, "ROADIE_IRC_PING_INTERVAL": 0.5, "ROADIE_IRC_MAX_LINES": 100}
KILLS = ("SIGKILL", "SIGKILL to Pi", "SIGTERM", "SIGUSR2", "SIGKILL", "SIGKILL to Pi", "SIGKILL, twice")
FAULTS_PER_ROUND = 3
LONGEST_LULL_S = 6
PATIENCE_S = 45
ARRIVAL_S = 0.25  # What Roadie sent just before it died may still be on its way through the fakes.


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    messages: int = 1000
    threads: int = 50
    kills: int = 50
    platforms: tuple = tuple(FAKES)


@dataclass
class Report:
    tallies: dict  # By platform.
    faults: dict  # By platform.
    kills: Counter
    interruptions: int
    troubles: dict  # The failures that belong to no platform.

    @property
    def failures(self):
        found = {f"{platform}: {name}": it[name] for platform, it in self.tallies.items() for name in FAILURES}
        return {name: cases for name, cases in (found | self.troubles).items() if cases}

    def __str__(self):
        def row(name, figures):
            return f"{name:<30}" + "".join(f"{figure:>9}" for figure in figures)

        def counts(names):
            return [row(name, [len(it[name]) for it in self.tallies.values()]) for name in names]

        faults = sorted(set().union(*self.faults.values()))
        sections = [
            [row(name, [count]) for name, count in [*self.kills.items(), ("turns interrupted", self.interruptions)]],
            [row("", self.tallies), *(row(name, [it[name] for it in self.faults.values()]) for name in faults)],
            counts((*OUTCOMES, REPEATS)),
            [*counts(FAILURES), *(row(name, [len(cases)]) for name, cases in self.troubles.items())],
            [f"{name}: {cases[:10]}" for name, cases in self.failures.items()],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines)


def weather(plan, folder):
    with contextlib.ExitStack() as stack:
        model = stack.enter_context(ScriptedModel())
        chats = [stack.enter_context(FAKES[name]()) for name in plan.platforms]
        storm = Storm(plan, Stage(folder, model, *chats))
        stack.callback(storm.clear_up)
        return storm.run()


class Storm:
    def __init__(self, plan, stage):
        self._plan = plan
        self._stage = stage
        self._random = Random(plan.seed)
        self._crowds = [
            Crowd(chat, stage.channels[chat.name], Random(f"{plan.seed} {chat.name}"), plan.threads)
            for chat in stage.chats
        ]
        self._kills = Counter()
        self._readies = 0
        self._asked_together = []
        stage.model.fallback = self._respond

    def run(self):
        plan, stage = self._plan, self._stage
        stage.bind()
        stage.start(**SETTINGS)
        for crowd in self._crowds:
            for room in crowd.rooms:
                crowd.chat.wait_joined(room)
        for number in range(plan.kills):
            share = plan.messages * (number + 1) // plan.kills - plan.messages * number // plan.kills
            self._round(share, KILLS[number % len(KILLS)])
        stage.wait_ready(self._readies)
        for crowd in self._crowds:
            crowd.mend()
            crowd.chat.clear_faults()
        self._settle()
        hosts = stage.status()["agent_pids"]
        leftovers = {it: _describe(it) for it in self._processes() if it.pid not in (stage.process.pid, *hosts)}
        stage.stop()
        leftovers |= {it: _describe(it) for it in self._processes()}
        self._write_down_chat()
        return self._report(list(leftovers.values()))

    def clear_up(self):
        if self._stage.process:
            self._stage.stop()
        for process in self._processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def _respond(self, request):
        self._asked_together.append(list(work.unanswered(request)))
        return work.respond(request)

    def _round(self, messages, kill):
        quarter = messages // 4
        self._write(quarter)  # Roadie is down, or on its way up.
        self._stage.wait_ready(self._readies)
        for crowd in self._crowds:
            crowd.mend()
        # Without a lull, most messages would meet four kills and end in a notice, which proves little.
        _wait(lambda: self._count("lost") <= quarter, LONGEST_LULL_S)
        rest = messages - quarter
        for step in range(FAULTS_PER_ROUND):
            self._write(rest * (step + 1) // FAULTS_PER_ROUND - rest * step // FAULTS_PER_ROUND)
            for crowd in self._crowds:
                if crowd.begun:
                    crowd.inject()
            time.sleep(self._random.uniform(0, 0.2))
        self._kill(kill)

    def _write(self, count):
        for _ in range(count):
            for crowd in self._crowds:
                crowd.write()

    def _kill(self, kind):
        stage = self._stage
        if kind == "SIGKILL to Pi":
            hosts = _wait(psutil.Process(stage.process.pid).children, PATIENCE_S)
            assert hosts, "Roadie has no Pi"
            for host in hosts:
                host.kill()
            self._kills[kind] += 1
            return
        name, _, again = kind.partition(", ")
        self._kills[name] += 1
        self._readies = stage.stderr.count("INFO ready")
        if name == "SIGUSR2":
            stage.process.send_signal(signal.SIGUSR2)
            return
        self._relaunch(signal.Signals[name])
        if again:
            time.sleep(self._random.uniform(0.3, 1))
            self._kills["SIGKILL while starting"] += 1
            self._relaunch(signal.SIGKILL)

    def _relaunch(self, number):
        self._stage.stop(number)
        if number == signal.SIGKILL:
            time.sleep(ARRIVAL_S)
            for crowd in self._crowds:
                crowd.note_crash()
        self._readies = self._stage.stderr.count("INFO ready")
        self._stage.launch()

    def _count(self, *names):
        tallies = [tally(crowd, self._asked_together) for crowd in self._crowds]
        return sum(len(found[name]) for found in tallies for name in names)

    def _settle(self):
        """Wait for as long as things get better, and then for Roadie to be idle: an answer may yet come twice."""
        count = partial(self._count, "lost", "stale status lines", "stale ⏳ marks")
        while (left := count()) and _wait(lambda: count() < left, PATIENCE_S):
            pass
        _wait(lambda: not ((status := self._stage.status())["runs"] or status["unsent"]), PATIENCE_S)

    def _processes(self):
        """Whatever Roadie starts works somewhere in the stage's home, whoever its parent is by now."""
        working = (it for it in psutil.process_iter(["cwd"]) if it.info["cwd"])
        return [it for it in working if Path(it.info["cwd"]).is_relative_to(self._stage.home)]

    def _write_down_chat(self):
        """What the fakes show is gone once they stop, and a failure cannot be traced without it."""
        with (self._stage.home / "chat.txt").open("w") as file:
            for it in (message for chat in self._stage.chats for message in chat.by_id.values()):
                marks = [*it.buttons, *it.reactions, *["unconfirmed"] * it.is_unconfirmed]
                print(it.place, it.id, it.author.name, marks, repr(it.text[-300:]), file=file)

    def _report(self, leftovers):
        posts = [post for chat in self._stage.chats for post in chat.by_id.values() if post.author == chat.bot]
        return Report(
            tallies={crowd.chat.name: tally(crowd, self._asked_together) for crowd in self._crowds},
            faults={crowd.chat.name: crowd.injected for crowd in self._crowds},
            kills=self._kills,
            interruptions=sum("This turn was interrupted" in post.text for post in posts),
            troubles={"leftover processes": leftovers, "tracebacks": self._stage.stderr.split("Traceback")[1:]},
        )


def _wait(condition, timeout_s):
    """The condition's last value. Unlike `eventually`, running out of time is no error: the tally has the last word."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return result


def _describe(process):
    with contextlib.suppress(psutil.Error):
        return f"{process.pid} {' '.join(process.cmdline())[:80]}"
    return str(process.pid)
