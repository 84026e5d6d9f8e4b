"""What an audit finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ..cache.causes import Cause
from ..usage import Usage
from .differences import Difference
from .records import Skipped


class Cost(NamedTuple):
    """Dollars at list prices, and for models without a price, base tokens: the price of one uncached token."""

    dollars: float = 0.0
    base_tokens: float = 0.0

    def plus(self, other: Cost, times: int = 1) -> Cost:
        return Cost(self.dollars + other.dollars * times, self.base_tokens + other.base_tokens * times)


@dataclass(frozen=True, slots=True)
class Miss:
    cause: Cause
    changed: int  #: Tokens that the earlier request did not have in their place.
    billed_again: int  #: Tokens that were sent before, and not read.
    difference: Difference | None = None
    detail: str = ""


@dataclass(slots=True)
class Row:
    """One request."""

    number: int
    file: str
    line: int
    model: str
    conversation: int
    follows: int | None  #: The number of the request that it continues.
    pause: float | None  #: Seconds since that one.
    status: int | None
    usage: Usage | None  #: As reported.
    predicted: Usage  #: By the simulator, with the lengths that earlier requests reported.
    billed: Usage  #: The reported usage, or the predicted one where the log has no cache counts.
    violations: tuple[str, ...]
    cause: Cause | None = None
    finding: Finding | None = None
    billed_again: int = 0


@dataclass(eq=False)
class Finding:
    """Misses of one cause and place."""

    cause: Cause
    title: str
    fix: str
    #: The misses are first requests that did not share what other conversations had sent.
    across_conversations: bool
    examples: list[tuple[int, Miss]] = field(default_factory=list)  #: The first few, by request number.
    requests: list[int] = field(default_factory=list)
    changed: int = 0
    billed_again: int = 0
    cost: Cost = field(default_factory=Cost)  #: Above what reading those tokens would have cost.


@dataclass
class WhatIf:
    """Modelled costs of the same traffic. The first is that of the requests as they were logged."""

    costs: dict[str, Cost] = field(default_factory=dict)
    unreplayed: int = 0  #: Requests that `prepare` does not take, which count as logged.


@dataclass
class Audit:
    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  #: The most expensive first.
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[Skipped] = field(default_factory=list)
    conversations: int = 0
    usage: Usage = field(default_factory=lambda: Usage(0, 0, 0))
    cost: Cost = field(default_factory=Cost)
    modelled: int = 0  #: Requests whose counts are the simulator's.
    forgotten: int = 0  #: Requests whose conversation may have been dropped from memory.
    backwards: int = 0  #: Requests that were sent before the one above them.
    timed: bool = False
    what_if: WhatIf | None = None

    @property
    def hit_rate(self) -> float:
        """The share of all input tokens that was read from the cache."""
        return (self.usage.read or 0) / max(1, self.usage.total)

    @property
    def lost(self) -> Cost:
        costs = [finding.cost for finding in self.findings]
        return Cost(sum(cost.dollars for cost in costs), sum(cost.base_tokens for cost in costs))

    @property
    def misses(self) -> int:
        return sum(row.cause is not None for row in self.rows)

    @property
    def violations(self) -> dict[str, list[int]]:
        """Each broken rule, with the numbers of the requests that break it."""
        found: dict[str, list[int]] = {}
        for row in self.rows:
            for violation in row.violations:
                found.setdefault(violation, []).append(row.number)
        return found
