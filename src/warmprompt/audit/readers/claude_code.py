"""Claude Code's transcripts.

Lines form a tree. A reply takes one line for each of its blocks, and a sub-agent's lines may stand inline, inside
`progress` lines or in a file of their own.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from ...plain import Json
from ...usage import Usage
from ..entries import LogEntry
from .base import Entries, LogFormat, Shape
from .decoding import Records
from .fields import Count, object_at, set_time, unix_time
from .responses import note_diagnostics

NAME = "Claude Code"
_COMPACTIONS = ("compact_boundary", "microcompact_boundary")
_OPENING_LINES = ("summary", "file-history-snapshot", "queue-operation", "last-prompt", "permission-mode")
_SLOWEST_START = 300  # seconds from a request to the first line of its reply


class _Writes(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = None


class _ServerTools(Struct, gc=False):
    web_search_requests: Count | None = None
    web_fetch_requests: Count | None = None


class _Usage(Struct, gc=False):
    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: _Writes | None = None
    output_tokens: Count | None = None
    server_tool_use: _ServerTools | None = None
    speed: str | None = None
    iterations: list[Any] | None = None


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    usage: _Usage | None = None
    stop_reason: str | None = None
    diagnostics: Any = None
    context_management: Any = None


class _Progress(Struct, rename="camel", gc=False):
    agent_id: str | None = None
    message: _Line | str | None = None


class _Line(Struct, rename="camel", gc=False):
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


class _Position(Struct, frozen=True, gc=False):
    """What is known at one line of the tree."""

    conversation: str
    call: str | None = None  #: The id of the last reply above it.
    asked: str | float | None = None  #: The time of the last user line since then.
    is_compacted: bool = False  #: Since then.


class _Reply(Struct, gc=False):
    """The lines of one call."""

    number: int  #: Of its first line.
    first: _Line
    outer: _Line  #: The `progress` line around the first, or that line itself.
    position: _Position  #: Above the first.
    latest: _Message  #: Its output grows from one line to the next.
    usage: _Usage


class _Transcript:
    """Follows the tree, and gathers the lines of each reply."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._by_uuid: dict[str | None, _Position] = {}
        self._newest: dict[str, _Position] = {}  # by conversation
        self._latest_use: dict[str, str] = {}  # the call, for each message id that several have
        self.replies: dict[str, _Reply] = {}

    def add(self, number: int, line: _Line) -> None:
        position = self._by_uuid.get(line.parent_uuid or line.logical_parent_uuid)
        if position is None or line.is_sidechain:
            position = self._start(line, position)
        if line.data is None:
            position = self._after(position, number, line, line)
        elif isinstance(line.data.message, _Line):
            conversation = f"{line.session_id}/{line.data.agent_id}"
            inner = self._newest.get(conversation) or _Position(conversation)
            self._newest[conversation] = self._after(inner, number, line.data.message, line)
        if line.uuid:
            self._by_uuid[line.uuid] = self._newest[position.conversation] = position

    def _start(self, line: _Line, parent: _Position | None) -> _Position:
        """Find the position of a sub-agent's line, or of one whose parent is not in the file."""
        conversation = line.session_id or line.streamed_session_id or self._file
        if agent := line.agent_id or line.streamed_agent_id:
            conversation = f"{conversation}/{agent}"
        elif line.is_sidechain:
            if parent and parent.conversation.startswith(f"{conversation}/"):
                return parent
            return _Position(f"{conversation}/{line.uuid}")
        if parent:
            return parent if parent.conversation == conversation else replace(parent, conversation=conversation)
        is_root = line.parent_uuid is None and line.session_id is not None and line.subtype not in _COMPACTIONS
        if is_root or conversation not in self._newest:
            return _Position(conversation)
        return self._newest[conversation]

    def _after(self, position: _Position, number: int, line: _Line, outer: _Line) -> _Position:
        """Return the position below a line."""
        message = line.message
        if line.type == "assistant" and isinstance(message, _Message) and (usage := message.usage):
            if not (usage.input_tokens or _input(usage)):
                return position  # a local message, or a block whose usage comes later
            call = self._call_of(message.id, line.uuid or f"{self._file}:{number}", usage, position)
            if reply := self.replies.get(call):
                message.diagnostics = message.diagnostics or reply.latest.diagnostics
                reply.latest, reply.usage = message, usage
            else:
                self.replies[call] = _Reply(
                    number=number, first=line, outer=outer, position=position, latest=message, usage=usage
                )
            return _Position(position.conversation, call)
        if line.type == "user" or line.subtype == "api_error":  # after an error, the request is sent again
            return _Position(position.conversation, position.call, line.timestamp, position.is_compacted)
        return replace(position, is_compacted=True) if line.subtype in _COMPACTIONS else position

    def _call_of(self, message_id: str | None, line_id: str, usage: _Usage, position: _Position) -> str:
        """Name the call of a reply's line. Some gateways give every reply the same id."""
        if not message_id:
            return line_id
        call = self._latest_use.get(message_id, message_id)
        reply = self.replies.get(call)
        if reply and reply.latest.stop_reason and position.asked and _input(reply.usage) != _input(usage):
            call = self._latest_use[message_id] = f"{message_id} {line_id}"
        return call

    def id_of(self, call: str | None) -> str | None:
        """Return what a call is known by in all files. An id that is used again here is used in others too."""
        if call is not None and call in self._latest_use:
            return f"{call} {self.replies[call].first.uuid}"
        return call


