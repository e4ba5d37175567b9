"""Send a project's files to a thread, for an agent or for a person."""

import os
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from roadie import limits
from roadie.access.gate import Denied, Grant
from roadie.access.own_acts import OwnActs
from roadie.agents.events import ToolCall
from roadie.agents.far.connection import Disconnected
from roadie.chat.types import Content, Place
from roadie.errors import RoadieError, UsageError
from roadie.plugin import Roadie
from roadie.sessions import parcels
from roadie.sessions.tools import Caller
from roadie.sessions.turn import Turn
from roadie.sessions.workspace import Missing, Workspace, off_loop, shown
from roadie.wording import code, count, one_line

LINK_BYTES = 2 << 30


@dataclass
class Selection:
    workspace: Workspace
    stamps: dict[str, tuple[int, int]] = field(default_factory=dict)
    """By name."""
    left_out: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return os.path.basename(self.folders[0]) if len(self.folders) == 1 else "files"


def select(roadie: Roadie, grant: Grant, patterns: Sequence[str]) -> Selection:
    """A named file that the person may not have is an error. One in a folder or a glob is left out."""
    workspace = Workspace.of(roadie.workshop, grant.policy)
    selection, named, swept = (
        Selection(workspace),
        OwnActs(roadie.workshop.hooks, grant, workspace.disk),
        OwnActs(roadie.workshop.hooks, grant, workspace.disk, is_sweeping=True),
    )

    def add(pattern: str) -> None:
        if workspace.is_file(pattern):
            name = os.path.relpath(workspace.resolve(pattern), workspace.root)
            named.check("read", pattern)
            named.check("read", name)
            selection.stamps[name] = workspace.stamp(name)
            return
        if workspace.is_folder(pattern):
            selection.folders.append(str(workspace.resolve(pattern)))
        if not (names := workspace.find(pattern)):
            raise Missing(f"No file in the project fits {shown(pattern)}.")
        workspace.look_ahead(names)
        for name in names:
            try:
                swept.check("read", name)
                selection.stamps[name] = workspace.stamp(name)
            except Disconnected:
                raise
            except (RoadieError, OSError):
                selection.left_out.append(name)

    for pattern in patterns:
        off_loop(add, pattern)
    if not selection.stamps:
        raise UsageError(f"There is nothing to send. {left_out(selection.left_out)}")
    return selection


def left_out(names: Sequence[str]) -> str:
    some = ", ".join(one_line(name, 60) for name in names[:5]) + " and more" * (len(names) > 5)
    return f"Left out {count(len(names), 'file')} (secret, unreadable or outside the project): {some}" if names else ""


def send(roadie: Roadie, place: Place, selection: Selection) -> None:
    workspace, names = selection.workspace, list(selection.stamps)
    with parcels.for_chat(roadie.workshop, place.platform) as parcel:
        if selection.folders or len(names) > limits.FILES:
            contents = [
                Content(note=count(len(names), "file"), upload=parcel.archive(workspace, names, selection.title))
            ]
        else:
            contents = parcel.copies(workspace, names)
    post(roadie, place, *contents, *[Content(note=left_out(selection.left_out))] * bool(selection.left_out))


def send_link(roadie: Roadie, place: Place, selection: Selection) -> None:
    """The file host gets only the encrypted archive, and only the thread gets the password."""
    workshop, password = roadie.workshop, secrets.token_hex(16)
    if not workshop.upload_command:
        raise UsageError("`--link` needs ROADIE_UPLOAD_COMMAND, which the host has not set.")
    with parcels.Parcel(workshop, LINK_BYTES) as parcel:
        archive = parcel.archive(selection.workspace, list(selection.stamps), selection.title, password)
        # Not in the project, whose files could change what the host's command does.
        finished = Workspace(workshop, str(parcel.folder)).run(
            ["sh", "-c", workshop.upload_command, "sh", archive.path]
        )
        parcel.discard()
    if not (lines := finished.check("The upload command").decode(errors="replace").strip().splitlines()):
        raise RoadieError("The upload command printed no address.")
    text = f"{one_line(lines[-1], 4000)}\nPassword: {code(password)}"
    note = f"{count(len(selection.stamps), 'file')} in a zip with AES-256. {left_out(selection.left_out)}"
    post(roadie, place, Content(text, note.strip()))


def send_for_agent(roadie: Roadie, turn: Turn, names: Sequence[str], callers: tuple[Caller, ...] = ()) -> None:
    """Each file counts as a read in that turn, so the rules may deny it or ask."""
    if not 0 < len(names) <= limits.FILES:
        raise UsageError(f"Name from 1 to {limits.FILES} files.")
    workspace, place = Workspace.of(roadie.workshop, turn.grants[0].policy), turn.session.place
    for name in names:
        off_loop(workspace.stamp, name)
        call = ToolCall("", "upload", "read", os.path.normpath(workspace.root / name))
        # After a link, `..` leads elsewhere than it reads, and the rules must judge the file that is sent.
        if off_loop(workspace.resolve, call.subject) != off_loop(workspace.resolve, name):
            raise UsageError(f"Name {shown(name)} without `..`.")
        if refusal := turn.permit(call, callers).refusal:
            raise Denied(refusal)
    with parcels.for_chat(roadie.workshop, place.platform) as parcel:
        contents = parcel.copies(workspace, names)
    turn.make_way()
    post(roadie, place, *contents)


def post(roadie: Roadie, place: Place, *contents: Content) -> None:
    """In the open, also for a slash command, whose private reply can carry no file. Returns once it is stored."""
    posts = [post for content in contents for post in roadie.outbox.compose(place, content)]
    roadie.database.run(lambda: roadie.outbox.add(*posts))
