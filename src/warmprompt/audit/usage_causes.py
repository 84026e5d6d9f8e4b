"""Why a call missed the cache, as far as its usage, its time and the log's events tell."""

from __future__ import annotations

from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from ..cache.causes import SHORTFALL, Cause, Comparison, miss_cause
from ..prices import Rates
from ..profiles import Lifetime, Profile
from . import variants
from .causes import IDLE_SECONDS, WORTH_A_MARKER, after_pause, duration
from .entries import LogEntry, Part
from .results import Miss, Row

_COMPACTED = 0.5  # a prompt that shrinks below this share was summarised or cleared
_SHRINKING = ("rewound", "cleared")


class Stored(Struct, eq=False, kw_only=True):
    """What a call left in the cache for the next one."""

    row: Row
    tokens: int
    lifetime: Lifetime
    options: tuple[tuple[str, str], ...]
    unknown_parts: frozenset[Part]
    length: int  #: Of its prompt.
    #: What its conversation last read after a cold start, since other conversations kept that much warm.
    shared: int
    has_read: bool  #: Any call of its conversation has, so the provider does report reads.
    is_continued: bool = False


class Traced(Struct, kw_only=True):
    """What a trace's copy of the prompt shows beside the parent's."""

    change: Miss | None
    repeated_share: float  #: Of this prompt, which the parent's had too.
    is_compaction: bool


class Step(Struct, kw_only=True):
    """A call with cache counts, beside what the call before it had stored."""

    entry: LogEntry
    row: Row
    parent: Stored
    profile: Profile
    traced: Traced | None = None

    def is_compaction(self) -> bool:
        if self.traced:
            return self.traced.is_compaction
        is_explained = self.entry.reported_cause is not None or not self.entry.incidents.isdisjoint(_SHRINKING)
        return self.row.billed.total < self.parent.length * _COMPACTED and not is_explained

    def miss(self) -> Miss | None:
        """Return the tokens that it paid for again, with the best-founded cause."""
        lost = self._lost()
        if not lost:
            return None
        change = self.change()
        # The provider's own word outranks what a clock suggests.
        expired = self._has_expired() and not (change and change.evidence == "reported")
        changed = cast(Cause, change.cause) if change else None
        cause = miss_cause(Comparison(cache=self.profile.cache, changed=changed, expired=expired))
        if cause == "expired":
            return Miss(cause=cause, evidence="inferred", billed_again=lost, detail=after_pause(self.row.pause))
        if change:
            return replace(change, billed_again=lost)
        return self._unexplained(lost)

    def change(self) -> Miss | None:
        """Return what is known to differ from the call before."""
        entry, before = self.entry, self.parent
        if "cleared" in entry.incidents:
            return Miss(cause="messages_changed", evidence="reported", situation="cleared")
        seen = self.traced.change if self.traced else None
        if entry.reported_cause:
            found = seen.difference if seen and seen.cause == entry.reported_cause else None
            return Miss(cause=entry.reported_cause, evidence="reported", difference=found)
        if self.row.model != before.row.model:
            return Miss(cause="model_changed", evidence="seen", detail=f"from {before.row.model} to {self.row.model}")
        earlier = dict(before.options)
        for name, value in entry.options:
            if earlier.get(name, value) != value:
                return Miss(cause="settings_changed", evidence="seen", detail=f"{name} from {earlier[name]} to {value}")
        return seen

    def _lost(self) -> int:
        counts, stored = self.row.billed, self.parent.tokens
        if 0 < stored <= (counts.read or 0):  # as on nearly every call
            return 0
        if not stored and not (counts.read or counts.written):  # nothing is cached at all
            stored = self.parent.length
        repeated = min(stored, counts.total)
        if self.traced:
            repeated = min(repeated, round(counts.total * self.traced.repeated_share))
        lost = repeated - (counts.read or 0)
        if lost <= 0 or self.entry.reported_cause:
            return max(0, lost)
        # Claude's counts are exact. Other caches round, and some read a little less than they could.
        is_large = lost >= self.profile.minimum and (counts.read or 0) < repeated * SHORTFALL
        is_clear = self.profile.cache == "breakpoints" or is_large
        return lost if is_clear and lost >= WORTH_A_MARKER and repeated >= self.profile.minimum else 0

    def _has_expired(self) -> bool:
        lifetime = self.parent.lifetime
        return (self.row.pause or 0) > (IDLE_SECONDS if lifetime.name == "auto" else lifetime.seconds)

    def _unexplained(self, lost: int) -> Miss | None:
        counts, before = self.row.billed, self.parent
        if "rewound" in self.entry.incidents:  # how much of the history is left is not known
            return None
        if not (before.has_read or counts.read or counts.written):
            # Some servers report zeros whatever they do, and calls that only seem related share nothing.
            is_certain = self.row.in_dollars and bool(self.entry.agent or self.traced)
            if not is_certain:
                return None
            if not before.tokens:
                return Miss(cause="unknown", evidence=None, billed_again=lost, situation="nothing_cached")
        hints = [] if self.row.pause is None else [f"{duration(self.row.pause)} after the call before"]
        if counts.total < before.length:
            hints.append(f"with a prompt {before.length - counts.total:,} tokens shorter")
        return Miss(cause="unknown", evidence=None, billed_again=lost, detail=", ".join(hints))


