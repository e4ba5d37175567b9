"""`roadie session open` and `adopt`, with the agents' real terminal interfaces on a pty."""

import json
import signal
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.fakes.terminal import Pty
from tests.stage import PI, eventually
from tests.talk import Thread

pytestmark = pytest.mark.on("slack")


def only_session(stage):
    return json.loads(stage.run("session", "list", "--json").stdout)[0]


def without_roadie(stage):
    """For a `Pty` on which a person starts an agent by hand."""

    def spawn(*command, env, **ends):
        return subprocess.Popen(command, env=stage.env | env, cwd=stage.project, **ends)

    return SimpleNamespace(spawn=spawn)


def enter(screen, text):
    """Apart, or the interface takes both for a paste."""
    screen.type(text)
    screen.sees(text)
    screen.type("\r")


def test_pi_is_lent_across_a_crash_and_adopted(talk, stage, chat, model):
    thread = talk("from chat")
    thread.answer()
    session = only_session(stage)["id"]
    assert "needs a terminal" in stage.run("session", "open", session, status=2).stderr

    with Pty(stage, "session", "open", session) as screen:
        screen.sees("echo: from chat")
        thread.sees("opened this session in a terminal")
        thread.say("held")
        eventually(lambda: stage.status()["queues"])
        stage.restart(signal.SIGKILL)
        with Pty(stage, "session", "open", session) as second:
            second.sees("is open in a terminal")
        enter(screen, "typed <@here>")
        screen.sees("echo: typed")
        assert "held" not in model.heard
        screen.type("\x04")
        assert screen.process.wait(20) == 0
    assert "echo: typed" in thread.sees("Back from the terminal").text
    assert thread.answer(2) == "echo: held"
    assert "typed <@here>" in model.requests[-1].prompts

    assert (
        "No session was begun" in stage.run("session", "adopt", "--backend", "pi", cwd=stage.project, status=2).stderr
    )
    stage.bind(sandbox=True)
    with Pty(stage, "session", "open", session) as screen:
        screen.sees("runs in the sandbox")
    stage.bind()

    with Pty(without_roadie(stage), PI, "begun outside") as screen:
        screen.sees("echo: begun outside")
        adopting = stage.run("session", "adopt", "--json", cwd=stage.project)
        assert "holds its messages" in adopting.stderr
        adopted = Thread(chat, replace(thread.place, thread=json.loads(adopting.stdout)["thread_id"]))
        adopted.sees("echo: begun outside")
        adopted.say("from the phone")
        enter(screen, "one more")
        screen.sees("echo: one more")
        screen.type("\x04")
        screen.process.wait(20)
    assert "begun outside" not in adopted.sees("Back from the terminal").text
    assert adopted.answer() == "echo: from the phone"
    assert model.requests[-1].prompts[:2] == ["begun outside", "one more"]
    assert "has a thread already" in stage.run("session", "adopt", cwd=stage.project, status=2).stderr
