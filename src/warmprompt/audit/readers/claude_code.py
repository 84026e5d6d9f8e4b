"""Claude Code's transcripts.

Lines form a tree. A reply takes one line for each of its blocks, and a sub-agent's lines may stand inline, inside
`progress` lines or in a file of their own.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from msgspec import Struct, field

from ...plain import Json
from ...usage import Usage
from ..entries import Incident, LogEntry
from .base import Entries, LogFormat, Shape
from .decoding import Records
from .fields import REPORTED_CAUSES, Count, object_at, set_time, unix_time

NAME = "Claude Code"
_COMPACTIONS = ("compact_boundary", "microcompact_boundary")
_OPENING_LINES = ("summary", "file-history-snapshot", "queue-operation", "last-prompt", "permission-mode")
_SLOWEST_START = 300  # seconds from a request to the first line of its reply
_NO_INCIDENTS: frozenset[Incident] = frozenset()


class _Writes(Struct):
    ephemeral_1h_input_tokens: Count | None = None


class _Usage(Struct):
    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: _Writes | None = None
    output_tokens: Count | None = None
    server_tool_use: dict[str, Any] | None = None
    speed: str | None = None


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    usage: _Usage | None = None
    diagnostics: Any = None
    context_management: Any = None


class _Progress(Struct, rename="camel"):
    agent_id: str | None = None
    message: _Line | str | None = None


class _Line(Struct, rename="camel"):
    type: str | None = None
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    timestamp: str | float | None = None
    cwd: str | None = None
    message: _Message | str | None = None
    data: _Progress | None = None
    # `claude -p --output-format stream-json` prints the same replies, without the tree.
    streamed_session_id: str | None = field(default=None, name="session_id")
    streamed_agent_id: str | None = field(default=None, name="parent_tool_use_id")


class _Position(NamedTuple):
    """What is known at one line of the tree."""

    conversation: str
    call: str | None = None  #: The id of the last reply above it.
    asked: str | float | None = None  #: The time of the last user line since then.
    incidents: frozenset[Incident] = _NO_INCIDENTS


class _Transcript:
    def __init__(self, file: str) -> None:
        self._file = file
        self._by_uuid: dict[str | None, _Position] = {}
        self._newest: dict[str, _Position] = {}  # by conversation
        self._projects: dict[str, str | None] = {}
        self.calls: dict[str, LogEntry] = {}

    def add(self, number: int, line: _Line) -> None:
        position = self._by_uuid.get(line.parent_uuid or line.logical_parent_uuid)
        if position is None or line.is_sidechain:
            position = self._start(line, position)
        progress = line.data
        if progress and isinstance(progress.message, _Line):
            conversation = f"{line.session_id}/{progress.agent_id}"
            inner = self._newest.get(conversation) or _Position(conversation)
            self._newest[conversation] = self._after(inner, number, progress.message, outer=line)
        else:
            position = self._after(position, number, line, outer=line)
        if line.uuid:
            self._by_uuid[line.uuid] = self._newest[position.conversation] = position

    def _start(self, line: _Line, parent: _Position | None) -> _Position:
        """Find the position of a sub-agent's line, or of one whose parent is not in the file."""
        conversation = line.session_id or line.streamed_session_id or self._file
        if agent := line.agent_id or line.streamed_agent_id:
            conversation = f"{conversation}/{agent}"
        elif line.is_sidechain:
            is_inside = parent is not None and parent.conversation.startswith(f"{conversation}/")
            return parent if parent and is_inside else _Position(f"{conversation}/{line.uuid}")
        if parent:
            return parent._replace(conversation=conversation)
        is_root = line.parent_uuid is None and line.session_id is not None and line.subtype not in _COMPACTIONS
        if is_root or conversation not in self._newest:
            return _Position(conversation)
        return self._newest[conversation]

    def _after(self, position: _Position, number: int, line: _Line, *, outer: _Line) -> _Position:
        if line.type == "user" or line.subtype == "api_error":  # after an error, the request is sent again
            return _Position(position.conversation, position.call, line.timestamp, position.incidents)
        if line.subtype in _COMPACTIONS:
            return position._replace(incidents=frozenset({"compacted"}))
        message = line.message
        if line.type != "assistant" or not isinstance(message, _Message) or message.usage is None:
            return position
        usage = message.usage
        if not (usage.input_tokens or usage.cache_read_input_tokens or usage.cache_creation_input_tokens):
            return position  # a local message, or a block whose usage comes later
        call = message.id or line.uuid or f"{self._file}:{number}"
        if call not in self.calls:
            self.calls[call] = self._entry(call, position, number, line, outer=outer)
        _set_usage(self.calls[call], message, usage)
        return _Position(position.conversation, call)

    def _entry(self, call: str, position: _Position, number: int, line: _Line, *, outer: _Line) -> LogEntry:
        entry = LogEntry(
            file=self._file,
            line=number,
            id=call,
            follows=position.call,
            conversation=position.conversation,
            incidents=position.incidents,
            agent=NAME,
            is_subagent=bool(line is not outer or line.is_sidechain or line.agent_id or line.streamed_agent_id),
            # The working folder moves with each `cd`, so a session's first one stands for its project.
            project=self._projects.setdefault(outer.session_id or "", outer.cwd),
        )
        set_time(entry, line.timestamp or outer.timestamp)
        asked = unix_time(position.asked)
        if asked is not None and entry.time is not None and asked < entry.time:
            entry.time = max(asked, entry.time - _SLOWEST_START)
        return entry


def _set_usage(entry: LogEntry, message: _Message, usage: _Usage) -> None:
    """Take the counts of a reply's latest line, since its output grows from one line to the next."""
    entry.model = message.model
    entry.output = usage.output_tokens
    if entry.counts is None or entry.counts.uncached != usage.input_tokens or _cache_counts_differ(entry.counts, usage):
        entry.counts = Usage(
            read=usage.cache_read_input_tokens,
            written=usage.cache_creation_input_tokens,
            uncached=usage.input_tokens,
            written_long=usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else None,
        )
    if usage.speed:
        entry.options = (("speed", usage.speed),)
    if usage.server_tool_use and any(usage.server_tool_use.values()):
        entry.incidents |= {"server_tools"}
    if message.diagnostics:
        reason = object_at(message.diagnostics, "cache_miss_reason").get("type")
        entry.reported_cause = REPORTED_CAUSES.get(str(reason), entry.reported_cause)
    if message.context_management and object_at(message.context_management).get("applied_edits"):
        entry.incidents |= {"cleared"}


def _cache_counts_differ(counts: Usage, usage: _Usage) -> bool:
    return counts.read != usage.cache_read_input_tokens or counts.written != usage.cache_creation_input_tokens


def _read(file: str, records: Records) -> Entries:
    transcript = _Transcript(file)
    for number, line in records:
        transcript.add(number, line)
    return iter(transcript.calls.values())


def _recognises(record: Json) -> bool:
    if "type" not in record:
        return False
    if "sessionId" in record and "parentUuid" in record:
        return True
    if record["type"] in _OPENING_LINES:
        return not record.keys().isdisjoint(("leafUuid", "messageId", "sessionId"))
    return record["type"] == "assistant" and "usage" in object_at(record, "message")


def _is_call(record: Json) -> bool:
    return record.get("type") == "assistant" or object_at(record, "data", "message").get("type") == "assistant"


FORMAT = LogFormat(name=NAME, recognises=_recognises, read=_read, shape=Shape(struct=_Line, is_call=_is_call))
