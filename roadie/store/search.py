"""The full-text index of all transcripts. Triggers keep it in step with `Line`.

Each line is indexed with a word for its channel, which a session never leaves. So a search in a quiet channel does not
wade through the matches of a busy one.
"""

from collections.abc import Collection
from contextlib import closing
from itertools import product

from peewee import SqliteDatabase

from roadie.chat.types import Place
from roadie.store.models import connection


def create_index() -> None:
    def values(row: str) -> str:
        scope = "hex(platform || ':' || channel) || (parent_id != '')"
        return f"{row}.id, {row}.text, (SELECT {scope} FROM session WHERE id = {row}.session_id)"

    add = f"INSERT INTO line_index (rowid, text, scope) VALUES ({values('new')});"
    remove = f"INSERT INTO line_index (line_index, rowid, text, scope) VALUES ('delete', {values('old')});"
    for statement in (
        "VIRTUAL TABLE line_index USING fts5(text, scope, content='', tokenize='porter unicode61 remove_diacritics 2')",
        f"TRIGGER line_added AFTER INSERT ON line BEGIN {add} END",
        f"TRIGGER line_changed AFTER UPDATE OF text ON line BEGIN {remove} {add} END",
        f"TRIGGER line_removed AFTER DELETE ON line BEGIN {remove} END",
    ):
        connection.execute_sql(f"CREATE {statement}")


def newest_matches(
    reader: SqliteDatabase, words: Collection[str], channels: Collection[Place], with_subagents: bool, most: int
) -> dict[str, int]:
    """For the sessions that said all of the words in one line most recently: that line's id, by session."""
    names = (f"{place.platform}:{place.channel}".encode().hex() for place in channels)
    scopes = " OR ".join(map("".join, product(names, "01" if with_subagents else "0")))
    phrases = " ".join('"' + word.replace('"', '""') + '"' for word in words)
    query = """SELECT line.session_id, line.id FROM line_index CROSS JOIN line ON line.id = line_index.rowid
        WHERE line_index MATCH ? ORDER BY line_index.rowid DESC"""
    found: dict[str, int] = {}
    with closing(reader.execute_sql(query, (f"scope: ({scopes}) AND text: ({phrases})",))) as rows:
        for session_id, line_id in rows:
            found.setdefault(session_id, line_id)
            if len(found) == most:
                break
    return found
