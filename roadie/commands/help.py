"""`help`: the chat commands, from their own declarations."""

from roadie.plugin import Answer, Call, Command, Roadie

INTRODUCTION = """\
Write in a project channel to start a session, and reply in its thread to go on. A message during a turn shows ⏳ \
and is taken up at the agent's next step. Type a command as `.name` or `/name`:"""


def register(roadie: Roadie) -> None:
    roadie.add_command(Command("help", "List the commands", _help))


def _help(call: Call) -> Answer:
    commands = (command for name, command in call.roadie.commands.items() if name == command.name)
    return "\n".join([INTRODUCTION, *map(_line, commands)])


def _line(command: Command) -> str:
    argument = f" [{command.argument}]" if command.argument else ""
    return f"- `.{command.name}{argument}` {command.summary}"
