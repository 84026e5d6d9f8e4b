"""Format 2 of a dump. Every stored field is named here, so that no class's layout is part of the format.

The data holds no fractions, and nothing whose order of keys matters, so that no JSON store can spoil it. Texts, styles,
heads, requests and receipts are each written once in a table and then named by their index.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import chain, compress, count
from operator import attrgetter, ne
from typing import Any, Generic, TypeVar, cast

from ...assembly.evaluation import CachedValue
from ...assembly.passages import Passage
from ...habits.codec import (
    HabitReader,
    HabitWriter,
    packed,
    read_entries,
    read_span,
    thousandths,
    unpacked,
    write_entries,
    write_span,
)
from ...habits.table import Habits
from ...plain import Json, common_length
from ...profiles import overrides_of
from ...section import Content
from ...usage import Usage
from ...wire.base import ToolChange
from ...wording import Wording
from ..content.head import Head
from ..content.history import KeyMemory
from ..content.notes import Change, Hunk
from ..content.system import HeadBlock
from ..content.thinking import Summary, ThinkingBinding
from ..setup import Options
from .branches import Branch, Digests, Receipt, SentRequest
from .ledger import Account, Ledger, SectionCost, Sums
from .state import State

T = TypeVar("T")

# The fields of each kind of row, in their stored order.
_OPTIONS = ("api", "route", "ttl", "keepalive", "keep_results", "needs_record")
_STYLE = ("name", "zone", "trusted", "tagged", "labelled", "delivery")
_BLOCK = ("zone", "holder", "special", "shared")
_HEAD = ("shape", "explains", "among_messages", "is_held", "holds_instructions", "is_as_written")
_HUNK = ("start", "removed", "added", "before", "after")
_DIGESTS = ("model", "tools", "settings", "system", "before_tools", "before_system")
_ACCOUNT = ("model", "tier", "worker")
_SUMS = ("calls", "as_written", "laid_out")
_USAGE = ("read", "written", "uncached", "written_long")
_SECTION_COST = ("changes", "tokens", "base_tokens")
_SUMMARY = ("message_count", "history_key", "prefix")
_TOOL_CHANGE = ("added", "removed", "restored")
_WORDING = ("preamble", "section", "added", "replaced", "edited", "withdrawn", "latest", "untrusted", "cut", "omitted")
_REQUEST_FLAGS = ("stays", "compacted", "pinned", "follows_edited_reply")
_REQUEST_NUMBERS = ("note_tokens", "appended_tokens", "latest_after", "last_message")
_RECEIPT_FLAGS = ("stored", "recorded", "refused", "compacted")
_RECEIPT_DIGESTS = ("replies", "signatures", "handles")
_RECEIPT_FIELDS = attrgetter(*_RECEIPT_FLAGS, *_RECEIPT_DIGESTS, "tokens")
_SHORTEST_SLICE = 40  # characters


def write(options: Options, state: State, habits: Habits | None, writer: TableWriter) -> Json:
    """Return the data of a dump."""
    habit_writer, ledger = HabitWriter(), state.ledger
    overrides = {
        name: _fields(value, _WORDING) if name == "wording" else value for name, value in options.overrides.items()
    }
    known_habits = filter(None, map(habits.get, dict.fromkeys(trace.habit for trace in state.traces))) if habits else ()
    orders = _Table[tuple[tuple[Any, ...], ...]](lambda each: [*map(list, each)])
    return {
        **_fields(options, _OPTIONS),
        "overrides": json.dumps(overrides),
        "branches": [writer.branch(branch, state.branches[:index]) for index, branch in enumerate(state.branches)],
        "traces": [*map(habit_writer.trace, state.traces)],
        "habits": [*map(habit_writer.habit, known_habits)],
        "first_key_orders": [list(order) for order in state.keys.first_seen.values()],
        "known_messages": packed(list(state.keys.by_message)),
        "own_key_orders": [[at, orders(own)] for at, own in enumerate(state.keys.by_message.values()) if own],
        "sent_before": state.keys.sent_before,
        "bindings": packed(
            [*chain.from_iterable((key, each.prefix, each.previous) for key, each in state.bindings.items())]
        ),
        "summaries": [[key, *_row(summary, _SUMMARY)] for key, summary in state.summaries.items()],
        "entries": write_entries(state.entries),
        "entries_as_written": write_entries(state.entries_as_written),
        "touched": list(state.touched),
        "epochs": [list(pair) for pair in sorted(state.epochs.items())],
        "model": state.model,
        "is_fork": state.is_fork,
        "affinity": state.affinity,
        "scale": thousandths(state.scale),
        "request_count": ledger.requests,
        "sums": [
            [_row(key, _ACCOUNT), _row(sums, _SUMS), _row(sums.usage, _USAGE)] for key, sums in ledger.sums.items()
        ],
        "misses": [list(pair) for pair in ledger.misses.items()],
        "edits": [list(pair) for pair in ledger.edits.items()],
        "costs": [[name, *_row(cost, _SECTION_COST)] for name, cost in ledger.sections.items()],
        "key_orders": orders.rows,
        "lines": habit_writer.lines,
        **{name: table.rows for name, table in writer.tables.items()},
    }


def read(data: Mapping[str, Any], habits: Habits | None) -> tuple[Options, State]:
    """Return what the data of a dump holds."""
    options = Options(overrides=overrides_of(json.loads(data["overrides"])), **{name: data[name] for name in _OPTIONS})
    habit_reader, bindings = HabitReader(data["lines"]), unpacked(data["bindings"])
    for habit in map(habit_reader.habit, data["habits"]):
        if habits:
            habits.put_if_better(habit)
    ledger = Ledger(
        requests=data["request_count"],
        sums={
            Account(**_named(account, _ACCOUNT)): Sums(usage=Usage(**_named(usage, _USAGE)), **_named(sums, _SUMS))
            for account, sums, usage in data["sums"]
        },
        misses=Counter(dict(data["misses"])),
        sections={name: SectionCost(**_named(row, _SECTION_COST)) for name, *row in data["costs"]},
        edits=Counter(dict(data["edits"])),
    )
    return options, State(
        branches=_Reader(data).branches(),
        traces=tuple(map(habit_reader.trace, data["traces"])),
        keys=_read_keys(data),
        bindings={
            key: ThinkingBinding(prefix=prefix, previous=previous)
            for key, prefix, previous in zip(bindings[::3], bindings[1::3], bindings[2::3], strict=True)
        },
        summaries={key: Summary(**_named(row, _SUMMARY)) for key, *row in data["summaries"]},
        entries=read_entries(data["entries"]),
        entries_as_written=read_entries(data["entries_as_written"]),
        touched=tuple(data["touched"]),
        epochs=dict(data["epochs"]),
        model=data["model"],
        is_fork=data["is_fork"],
        affinity=data["affinity"],
        scale=data["scale"] / 1000,
        ledger=ledger,
    )


def _read_keys(data: Mapping[str, Any]) -> KeyMemory:
    digests = unpacked(data["known_messages"])
    by_message: dict[int, tuple[tuple[Any, ...], ...]] = dict.fromkeys(digests, ())
    for at, index in data["own_key_orders"]:
        by_message[digests[at]] = tuple(map(tuple, data["key_orders"][index]))
    first_seen = {frozenset(order): tuple(order) for order in data["first_key_orders"]}
    return KeyMemory(first_seen=first_seen, by_message=by_message, sent_before=data["sent_before"])


def _row(value: object, names: Sequence[str]) -> list[Any]:
    return [getattr(value, name) for name in names]


def _named(row: Sequence[Any], names: Sequence[str]) -> Json:
    return dict(zip(names, row, strict=True))


def _fields(value: object, names: Sequence[str]) -> Json:
    return _named(_row(value, names), names)


def _bits(flags: Sequence[bool]) -> int:
    return sum(1 << bit for bit, flag in enumerate(flags) if flag)


def _flags(bits: int, names: Sequence[str]) -> Json:
    return {name: bool(bits >> bit & 1) for bit, name in enumerate(names)}


def _trimmed(row: list[Any]) -> list[Any]:
    """Most rows end in fields that are empty."""
    while row and not row[-1]:
        row.pop()
    return row


def _padded(row: Sequence[Any], length: int) -> list[Any]:
    return [*row, *[0] * (length - len(row))]


class _Table(Generic[T]):
    def __init__(self, encode: Callable[[T], Any], key: Callable[[T], Hashable] = lambda value: value) -> None:
        self.values: list[T] = []
        self.rows: list[Any] = []
        self._encode, self._key, self._indexes = encode, key, dict[Hashable, int]()

    def __call__(self, value: T, row: Any = None) -> int:
        """Return a value's index. If it is new, it is written as `row`, or else encoded."""
        key = self._key(value)
        if key not in self._indexes:
            encoded = self._encode(value) if row is None else row
            self._indexes[key] = len(self.rows)
            self.values.append(value)
            self.rows.append(encoded)
        return self._indexes[key]

    def indexes(self, values: Sequence[T]) -> list[int]:
        """Return the index of each value. It is fast where most are known."""
        known = map(self._indexes.get, map(self._key, values))
        return [self(value) if index is None else index for value, index in zip(values, known, strict=True)]


