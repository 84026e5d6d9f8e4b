"""A conversation's memory as JSON data.

Version 1 is `{"warmprompt_state": 1, "checksum": ..., "data": {...}}`. The data holds only lists, text and whole
numbers below its top level, so that no JSON store can reorder or round it. Texts, styles, heads and steps are each
written once in a table and then named by their index, and a line names the earlier line that it begins like.
"""

from __future__ import annotations

import base64
import json
import math
import struct
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from ...assembly.evaluation import CachedValue
from ...assembly.passages import Passage
from ...cache.simulate import Entry
from ...errors import StateError
from ...plain import Json, common_length, digest
from ...profiles import overrides_of
from ...section import Content
from ...usage import Usage
from ...wire.base import ToolChange
from ...wording import Wording
from ..content.head import Head
from ..content.notes import Change, Hunk
from ..setup import Options
from .branches import Branch, Digests, Receipt, SentRequest
from .ledger import Ledger, SectionCost
from .state import State

STATE_VERSION = 1
T = TypeVar("T")
_THOUSAND = 1000  # times are in milliseconds, and the scale in thousandths

# The fields of each kind of row, in their stored order.
_OPTIONS = ("api", "route", "overrides", "ttl", "keepalive", "needs_record")
_STYLE = ("name", "zone", "trusted", "tagged", "labelled", "delivery", "gap")
_HUNK = ("start", "removed", "added", "before", "after")
_DIGESTS = ("model", "tools", "settings", "system")
_USAGE = ("read", "written", "uncached", "written_long")
_ENTRY_TIMES = ("ready", "expires", "lifetime")
_SECTION_COST = ("changes", "tokens", "base_tokens")
_TOOL_CHANGE = ("added", "removed", "restored")
_WORDING = ("preamble", "section", "added", "replaced", "edited", "withdrawn", "latest", "untrusted", "cut", "omitted")


def _row(value: object, names: Sequence[str]) -> list[Any]:
    return [getattr(value, name) for name in names]


def _named(row: Sequence[Any], names: Sequence[str]) -> Json:
    return dict(zip(names, row, strict=True))


def _wording(wording: Wording) -> Json:
    return _named(_row(wording, _WORDING), _WORDING)


def dump(options: Options, memory: State) -> Json:
    writer, ledger = _Writer(), memory.ledger
    overrides = {name: _wording(value) if name == "wording" else value for name, value in options.overrides.items()}
    data = {
        "options": json.dumps(
            [options.api, options.route, overrides, options.ttl, options.keepalive, options.needs_record]
        ),
        "lines": [writer.line(line, memory.branches[:index]) for index, line in enumerate(memory.branches)],
        "key_orders": [list(order) for order in memory.key_orders.values()],
        "entries": [
            [key, *map(_whole, _row(entry, _ENTRY_TIMES)), entry.tokens] for key, entry in memory.entries.items()
        ],
        "touched": list(memory.touched),
        "epochs": [list(pair) for pair in sorted(memory.epochs.items())],
        "flags": [memory.has_paused, memory.is_fork, memory.model, _whole(memory.scale), ledger.requests],
        "sums": [[*key, calls, *_row(usage, _USAGE)] for key, (calls, usage) in ledger.sums.items()],
        "misses": [list(pair) for pair in ledger.misses.items()],
        "costs": [[name, *_row(cost, _SECTION_COST)] for name, cost in ledger.sections.items()],
        **{name: getattr(writer, name).rows for name in ("texts", "styles", "heads", "steps")},
    }
    return {"warmprompt_state": STATE_VERSION, "checksum": _checksum(data), "data": data}


