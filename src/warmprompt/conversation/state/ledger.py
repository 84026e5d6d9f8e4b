"""The running sums of a conversation: usage, misses, and what each section's changes cost."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from ...usage import Usage

#: Input sizes at which some list price changes. Calls are summed between them, so that they can be priced later.
_PRICE_TIERS = (32_000, 100_000, 128_000, 200_000, 256_000, 272_000)


class SectionCost(NamedTuple):
    """What the changes of one section have cost."""

    changes: int = 0
    tokens: int = 0  #: Sent in its notes, as latest-only text, or again because it was rewritten.
    base_tokens: int = 0  #: What sending them the first time cost.


@dataclass
class Ledger:
    """Counts prepared requests and recorded calls."""

    requests: int = 0
    sums: dict[tuple[str, int], tuple[int, Usage]] = field(default_factory=dict)  #: By model and price tier.
    misses: Counter[str] = field(default_factory=Counter)
    sections: dict[str, SectionCost] = field(default_factory=dict)

    def book(self, model: str, usage: Usage, *, undo: bool = False) -> None:
        key, sign = (model, bisect_left(_PRICE_TIERS, usage.total)), -1 if undo else 1
        calls, so_far = self.sums.get(key, (0, Usage()))
        counts = (usage.read, usage.written, usage.uncached, usage.written_long)
        self.sums[key] = calls + sign, so_far + Usage(*(count and count * sign for count in counts))

    def charge(self, section: str, tokens: int, price: float) -> None:
        changes, so_far, base_tokens = self.sections.get(section, SectionCost())
        self.sections[section] = SectionCost(changes, so_far + tokens, base_tokens + round(tokens * price))

    def count_change(self, section: str) -> None:
        cost = self.sections.get(section, SectionCost())
        self.sections[section] = cost._replace(changes=cost.changes + 1)
