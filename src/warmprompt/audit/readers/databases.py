"""The messages in opencode's SQLite database, read without changing it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from ...errors import LogError
from .decoding import BadRecord, Records, parse_json
from .files import UnknownFormat

#: From version 2 on, messages are in a table of their own, with their role as a column.
_QUERIES = {
    "message": "SELECT rowid, id, session_id, NULL, data FROM message ORDER BY rowid",
    "session_message": "SELECT rowid, id, session_id, type, data FROM session_message"
    " WHERE type IN ('assistant', 'compaction') ORDER BY rowid",
}


def opencode_rows(file: str) -> Records:
    """Yield each message as `opencode export` prints it, with its row's number for a line."""
    try:
        with closing(sqlite3.connect(_read_only(Path(file)), uri=True)) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            tables = [table for table in _QUERIES if {"id", "session_id", "data"} <= _columns(database, table)]
            if not tables:
                raise UnknownFormat("an SQLite database, but not opencode's")
            folders = _folders(database)
            for table in tables:
                for row, message_id, session, role, data in database.execute(_QUERIES[table]):
                    columns = {"id": message_id, "sessionID": session, "role": role}
                    yield row, _message(data, columns | {"path": {"cwd": folders.get(session)}})
    except sqlite3.Error as error:
        raise LogError(f"{file}: the database cannot be read: {error}.") from error


def _read_only(path: Path) -> str:
    """Return a URI under which SQLite neither writes nor leaves the side files of a write-ahead log behind."""
    path = path.resolve()
    if Path(f"{path}-shm").exists():
        return f"{path.as_uri()}?mode=ro&readonly_shm=1"
    if Path(f"{path}-wal").exists() or Path(f"{path}-journal").exists():
        return f"{path.as_uri()}?mode=ro"
    return f"{path.as_uri()}?mode=ro&immutable=1"


def _columns(database: sqlite3.Connection, table: str) -> set[str]:
    return {name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def _folders(database: sqlite3.Connection) -> dict[str, str]:
    folders: dict[str, str] = {}
    for table in ("session", "session_v2"):
        if {"id", "directory"} <= _columns(database, table):
            folders.update(database.execute(f"SELECT id, directory FROM {table}"))
    return folders


def _message(data: object, columns: dict[str, object]) -> object:
    try:
        message = parse_json(data if isinstance(data, bytes) else str(data))
    except BadRecord as fault:
        return fault
    return columns | message if isinstance(message, dict) else BadRecord("not a JSON object")
