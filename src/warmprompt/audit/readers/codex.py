"""Codex's rollouts.

Usage comes in `token_count` events, which repeat. A fork opens with a copy of its parent's lines, counters included.
Newer releases first write a `token_usage_record`. That is all that a remote compaction or an interrupted turn leaves.
"""

from __future__ import annotations

from dataclasses import dataclass

from msgspec import Struct

from ...plain import Json
from ...wire.base import inclusive_usage
from ..entries import Incident, LogEntry
from .base import Entries, LogFormat, Shape
from .decoding import Records
from .fields import Count, object_at, set_time, unix_time

NAME = "Codex"
_LINE_TYPES = ("session_meta", "turn_context", "event_msg", "response_item", "compacted")
#: A fork's copies are stamped as they are written: in its first second, or each straight after the one before.
_COPYING, _BETWEEN_COPIES = 1.0, 0.1
#: No `token_count` for an earlier call comes after these.
_AFTER_A_CALL = ("session_meta", "token_usage_record", "compacted")
_INCIDENTS: dict[str | None, Incident] = {
    "compacted": "compacted",
    "context_compacted": "compacted",
    "thread_rolled_back": "rewound",
}


class _Tokens(Struct):
    input_tokens: Count = 0
    cached_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None
    output_tokens: Count = 0


class _Total(Struct):
    input_tokens: int = 0
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int = 0


class _Info(Struct):
    total_token_usage: _Total | None = None
    last_token_usage: _Tokens | None = None


class _Payload(Struct):
    type: str | None = None
    role: str | None = None
    id: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    cwd: str | None = None
    model: str | None = None
    effort: str | None = None
    info: _Info | None = None
    response_id: str | None = None
    compaction_response_id: str | None = None
    usage: _Tokens | None = None


class _Line(Struct):
    timestamp: str | float | None = None
    type: str | None = None
    ordinal: int | None = None
    payload: _Payload | None = None


@dataclass(slots=True, kw_only=True)
class _Session:
    """What the lines so far say about the next call."""

    id: str
    project: str | None = None
    started: float | None = None
    copied_from: str | None = None  #: The parent's id, for as long as the lines are copies of its own.
    copies_until: float = 0.0
    first_own_line: int = 0  #: Its `ordinal`, if the header gives that.
    #: The call of the last `token_usage_record`, until a `token_count` reports it too.
    recorded: LogEntry | None = None
    counted: _Tokens | None = None  #: By a `token_count` that had no record, with no input or reply since.
    model: str | None = None
    effort: str | None = None
    total: _Total | None = None
    last_call: str | None = None
    asked: str | float | None = None  #: The time of the last line that the next request holds.
    is_replying: bool = False
    incidents: frozenset[Incident] = frozenset()


def _read(file: str, records: Records) -> Entries:
    session = _Session(id=file)
    for number, line in records:
        payload = line.payload or _Payload()
        if session.recorded and line.type in _AFTER_A_CALL:
            yield _settled(session, session.recorded, compaction=payload.compaction_response_id)
        if line.type == "session_meta":
            session = _after_header(session, line, payload)
        elif line.type == "token_usage_record":
            _note_record(session, line, payload, file=file, number=number)
        elif payload.type == "token_count":
            if payload.info and (entry := _call(session, line, payload.info, file=file, number=number)):
                yield entry
        else:
            _note(session, line, payload)
    if session.recorded:
        yield session.recorded


def _after_header(session: _Session, line: _Line, header: _Payload) -> _Session:
    time = unix_time(line.timestamp)
    if header.id == session.id:
        return session
    if time is not None and session.started is not None and 0 <= time - session.started < _COPYING:
        is_copy = session.total is None or session.copied_from is not None
        if is_copy:
            session.copied_from = session.copied_from or header.id
            return session
    first_own_line = header.subagent_history_start_ordinal or 0
    return _Session(
        id=header.id or session.id,
        project=header.cwd,
        started=time,
        copied_from=header.forked_from_id or (header.parent_thread_id if first_own_line else None),
        first_own_line=first_own_line,
        copies_until=(time or 0) + _COPYING,
    )


