"""What the dispatcher watches on GitHub."""

import time

from peewee import FloatField, IntegerField, TextField

from roadie.store.models.base import ActorField, MappingField, PlacedRow


class Watch(PlacedRow):
    """An issue, a pull request or a whole repository. Its place is where its events go."""

    id = TextField(primary_key=True)
    home = TextField()
    """The id of the channel that watches it."""
    repo = TextField()
    """`owner/name`, in lower case."""
    number = IntegerField()
    """0 for the repository itself."""
    room = TextField(default="")
    creator = ActorField()
    mark = MappingField()
    """How far its events have been told."""
    told = IntegerField(default=0)
    """How many there have been."""
    problem = TextField(default="")
    created_at = FloatField(default=time.time)

    class Meta:
        indexes = ((("platform", "home", "repo", "number"), True),)
