"""An audit in the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import ceil

from rich.console import Group as Lines
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ..audit import totals
from ..audit.differences import Difference
from ..audit.results import Audit, Finding, Row
from ..audit.totals import Group
from . import audit_words as words
from .terminal import one_line, printable, table

_MOST_SHOWN = 10
_MOST_CONVERSATIONS = 5
_CONTEXT, _LONGEST_CHANGE = 20, 100
_LONGEST_NAME = 26
_CHART_WIDTH = 60
_LEVELS = "▁▂▃▄▅▆▇█"


def audit_view(audit: Audit) -> RenderableType:
    """Return everything that `warmprompt audit` prints."""
    caveats = Text(" ".join(words.caveats(audit)), "dim")
    return Lines(*_totals(audit), *problems(audit), *_breakdowns(audit), *_what_if(audit), "", caveats)


def problems(audit: Audit) -> Iterator[RenderableType]:
    """Yield the broken rules and the findings."""
    violations = list(audit.violations.items())
    for violation, numbers in violations[:_MOST_SHOWN]:
        yield ""
        yield Text.assemble(("Breaks a rule", "bold red"), f" ({words.requests(numbers)}): {printable(violation)}")
    for rank, finding in enumerate(audit.findings[:_MOST_SHOWN], 1):
        heading = Text(f"{printable(words.title(finding))} ({finding.cost.in_words()})", "bold")
        indent = " " * len(f"{rank}. ")
        yield ""
        yield _hanging([(f"{rank}.", heading)])
        yield _hanging([(indent + label, text) for label, text in _details(audit, finding)])
    if more := len(violations[_MOST_SHOWN:]) + len(audit.findings[_MOST_SHOWN:]):
        yield f"\n{more:,} more are in --json and --html."


def _totals(audit: Audit) -> Iterator[RenderableType]:
    for source in words.sources(audit):
        yield Text(one_line(f"Read {source}"), "dim")
    if audit.sources:
        yield ""
    usage = audit.usage
    yield Text(
        f"{words.counted(len(audit.rows), 'request')} in {words.counted(audit.conversations, 'conversation')}: "
        f"{words.counted(audit.misses, 'miss')}, {audit.hit_rate:.0%} of input read from the cache",
        "bold",
    )
    output = f", {audit.output:,} output" if audit.output else ""
    yield f"Tokens: {usage.read:,} read, {usage.written:,} written, {usage.uncached:,} uncached{output}"
    if audit.findings:
        lost = f"{audit.lost.in_words()} ({audit.lost.share_of(audit.cost):.0%})"
        yield f"Cost: {audit.cost.in_words()}, of which {lost} went on the findings below"
    else:
        yield f"Cost: {audit.cost.in_words()}. No findings."
    if audit.compactions:
        yield words.compactions(audit)


def _details(audit: Audit, finding: Finding) -> Iterator[tuple[str, Text]]:
    number, miss = finding.examples[0]
    yield "cause", Text(f"{finding.cause}, in {words.requests(finding.requests)}{words.evidence(finding)}")
    yield "size", Text(words.tokens(finding))
    yield "first", Text(printable(words.where(audit, number, miss)))
    if found := miss.difference:
        yield "was", _excerpt(found, found.before, "red")
        yield "now", _excerpt(found, found.after, "green")
    yield "fix", Text(finding.fix)


def _excerpt(found: Difference, change: str, colour: str) -> Text:
    lead, trail = found.lead, found.trail
    if len(lead) > _CONTEXT:
        lead = f"…{lead[-_CONTEXT:]}"
    if len(trail) > _CONTEXT:
        trail = f"{trail[:_CONTEXT]}…"
    if len(change) > _LONGEST_CHANGE:
        change, trail = change[:_LONGEST_CHANGE], "…"
    return Text.assemble(one_line(lead), (one_line(change), colour), one_line(trail)) or Text("(nothing)", "dim")


def _breakdowns(audit: Audit) -> Iterator[RenderableType]:
    days = totals.by_day(audit)
    if not words.is_large(audit, days):
        return
    yield from _groups("Day", days[-_MOST_SHOWN:], more=len(days[:-_MOST_SHOWN]))
    for heading, groups in (("Agent", totals.by_agent(audit)), ("Project", totals.by_project(audit))):
        yield from _groups(heading, groups[:_MOST_SHOWN], more=len(groups[_MOST_SHOWN:]))
    dearest = [group for group in totals.dearest_conversations(audit, _MOST_CONVERSATIONS) if len(group.rows) > 1]
    if dearest:
        yield ""
        yield Text.assemble(("The dearest conversations", "bold"), (" (input of each request; ^ is a miss)", "dim"))
    for group in dearest:
        yield from _conversation(group)


def _groups(heading: str, groups: Sequence[Group], *, more: int) -> Iterator[RenderableType]:
    if len(groups) < 2:
        return
    rows = table(heading, ">requests", ">misses", ">cost", ">lost", "most of it on")
    for group in groups:
        name = one_line(words.short_path(group.name or "(none)"))
        if len(name) > _LONGEST_NAME:
            name = f"…{name[1 - _LONGEST_NAME :]}"
        counts = (f"{len(group.rows):,}", f"{group.misses:,}")
        rows.add_row(name, *counts, group.cost.in_brief(), group.lost.in_brief(), words.main_cause(group))
    yield from ("", rows)
    if more:
        yield Text(f"{more:,} more are in --json and --html.", "dim")


def _conversation(group: Group) -> Iterator[RenderableType]:
    lost = f"{group.lost.in_words()} of {group.cost.in_words()} lost" if group.missed else group.cost.in_words()
    yield ""
    yield one_line(f"{words.conversation(group)}: {lost}, in {words.counted(len(group.rows), 'request')}")
    yield Text(one_line(f"{words.short_path(group.rows[0].file)}:{group.rows[0].line}"), "dim")
    yield from _chart(group.rows)


def _chart(rows: Sequence[Row]) -> Iterator[Text]:
    """Yield a line of bars, and a line that points at the misses. A bar is the longest of several if need be."""
    size = ceil(len(rows) / _CHART_WIDTH)
    columns = [rows[start : start + size] for start in range(0, len(rows), size)]
    top = max(1, *(row.billed.total for row in rows))
    bars, marks = Text(), ""
    for column in columns:
        level = max(row.billed.total for row in column) * (len(_LEVELS) - 1) // top
        has_miss = any(row.miss for row in column)
        bars.append(_LEVELS[level], "red" if has_miss else "blue")
        marks += "^" if has_miss else " "
    yield bars.append(f" {top:,}", "dim")
    if marks.strip():
        yield Text(marks.rstrip(), "red")


def _what_if(audit: Audit) -> Iterator[RenderableType]:
    if rows := words.what_if(audit):
        costs = table("The same traffic, modelled", ">cost", ">")
        for row in rows:
            costs.add_row(*row)
        yield from ("", costs)


def _hanging(rows: Sequence[tuple[str, Text]]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid
