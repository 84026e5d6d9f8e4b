"""Draws a prompt's layout for the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..conversation.reports.layout import Layout, SectionLayout
from ..section import Precedence, Problem
from .terminal import printable, table

_ZONES = {
    1: "Zone 1, shared by all users",
    2: "Zone 2, shared in the project",
    3: "Zone 3, this conversation",
    4: "First user turn, untrusted text",
}
_SHARED_ZONES = (1, 2)
_LINE_WIDTH = 67  # what 80 columns leave beside a label
_COLOURS = {
    "loaded": "green",
    "waiting": "cyan",
    "skipped": "yellow",
    "cut": "yellow",
    "warning": "yellow",
    "error": "red",
}


def layout_view(layout: Layout) -> Iterator[RenderableType]:
    """Yield everything that `warmprompt show` prints, from top to bottom."""
    shown = [section for section in layout.sections if section.status != "absent"]
    absent = [section.name for section in layout.sections if section.status == "absent"]
    total = sum(section.tokens for section in shown)
    declared = f"{layout.declared_sections:.0%} of sections, {layout.declared_tokens:.0%} of tokens"

    yield Text(printable(f"{layout.model}: {total:,} tokens in {len(shown)} sections (estimated)"), style="bold")
    if layout.precedence:
        yield printable(_source_line(layout.precedence))
    yield from _sections(shown)
    if absent:
        yield from _titled("Absent now", ", ".join(absent))
    yield from _breakpoints(layout)
    yield from _change_costs(shown)
    yield from _inversions(layout)
    yield from _titled("Declared scopes", declared)
    yield from _files(layout)
    yield from _problems(layout.problems)


def _titled(title: str, *body: RenderableType) -> Iterator[RenderableType]:
    """Yield a blank line, a title, and the body indented below it."""
    yield ""
    yield Text(title, style="bold")
    for item in body:
        if isinstance(item, str):
            item = printable(item)
        yield Padding(item, (0, 0, 0, 2), expand=False)


def _source_line(precedence: Precedence) -> str:
    line = f"Source: {precedence.winner}"
    if precedence.displaced:
        line += f", displacing {', '.join(precedence.displaced)}"
    return line


def _sections(sections: list[SectionLayout]) -> Iterator[RenderableType]:
    rows = table("", ">tokens", ">share", ">offset", ">priority", "delivery")
    for zone, grouped in groupby(sections, attrgetter("zone")):
        members = list(grouped)
        tokens = sum(section.tokens for section in members)
        share = sum(section.share for section in members)
        rows.add_row(_ZONES[zone], f"{tokens:,}", f"{share:.0%}", style="bold")
        for section in members:
            rows.add_row(*_section_cells(section))
    yield ""
    yield rows
    reasons = [f"{section.name}: {section.reason}" for section in sections if section.reason]
    if reasons:
        yield from _titled("Reasons", *reasons)


def _section_cells(section: SectionLayout) -> list[str]:
    remarks = []
    if section.scope is None:
        remarks.append("no scope")
    if section.status != "present":
        remarks.append(section.status)
    name = f"  {section.name}"
    if remarks:
        name += f" ({', '.join(remarks)})"
    offset = "-" if section.offset is None else f"{section.offset:,}"
    return [name, f"{section.tokens:,}", f"{section.share:.0%}", offset, str(section.priority), section.delivery]


def _breakpoints(layout: Layout) -> Iterator[RenderableType]:
    if not layout.max_breakpoints:
        yield from _titled("Breakpoints", "none: this model takes no markers")
        return
    lines = []
    for point in layout.breakpoints:
        line = f"after {point.after}: {point.ttl}, {point.tokens:,} tokens"
        if point.callers:
            line += " (the caller's)"
        lines += [line, f"  {point.reason}"]
    marked = {point.after for point in layout.breakpoints}
    zones_with_text = {section.zone for section in layout.sections if section.tokens}
    for zone in _SHARED_ZONES:
        if zone in zones_with_text and f"zone {zone}" not in marked:
            lines.append(f"none after zone {zone}: under the model's minimum without tools")
    yield from _titled(f"Breakpoints: {len(layout.breakpoints)} of {layout.max_breakpoints}", *lines)


def _change_costs(sections: list[SectionLayout]) -> Iterator[RenderableType]:
    rows = table("", ">here, at most", ">under two zones")
    for section in sections:
        if section.change_tokens is not None:
            rows.add_row(section.name, f"{section.change_tokens:,}", f"{section.change_tokens_two_zones:,} + history")
    if rows.row_count:
        yield from _titled("Tokens that one change bills again", rows)


def _inversions(layout: Layout) -> Iterator[RenderableType]:
    ahead_of: dict[str, list[str]] = {}
    for first, second in layout.inversions:
        ahead_of.setdefault(second, []).append(first)
    lines = [f"{name} follows the less important {', '.join(others)}" for name, others in ahead_of.items()]
    if lines:
        yield from _titled("Priority inversions (zones and after= outrank priority)", *lines)


def _files(layout: Layout) -> Iterator[RenderableType]:
    if not layout.files:
        yield from _titled("Instruction files", "none")
        return
    rows = [(file.status, file.path, file.reason) for file in layout.files]
    yield from _titled("Instruction files", _labelled_table(rows))


def _problems(problems: Sequence[Problem]) -> Iterator[RenderableType]:
    if not problems:
        yield from _titled("No problems")
        return
    rows = [(problem.severity, _location(problem), problem.message) for problem in problems]
    yield from _titled("Problems", _labelled_table(rows))


def _location(problem: Problem) -> str:
    """Return `file:line:`, or as much of it as is known."""
    return "".join(f"{part}:" for part in (problem.path, problem.line) if part)


def _labelled_table(rows: Iterable[tuple[str, str, str]]) -> Table:
    """Make a table from rows of a coloured label, a file and a remark."""
    labelled = table("", "")
    labelled.show_header = False
    for label, file, remark in rows:
        style = "dim" if label == "loaded" else ""
        labelled.add_row(Text(label, style=_COLOURS[label]), _file_with_remark(file, remark, style))
    return labelled


def _file_with_remark(file: str, remark: str, style: str) -> RenderableType:
    """Put the remark beside the file if both fit on one line, else indented below it."""
    file_text = Text(printable(file))
    remark_text = Text(printable(remark), style)
    if file and len(file) + len(remark) > _LINE_WIDTH:
        return Group(file_text, Padding(remark_text, (0, 0, 0, 2)))
    return Text("  ").join(text for text in (file_text, remark_text) if text)
