"""The tables. Query them only inside `Database.run`; a loaded row is plain data and may be read anywhere."""

import json
import time
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from peewee import (
    AutoField,
    BooleanField,
    CompositeKey,
    Field,
    FloatField,
    IntegerField,
    Model,
    SqliteDatabase,
    TextField,
)

from roadie.chat.types import Actor, Attachment, Content, Place

# One connection, used by the database thread alone.
connection = SqliteDatabase(None, thread_safe=False, check_same_thread=False, autoconnect=False)


if TYPE_CHECKING:
    _ActorField = Field[Actor]
    _ContentField = Field[Content | None]
    _TextsField = Field[list[str]]
    _MappingField = Field[dict[str, Any]]
    _FilesField = Field[tuple[Attachment, ...]]
else:  # Only peewee's stubs are generic.
    _ActorField = _ContentField = _FilesField = _MappingField = _TextsField = Field


class ActorField(_ActorField):
    field_type = "TEXT"

    def db_value(self, value: Actor) -> str:
        return json.dumps(asdict(value))

    def python_value(self, value: str) -> Actor:
        return Actor.from_json(json.loads(value))


class ContentField(_ContentField):
    field_type = "TEXT"

    def db_value(self, value: Content | None) -> str:
        return json.dumps(value and asdict(value))

    def python_value(self, value: str) -> Content | None:
        data = json.loads(value)
        return Content.from_json(data) if data else None


class FilesField(_FilesField):
    field_type = "TEXT"

    def db_value(self, value: tuple[Attachment, ...]) -> str:
        return json.dumps(list(map(asdict, value)))

    def python_value(self, value: str) -> tuple[Attachment, ...]:
        return tuple(Attachment(**data) for data in json.loads(value))


class TextsField(_TextsField):
    field_type = "TEXT"

    def db_value(self, value: list[str]) -> str:
        return json.dumps(value)

    def python_value(self, value: str) -> list[str]:
        return list(json.loads(value))


class MappingField(_MappingField):
    field_type = "TEXT"

    def db_value(self, value: dict[str, Any]) -> str:
        return json.dumps(value)

    def python_value(self, value: str) -> dict[str, Any]:
        return dict(json.loads(value))


class Row(Model):
    class Meta:
        database = connection
        legacy_table_names = False


class PlacedRow(Row):
    platform = TextField()
    channel = TextField()
    thread = TextField(default="")

    @property
    def place(self) -> Place:
        return Place(self.platform, self.channel, self.thread)

    @staticmethod
    def columns(place: Place) -> dict[str, Any]:
        return {"platform": place.platform, "channel": place.channel, "thread": place.thread}

    @classmethod
    def at(cls, place: Place) -> Any:
        return (cls.thread == place.thread) & (cls.channel == place.channel) & (cls.platform == place.platform)


class Session(PlacedRow):
    """A conversation with an agent. Its `thread` is empty until the thread's first message has been posted."""

    id = TextField(primary_key=True)
    owner = ActorField()
    title = TextField()
    directory = TextField()
    backend = TextField()
    native_id = TextField(default="")
    """The backend's own name for the session, once the agent has seen a message in it."""
    is_current = BooleanField(default=True)
    """Whether the next message in its thread continues it."""
    is_titled = BooleanField(default=False)
    """Whether a model has been asked for its title."""
    is_archived = BooleanField(default=False)
    is_private = BooleanField(default=False)
    """Whether it has been in a thread that not all of the channel can read."""
    moves = IntegerField(default=0)
    """How often it has been resumed."""
    parent_id = TextField(default="")
    """For a subagent's session, the one that delegated to it."""
    started_by = TextField(default="")
    """The session named by `send --parent-session`."""
    folder = TextsField(default=list)
    """The fields of its `Folder`, if it has one."""
    last_model = TextField(default="")
    context_tokens = IntegerField(default=0)
    context_window = IntegerField(default=0)
    always = TextsField(default=list)
    """The scopes that someone has pressed Always for."""
    bot_streak = IntegerField(default=0)
    created_at = FloatField(default=time.time)
    active_at = FloatField(default=time.time, index=True)

    class Meta:
        indexes = ((("thread", "channel", "platform"), False),)


class Participant(Row):
    """Someone who has prompted in a session."""

    session_id = TextField()
    person = TextField()

    class Meta:
        indexes = ((("session_id", "person"), True),)


class Invitation(PlacedRow):
    """A collaborator's leave to prompt in one thread."""

    person = TextField()
    inviter = ActorField()

    class Meta:
        indexes = ((("thread", "channel", "platform", "person"), True),)


class ThreadFolder(PlacedRow):
    """The `Folder` that a thread keeps, whichever session it has."""

    folder = TextsField()

    class Meta:
        indexes = ((("thread", "channel", "platform"), True),)


class Stage(StrEnum):
    STORED = "stored"
    HANDED = "handed"  # The agent has a copy in its queue.
    SEEN = "seen"  # The model has it.
    SETTLED = "settled"


