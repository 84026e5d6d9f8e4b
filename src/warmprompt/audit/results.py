"""What an audit finds."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from msgspec import Struct

from ..cache.causes import Cause
from ..prices import Rates
from ..usage import Usage
from .differences import Difference
from .entries import LogEntry, Skipped

#: `unknown` is for a log that shows too little. `unread_writes` is no miss, and is only a finding's cause.
AuditCause = Cause | Literal["unknown", "unread_writes"]
#: The provider `reported` the cause, it was `seen` in the log, or it is `inferred` from times and counts.
Evidence = Literal["reported", "seen", "inferred"]
#: A case of a cause that has a title or a remedy of its own.
Situation = Literal[
    "behind_a_change",
    "cleared",
    "markers_ignored",
    "nothing_cached",
    "rebuilt",
    "shared_prompt_unread",
    "stray_markers",
]


class Cost(NamedTuple):
    """Dollars at list prices, and for models without a price, base tokens: the price of one uncached token."""

    dollars: float = 0.0
    base_tokens: float = 0.0

    def minus(self, other: Cost) -> Cost:
        return Cost(self.dollars - other.dollars, self.base_tokens - other.base_tokens)

    def share_of(self, whole: Cost) -> float:
        """Return this as a share of `whole`: in dollars if that has any, and else in base tokens."""
        if whole.dollars:
            return self.dollars / whole.dollars
        return self.base_tokens / whole.base_tokens if whole.base_tokens else 0.0

    def in_words(self) -> str:
        places = 4 if 0 < self.dollars < 0.1 else 2
        dollars, base_tokens = f"${self.dollars:,.{places}f}", f"{self.base_tokens:,.0f} base tokens"
        if not self.base_tokens:
            return dollars
        return f"{dollars} + {base_tokens}" if self.dollars else base_tokens

    def in_brief(self) -> str:
        """Write it for a narrow column: in cents, with a plus for any base tokens beside them."""
        if not self.base_tokens:
            return f"${self.dollars:,.2f}"
        return f"${self.dollars:,.2f}+" if self.dollars else f"{self.base_tokens:,.0f} bt"


class Miss(Struct, frozen=True, kw_only=True):
    """Tokens that one request paid more for than it had to, and why."""

    cause: AuditCause
    evidence: Evidence | None  #: None for an unknown cause.
    changed: int = 0  #: Tokens that the earlier request did not have in their place.
    billed_again: int = 0  #: Tokens that were sent before, and not read.
    difference: Difference | None = None
    detail: str = ""
    situation: Situation | None = None


class Row(Struct, eq=False, kw_only=True):
    """One request. Its amounts are in dollars, or in base tokens if its model has no price."""

    number: int
    file: str
    line: int
    time: float | None
    model: str
    conversation: int
    name: str | None = None  #: The log's name for its conversation.
    agent: str | None = None
    is_subagent: bool = False
    project: str | None = None
    follows: int | None = None  #: The number of the request that it continues.
    pause: float | None = None  #: Seconds since that one.
    status: int | None = None
    violations: tuple[str, ...] = ()

    usage: Usage | None = None  #: As reported.
    output: int | None = None
    predicted: Usage | None = None  #: By the simulator, with the lengths that earlier requests reported.
    billed: Usage  #: The reported usage, or the predicted one where a log of requests has no cache counts.
    is_modelled: bool = False
    in_dollars: bool = True
    cost: float = 0.0

    miss: Miss | None = None
    #: The miss is what this first request did not share with other conversations.
    is_across_conversations: bool = False
    loss: float = 0.0  #: What the miss cost above a read.
    is_compaction: bool = False
    compaction_cost: float = 0.0  #: Above a read.
    finding: Finding | None = None
    #: Its modelled cost as logged, and under each variant in which that differs.
    replayed: dict[str, float] | None = None

    @property
    def cause(self) -> AuditCause | None:
        """Why it read less than its own conversation had stored."""
        if self.miss is None or self.is_across_conversations or self.miss.cause == "unread_writes":
            return None
        return self.miss.cause

    @property
    def billed_again(self) -> int:
        return self.miss.billed_again if self.miss else 0


def new_row(number: int, entry: LogEntry, *, model: str, conversation: int, billed: Usage) -> Row:
    """Make a row of what an entry says by itself."""
    return Row(
        number=number,
        file=entry.file,
        line=entry.line,
        time=entry.time,
        model=sys.intern(model),
        conversation=conversation,
        name=entry.conversation,
        agent=entry.agent,
        is_subagent=entry.is_subagent,
        project=entry.project,
        status=entry.status,
        output=entry.output,
        billed=billed,
    )


def total(rows: Iterable[Row], amount: Callable[[Row], float]) -> Cost:
    """Add up an amount of each row, in the row's own unit."""
    dollars = base_tokens = 0.0
    for row in rows:
        if row.in_dollars:
            dollars += amount(row)
        else:
            base_tokens += amount(row)
    return Cost(dollars, base_tokens)


