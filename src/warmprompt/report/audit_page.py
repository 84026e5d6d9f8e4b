"""An audit as one self-contained HTML page, without scripts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from importlib.resources import files
from math import ceil, floor, log10
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from ..audit import totals
from ..audit.causes import duration
from ..audit.results import Audit, Cost, Finding, Row
from ..audit.totals import Group
from . import audit_words as words
from .terminal import printable

_MOST_BARS = 200  # beyond that, a bar stands for several requests or days
_PAUSE = 300  # seconds
_MOST_LISTED = 200
_MOST_CONVERSATIONS = 10
_MOST_COLOURS = 4  # of causes in the chart of days; the others share one


class Bar(NamedTuple):
    """One request, or the mean of several."""

    name: str
    label: int  #: The number of its first request, counted within its chart.
    read: int
    written: int
    uncached: int
    rank: int | None  #: Of its most expensive finding.
    pause: str | None
    is_compaction: bool


class RequestChart(NamedTuple):
    bars: list[Bar]
    size: int  #: Requests in a bar.
    top: int


class DayBar(NamedTuple):
    """One day, or several."""

    first_day: str
    name: str
    amounts: list[float]  #: What each of the chart's causes lost, then what the other causes did, then the rest.


class DayChart(NamedTuple):
    bars: list[DayBar]
    size: int  #: Days in a bar.
    top: float
    causes: list[str]
    in_dollars: bool


def audit_page(audit: Audit) -> str:
    """Return the whole page."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"text": printable, "number": "{:,}".format, "path": words.short_path}
    template = environment.from_string(files(__package__).joinpath("audit.html").read_text(encoding="utf-8"))
    ranks = {finding: rank for rank, finding in enumerate(audit.findings[:_MOST_LISTED], 1)}
    days = totals.by_day(audit)
    is_large = words.is_large(audit, days)
    dearest = totals.dearest_conversations(audit, _MOST_CONVERSATIONS) if is_large else []
    return template.render(
        audit=audit,
        logs=list(words.sources(audit)) or list(dict.fromkeys(row.file for row in audit.rows)),
        day_chart=_day_chart(audit, days) if len(days) > 1 else None,
        request_chart=_request_chart(audit.rows, ranks) if len(days) <= 1 or not is_large else None,
        breakdowns={"day": days[::-1], "agent": totals.by_agent(audit), "project": totals.by_project(audit)},
        conversations=[(group, _request_chart(group.rows, ranks)) for group in dearest if len(group.rows) > 1],
        words=words,
        most=_MOST_LISTED,
    )


def _request_chart(rows: Sequence[Row], ranks: dict[Finding, int]) -> RequestChart:
    size = ceil(len(rows) / _MOST_BARS)
    bars = [_bar(rows[start : start + size], start + 1, ranks) for start in range(0, len(rows), size)]
    tallest = max(bar.read + bar.written + bar.uncached for bar in bars)
    return RequestChart(bars=bars, size=size, top=round(_round_up(max(tallest, 100))))


def _bar(rows: Sequence[Row], label: int, ranks: dict[Finding, int]) -> Bar:
    first, last = rows[0], rows[-1]
    name = f"Request {first.number}, conversation {first.conversation}"
    if len(rows) > 1:
        name = f"Mean of requests {first.number} to {last.number}"
    pause = max(row.pause or 0 for row in rows)
    return Bar(
        name=name,
        label=label,
        read=_mean([row.billed.read for row in rows]),
        written=_mean([row.billed.written for row in rows]),
        uncached=_mean([row.billed.uncached for row in rows]),
        rank=min((ranks[row.finding] for row in rows if row.finding in ranks), default=None),
        pause=duration(pause) if pause > _PAUSE else None,
        is_compaction=any(row.is_compaction for row in rows),
    )


def _mean(counts: Sequence[int | None]) -> int:
    return sum(count or 0 for count in counts) // len(counts)


def _day_chart(audit: Audit, days: Sequence[Group]) -> DayChart:
    """Chart the cost of every day from the first to the last, those without a call too."""
    dates = [date.fromisoformat(day.name or "") for day in days]
    span = (dates[-1] - dates[0]).days + 1
    size = ceil(span / _MOST_BARS)
    rows: dict[int, list[Row]] = defaultdict(list)
    for each, day in zip(dates, days, strict=True):
        rows[(each - dates[0]).days // size] += day.rows
    causes = list(Group(None, audit.rows).lost_by_cause)[:_MOST_COLOURS]
    in_dollars = bool(audit.cost.dollars)
    bars = []
    for index in range(ceil(span / size)):
        first_day = (dates[0] + timedelta(index * size)).isoformat()
        bars.append(_day_bar(Group(first_day, rows[index]), causes, in_dollars=in_dollars))
    top = _round_up(max(0.001, *(sum(bar.amounts) for bar in bars)))
    return DayChart(bars=bars, size=size, top=top, causes=causes, in_dollars=in_dollars)


def _day_bar(group: Group, causes: Sequence[str], *, in_dollars: bool) -> DayBar:
    def amount(cost: Cost) -> float:
        return max(0.0, cost.dollars if in_dollars else cost.base_tokens)

    named = [amount(group.lost_by_cause.get(cause, Cost())) for cause in causes]
    return DayBar(
        first_day=group.name or "",
        name=f"{group.name}: {group.cost.in_words()}, of which {group.lost.in_words()} lost",
        amounts=[*named, max(0.0, amount(group.lost) - sum(named)), amount(group.cost.minus(group.lost))],
    )


def _round_up(value: float) -> float:
    unit = 10.0 ** floor(log10(value))
    return next(step * unit for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10, 12) if step * unit >= value)
