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


class Account(NamedTuple):
    """Which calls are summed together. Each worker has accounts of its own, so that a race loses no call."""

    model: str
    tier: int
    worker: int


class Sums(NamedTuple):
    """The calls of one account."""

    calls: int = 0
    usage: Usage = Usage()
    as_written: int = 0  #: Modelled base tokens of the caller's own requests.
    laid_out: int = 0  #: And of ours.


@dataclass(kw_only=True)
class Ledger:
    """Counts prepared requests and recorded calls."""

    requests: int = 0
    sums: dict[Account, Sums] = field(default_factory=dict)
    misses: Counter[str] = field(default_factory=Counter)
    sections: dict[str, SectionCost] = field(default_factory=dict)
    edits: Counter[str] = field(default_factory=Counter)  #: How the application changed its history, by kind.

    @property
    def saved(self) -> int:
        """Modelled base tokens, against the caller's own requests."""
        return sum(each.as_written - each.laid_out for each in list(self.sums.values()))

    def book(
        self, model: str, worker: int, usage: Usage, *, undo: bool = False, costs: tuple[float, float] = (0, 0)
    ) -> None:
        """Add a call, with its modelled `costs` as written and as laid out. Or take back its usage."""
        account, sign = Account(model, bisect_left(_PRICE_TIERS, usage.total), worker), -1 if undo else 1
        so_far = self.sums.get(account, Sums())
        counts = (usage.read, usage.written, usage.uncached, usage.written_long)
        self.sums[account] = Sums(
            calls=so_far.calls + sign,
            usage=so_far.usage + Usage(*(count and count * sign for count in counts)),
            as_written=so_far.as_written + round(costs[0]),
            laid_out=so_far.laid_out + round(costs[1]),
        )

    def take_newer(self, other: Ledger) -> bool:
        """Take each account in which another ledger of this conversation has more calls, and say if there was one."""
        newer = {
            account: sums for account, sums in other.sums.items() if sums.calls > self.sums.get(account, Sums()).calls
        }
        self.sums |= newer
        return bool(newer)

    def charge(self, section: str, tokens: int, price: float) -> None:
        changes, so_far, base_tokens = self.sections.get(section, SectionCost())
        self.sections[section] = SectionCost(changes, so_far + tokens, base_tokens + round(tokens * price))

    def count_change(self, section: str) -> None:
        cost = self.sections.get(section, SectionCost())
        self.sections[section] = cost._replace(changes=cost.changes + 1)