class Kind(StrEnum):
    PROMPT = "prompt"
    QUEUED = "queued"  # A prompt that waits for a turn of its own.
    CONTEXT = "context"  # Starts nothing: the agent is given it with the next prompt.
    AGENT_COMMAND = "agent command"  # One of the agent's own, such as a prompt template, as `/name arguments`.
    COMPACT = "compact"


class Outcome(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    ABORTED = "aborted"
    INTERRUPTED = "interrupted"
    REFUSED = "refused"
    IGNORED = "ignored"


class Message(PlacedRow):
    """The inbox: every message heard in a project channel or sent from the shell, once. Its place is its origin."""

    id = AutoField()
    source = TextField()
    key = TextField()
    chat_id = TextField(default="")
    """The platform's id for it, if it was written in chat."""
    actor = ActorField()
    text = TextField(default="")
    kind = TextField(default=Kind.PROMPT)
    files = FilesField(default=())
    session_id = TextField(default="")
    """Empty for a command, and for a message that was ignored or refused."""
    stage = TextField(default=Stage.STORED)
    is_marked = BooleanField(default=False)
    interruptions = IntegerField(default=0)
    outcome = TextField(default="")
    answer = TextField(default="")
    received_at = FloatField(default=time.time, index=True)

    class Meta:
        indexes = ((("source", "key"), True), (("stage", "session_id"), False))


class Run(Row):
    """One turn of an agent, which may take up several messages."""

    id = TextField(primary_key=True)
    session_id = TextField()
    started_at = FloatField(default=time.time)
    alive_at = FloatField(default=time.time, index=True)
    """When it was last known to be running, or when it ended."""
    outcome = TextField(default="", index=True)


class Line(Row):
    """The transcript: what people and the agent said in a session."""

    id = AutoField()
    session_id = TextField(index=True)
    speaker = TextField()
    """A person's name; empty for the agent."""
    text = TextField()
    said_at = FloatField(default=time.time)
    inbox_id = IntegerField(default=0)
    chat_id = TextField(default="")
    point = TextField(default="")
    """The backend's name for the moment just before the model was given it."""
    is_unseen = BooleanField(default=False)
    """Context that the model has yet to be given."""


class Delivery(PlacedRow):
    """The outbox: one thing that should be so in chat."""

    id = AutoField()
    key = TextField(unique=True)
    kind = TextField()
    content = ContentField()
    """What the message should say; None if it should not exist. For a draft, what it should say if Roadie died."""
    is_draft = BooleanField(default=False)
    is_pending = BooleanField(default=True, index=True)
    message_id = TextField(default="")
    attempted_at = FloatField(default=0)
    """When a post began whose outcome is not known yet."""
    reposts = IntegerField(default=0)
    created_at = FloatField(default=time.time, index=True)

    class Meta:
        indexes = ((("thread", "channel", "platform"), False),)


class Cursor(Row):
    """How far a channel and its threads have been heard, in the platform's time."""

    platform = TextField()
    channel = TextField()
    watched_since = FloatField()
    heard_until = FloatField()

    class Meta:
        indexes = ((("platform", "channel"), True),)


class Account(Row):
    """A way to pay for a model: one of a pool's ordered accounts."""

    id = TextField(primary_key=True)
    pool = TextField()
    """`shared`, a person's id, or what the `person` filter names."""
    position = IntegerField()
    provider = TextField()
    kind = TextField()
    """`key`, `subscription` (one of Pi's logins) or `claude-code` (for that program alone)."""
    label = TextField(default="")
    base_url = TextField(default="")
    """For a custom OpenAI-compatible endpoint."""
    secret = TextField()
    """Sealed under the label `account/ID`: the key, or a subscription's credential as JSON."""
    cooling_until = FloatField(default=0)
    added_at = FloatField(default=time.time)


class Rotation(Row):
    """The model `roadie/NAME`."""

    name = TextField(primary_key=True)
    models = TextsField()
    """As `provider/model`, in the order to try them."""


class Billing(Row):
    """How a session is paid for."""

    session_id = TextField(primary_key=True)
    pool = TextField(default="")
    """The one that paid last."""
    pinned = TextField(default="")
    """The id of the only account that it may use."""


class Pairing(Row):
    """Someone who has sent a code from `roadie pair`."""

    person = TextField(primary_key=True)
    """As `platform:id`."""
    name = TextField()
    server = TextField()
    """Where they sent it, on a platform that has servers."""
    is_admin = BooleanField()
    paired_at = FloatField(default=time.time)


class Binding(Row):
    """A channel that `project` has given a directory."""

    channel = TextField(primary_key=True)
    """As `platform:id`."""
    directory = TextField()


class McpToken(Row):
    """A person's sign-in to one of their MCP servers."""

    person = TextField()
    """The host's id for them, else `platform:id`."""
    credential = TextField()
    url = TextField()
    secret = TextField()
    """Sealed under a label made of the three fields above."""
    tools = TextField(default="[]")
    """As the server last listed them, in JSON."""
    listed_at = FloatField(default=0)

    class Meta:
        indexes = ((("person", "credential", "url"), True),)


class McpClient(Row):
    """Roadie's registration with the authorization server of an MCP server."""

    server = TextField()
    redirect_uri = TextField()
    """Empty for the device grant."""
    secret = TextField()

    class Meta:
        indexes = ((("server", "redirect_uri"), True),)


class Welcome(Row):
    """Someone who has been sent the welcome, as `platform:id`."""

    person = TextField(unique=True)


class Choice(Row):
    """A model, thinking level, agent or verbosity that someone has chosen in chat."""

    holder = TextField()
    key = TextField()
    value = TextField()
    directory = TextField(default="")
    """For a channel's choice, its project."""

    class Meta:
        indexes = ((("holder", "key"), True),)


class Timer(Row):
    """See `store.timers`."""

    kind = TextField()
    key = TextField()
    platform = TextField()
    due_at = FloatField()

    class Meta:
        indexes = ((("kind", "key"), True), (("platform", "due_at"), False))


class TaskState(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    DONE = "done"


class Task(PlacedRow):
    """A prompt that is sent later or repeatedly, with its creator's rights."""

    id = TextField(primary_key=True)
    key = TextField(unique=True)
    creator = ActorField()
    prompt = TextField()
    files = FilesField(default=())
    options = MappingField(default=dict)
    """Those of `roadie send`."""
    pre_run = TextField(default="")
    is_pre_run_agents = BooleanField(default=False)
    """Whether an agent wrote the command, which then nobody has approved."""
    when = TextField()
    """The schedule as it was written. The next four are what it means."""
    zone = TextField()
    cron = TextField(default="")
    first_at = FloatField(default=0)
    every_s = FloatField(default=0)
    missed = TextField(default="run")
    state = TextField(default=TaskState.ACTIVE)
    next_at = FloatField(default=0)
    sleeper = TextField(default="", index=True)
    """For a sleep, the session to wake."""
    charged_to = TextField(default="", index=True)
    """Whose limit it counts against, as `platform:id`; empty if it was made in the host's own shell."""
    depth = IntegerField(default=1)
    """How many tasks and sleeps in a row, with this one, have followed a person's message."""
    failures = IntegerField(default=0)
    last_status = TextField(default="")
    completed_at = FloatField(default=0)
    """When its latest completed run began."""
    created_at = FloatField(default=time.time)
    changed_at = FloatField(default=time.time)


class RunStatus(StrEnum):
    STARTING = "starting"
    CHECKING = "checking"  # Its pre-run command has been started.
    SENDING = "sending"
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    ABORTED = "aborted"
    SKIPPED = "skipped"
    MISSED = "missed"


class TaskRun(Row):
    """One firing of a task."""

    id = TextField(primary_key=True)
    task_id = TextField()
    status = TextField(default=RunStatus.STARTING)
    detail = TextField(default="")
    output = TextField(default="")
    """The pre-run command's, until it has been sent."""
    depth = IntegerField()
    message_id = IntegerField(default=0, index=True)
    session_id = TextField(default="")
    due_at = FloatField()
    started_at = FloatField(default=time.time)
    ended_at = FloatField(default=0)

    class Meta:
        indexes = ((("task_id", "started_at"), False), (("ended_at", "task_id"), False))


class Spent(Row):
    """What has been used, by whom and on what."""

    day = TextField()
    """As 2027-01-31, on this machine's clock."""
    session = TextField()
    channel = TextField()
    """As `platform:id`."""
    project = TextField()
    person = TextField()
    name = TextField()
    model = TextField()
    requests = IntegerField(default=1)
    input_tokens = IntegerField()
    output_tokens = IntegerField()
    cache_read_tokens = IntegerField()
    cache_write_tokens = IntegerField()
    tokens = IntegerField()
    unpriced_tokens = IntegerField()
    cost = FloatField()


class Charge(Spent):
    """The ledger: one request to a model. It is never pruned."""

    id = AutoField()
    turn = TextField()
    subagent = TextField(default="")
    purpose = TextField()
    account = TextField(default="")
    charged_at = FloatField(default=time.time)

    class Meta:
        indexes = ((("session",), False),)


class DayTotal(Spent):
    """The ledger's sums without regard to `session`, which is empty."""

    class Meta:
        primary_key = CompositeKey("day", "channel", "project", "person", "model")
        without_rowid = True


class SessionTotal(Spent):
    """The ledger's sums for each session."""

    class Meta:
        primary_key = CompositeKey("session", "day", "channel", "project", "person", "model")
        without_rowid = True


class Allowance(Row):
    """How one cap stands for one session, person or channel, in one period."""

    key = TextField(primary_key=True)
    extra = FloatField(default=0)
    """What admins have added."""
    warned_limit = FloatField(default=0)
    """The limit of which 80% was last announced."""
    ends_at = FloatField(default=0)
    """When the period is over; 0 if there is none."""


def _tables(base: type[Row]) -> list[type[Row]]:
    return [table for kind in base.__subclasses__() for table in _tables(kind) or [kind]]


TABLES = _tables(Row)
