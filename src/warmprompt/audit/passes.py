"""The passes of one Messages call, which its usage lists as `iterations`.

The usage is the sum of the model's own passes. An advisor's and a compaction's are billed on top of it.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..plain import Json
from ..usage import Usage
from ..wire.anthropic import BILLED_APART
from .entries import LogEntry, Skipped
from .readers.decoding import BadRecord
from .readers.fields import first_count, first_text, object_at, objects_in


def note_passes(entry: LogEntry) -> list[Json]:
    """Give an entry what its passes show, and return those that its usage leaves out."""
    listed = entry.passes or (entry.usage and entry.usage.get("iterations"))
    if not listed:
        return []
    passes = objects_in(listed)
    apart = [each for each in passes if each.get("type") in BILLED_APART]
    if len(passes) - len(apart) > 1:
        entry.incidents |= {"server_tools"}
    if any(each["type"] == "compaction" for each in apart):
        entry.incidents |= {"compacted"}
    return apart


def calls_of(passes: list[Json], entry: LogEntry, *, model: str) -> Iterator[LogEntry | Skipped]:
    """Yield each of an entry's passes as a call that continues no other. `model` is that of the entry."""
    for each in passes:
        try:
            counts, output = _counts(each), first_count(each, "output_tokens")
        except BadRecord as fault:
            yield Skipped(entry.file, entry.line, f"in an iteration, {fault}")
            continue
        yield LogEntry(
            file=entry.file,
            line=entry.line,
            time=entry.time,
            model=first_text(each, "model") or model,
            route=entry.route,
            counts=counts,
            output=output,
            incidents=frozenset({"compacted"}) if each["type"] == "compaction" else frozenset(),
            conversation=entry.conversation,
            agent=entry.agent,
            is_subagent=entry.is_subagent,
            project=entry.project,
        )


def _counts(usage: Json) -> Usage:
    return Usage(
        read=first_count(usage, "cache_read_input_tokens"),
        written=first_count(usage, "cache_creation_input_tokens"),
        uncached=first_count(usage, "input_tokens"),
        written_long=first_count(object_at(usage, "cache_creation"), "ephemeral_1h_input_tokens"),
    )
