"""Gemini CLI's chats: one document, or JSON Lines in which a message is appended again at each update."""

from __future__ import annotations

from pathlib import Path

from msgspec import Struct, field

from ...plain import Json
from ...wire.base import inclusive_usage
from ..entries import LogEntry
from .base import Entries, LogFormat, Shape
from .decoding import Records
from .fields import Count, object_at, set_time

NAME = "Gemini CLI"


class _Tokens(Struct):
    input: Count | None = None
    cached: Count | None = None
    tool: Count | None = None
    output: Count | None = None
    thoughts: Count | None = None


class _Record(Struct, rename="camel"):
    """A header, a message, or an edit of earlier ones."""

    type: str | None = None
    session_id: str | None = None
    project_hash: str | None = None
    messages: list[_Record] | None = None
    id: str | None = None
    timestamp: str | float | None = None
    model: str | None = None
    tokens: _Tokens | None = None
    restated: _Record | None = field(default=None, name="$set")
    rewind_to: str | None = field(default=None, name="$rewindTo")


class _Chat:
    def __init__(self, file: str) -> None:
        self._file = file
        self._conversation = file
        self._project: str | None = None
        self._last_call: str | None = None
        self._call_before: dict[str | None, str | None] = {}  # by message id
        self.calls: dict[str, LogEntry] = {}

    def add(self, number: int, record: _Record) -> None:
        if record.session_id and record.project_hash:
            self._begin(record.session_id, record.project_hash)
        if record.rewind_to:
            self._last_call = self._call_before.get(record.rewind_to, self._last_call)
        for message in (record.restated or record).messages or [record]:
            self._call_before.setdefault(message.id, self._last_call)
            if message.tokens and (message.tokens.input or message.tokens.cached):
                self._add_call(number, message, message.tokens)

    def _begin(self, session: str, project_hash: str) -> None:
        if session != self._conversation:
            self._conversation, self._last_call = session, None
        # The folder above `chats` is the project's name in newer releases, and its hash in older ones.
        folders = Path(self._file).absolute().parts[:-1]
        name = next((folders[at - 1] for at in range(len(folders) - 1, 0, -1) if folders[at] == "chats"), project_hash)
        self._project = name[:12] if name == project_hash else name

    def _add_call(self, number: int, message: _Record, tokens: _Tokens) -> None:
        key = f"{self._conversation} {message.id or message.timestamp}"
        if key not in self.calls:
            self.calls[key] = entry = LogEntry(
                file=self._file,
                line=number,
                id=f"{message.id} {message.timestamp}",
                follows=self._last_call,
                conversation=self._conversation,
                agent=NAME,
                project=self._project,
            )
            set_time(entry, message.timestamp)
            self._last_call = entry.id
        entry = self.calls[key]
        entry.model = message.model or entry.model
        entry.counts = inclusive_usage((tokens.input or 0) + (tokens.tool or 0), tokens.cached, None, None)
        entry.output = (tokens.output or 0) + (tokens.thoughts or 0)
        if tokens.tool:
            entry.incidents = frozenset({"server_tools"})


def _read(file: str, records: Records) -> Entries:
    chat = _Chat(file)
    for number, record in records:
        chat.add(number, record)
    return iter(chat.calls.values())


def _recognises(record: Json) -> bool:
    if "projectHash" in record:
        return "sessionId" in record
    return record.get("type") == "gemini"


def _is_call(record: Json) -> bool:
    return "tokens" in record or "messages" in record or "messages" in object_at(record, "$set")


FORMAT = LogFormat(
    name=NAME,
    keys=("projectHash", "tokens"),
    recognises=_recognises,
    read=_read,
    shape=Shape(struct=_Record, own_type="gemini", is_call=_is_call),
)