def _input(usage: _Usage) -> int:
    return (usage.input_tokens or 0) + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)


def _read(file: str, records: Records) -> Entries:
    transcript = _Transcript(file)
    for number, line in records:
        transcript.add(number, line)
    # The working folder moves with each `cd`, so a session's first one stands for its project.
    projects: dict[str | None, str | None] = {}
    for call, reply in transcript.replies.items():
        entry = _entry(file, reply, project=projects.setdefault(reply.outer.session_id, reply.outer.cwd))
        entry.id, entry.follows = transcript.id_of(call), transcript.id_of(reply.position.call)
        yield entry


def _entry(file: str, reply: _Reply, *, project: str | None) -> LogEntry:
    line, usage = reply.first, reply.usage
    long = usage.cache_creation.ephemeral_1h_input_tokens if usage.cache_creation else None
    entry = LogEntry(
        file=file,
        line=reply.number,
        model=reply.latest.model,
        options=(("speed", usage.speed),) if usage.speed else (),
        counts=Usage(usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens, long),
        passes=usage.iterations,
        output=usage.output_tokens,
        conversation=reply.position.conversation,
        agent=NAME,
        is_subagent=bool(line is not reply.outer or line.is_sidechain or line.agent_id or line.streamed_agent_id),
        project=project,
    )
    set_time(entry, line.timestamp or reply.outer.timestamp)
    asked = unix_time(reply.position.asked)
    if asked is not None and entry.time is not None and asked < entry.time:
        entry.time = max(asked, entry.time - _SLOWEST_START)
    _note_incidents(entry, reply)
    return entry


def _note_incidents(entry: LogEntry, reply: _Reply) -> None:
    message, used = reply.latest, reply.usage.server_tool_use
    if reply.position.is_compacted:
        entry.incidents |= {"compacted"}
    if used and (used.web_search_requests or used.web_fetch_requests):
        entry.incidents |= {"server_tools"}
    if message.diagnostics or message.context_management:
        note_diagnostics(entry, {"diagnostics": message.diagnostics, "context_management": message.context_management})


def _recognises(record: Json) -> bool:
    if "sessionId" in record and "parentUuid" in record:
        # Qwen Code has the same tree, around messages of Gemini's form.
        return "systemPayload" not in record and "parts" not in object_at(record, "message")
    if record["type"] in _OPENING_LINES:
        return not record.keys().isdisjoint(("leafUuid", "messageId", "sessionId"))
    return record["type"] == "assistant" and "usage" in object_at(record, "message")


def _is_call(record: Json) -> bool:
    return record.get("type") == "assistant" or object_at(record, "data", "message").get("type") == "assistant"


FORMAT = LogFormat(
    name=NAME,
    keys=("type",),
    recognises=_recognises,
    read=_read,
    shape=Shape(struct=_Line, own_type="assistant", is_call=_is_call),
)
