"""Habits and traces as JSON data of lists, text and whole numbers. It is part of dump 2 and of habits 1."""

from __future__ import annotations

import struct
from array import array
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..cache.simulate import Entry
from ..plain import Json, common_length
from .habit import Arrangement, Edit, Habit, Sighting, Span, Trace, Volatility
from .lines import Cut, Lines
from .rate import Rate

_SPAN = ("piece", "before", "before_rank", "after", "after_rank", "lines", "opening")
_HABIT_AS_IS = ("id", "link_key", "calls", "follow_ups", "sorts_tools", "sorts_arguments", "unread", "unmarked_until")
_HABIT_RATES = ("first_calls", "later_calls", "known_prompts", "own_prompts")
_TRACE_AS_IS = (
    *("habit", "message_count", "turn_start", "link", "reply_link", "setting", "shared", "is_ambiguous"),
    *("head_digest", "chain_key", "cleared", "clearing_debt", "answered"),
)


def thousandths(number: float) -> int:
    return round(number * 1000)


def packed(numbers: Sequence[int]) -> str:
    """Write digests of 32 bits as text."""
    return b2a_base64(struct.pack(f">{len(numbers)}I", *numbers), newline=False).decode() if numbers else ""


def unpacked(text: str) -> Lines:
    raw = a2b_base64(text)
    return array("I", struct.unpack(f">{len(raw) // 4}I", raw))


def write_rate(rate: Rate) -> list[int]:
    return [thousandths(rate.hits), thousandths(rate.trials), rate.streak]


def read_rate(row: Sequence[int]) -> Rate:
    return Rate(hits=row[0] / 1000, trials=row[1] / 1000, streak=row[2])


def write_span(span: Span) -> list[int]:
    return [getattr(span, name) for name in _SPAN]


def read_span(row: Sequence[int]) -> Span:
    return Span(**dict(zip(_SPAN, row, strict=True)))


def write_entries(entries: Mapping[int, Entry]) -> list[list[int | None]]:
    # An entry that became ready later than it was would not be found by a request at the same instant.
    return [
        [key, int(each.ready * 1000), thousandths(each.expires), thousandths(each.lifetime), each.tokens]
        for key, each in entries.items()
    ]


def read_entries(rows: Iterable[Sequence[Any]]) -> dict[int, Entry]:
    return {
        key: Entry(ready=ready / 1000, expires=expires / 1000, lifetime=lifetime / 1000, tokens=tokens)
        for key, ready, expires, lifetime, tokens in rows
    }


def write_sightings(sightings: Mapping[int, Sighting]) -> list[list[Any]]:
    return [
        [key, *map(thousandths, (each.time, each.short, each.medium, each.long)), each.place]
        for key, each in sightings.items()
    ]


def read_sightings(rows: Iterable[Sequence[Any]]) -> dict[int, Sighting]:
    return {
        key: Sighting(time=time / 1000, short=short / 1000, medium=medium / 1000, long=long / 1000, place=place)
        for key, time, short, medium, long, place in rows
    }


