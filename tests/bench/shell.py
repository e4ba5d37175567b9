"""The subcommands."""

import subprocess
import sys
from statistics import median

from tests.bench.tools import ms, settle, staged, timed


def bench_subcommands():
    """Subcommands, from start to exit"""
    with staged() as (stage, _, _):
        stage.start()

        def run(*command, stdin=b""):
            settle()
            return timed(subprocess.run, command, env=stage.env, input=stdin, capture_output=True, check=True)

        bare = median(run(sys.executable, "-c", "pass") for _ in range(15))
        send = ("send", "--channel", stage.channel.channel)
        for name, arguments, stdin in (
            ("send", send, b"hello"),
            ("send --wait", (*send, "--wait"), b"hello"),
            ("send, a prompt of 1 MB", send, b"word " * 200_000),
            ("status", ("status",), b""),
            ("chat, one message from a pipe", ("chat", stage.project), b"hello"),
        ):
            seconds = median(run(stage.program, *arguments, stdin=stdin) for _ in range(3 if stdin[99:] else 15))
            yield name, ms(seconds), f"{seconds / bare:.1f} times `python -c pass`"
