"""Finds cache writes that nothing read. They are no miss, but cost more than sending the same tokens unmarked."""

from __future__ import annotations

from cachetools import FIFOCache

from ..cache.causes import SHORTFALL
from ..prices import Rates
from .results import Miss, Row
from .serving import Served

_MOST_ENTRIES = 100_000
_FEWEST_REQUESTS = 3
_LEAST_SHARE = 0.01  # of those requests' cost


class UnreadWrites:
    """Follows each write until a later request reads it."""

    def __init__(self) -> None:
        self._unread: dict[Row, tuple[int, float]] = {}  # tokens, and the premium on each
        #: By an entry's key: who wrote it, and how many more tokens that request wrote after it.
        self._writers: FIFOCache[int, tuple[Row, int]] = FIFOCache(_MOST_ENTRIES)
        self._writing_requests = 0

    def add(self, row: Row, served: Served, rates: Rates, *, parent: Row | None) -> None:
        """Note what a request read and wrote."""
        chain, outcome, billed = served.request.chain, served.outcome, row.billed
        if outcome.hit >= 0 and (writer := self._writers.pop(chain.keys[outcome.hit], None)):
            self._lower(*writer)
        if parent and (row.miss or row.is_compaction or _read_it_all(row, parent)):
            self._lower(parent, 0)  # what a miss wasted is in the miss's own cost
        if not (billed.written and outcome.writes) or row.agent:
            return
        self._writing_requests += 1
        is_long = (billed.written_long or 0) == billed.written
        self._unread[row] = billed.written, (rates.written_long if is_long else rates.written) - rates.uncached
        end = chain.tokens(max(outcome.writes))
        scale = billed.written / max(1, end - chain.tokens(outcome.hit))
        for at in outcome.writes:
            self._writers[chain.keys[at]] = row, round((end - chain.tokens(at)) * scale)

    def finish(self) -> None:
        """Book the unread writes if most requests had some. The last of a conversation always has."""
        unread = {row: each for row, each in self._unread.items() if not row.miss and each[1] > 0}
        if len(unread) < _FEWEST_REQUESTS or 2 * len(unread) <= self._writing_requests:
            return
        shares = [tokens * premium / row.cost for row, (tokens, premium) in unread.items() if row.cost]
        if sum(shares) < _LEAST_SHARE * len(unread):
            return
        for row, (tokens, premium) in unread.items():
            row.miss = Miss(cause="unread_writes", evidence="seen", detail=f"{tokens:,} tokens written and never read")
            row.loss = tokens * premium

    def _lower(self, row: Row, tokens: int) -> None:
        if row not in self._unread:
            return
        unread, premium = self._unread[row]
        if tokens:
            self._unread[row] = min(unread, tokens), premium
        else:
            del self._unread[row]


def _read_it_all(row: Row, parent: Row) -> bool:
    """Return whether the usage shows a read of the parent's write, which the simulator may not have foreseen."""
    return (row.billed.read or 0) >= (parent.billed.read or 0) + (parent.billed.written or 0) * SHORTFALL