def added(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def loss_of(rates: Rates, billed: Usage, tokens: int) -> float:
    """Return what a request would have saved by reading `tokens` more, from the start of what it did not read."""
    long = min(tokens, billed.written_long or 0)
    short = min(tokens, billed.written or 0) - long
    uncached = min(tokens - long - short, billed.uncached or 0)
    paid = long * rates.written_long + short * rates.written + uncached * rates.uncached
    return paid - (long + short + uncached) * rates.read


@dataclass(eq=False, kw_only=True)
class Finding:
    """Misses of one cause and place."""

    cause: AuditCause
    evidence: Evidence | None
    title: str
    agent: str | None  #: The coding agent whose calls these are.
    #: The misses are first requests that did not share what other conversations had sent.
    across_conversations: bool
    requests: list[int]
    examples: list[tuple[int, Miss]]  #: The first few, by request number.
    changed: int
    billed_again: int
    cost: Cost  #: Above what reading those tokens would have cost.
    fix: str = ""
    saving: Cost | None = None  #: Of the remedy that `fix` names first, over all requests, by the replay.


@dataclass
class WhatIf:
    """Modelled costs of the same traffic. The first is that of the requests as they were logged."""

    costs: dict[str, Cost] = field(default_factory=dict)
    unreplayed: int = 0  #: Requests that `prepare` does not take, which count as logged.


@dataclass(kw_only=True)
class Source:
    """A folder that was read."""

    path: str
    agent: str | None
    files: int = 0
    older_files: int = 0  #: Not read, since they were last changed before `since`.


@dataclass
class Audit:
    """The result of auditing some logs as one."""

    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  #: The most expensive first.
    sources: list[Source] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    warnings: list[Skipped] = field(default_factory=list)
    conversations: int = 0
    usage: Usage = field(default_factory=lambda: Usage(0, 0, 0))
    output: int = 0
    cost: Cost = field(default_factory=Cost)
    lost: Cost = field(default_factory=Cost)  #: On the findings.
    misses: int = 0
    compactions: int = 0
    compaction_cost: Cost = field(default_factory=Cost)
    modelled: int = 0  #: Requests whose counts are the simulator's.
    uncounted: int = 0  #: Requests without cache counts or a body, which count as uncached.
    forgotten: int = 0  #: Requests whose conversation may have been dropped from memory.
    backwards: int = 0  #: Requests that were sent before the one above them.
    timed: bool = False
    since: float | None = None
    what_if: WhatIf | None = None

    @property
    def hit_rate(self) -> float:
        """The share of all input tokens that was read from the cache."""
        return (self.usage.read or 0) / max(1, self.usage.total)

    @property
    def violations(self) -> dict[str, list[int]]:
        """Each broken rule, with the numbers of the requests that break it."""
        found: dict[str, list[int]] = {}
        for row in self.rows:
            for violation in row.violations:
                found.setdefault(violation, []).append(row.number)
        return found
