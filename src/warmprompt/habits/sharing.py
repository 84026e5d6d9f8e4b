"""The habits that were used last, as one entry of a store, so that workers learn from each other."""

from __future__ import annotations

import json

from .codec import (
    HabitReader,
    HabitWriter,
    read_entries,
    read_rate,
    read_sightings,
    write_entries,
    write_rate,
    write_sightings,
)
from .habit import Trace
from .table import Habits

HABITS_VERSION = 1
_MOST_HABITS, _MOST_TRACES, _MOST_PREFIXES = 16, 24, 64


def export(habits: Habits) -> bytes:
    """Write the newest habits, with what it takes to recognise the next calls of conversations that have no id."""
    writer = HabitWriter()
    with habits.lock:
        traces = {id(trace): trace for trace in habits.traces.newest(_MOST_TRACES).values()}
        data = {
            "warmprompt_habits": HABITS_VERSION,
            "habits": [*map(writer.habit, habits.newest(_MOST_HABITS))],
            "traces": [*map(writer.trace, traces.values())],
            "new_prompts": write_rate(habits.new_prompts),
            "sightings": write_sightings(habits.sightings.newest(_MOST_PREFIXES)),
            "laid_out": write_entries(habits.laid_out.newest(_MOST_PREFIXES)),
            "as_written": write_entries(habits.as_written.newest(_MOST_PREFIXES)),
            "lines": writer.lines,
        }
    return json.dumps(data, separators=(",", ":")).encode()


def adopt(habits: Habits, stored: bytes) -> None:
    """Take from an entry whatever is newer, or has seen more calls. One of another format is passed over."""
    data = json.loads(stored)
    if data["warmprompt_habits"] != HABITS_VERSION:
        return
    reader = HabitReader(data["lines"])
    with habits.lock:
        for habit in map(reader.habit, data["habits"]):
            habits.put_if_better(habit)
        for trace in map(reader.trace, data["traces"]):
            if _is_newer(trace, habits.traces.get(trace.link)):
                habits.put_trace(trace)
        habits.new_prompts = max(habits.new_prompts, read_rate(data["new_prompts"]), key=lambda rate: rate.trials)
        for key, sighting in read_sightings(data["sightings"]).items():
            if (known := habits.sightings.get(key)) is None or known.time < sighting.time:
                habits.sightings.put(key, sighting)
        for entries, name in ((habits.laid_out, "laid_out"), (habits.as_written, "as_written")):
            for key, entry in read_entries(data[name]).items():
                if (held := entries.get(key)) is None or held.expires < entry.expires:
                    entries.put(key, entry)


def _is_newer(trace: Trace, known: Trace | None) -> bool:
    return known is None or known.time + 0.001 < trace.time
