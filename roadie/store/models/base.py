"""The connection, the kinds of column and what all rows share."""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from peewee import (
    Field,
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