def _note(session: _Session, line: _Line, payload: _Payload) -> None:
    if line.type == "turn_context":
        session.model, session.effort = payload.model or session.model, payload.effort
        session.asked, session.is_replying, session.counted = line.timestamp, False, None
    elif line.type == "response_item":
        session.counted = None
        is_input = payload.role in ("user", "developer") or (payload.type or "").endswith("_output")
        if not is_input:
            session.is_replying = True
        elif not session.is_replying:
            session.asked = line.timestamp
    elif incident := _INCIDENTS.get(payload.type or line.type):
        session.incidents |= {incident}


def _call(session: _Session, line: _Line, info: _Info, *, file: str, number: int) -> LogEntry | None:
    total, before = info.total_token_usage, session.total
    if total is not None and total == before:
        return None
    session.total = total
    tokens = info.last_token_usage or _growth(before, total)
    if not tokens.input_tokens:
        return None
    is_copy = _is_copy(session, line)
    owner = session.copied_from if is_copy else session.id
    call = f"{owner} {total.input_tokens if total else line.timestamp} {tokens.input_tokens} {tokens.output_tokens}"
    entry = _entry(session, line, tokens, call=call, file=file, number=number)
    session.counted = None if session.recorded else tokens
    session.recorded = None
    session.last_call, session.incidents = call, frozenset()
    # The event follows the results of the reply's tool calls, so the next request leaves about now.
    session.asked = line.timestamp if session.is_replying else None
    session.is_replying = False
    return None if is_copy else entry


def _note_record(session: _Session, line: _Line, record: _Payload, *, file: str, number: int) -> None:
    tokens = record.usage
    if tokens and tokens.input_tokens and tokens != session.counted and not _is_copy(session, line):
        call = record.response_id or f"{session.id} {line.timestamp}"
        session.recorded = _entry(session, line, tokens, call=call, file=file, number=number)


def _settled(session: _Session, recorded: LogEntry, *, compaction: str | None) -> LogEntry:
    """Count a call that only its record reports. `compaction` is the id of the response that has just compacted."""
    session.recorded, session.last_call = None, recorded.id
    session.incidents -= recorded.incidents
    if recorded.id == compaction:
        recorded.incidents |= {"compacted"}
    return recorded


def _entry(session: _Session, line: _Line, tokens: _Tokens, *, call: str, file: str, number: int) -> LogEntry:
    entry = LogEntry(
        file=file,
        line=number,
        model=session.model,
        options=(("reasoning effort", session.effort),) if session.effort else (),
        counts=inclusive_usage(tokens.input_tokens, tokens.cached_input_tokens, tokens.cache_write_input_tokens, None),
        output=tokens.output_tokens,
        incidents=session.incidents,
        id=call,
        follows=session.last_call,
        conversation=session.id,
        agent=NAME,
        project=session.project,
    )
    set_time(entry, session.asked or line.timestamp)
    return entry


def _is_copy(session: _Session, line: _Line) -> bool:
    if session.copied_from is None:
        return False
    time = unix_time(line.timestamp)
    is_own = 0 < session.first_own_line <= (line.ordinal or 0)
    if is_own or time is None or time > session.copies_until:
        session.copied_from = None
        return False
    session.copies_until = max(session.copies_until, time + _BETWEEN_COPIES)
    return True


def _growth(before: _Total | None, total: _Total | None) -> _Tokens:
    """Work out a call's usage where the event has only the running total."""
    before, total = before or _Total(), total or _Total()
    return _Tokens(
        input_tokens=max(0, total.input_tokens - before.input_tokens),
        cached_input_tokens=max(0, (total.cached_input_tokens or 0) - (before.cached_input_tokens or 0)),
        output_tokens=max(0, total.output_tokens - before.output_tokens),
    )


def _recognises(record: Json) -> bool:
    return record.get("type") in _LINE_TYPES


def _is_call(record: Json) -> bool:
    return record.get("type") == "token_usage_record" or object_at(record, "payload").get("type") == "token_count"


FORMAT = LogFormat(
    name=NAME,
    keys=("payload",),
    recognises=_recognises,
    read=_read,
    shape=Shape(struct=_Line, own_type="session_meta", is_call=_is_call),
)
