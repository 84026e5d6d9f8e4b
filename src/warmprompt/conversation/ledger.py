"""What a request should cost, what the conversation has cost, and which sections were to blame."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..cache.causes import Cause
from ..prices import dollars
from ..profiles import Profile
from ..usage import Usage
from .options import Options
from .recipe import Recipe

#: Input sizes at which some list price changes. Calls are summed between them, so that they can be priced later.
_PRICE_TIERS = (32_000, 100_000, 128_000, 200_000, 256_000, 272_000)
_CALLS_BEFORE_ADVICE = 5


@dataclass(frozen=True)
class Forecast:
    """What a request should read, write and cost, by the model of the cache. It knows only this conversation."""

    read: int
    written: int
    uncached: int
    base_tokens: float  #: The cost in uncached input tokens.
    cause: Cause | None  #: Why it will miss, if it will.
    explanation: str | None
    model: str
    _usage: Usage = field(repr=False)
    _profile: Profile = field(repr=False)

    @property
    def dollars(self) -> float | None:
        """The input's cost at list prices, or None for a model without one."""
        return dollars(self._usage, self.model, self._profile)


class SectionCost(NamedTuple):
    changes: int = 0
    tokens: int = 0  #: Sent in its notes, as latest-only text, or again because it was rewritten.
    base_tokens: int = 0  #: What sending them the first time cost.


class Bill(NamedTuple):
    calls: int
    usage: Usage
    model: str
    profile: Profile


@dataclass(frozen=True)
class Totals:
    """The recorded calls of a conversation."""

    calls: int
    usage: Usage
    base_tokens: float
    misses: Mapping[str, int]  #: By cause. `provider` is a miss that nothing in the requests explains.
    sections: Mapping[str, SectionCost]
    advice: tuple[str, ...]
    _bills: tuple[Bill, ...] = field(repr=False)

    @property
    def dollars(self) -> float | None:
        """The input's cost at list prices, or None if a model has none."""
        total = 0.0
        for calls, usage, model, profile in self._bills:
            counts = (usage.read, usage.written, usage.uncached, usage.written_long)
            mean = Usage(*((count or 0) // calls for count in counts))
            price = dollars(mean, model, profile)
            if price is None:
                return None
            total += price * usage.base_tokens(profile) / (mean.base_tokens(profile) or 1)
        return total


@dataclass
class Ledger:
    requests: int = 0
    sums: dict[tuple[str, int], tuple[int, Usage]] = field(default_factory=dict)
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

    def totals(self, recipe: Recipe, options: Options) -> Totals:
        bills = tuple(
            Bill(calls, usage, model, options.profile(model))
            for (model, _), (calls, usage) in self.sums.items()
            if calls
        )
        sections = dict.fromkeys(recipe.by_name, SectionCost()) | self.sections
        advice = tuple(
            f"Section {section.name!r} declares no scope and never changed in {self.requests} requests: "
            "give it a scope, so that conversations can share it."
            for section in recipe.sections
            if section.scope is None and not sections[section.name].changes and self.requests >= _CALLS_BEFORE_ADVICE
        )
        return Totals(
            sum(bill.calls for bill in bills),
            sum((bill.usage for bill in bills), Usage()),
            sum(bill.usage.base_tokens(bill.profile) for bill in bills),
            dict(self.misses),
            sections,
            advice,
            bills,
        )