def stored_by(entry: LogEntry, row: Row, parent: Stored | None, profile: Profile) -> Stored:
    """Work out from its usage what a call left in the cache."""
    counts = row.billed
    read, length = counts.read or 0, counts.total
    if "server_tools" in entry.incidents:  # each pass reads the prefix again, but writes only what is new
        read = min(read, parent.tokens if parent else 0)
        length = read + (counts.written or 0)
    reports_writes = profile.cache == "breakpoints" and counts.written is not None
    return Stored(
        row=row,
        tokens=read + (counts.written or 0) if reports_writes or counts.written else length,
        lifetime=_lifetime(row, parent, profile),
        options=entry.options,
        unknown_parts=entry.unknown_parts,
        length=length,
        shared=parent.shared if parent and row.cause != "expired" else read,
        has_read=bool(read or (parent and parent.has_read)),
    )


def _lifetime(row: Row, parent: Stored | None, profile: Profile) -> Lifetime:
    """Return the lifetime of a call's newest entry. Where the log does not split writes, a late hit shows it."""
    counts, short, long = row.billed, profile.lifetimes[0], profile.lifetimes[-1]
    if counts.written and counts.written_long is not None:
        return long if counts.written_long >= counts.written else short
    if parent is None or parent.row.model != row.model:
        return short
    is_late = short.gone_after is not None and (row.pause or 0) > short.gone_after
    return long if is_late and (counts.read or 0) >= parent.tokens > parent.shared else parent.lifetime


def costs_by_lifetime(row: Row, step: Step | None, profile: Profile, rates: Rates) -> dict[str, float] | None:
    """Return what a call would have cost had every write had one lifetime, where its model offers a choice."""
    counts = row.billed
    if len(profile.lifetimes) == 1 or not (counts.written or profile.cache == "breakpoints"):
        return None
    read, cached = counts.read or 0, (counts.read or 0) + (counts.written or 0)
    costs, total = {variants.AS_LOGGED: row.cost}, counts.total
    for lifetime in profile.lifetimes:
        would_read = _read_under(lifetime, step) if step and row.pause else read
        written = cached - would_read if cached > would_read else 0
        rate = rates.written if lifetime is profile.lifetimes[0] else rates.written_long
        uncached = total - would_read - written
        costs[variants.LIFETIMES[lifetime.name]] = would_read * rates.read + written * rate + uncached * rates.uncached
    return costs


def _read_under(lifetime: Lifetime, step: Step) -> int:
    row, read = step.row, step.row.billed.read or 0
    if (row.pause or 0) > lifetime.seconds:
        is_shorter = lifetime.seconds < step.parent.lifetime.seconds
        return min(read, step.parent.shared) if is_shorter else read
    if row.miss and row.miss.cause == "expired" and step.change() is None:
        return read + row.miss.billed_again
    return read
