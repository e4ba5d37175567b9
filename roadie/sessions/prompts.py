"""The words that Roadie itself puts before a model."""

from collections.abc import Sequence

from roadie.chat.types import Actor
from roadie.store.models import Line, Message
from roadie.wording import clip, one_line

INSTRUCTIONS = """\
You are reached through Roadie, which connects a team chat to this project. Several people may write in one thread. \
Each message opens with a line in square brackets that Roadie adds to name its sender; the rest is that person's text.
Your replies appear in chat as Markdown, often on a phone: lead with the result and keep it short. People see neither \
your tool calls' output nor your files, so quote what matters."""

HISTORY_LINES = 30
HISTORY_LINE_LENGTH = 1500


def for_turn(messages: Sequence[Message], history: Sequence[Line] = ()) -> str:
    paragraphs = []
    if history:
        said = (f"{line.speaker or 'You'}: {clip(line.text, HISTORY_LINE_LENGTH)}" for line in history)
        paragraphs += ["[Roadie: your earlier session in this thread is lost. This is how it ended.]", *said]
    if messages[0].interruptions:
        paragraphs.append(
            "[Roadie: your work on what follows was interrupted by a restart, and any command that was running was "
            "killed. Check what is already done before you repeat a step, above all one that restarts Roadie. "
            "Then carry on and give your answer in full.]"
        )
    return "\n\n".join([*paragraphs, *map(_message, messages)])


def _message(message: Message) -> str:
    files = (f"[Attached file: {file.path}]" for file in message.files)
    return "\n".join([_sender(message.actor), message.text, *files])


def _sender(actor: Actor) -> str:
    # People choose their own names, so a name must not be able to close the brackets.
    name = one_line(actor.name, 64).replace("[", "(").replace("]", ")")
    return f"[From {name} ({actor.platform}{' bot' if actor.is_bot else ''} {actor.id})]"
