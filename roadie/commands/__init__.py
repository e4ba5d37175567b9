"""Chat commands, one module each. A command reads its argument, calls an operation and words the result."""

from roadie.commands import abort, help, new, status
from roadie.plugin import Roadie


def register(roadie: Roadie) -> None:
    for module in (abort, new, status, help):
        module.register(roadie)
