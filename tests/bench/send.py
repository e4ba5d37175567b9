"""`roadie send` and its options."""

import subprocess
import sys
from statistics import median

from tests.bench.tools import ms, settle, staged, timed

STORED = 50


def bench_send_options():
    """`roadie send` under cron's environment, from start to exit"""
    with staged() as (stage, _, model):
        env = {"HOME": str(stage.home), "PATH": "/usr/bin:/bin"}

        def run(*command):
            return timed(subprocess.run, command, env=env, capture_output=True, check=True)

        def row(name, *options, pause=settle):
            """Each send follows a bare interpreter, so that both meet the same load."""
            rounds = [
                (pause(), run(sys.executable, "-c", "pass"), run(stage.program, "send", *options, "hello"))
                for _ in range(7 if stage.process else STORED)
            ]
            bare, seconds = (median(it[column] for it in rounds) for column in (1, 2))
            return name, ms(seconds), f"{seconds / bare:.1f} times `python -c pass`"

        git = ("git", "-C", stage.project, "-c", "user.name=Bench", "-c", "user.email=bench@example.com")
        for arguments in (("init",), ("commit", "--allow-empty", "-m", "Begin"), ("worktree", "add", "../tree")):
            run(*git, *arguments)
        (stage.project / "docs").mkdir()
        channel = ("--channel", stage.channel.channel)
        yield row("the service is down", *channel, "--key", "stored", pause=lambda: None)
        stage.start()
        model.wait(lambda: model.heard)
        yield row("--channel", *channel)
        yield row("--project", "--project", "project")
        yield row("a repeated --key", *channel, "--key", "stored")
        yield row("--notify-only", *channel, "--notify-only")
        yield row("--model", *channel, "--model", "other")
        yield row("--cwd, a subfolder", *channel, "--cwd", "docs")
        yield row("--cwd, a worktree", *channel, "--cwd", stage.home / "tree")