def load(state: Mapping[str, Any]) -> tuple[Options, State]:
    if not isinstance(state, Mapping) or "warmprompt_state" not in state:
        hint = "; parse it with json.loads first" if isinstance(state, str | bytes) else ""
        raise StateError(f"This is not what Conversation.dump() returns{hint}.")
    version = state["warmprompt_state"]
    if isinstance(version, int) and version > STATE_VERSION:
        raise StateError(
            f"This dump has format {version}, newer than this release's {STATE_VERSION}; upgrade warmprompt."
        )
    try:
        if version != STATE_VERSION or state["checksum"] != _checksum(state["data"]):
            raise ValueError("it does not match its checksum")
        return _read(state["data"])
    except (LookupError, RecursionError, TypeError, ValueError, struct.error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise StateError(
            f"This dump is damaged: {cause}. Start a new conversation; that costs one cache miss."
        ) from error


def _checksum(data: object) -> int:
    return digest(json.dumps(data, sort_keys=True, separators=(",", ":")))


def _whole(number: float) -> int:
    return math.floor(number * _THOUSAND)


class _Table(Generic[T]):
    def __init__(self, encode: Callable[[T], Any], key: Callable[[T], Hashable] = lambda value: value) -> None:
        self.rows: list[Any] = []
        self._encode, self._key, self._indexes = encode, key, dict[Hashable, int]()

    def __call__(self, value: T) -> int:
        key = self._key(value)
        if key not in self._indexes:
            self._indexes[key] = len(self.rows)
            self.rows.append(self._encode(value))
        return self._indexes[key]


class _Writer:
    def __init__(self) -> None:
        self.texts = _Table[str | int](lambda text: text)
        self.styles = _Table[tuple[Any, ...]](list)
        self.heads = _Table[Head](self._head)
        self.steps = _Table[SentRequest](self._step, id)

    def line(self, line: Branch, earlier: Sequence[Branch]) -> list[Any]:
        like, shared = max(
            ((index, common_length(other.keys, line.keys)) for index, other in enumerate(earlier)),
            key=lambda pair: pair[1],
            default=(0, 0),
        )
        keys = line.keys[shared:]
        return [
            self.heads(line.head),
            [*map(self.texts, line.tools)],
            [like, shared, base64.b64encode(struct.pack(f">{len(keys)}I", *keys)).decode()],
            _runs([*map(self.steps, line.sent)]),
            [[name, self._content(known.content), known.stamp] for name, known in line.values.items()],
            [list(pair) for pair in line.allowances.items()],
            _row(line.digests, _DIGESTS),
            None if line.gone_at is None else _whole(line.gone_at),
        ]

    def _content(self, content: Content) -> Any:
        if isinstance(content, Mapping):
            return [[key, self.texts(text)] for key, text in content.items()]
        return None if content is None else self.texts(content)

    def _passage(self, passage: Passage) -> list[int]:
        return [self.styles(tuple(_row(passage, _STYLE))), self.texts(passage.text)]

    def _head(self, head: Head) -> list[Any]:
        wording = self.texts(json.dumps(_wording(head.wording)))
        return [[*map(self._passage, head.passages)], wording, head.explains_notes, head.among_messages]

    def _step(self, step: SentRequest) -> list[Any]:
        receipt = step.receipt
        flags = (receipt.recorded, receipt.stored, receipt.compacted, step.compacted, step.pinned)
        row = [
            step.message_count,
            self.texts(step.head_digest),
            sum(flag << bit for bit, flag in enumerate(flags)),
            list(receipt.signatures) or 0,
            [
                [self.texts(kind), *self._passage(passage), *(_row(hunk, _HUNK) for hunk in hunks)]
                for kind, passage, hunks in step.note
            ]
            or 0,
            step.note_tokens,
            step.thinking_removed_until,
            list(receipt.handles) or 0,
            receipt.tokens,
            [list(map(self.texts, group)) for group in _row(step.tools, _TOOL_CHANGE)] if step.tools else 0,
        ]
        while row and not row[-1]:  # most steps have little to say
            row.pop()
        return row


def _runs(indexes: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for index in indexes:
        if runs and runs[-1][1] == index:
            runs[-1][1] += 1
        else:
            runs.append([index, index + 1])
    return runs


def _read(data: Mapping[str, Any]) -> tuple[Options, State]:
    options = _named(json.loads(data["options"]), _OPTIONS)
    options["overrides"] = overrides_of(options["overrides"])
    has_paused, is_fork, model, scale, requests = data["flags"]
    ledger = Ledger(
        requests,
        {(name, tier): (calls, Usage(**_named(counts, _USAGE))) for name, tier, calls, *counts in data["sums"]},
        Counter(dict(data["misses"])),
        {name: SectionCost(**_named(cost, _SECTION_COST)) for name, *cost in data["costs"]},
    )
    memory = State(
        branches=_Reader(data).lines(),
        key_orders={frozenset(order): tuple(order) for order in data["key_orders"]},
        entries={
            key: Entry(ready / _THOUSAND, expires / _THOUSAND, lifetime / _THOUSAND, tokens)
            for key, ready, expires, lifetime, tokens in data["entries"]
        },
        touched=tuple(data["touched"]),
        epochs=dict(data["epochs"]),
        has_paused=has_paused,
        model=model,
        is_fork=is_fork,
        scale=scale / _THOUSAND,
        ledger=ledger,
    )
    return Options(**options), memory


class _Reader:
    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data, self._texts = data, data["texts"]

    def lines(self) -> list[Branch]:
        heads, steps = [*map(self._head, self._data["heads"])], [*map(self._step, self._data["steps"])]
        lines: list[Branch] = []
        for head, tools, (like, shared, packed), runs, values, allowances, digests, gone_at in self._data["lines"]:
            raw = base64.b64decode(packed)
            line = Branch(
                head=heads[head],
                tools=tuple(self._texts[index] for index in tools),
                keys=[*(lines[like].keys[:shared] if shared else ()), *struct.unpack(f">{len(raw) // 4}I", raw)],
                sent=tuple(step for start, end in runs for step in steps[start:end]),
                values={name: CachedValue(self._content(content), stamp) for name, content, stamp in values},
                allowances=dict(allowances),
                digests=Digests(**_named(digests, _DIGESTS)),
                gone_at=None if gone_at is None else gone_at / _THOUSAND,
            )
            lines.append(line)
        return lines

    def _content(self, content: Any) -> Content:
        if isinstance(content, list):
            return {key: self._texts[index] for key, index in content}
        return None if content is None else str(self._texts[content])

    def _passage(self, style: int, text: int) -> Passage:
        return Passage(text=self._texts[text], **_named(self._data["styles"][style], _STYLE))

    def _head(self, row: Sequence[Any]) -> Head:
        passages, wording, explains_notes, among_messages = row
        first = tuple(self._passage(*passage) for passage in passages)
        return Head(first, Wording(**json.loads(self._texts[wording])), explains_notes, among_messages)

    def _step(self, row: Sequence[Any]) -> SentRequest:
        padded: list[Any] = [*row, *[0] * 10]
        count, frame, flags, signatures, note, note_tokens, cut, handles, tokens, tools = padded[:10]
        receipt = Receipt(
            stored=bool(flags & 2),
            recorded=bool(flags & 1),
            signatures=tuple(signatures or ()),
            handles=tuple(handles or ()),
            tokens=tokens,
            compacted=bool(flags & 4),
        )
        changes = tuple(
            Change(self._texts[kind], self._passage(style, text), tuple(Hunk(**_named(hunk, _HUNK)) for hunk in hunks))
            for kind, style, text, *hunks in note or ()
        )
        change = ToolChange(*(tuple(self._texts[index] for index in group) for group in tools)) if tools else None
        return SentRequest(
            message_count=count,
            head_digest=self._texts[frame],
            thinking_removed_until=cut,
            note=changes,
            tools=change,
            note_tokens=note_tokens,
            compacted=bool(flags & 8),
            pinned=bool(flags & 16),
            receipt=receipt,
        )
