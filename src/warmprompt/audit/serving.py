"""A logged request, put to the simulator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..cache.simulate import Cache, Outcome
from ..plain import common_length
from .calls import Call
from .differences import shared_ends

FIRST_BYTE = 1.0  # seconds until a response begins, which no log records
_MOST_ENTRIES = 50_000


class Moment(NamedTuple):
    now: float
    ready: float  #: When what the request writes can be read.


@dataclass
class Server:
    """One provider-side cache for a whole log."""

    ttl: str | None = None  #: A lifetime to put on every marker, where the model has it.
    cache: Cache = field(default_factory=Cache)
    latest: float = 0.0  #: The time of the latest request so far.

    def serve(self, call: Call, earlier: Call | None, moment: Moment, scale: float) -> Outcome:
        chain, profile, marks = call.chain, call.profile, marks_of(call)
        if any(lifetime.name == self.ttl for lifetime in profile.lifetimes):
            marks = dict.fromkeys(marks, self.ttl or "")
        if earlier and profile.cache == "prefix":
            self._branch(earlier, call, scale)
        if self.latest > moment.now + FIRST_BYTE:
            self._drop_future_entries(call, moment)
        self.latest = max(self.latest, moment.now)
        self.cache.trim(_MOST_ENTRIES)
        automatic = bool(call.automatic) or profile.cache != "exact"
        return self.cache.serve(chain, marks, profile, moment.now, automatic=automatic, ready=moment.ready, scale=scale)

    def _drop_future_entries(self, call: Call, moment: Moment) -> None:
        """In a log that is written on completion, a request can stand after those that were sent later."""
        entries = self.cache.entries
        for key in entries.keys() & call.chain.keys:
            if entries[key].ready > moment.ready + FIRST_BYTE:
                del entries[key]

    def _branch(self, earlier: Call, call: Call, scale: float) -> None:
        old, new = earlier.chain, call.chain
        at = common_length(old.keys, new.keys)
        if 0 < at < min(len(old.keys), len(new.keys)) and self.cache.longest(new) < at:
            text = new.blocks[at].text
            shared = text[: shared_ends(old.blocks[at].text, text)[0]] if new.blocks[at].role != "settings" else ""
            extra = new.counter.text(shared)
            if (new.tokens(at - 1) + extra) * scale >= call.profile.minimum:
                self.cache.branch(old, new, at - 1, extra)


def marks_of(call: Call) -> Mapping[int, str]:
    """Where a request leaves entries: at its markers, and where the provider adds one."""
    chain, profile, last = call.chain, call.profile, len(call.chain.blocks) - 1
    if profile.cache in ("prefix", "units"):
        ends = [call.history_start - 1, last] if profile.cache == "prefix" else [last]
        return dict.fromkeys(ends, profile.lifetimes[0].name)
    if not call.automatic or (tail := chain.markable_up_to(last)) is None:
        return call.markers
    return {tail: call.automatic} | call.markers