class HabitWriter:
    """Writes habits and traces. The line digests that they share stand once, in `lines`."""

    def __init__(self) -> None:
        self.lines: list[list[Any]] = []  #: Each as how many it shares with the one before, and the rest.
        self._last: Lines = array("I")
        self._indexes: dict[bytes, int] = {}

    def habit(self, habit: Habit) -> Json:
        return {
            **{name: getattr(habit, name) for name in _HABIT_AS_IS},
            **{name: write_rate(getattr(habit, name)) for name in _HABIT_RATES},
            "keys": list(habit.keys),
            "prior": thousandths(habit.prior),
            "began": thousandths(habit.began),
            "new_prefixes": {place: write_rate(rate) for place, rate in habit.new_prefixes.items()},
            "prompts": packed(habit.prompts),
            "pauses": [*map(thousandths, habit.pauses)],
            "edits": [[precedent, edit.kind, edit.size] for precedent, edit in habit.edits],
            "changing": [
                [key, write_rate(each.rate), each.span and write_span(each.span), each.is_replaced_whole]
                for key, each in habit.changing.items()
            ],
            "lines": self._lines(habit.lines),
            "heads": [*map(self._lines, habit.heads)],
            "cuts": [[cut.lines, cut.digest] for cut in habit.cuts],
            "tools": list(habit.tools),
            "history_size": round(habit.history_size),
        }

    def trace(self, trace: Trace) -> Json:
        arrangement = trace.arrangement
        return {
            **{name: getattr(trace, name) for name in _TRACE_AS_IS},
            "time": thousandths(trace.time),
            "keys": packed(trace.keys),
            "turn": packed(trace.turn),
            "arguments": list(trace.arguments),
            "lines": self._lines(trace.lines),
            "spans": [[key, span.start, span.stop] for key, span in trace.spans.items()],
            "sections": [list(pair) for pair in trace.sections.items()],
            "prompts": packed(trace.prompts),
            "edit": trace.edit and [trace.edit.kind, trace.edit.size],
            "moved": [*map(write_span, arrangement.moved)],
            "latest": sorted(arrangement.latest),
            "cuts": list(arrangement.cuts),
            "explains": arrangement.explains,
            "among_messages": arrangement.among_messages,
            "sightings": write_sightings(trace.sightings),
            "stored": trace.stored and list(trace.stored),
            "pauses": [*map(thousandths, trace.pauses)],
            "marks": [*map(list, trace.marks)],
            "replies": list(trace.replies),
        }

    def _lines(self, lines: Lines) -> int:
        key = lines.tobytes()
        if key not in self._indexes:
            self._indexes[key] = len(self.lines)
            shared = common_length(self._last, lines)
            self.lines.append([shared, packed(lines[shared:])])
            self._last = lines
        return self._indexes[key]


class HabitReader:
    """Reads what a `HabitWriter` wrote."""

    def __init__(self, lines: Iterable[Sequence[Any]]) -> None:
        self._lines: list[Lines] = []
        for shared, rest in lines:
            self._lines.append(self._lines[-1][:shared] + unpacked(rest) if shared else unpacked(rest))

    def habit(self, row: Json) -> Habit:
        return Habit(
            **{name: row[name] for name in _HABIT_AS_IS},
            first_calls=read_rate(row["first_calls"]),
            later_calls=read_rate(row["later_calls"]),
            known_prompts=read_rate(row["known_prompts"]),
            own_prompts=read_rate(row["own_prompts"]),
            began=row["began"] / 1000,
            new_prefixes={place: read_rate(rate) for place, rate in row["new_prefixes"].items()},
            prompts=tuple(unpacked(row["prompts"])),
            keys=tuple(row["keys"]),
            prior=row["prior"] / 1000,
            pauses=tuple(count / 1000 for count in row["pauses"]),
            edits=tuple((precedent, Edit(kind, size)) for precedent, kind, size in row["edits"]),
            changing={
                key: Volatility(read_rate(rate), span and read_span(span), is_replaced_whole)
                for key, rate, span, is_replaced_whole in row["changing"]
            },
            lines=self._lines[row["lines"]],
            heads=tuple(self._lines[index] for index in row["heads"]),
            cuts=tuple(Cut(lines, digest) for lines, digest in row["cuts"]),
            tools=tuple(row["tools"]),
            history_size=row["history_size"],
        )

    def trace(self, row: Json) -> Trace:
        return Trace(
            **{name: row[name] for name in _TRACE_AS_IS},
            time=row["time"] / 1000,
            keys=unpacked(row["keys"]),
            turn=unpacked(row["turn"]),
            arguments=tuple(row["arguments"]),
            lines=self._lines[row["lines"]],
            spans={key: range(start, stop) for key, start, stop in row["spans"]},
            sections=dict(row["sections"]),
            prompts=tuple(unpacked(row["prompts"])),
            edit=row["edit"] and Edit(*row["edit"]),
            arrangement=Arrangement(
                moved=tuple(map(read_span, row["moved"])),
                latest=frozenset(row["latest"]),
                cuts=tuple(row["cuts"]),
                explains=row["explains"],
                among_messages=row["among_messages"],
            ),
            sightings=read_sightings(row["sightings"]),
            stored=row["stored"] and tuple(row["stored"]),
            pauses=tuple(count / 1000 for count in row["pauses"]),
            marks=tuple((position, ttl) for position, ttl in row["marks"]),
            replies=tuple(row["replies"]),
        )
