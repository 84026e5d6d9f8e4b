"""pi's sessions. From version 2 on their lines form a tree, and a fork copies its parent's lines with their times.

Newer releases also record the usage of summaries and of the calls that keep the cache warm.
"""

from __future__ import annotations

from typing import NamedTuple

from msgspec import Struct, field

from ...plain import Json
from ...usage import Usage
from ..entries import Incident, LogEntry
from .base import Entries, LogFormat, Shape
from .decoding import Records
from .fields import Count, object_at, set_time

NAME = "pi"
#: `pi --mode json` prints a reply at its start, at each update and twice at its end.
_WHOLE_MESSAGES = ("message", "message_end")
_WITH_OWN_USAGE = ("usage", "compaction", "branch_summary")


class _Usage(Struct, rename="camel"):
    input: Count | None = None
    output: Count | None = None
    cache_read: Count | None = None
    cache_write: Count | None = None
    cache_write_1h: Count | None = field(default=None, name="cacheWrite1h")


class _Message(Struct):
    role: str | None = None
    model: str | None = None
    timestamp: float | str | None = None  #: The start of the request. The line's own is its end.
    usage: _Usage | None = None


class _Line(Struct, rename="camel"):
    type: str | None = None
    id: str | None = None
    parent_id: str | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    thinking_level: str | None = None
    message: _Message | None = None
    kind: str | None = None
    model: str | None = None
    usage: _Usage | None = None


class _Position(NamedTuple):
    """What is known at one line of the tree."""

    call: str | None = None  #: The id of the last call above it.
    model: str | None = None  #: Of that call.
    thinking_level: str | None = None
    incidents: frozenset[Incident] = frozenset()


def _read(file: str, records: Records) -> Entries:
    header, position = _Line(), _Position()
    by_id: dict[str | None, _Position] = {}
    for number, line in records:
        if line.type == "session":
            header, position = line, _Position(thinking_level=line.thinking_level)
            continue
        if line.id and line.parent_id is None and by_id:  # a new branch from the very start
            position = _Position(thinking_level=position.thinking_level)
        position = by_id.get(line.parent_id, position)
        if line.type == "compaction":
            position = position._replace(incidents=frozenset({"compacted"}))
        elif line.type == "thinking_level_change":
            position = position._replace(thinking_level=line.thinking_level)
        if entry := _call(line, position, file=file, number=number):
            entry.conversation, entry.project = header.id or file, header.cwd
            if line.type == "compaction":
                position = position._replace(call=entry.id)
            elif line.type in _WHOLE_MESSAGES or line.kind == "cache_warm":
                position = _Position(call=entry.id, model=entry.model, thinking_level=position.thinking_level)
            else:  # it has a prompt of its own
                entry.follows, entry.incidents = None, frozenset()
            yield entry
        if line.id:
            by_id[line.id] = position


def _call(line: _Line, position: _Position, *, file: str, number: int) -> LogEntry | None:
    message = line.message if line.type in _WHOLE_MESSAGES else None
    if line.type in _WITH_OWN_USAGE:
        message = _Message(role="assistant", model=line.model or position.model, usage=line.usage)
    if message is None or message.role != "assistant" or message.usage is None:
        return None
    usage, started = message.usage, message.timestamp or line.timestamp
    counts = Usage(
        read=usage.cache_read, written=usage.cache_write, uncached=usage.input, written_long=usage.cache_write_1h
    )
    if not counts.total:
        return None
    entry = LogEntry(
        file=file,
        line=number,
        model=message.model,
        options=(("thinking level", position.thinking_level),) if position.thinking_level else (),
        counts=counts,
        output=usage.output,
        incidents=position.incidents,
        id=f"pi {started} {counts.total} {usage.output}",  # version 1 has no ids
        follows=position.call,
        agent=NAME,
    )
    set_time(entry, started)
    return entry


def _recognises(record: Json) -> bool:
    if record.get("type") == "session":
        return "id" in record and "cwd" in record
    return record.get("type") == "message" and "cacheRead" in object_at(record, "message", "usage")


def _is_call(record: Json) -> bool:
    return object_at(record, "message").get("role") == "assistant" or "usage" in record


FORMAT = LogFormat(
    name=NAME,
    keys=("type",),
    recognises=_recognises,
    read=_read,
    shape=Shape(struct=_Line, own_type="session", is_call=_is_call),
)
