"""What tracing tools have in common: spans that nest, and prompts in a form of the tool's own."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ...plain import Json, compact
from ...usage import Usage
from ...wire.base import MARKERS
from ..entries import LogEntry, Part, Skipped
from .base import Entries
from .decoding import BadRecord, Records
from .fields import first_text, object_at

_ROLES = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
    "function_call": "assistant",
    "function_call_output": "tool",
    "reasoning": "assistant",
}
_SAID = ("content", "parts", "contents", "tool_calls", "arguments", "output")


@dataclass(eq=False, slots=True, kw_only=True)
class Span:
    """One step of a trace."""

    id: str
    parent: str | None
    trace: str
    name: str | None = None
    conversation: str | None = None  #: As the application named it. The spans inside belong to it too.
    entry: LogEntry | None = None  #: If it has usage.
    is_model_call: bool = False  #: By its own account. An agent's span holds sums.


class Prompts:
    """Puts traced prompts into one form, for comparison. Histories repeat, so equal messages are kept once."""

    def __init__(self) -> None:
        self._messages: dict[tuple[str, str], Json] = {}
        self._tools: dict[str, Json] = {}

    def attach(self, entry: LogEntry, messages: Any, *, system: Any = None, tools: Any = None) -> None:
        """Give an entry a Chat Completions request of this prompt, if it is one, and say which parts it lacks."""
        if not (messages and isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
            entry.unknown_parts = frozenset({"parent"})
            return
        converted = [self._message(message) for message in messages]
        if system:
            converted.insert(0, self._message({"role": "system", "content": system}))
        unknown: set[Part] = {"markers", "parent"}
        if converted[0]["role"] != "system":
            unknown.add("system")
        if not (tools and isinstance(tools, list)):
            unknown.add("tools")
            tools = []
        entry.request = {"model": entry.model or "unknown", "messages": converted, "tools": [*map(self._tool, tools)]}
        entry.api, entry.unknown_parts = "openai-chat", frozenset(unknown)

    def _message(self, message: Json) -> Json:
        message = object_at(message, "kwargs") or message  # LangChain's objects
        role = _ROLES.get((first_text(message, "role", "type") or "").lower(), "user")
        text = "\n".join(_text(message[key]) for key in _SAID if message.get(key)) or "(empty)"
        if (role, text) not in self._messages:
            self._messages[role, text] = {"role": role, "content": text, "tool_call_id": ""}
        return self._messages[role, text]

    def _tool(self, tool: Any) -> Json:
        text = _text(tool)
        if text not in self._tools:
            name = first_text(object_at(tool, "function") or object_at(tool), "name") or "unnamed"
            self._tools[text] = {"type": "function", "function": {"name": name, "definition": text}}
        return self._tools[text]


def _text(value: Any) -> str:
    """Flatten content to text, without markers, so that a string equals one text part."""
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    if not isinstance(value, dict):
        return str(value)
    if text := first_text(value, "text"):
        return text
    if value.get("type") == "text" and (text := first_text(value, "content")):
        return text
    return compact({key: item for key, item in value.items() if key not in (*MARKERS, "cachePoint")})


def traced_usage(total: int | None, *, read: int | None, written: int | None, long: int | None = None) -> Usage | None:
    """Make disjoint counts from an input count that includes the cached tokens, unless they exceed it."""
    cached = (read or 0) + (written or 0)
    if not (total or cached):
        return None
    uncached = total or 0
    if cached <= uncached:
        uncached -= cached
    return Usage(read=read, written=written, uncached=uncached, written_long=long)


def read_spans(file: str, records: Records, convert: Callable[[LogEntry, Json, Prompts], Span]) -> Entries:
    """Yield each model call among these records once, in the order of time. `convert` fills in a blank entry."""
    prompts, spans = Prompts(), dict[tuple[str, str], Span]()
    for line, record in records:
        try:
            span = convert(LogEntry(file=file, line=line), record, prompts)
        except BadRecord as fault:
            yield Skipped(file, line, str(fault))
            continue
        if span.entry or (span.trace, span.id) not in spans:
            spans[span.trace, span.id] = span
    yield from sorted(_calls(spans), key=_start)


def _calls(spans: dict[tuple[str, str], Span]) -> list[LogEntry]:
    """Return the entries of the spans that are model calls, each in its conversation."""
    inside: dict[Span, list[LogEntry]] = defaultdict(list)
    named = {span.trace: span.conversation for span in spans.values() if span.conversation}
    with_usage = [(span, span.entry) for span in spans.values() if span.entry]
    for span, entry in with_usage:
        entry.id = entry.id or f"{span.trace} {span.id}"
        conversation = span.conversation
        for ancestor in _ancestors(span, spans):
            inside[ancestor].append(entry)
            conversation = conversation or ancestor.conversation
        entry.conversation = conversation or named.get(span.trace, span.trace)
    calls = []
    for span, entry in with_usage:
        if _is_call(span, entry, inside[span]):
            calls.append((span, entry))
        else:
            _hand_down(entry, inside[span])
    return _without_repeats(calls)


def _without_repeats(calls: list[tuple[Span, LogEntry]]) -> list[LogEntry]:
    """Drop a framework's report of a call that its SDK reports too, in a span that lost its parent.

    The two have different names and the same counts, and the framework's lasts from before the other until after it.
    """
    timed = [(span, entry) for span, entry in calls if span.name and entry.time and entry.duration and entry.output]
    by_counts: dict[tuple[int | None, int | None], dict[str | None, list[LogEntry]]] = defaultdict(dict)
    for span, entry in sorted(timed, key=lambda call: _start(call[1])):
        for tokens in _inputs(entry):
            by_counts[tokens, entry.output].setdefault(span.name, []).append(entry)
    repeats = set()
    for span, entry in timed:
        for name, others in by_counts[_input(entry), entry.output].items():
            at = bisect_left(others, _start(entry), key=_start)
            if name != span.name and at < len(others) and _end(others[at]) < _end(entry):
                others[at].conversation = entry.conversation
                _hand_down(entry, [others[at]])
                repeats.add(span)
    return [entry for span, entry in calls if span not in repeats]


def _start(entry: LogEntry) -> float:
    return entry.time or 0


def _end(entry: LogEntry) -> float:
    return _start(entry) + (entry.duration or 0)


def _ancestors(span: Span, spans: dict[tuple[str, str], Span]) -> Iterator[Span]:
    seen = {span.id}
    while span.parent and span.parent not in seen and (span.trace, span.parent) in spans:
        seen.add(span.parent)
        span = spans[span.trace, span.parent]
        yield span


def _is_call(span: Span, entry: LogEntry, inside: list[LogEntry]) -> bool:
    """Return whether a span's usage is its own, and no repeat or sum of that of the spans inside it."""
    if not inside:
        return True
    if not span.is_model_call:
        return False
    inputs, outputs = [_input(each) for each in inside], [each.output or 0 for each in inside]
    return not (_is_made_of(_input(entry), inputs) or _is_made_of(entry.output or 0, outputs))


def _is_made_of(count: int, parts: list[int]) -> bool:
    return count in parts or count in (sum(parts), sum(set(parts)))


def _hand_down(outer: LogEntry, inside: list[LogEntry]) -> None:
    """Give a call what only an outer report of it has."""
    for entry in inside:
        if _input(outer) in _inputs(entry):
            entry.model = entry.model or outer.model
            if entry.counts and entry.counts.read is None:
                entry.counts = outer.counts
            if entry.request is None and outer.request:  # an SDK's own span has no prompt
                entry.request, entry.api, entry.unknown_parts = outer.request, outer.api, outer.unknown_parts


def _inputs(entry: LogEntry) -> set[int | None]:
    """Return what another report may give as a call's input: some leave the cached tokens out."""
    return {_input(entry), entry.counts.uncached if entry.counts else 0}


def _input(entry: LogEntry) -> int:
    return entry.counts.total if entry.counts else 0
