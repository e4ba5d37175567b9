import os

import pytest
from hypothesis import settings

from tests.fakes.discord import FakeDiscord
from tests.fakes.model import Bash, ScriptedModel
from tests.fakes.slack import FakeSlack
from tests.fakes.terminal import FakeTerminal
from tests.fakes.webhook import FakeWebhook
from tests.stage import Stage
from tests.talk import Slow, Thread

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")

FAKES = {"discord": FakeDiscord, "slack": FakeSlack, "terminal": FakeTerminal}
# The conversation tests that also run on a plugin's platform. With ROADIE_TEST_WEBHOOK=all, each neutral one does.
ON_WEBHOOK = (
    "test_a_message_opens_a_thread",
    "test_replies_continue_the_session",
    "test_threads_keep_their_own",
    "test_text_streams",
    "test_tools_share_one_status_line",
    "test_tool_shells_know_who_speaks",
    "test_a_message_during_a_run",
    "test_abort_stops_the_tools",
    "test_new_starts_a_fresh_session",
    "test_a_failed_turn_says_why",
    "test_odd_characters",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "on(*platforms): the platforms that a test runs on, if not all")


def pytest_generate_tests(metafunc):
    if "chat" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("on")
        platforms = marker.args if marker else list(FAKES)
        is_chosen = os.environ.get("ROADIE_TEST_WEBHOOK") == "all" or metafunc.function.__name__.startswith(ON_WEBHOOK)
        if is_chosen and not marker and metafunc.module.__name__ == "tests.test_conversation":
            platforms.append("webhook")
        metafunc.parametrize("chat", platforms, indirect=True)


@pytest.fixture
def chat(request):
    with (FAKES | {"webhook": FakeWebhook})[request.param]() as fake:
        yield fake
        assert not fake.refusals, "Roadie broke a rule of the service"


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def stage(tmp_path, model, chat):
    """Everything is set up, and Roadie is not started yet."""
    with Stage(tmp_path, model, chat) as prepared:
        yield prepared
    print(prepared.stderr)
    assert "Traceback" not in prepared.stderr


@pytest.fixture
def shell(tmp_path, model):
    """A stage with no chat service."""
    with Stage(tmp_path, model) as prepared:
        yield prepared


@pytest.fixture
def talk(stage, chat):
    """Start Roadie if need be, and write a message in the project channel. Returns its thread."""

    def start(text, **how):
        if not stage.process:
            stage.start()
        return Thread.start(chat, stage.channel, text, **how)

    return start


@pytest.fixture
def slow(stage, model):
    """A message with the word "slow" runs a command that lasts until `slow.finish()`."""
    command = Slow(stage.project)
    model.on("slow", Bash(command.command), "Finished.")
    return command