class TableWriter:
    """Writes branches, and the tables that they refer to."""

    def __init__(self) -> None:
        self.texts = _Table[str](lambda text: text)
        self.styles = _Table[tuple[Any, ...]](list)
        self.heads = _Table[Head](self._head, id)
        self.requests = _Table[SentRequest](self._request, id)
        self.receipts = _Table[Receipt](self._receipt, id)
        self.tables: dict[str, _Table[Any]] = {
            "texts": self.texts,
            "styles": self.styles,
            "heads": self.heads,
            "requests": self.requests,
            "receipts": self.receipts,
        }
        self._receipt_fields: list[tuple[Any, ...]] = []  #: As they were when their rows were written.

    def has_only_heads_of(self, branches: Sequence[Branch]) -> bool:
        """Say whether the text of each head that was written is still in use."""
        return {head.digest for head in self.heads.values} <= {branch.head.digest for branch in branches}

    def refresh_receipts(self) -> None:
        """Write those receipts again that have changed. Nothing else in the tables can."""
        now = map(_RECEIPT_FIELDS, self.receipts.values)
        for index in compress(count(), map(ne, now, self._receipt_fields)):
            fields = self._receipt_fields[index] = _RECEIPT_FIELDS(self.receipts.values[index])
            self.receipts.rows[index] = _receipt_row(fields)

    def branch(self, branch: Branch, earlier: Sequence[Branch]) -> Json:
        shared, like = max(
            ((common_length(other.keys, branch.keys), at) for at, other in enumerate(earlier)), default=(0, 0)
        )
        return {
            "head": self.heads(branch.head),
            "tools": [*map(self.texts, branch.tools)],
            "keys": [like, shared, packed(branch.keys[shared:])],
            "newest_turn": branch.newest_turn and list(branch.newest_turn),
            "sent": _runs(self.requests.indexes(branch.sent)),
            "values": [[name, self._content(value.content), value.stamp] for name, value in branch.values.items()],
            "allowances": [list(pair) for pair in branch.allowances.items()],
            "digests": _trimmed(_row(branch.digests, _DIGESTS)),
            "gone_at": None if branch.gone_at is None else thousandths(branch.gone_at),
        }

    def _content(self, content: Content) -> Any:
        if isinstance(content, Mapping):
            return [[key, self.texts(text)] for key, text in content.items()]
        return None if content is None else self.texts(content)

    def _passage(self, passage: Passage) -> list[int]:
        return [self.styles(tuple(_row(passage, _STYLE))), self.texts(passage.text)]

    def _head(self, head: Head) -> Json:
        """A passage is written as a slice of the block that shows it: `[text, start, stop]`."""
        wholes = {text: self.texts(text) for text in (*(block.text for block in head.blocks), head.lead) if text}
        for passage in (each for each in head.passages if len(each.text) >= _SHORTEST_SLICE):
            for whole, index in wholes.items():
                start = whole.find(passage.text[:_SHORTEST_SLICE])
                if start >= 0 and whole.startswith(passage.text, start):
                    self.texts(passage.text, [index, start, start + len(passage.text)])
                    break
        return {
            **_fields(head, _HEAD),
            "blocks": [
                [None if each.text is None else self.texts(each.text), *_row(each, _BLOCK)] for each in head.blocks
            ],
            "lead": self.texts(head.lead),
            "passages": [*map(self._passage, head.passages)],
            "wording": self.texts(json.dumps(_fields(head.wording, _WORDING))),
            "moved": [*map(write_span, head.moved)],
        }

    def _changes(self, changes: Sequence[Change]) -> list[Any]:
        return [
            [self.texts(kind), *self._passage(passage), *(_row(hunk, _HUNK) for hunk in hunks)]
            for kind, passage, hunks in changes
        ]

    def _receipt(self, receipt: Receipt) -> list[Any]:
        self._receipt_fields.append(_RECEIPT_FIELDS(receipt))
        return _receipt_row(self._receipt_fields[-1])

    def _request(self, sent: SentRequest) -> list[Any]:
        return _trimmed(
            [
                sent.message_count,
                self.receipts(sent.receipt),
                packed([sent.prefix, sent.last_thinking, *sent.removed_thinking]),
                self._changes(sent.note),
                _trimmed(_row(sent, _REQUEST_NUMBERS)),
                _bits(_row(sent, _REQUEST_FLAGS)),
                self._changes(sent.latest),
                self._changes(sent.turn_scoped),
                sent.tools and [list(map(self.texts, group)) for group in _row(sent.tools, _TOOL_CHANGE)],
                sent.lapsed is not None and [[*map(self._passage, sent.lapsed)]],
            ]
        )


