"""Memory and voice."""

from tests.bench.tools import begin, ms, settle, staged, timed


def bench_notes():
    """A follow-up on Slack, with and without a project's notes"""
    for what, size in (("no memory", 0), ("100 characters", 100), ("12,000 characters", 12_000)):
        with staged() as (stage, chat, _):
            (stage.project / "NOTES.md").write_text("note " * (size // 5))
            stage.bind(memory="NOTES.md" if size else "off")
            thread = begin(stage, chat)
            yield what, ms(*(settle() or timed(thread.ask, "again") for _ in range(10))), ""


def bench_voice():
    """A voice message until its answer, with a command that transcribes at once"""
    with staged() as (stage, chat, _):
        stage.bind(voice={"command": "echo"})
        thread = begin(stage, chat)
        for size in (10_000, 10_000_000):
            files = {"voice.ogg": bytes(size)}
            yield f"{size:,} bytes", ms(*(timed(thread.ask, "", files=files, voice=True) for _ in range(5))), ""
