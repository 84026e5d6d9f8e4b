"""An audit in the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from ..audit.differences import Difference
from ..audit.records import Skipped
from ..audit.results import Audit, Finding
from . import audit_words as words
from .terminal import printable, table

_MOST_SHOWN = 10
_CONTEXT, _LONGEST_CHANGE = 20, 100


def audit_view(audit: Audit) -> RenderableType:
    return Group(*_totals(audit), *problems(audit), *_what_if(audit), "", Text(" ".join(words.caveats(audit)), "dim"))


def problems(audit: Audit) -> Iterator[RenderableType]:
    """The broken rules and the findings."""
    violations = list(audit.violations.items())
    for violation, numbers in violations[:_MOST_SHOWN]:
        yield ""
        yield Text.assemble(("Breaks a rule", "bold red"), f" ({words.requests(numbers)}): {printable(violation)}")
    for rank, finding in enumerate(audit.findings[:_MOST_SHOWN], 1):
        yield ""
        yield _hanging([(f"{rank}.", Text(f"{printable(finding.title)} ({words.money(finding.cost)})", "bold"))])
        yield _hanging([(" " * (len(str(rank)) + 1) + f" {label}", text) for label, text in _details(audit, finding)])
    if more := len(violations[_MOST_SHOWN:]) + len(audit.findings[_MOST_SHOWN:]):
        yield f"\n{more:,} more are in --json and --html."


def unread_lines(audit: Audit) -> Iterator[str]:
    yield from _notices("skipped", audit.skipped)
    yield from _notices("warning", audit.warnings)


def _notices(label: str, notices: Sequence[Skipped]) -> Iterator[str]:
    for notice in notices[:_MOST_SHOWN]:
        yield printable(f"{label}: {notice.file}, line {notice.line}: {notice.reason}").replace("\n", "\\n")
    if len(notices) > _MOST_SHOWN:
        yield f"{label}: {len(notices) - _MOST_SHOWN:,} more, which --json lists"


def _totals(audit: Audit) -> Iterator[RenderableType]:
    usage = audit.usage
    yield Text(
        f"{words.counted(len(audit.rows), 'request')} in {words.counted(audit.conversations, 'conversation')}: "
        f"{words.counted(audit.misses, 'miss')}, {audit.hit_rate:.0%} of input read from the cache",
        "bold",
    )
    yield f"Tokens: {usage.read:,} read, {usage.written:,} written, {usage.uncached:,} uncached"
    lost = f", of which {words.money(audit.lost)} went on the findings below" if audit.findings else ". No findings."
    yield f"Cost: {words.money(audit.cost)}{lost}"


def _details(audit: Audit, finding: Finding) -> Iterator[tuple[str, Text]]:
    number, miss = finding.examples[0]
    yield "cause", Text(f"{finding.cause}, in {words.requests(finding.requests)}")
    yield "size", Text(words.tokens(finding))
    yield "first", Text(printable(words.where(audit, number, miss)))
    if found := miss.difference:
        yield "was", _excerpt(found, found.before, "red")
        yield "now", _excerpt(found, found.after, "green")
    yield "fix", Text(finding.fix)


def _excerpt(found: Difference, change: str, colour: str) -> Text:
    def flat(text: str) -> str:
        return printable(text).replace("\n", "\\n").replace("\t", "\\t")

    lead = "…" * (len(found.lead) > _CONTEXT) + found.lead[-_CONTEXT:]
    trail = found.trail[:_CONTEXT] + "…" * (len(found.trail) > _CONTEXT)
    if len(change) > _LONGEST_CHANGE:
        change, trail = change[:_LONGEST_CHANGE], "…"
    return Text.assemble(flat(lead), (flat(change), colour), flat(trail)) or Text("(nothing)", "dim")


def _hanging(rows: Sequence[tuple[str, Text]]) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def _what_if(audit: Audit) -> Iterator[RenderableType]:
    if audit.what_if:
        costs = table("The same traffic, modelled", ">cost", ">")
        for row in words.what_if(audit):
            costs.add_row(*row)
        yield from ("", costs)