def _receipt_row(fields: Sequence[Any]) -> list[Any]:
    flags, (*digests, tokens) = fields[: len(_RECEIPT_FLAGS)], fields[len(_RECEIPT_FLAGS) :]
    return _trimmed([_bits(flags), *map(packed, digests), tokens])


def _runs(indexes: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for index in indexes:
        if runs and runs[-1][1] == index:
            runs[-1][1] += 1
        else:
            runs.append([index, index + 1])
    return runs


class _Reader:
    def __init__(self, data: Mapping[str, Any]) -> None:
        self._data, self._texts = data, list[str]()
        for row in data["texts"]:
            self._texts.append(row if isinstance(row, str) else self._texts[row[0]][row[1] : row[2]])
        self._styles = [Passage(text="", **_named(row, _STYLE)) for row in data["styles"]]
        self._receipts = [*map(self._receipt, data["receipts"])]

    def branches(self) -> list[Branch]:
        heads, requests = [*map(self._head, self._data["heads"])], [*map(self._request, self._data["requests"])]
        branches: list[Branch] = []
        for row in self._data["branches"]:
            like, shared, keys = row["keys"]
            branch = Branch(
                head=heads[row["head"]],
                tools=tuple(self._texts[index] for index in row["tools"]),
                keys=[*(branches[like].keys[:shared] if shared else ()), *unpacked(keys)],
                newest_turn=row["newest_turn"] and tuple(row["newest_turn"]),
                sent=tuple(each for start, end in row["sent"] for each in requests[start:end]),
                values={name: CachedValue(self._content(content), stamp) for name, content, stamp in row["values"]},
                allowances=dict(row["allowances"]),
                digests=Digests(**_named(_padded(row["digests"], len(_DIGESTS)), _DIGESTS)),
                gone_at=None if row["gone_at"] is None else row["gone_at"] / 1000,
            )
            branches.append(branch)
        return branches

    def _content(self, content: Any) -> Content:
        if isinstance(content, list):
            return {key: self._texts[index] for key, index in content}
        return None if content is None else str(self._texts[content])

    def _passage(self, style: int, text: int) -> Passage:
        return self._styles[style]._replace(text=self._texts[text])

    def _head(self, row: Json) -> Head:
        return Head(
            blocks=tuple(
                HeadBlock(None if text is None else self._texts[text], **_named(rest, _BLOCK))
                for text, *rest in row["blocks"]
            ),
            lead=self._texts[row["lead"]],
            passages=tuple(self._passage(*passage) for passage in row["passages"]),
            wording=Wording(**json.loads(self._texts[row["wording"]])),
            moved=tuple(map(read_span, row["moved"])),
            **{name: row[name] for name in _HEAD},
        )

    def _changes(self, rows: Any) -> tuple[Change, ...]:
        changes = []
        for kind, style, text, *hunk_rows in rows or ():
            hunks = tuple(Hunk(**_named(row, _HUNK)) for row in hunk_rows)
            changes.append(Change(cast(Any, self._texts[kind]), self._passage(style, text), hunks))
        return tuple(changes)

    def _receipt(self, row: Sequence[Any]) -> Receipt:
        flags, *digests, tokens = _padded(row, 2 + len(_RECEIPT_DIGESTS))
        named = _named([tuple(unpacked(each)) if each else () for each in digests], _RECEIPT_DIGESTS)
        return Receipt(tokens=tokens, **named, **_flags(flags, _RECEIPT_FLAGS))

    def _request(self, row: Sequence[Any]) -> SentRequest:
        message_count, receipt, digests, note, numbers, flags, latest, turn_scoped, tools, lapsed = _padded(row, 10)
        prefix, last_thinking, *removed = unpacked(digests)
        groups = [tuple(self._texts[index] for index in group) for group in tools or ()]
        return SentRequest(
            message_count=message_count,
            prefix=prefix,
            last_thinking=last_thinking,
            removed_thinking=tuple(removed),
            note=self._changes(note),
            latest=self._changes(latest),
            turn_scoped=self._changes(turn_scoped),
            tools=ToolChange(**_named(groups, _TOOL_CHANGE)) if groups else None,
            lapsed=tuple(self._passage(*each) for each in lapsed[0]) if lapsed else None,
            receipt=self._receipts[receipt],
            **_named(_padded(numbers or (), len(_REQUEST_NUMBERS)), _REQUEST_NUMBERS),
            **_flags(flags, _REQUEST_FLAGS),
        )
