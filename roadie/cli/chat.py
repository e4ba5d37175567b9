"""Talk to an agent in the terminal.

Usage:
  roadie chat [DIR] [options] [--plugin PLUGIN]...

Starts a session in DIR, or in the current directory. It uses the running
service; if there is none, it starts a private one that ends with the chat.

What you type during a turn is taken up at the agent's next step. Ctrl-C stops
the turn, Ctrl-D leaves, Alt-Enter starts a new line, and `/help` lists the
chat commands. When stdin is a pipe, each line is one message, sent once the
one before it has been answered.

Buttons and menus appear as numbered choices. Type `/3` to pick one, `/3 4` to
pick several, and `/3 TEXT` or `/3 PATH` for one that takes an answer or a file.
In a pipe, a request is denied or skipped unless the next line is a choice.

Options:
  --json          Exchange JSON lines, for programs. Send {"type": "say", "text": TEXT,
                  "files": PATHS} or {"type": "click", "action": ACTION, "values": LIST},
                  with "fill" in place of "click" for a button that opens a form. Each "message" line that
                  comes back is the newest state of the message with that id.
  --plugin PLUGIN  A plugin for the private service. A running service keeps its own.
  --data-dir DIR  The service's data directory.

Examples:
  roadie chat ~/code/api
  echo "Which tests cover the parser?" | roadie chat
"""

from __future__ import annotations

import os
import sys

from roadie.errors import UsageError
from roadie.service import paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roadie.cli import Arguments


def run(arguments: Arguments) -> int:
    from roadie.cli._terminal import piped
    from roadie.cli._terminal.link import Link

    directory = os.path.realpath(os.path.expanduser(arguments["DIR"] or "."))
    if not os.path.isdir(directory):
        raise UsageError(f"{directory} is not a directory.")
    if arguments["--plugin"]:
        os.environ["ROADIE_PLUGINS"] = "".join(f"{name}\n" for name in arguments["--plugin"])
    with Link(paths.data_dir(arguments["--data-dir"]), directory) as link:
        if arguments["--json"]:
            return piped.relay_json(link)
        if problem := link.greeting["problem"]:
            raise UsageError(problem)
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            return piped.converse(link)
        from roadie.cli._terminal.screen import Screen

        return Screen(link, directory).run()
