"""Adds an audit's rows up: to totals, to findings, and by day, agent, project and conversation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import TypeVar

from ..usage import Usage
from . import variants
from .advice import Adviser, title_of
from .results import Audit, Cost, Evidence, Finding, Miss, Row, total

Key = TypeVar("Key", bound=Hashable)
_MOST_EXAMPLES = 5
_QUARTER_HOUR = 900  # seconds; every time zone's days begin on one


@dataclass
class Group:
    """Requests that belong together, such as those of one day."""

    name: str | None
    rows: Sequence[Row]

    @cached_property
    def cost(self) -> Cost:
        return total(self.rows, attrgetter("cost"))

    @cached_property
    def missed(self) -> list[Row]:
        """The rows that are part of a finding."""
        return [row for row in self.rows if row.miss]

    @cached_property
    def lost(self) -> Cost:
        return total(self.missed, attrgetter("loss"))

    @cached_property
    def misses(self) -> int:
        return sum(row.cause is not None for row in self.missed)

    @cached_property
    def lost_by_cause(self) -> dict[str, Cost]:
        """The dearest cause first."""
        by_cause = _grouped(self.missed, lambda row: row.miss.cause if row.miss else "")
        costs = {cause: total(rows, attrgetter("loss")) for cause, rows in by_cause.items()}
        return dict(sorted(costs.items(), key=lambda item: item[1], reverse=True))


def add_up(audit: Audit, *, what_if: bool) -> None:
    """Give an audit whose rows are complete its numbering, totals and findings."""
    if audit.since is not None:
        _keep_since(audit, audit.since)
    rows = audit.rows
    compacting = [row for row in rows if row.is_compaction]
    # The call that writes a summary and the first one after it are one compaction.
    audit.compactions = sum(not (row.follows and rows[row.follows - 1].is_compaction) for row in compacting)
    audit.compaction_cost = total(compacting, attrgetter("compaction_cost"))
    _count(audit)
    audit.findings = _findings(rows, is_replayed=what_if)
    everything = Group(None, rows)
    audit.cost, audit.lost, audit.misses = everything.cost, everything.lost, everything.misses
    audit.what_if = variants.what_if(rows) if what_if else None


def _keep_since(audit: Audit, since: float) -> None:
    """Drop the earlier rows. They were audited all the same, since later ones continue them."""
    kept = [row for row in audit.rows if row.time is None or row.time >= since]
    numbers = {row.number: number for number, row in enumerate(kept, 1)}
    for row in kept:
        row.number, row.follows = numbers[row.number], numbers.get(row.follows or 0)
    audit.rows = kept


def _count(audit: Audit) -> None:
    numbers: dict[int, int] = {}
    read = written = uncached = long = 0
    for row in audit.rows:
        row.conversation = numbers.setdefault(row.conversation, len(numbers) + 1)
        billed = row.billed
        read += billed.read or 0
        written += billed.written or 0
        uncached += billed.uncached or 0
        long += billed.written_long or 0
        audit.output += row.output or 0
        if row.is_modelled:
            audit.modelled += 1
        elif billed.read is None:
            audit.uncounted += 1
    audit.conversations = len(numbers)
    audit.usage = Usage(read=read, written=written, uncached=uncached, written_long=long)
    audit.timed = any(row.time is not None for row in audit.rows)


def _findings(rows: Sequence[Row], *, is_replayed: bool) -> list[Finding]:
    alike: dict[tuple[str, str | None, Evidence | None], list[tuple[Row, Miss]]] = defaultdict(list)
    for row in rows:
        if row.miss:
            title = title_of(row.miss, across_conversations=row.is_across_conversations)
            alike[title, row.agent, row.miss.evidence].append((row, row.miss))
    adviser, findings = Adviser(rows), []
    for (title, _, _), misses in alike.items():
        finding = _finding(title, misses)
        adviser.advise(finding)
        # An unread write is a lost bet. It was avoidable only if some rule would have done better.
        is_unavoidable = finding.cause == "unread_writes" and is_replayed and finding.saving is None
        for row, _ in misses:
            if is_unavoidable:
                row.miss, row.loss = None, 0.0
            else:
                row.finding = finding
        if not is_unavoidable:
            findings.append(finding)
    return sorted(findings, key=attrgetter("cost"), reverse=True)


def _finding(title: str, misses: Sequence[tuple[Row, Miss]]) -> Finding:
    first_row, first_miss = misses[0]
    return Finding(
        cause=first_miss.cause,
        evidence=first_miss.evidence,
        title=title,
        agent=first_row.agent,
        across_conversations=first_row.is_across_conversations,
        requests=[row.number for row, _ in misses],
        examples=[(row.number, miss) for row, miss in misses[:_MOST_EXAMPLES]],
        changed=sum(miss.changed for _, miss in misses),
        billed_again=sum(miss.billed_again for _, miss in misses),
        cost=total((row for row, _ in misses), attrgetter("loss")),
    )


def by_day(audit: Audit) -> list[Group]:
    """Group the requests that have a time by the local date, the earliest first."""
    days = _grouped(audit.rows, lambda row: None if row.time is None else day_of(row.time))
    return [Group(day, days[day]) for day in sorted(filter(None, days))]


def by_agent(audit: Audit) -> list[Group]:
    return _dearest_first([Group(agent, rows) for agent, rows in _grouped(audit.rows, attrgetter("agent")).items()])


def by_project(audit: Audit) -> list[Group]:
    return _dearest_first([Group(name, rows) for name, rows in _grouped(audit.rows, attrgetter("project")).items()])


def dearest_conversations(audit: Audit, most: int) -> list[Group]:
    """Return the conversations that lost the most, or if none lost anything, those that cost the most."""
    losing = {row.conversation for row in audit.rows if row.loss}
    rows = [row for row in audit.rows if row.conversation in losing] if losing else audit.rows
    conversations = _grouped(rows, attrgetter("conversation")).values()
    return _dearest_first([Group(each[0].name, each) for each in conversations])[:most]


def day_of(time: float) -> str:
    """Return the local date of a Unix time, in ISO 8601."""
    return _day_of_quarter(time // _QUARTER_HOUR)


@lru_cache(maxsize=1024)
def _day_of_quarter(quarter: float) -> str:
    try:
        return date.fromtimestamp(quarter * _QUARTER_HOUR).isoformat()
    except (OSError, OverflowError):  # Windows knows no date after the year 3000
        return date.max.isoformat()


def _grouped(rows: Sequence[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _dearest_first(groups: list[Group]) -> list[Group]:
    if not any(group.missed for group in groups):
        return sorted(groups, key=attrgetter("cost"), reverse=True)
    return sorted(groups, key=attrgetter("lost", "cost"), reverse=True)
