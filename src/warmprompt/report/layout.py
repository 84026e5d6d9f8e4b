"""A prompt's layout in the terminal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..conversation.layout import Layout, SectionLayout
from ..section import Problem
from .terminal import printable, table

_ZONES = {
    1: "Zone 1, shared by all users",
    2: "Zone 2, shared in the project",
    3: "Zone 3, this conversation",
    4: "First user turn, untrusted text",
}
_ONE_LINE = 67  # what 80 columns leave beside a label
_COLOURS = {
    "loaded": "green",
    "waiting": "cyan",
    "skipped": "yellow",
    "cut": "yellow",
    "warning": "yellow",
    "error": "red",
}


def layout_view(layout: Layout) -> Iterator[RenderableType]:
    shown = [section for section in layout.sections if section.status != "absent"]
    total = sum(section.tokens for section in shown)
    yield Text(printable(f"{layout.model}: {total:,} tokens in {len(shown)} sections (estimated)"), style="bold")
    if layout.precedence:
        displaced = f", displacing {', '.join(layout.precedence.displaced)}" if layout.precedence.displaced else ""
        yield printable(f"Source: {layout.precedence.winner}{displaced}")
    yield from _sections(shown)
    if absent := [section.name for section in layout.sections if section.status == "absent"]:
        yield from _part("Absent now", ", ".join(absent))
    yield from _breakpoints(layout)
    yield from _changes(shown)
    yield from _inversions(layout)
    yield from _part(
        "Declared scopes", f"{layout.declared_sections:.0%} of sections, {layout.declared_tokens:.0%} of tokens"
    )
    yield from _files(layout)
    yield from _problems(layout.problems)


def _part(title: str, *body: RenderableType) -> Iterator[RenderableType]:
    yield ""
    yield Text(title, style="bold")
    for each in body:
        yield Padding(printable(each) if isinstance(each, str) else each, (0, 0, 0, 2), expand=False)


def _sections(sections: list[SectionLayout]) -> Iterator[RenderableType]:
    rows = table("", ">tokens", ">share", ">offset", ">priority", "delivery")
    for zone, grouped in groupby(sections, attrgetter("zone")):
        members = list(grouped)
        tokens, share = sum(each.tokens for each in members), sum(each.share for each in members)
        rows.add_row(_ZONES[zone], f"{tokens:,}", f"{share:.0%}", style="bold")
        for section in members:
            marks = [*["no scope"] * (section.scope is None), *[section.status] * (section.status != "present")]
            name = f"  {section.name}" + (f" ({', '.join(marks)})" if marks else "")
            offset = "-" if section.offset is None else f"{section.offset:,}"
            rows.add_row(
                name, f"{section.tokens:,}", f"{section.share:.0%}", offset, str(section.priority), section.delivery
            )
    yield ""
    yield rows
    if reasons := [f"{section.name}: {section.reason}" for section in sections if section.reason]:
        yield from _part("Reasons", *reasons)


def _breakpoints(layout: Layout) -> Iterator[RenderableType]:
    if not layout.max_breakpoints:
        yield from _part("Breakpoints", "none: this model takes no markers")
        return
    lines = [
        f"after {point.after}: {point.ttl}, {point.tokens:,} tokens" + " (the caller's)" * point.callers
        for point in layout.breakpoints
    ]
    marked = {point.after for point in layout.breakpoints}
    zones = sorted({section.zone for section in layout.sections if section.tokens and section.zone < 3})
    lines += [
        f"none after zone {zone}: under the model's minimum without tools"
        for zone in zones
        if f"zone {zone}" not in marked
    ]
    yield from _part(f"Breakpoints: {len(layout.breakpoints)} of {layout.max_breakpoints}", *lines)


def _changes(sections: list[SectionLayout]) -> Iterator[RenderableType]:
    rows = table("", ">here, at most", ">under two zones")
    for section in sections:
        if section.change_tokens is not None:
            rows.add_row(section.name, f"{section.change_tokens:,}", f"{section.change_tokens_two_zones:,} + history")
    if rows.row_count:
        yield from _part("Tokens that one change bills again", rows)


def _inversions(layout: Layout) -> Iterator[RenderableType]:
    ahead: dict[str, list[str]] = {}
    for first, second in layout.inversions:
        ahead.setdefault(second, []).append(first)
    lines = [f"{name} follows the less important {', '.join(others)}" for name, others in ahead.items()]
    if lines:
        yield from _part("Priority inversions (zones and after= outrank priority)", *lines)


def _files(layout: Layout) -> Iterator[RenderableType]:
    rows = _labelled((file.status, file.path, file.reason) for file in layout.files)
    yield from _part("Instruction files", rows if layout.files else "none")


def _problems(problems: Sequence[Problem]) -> Iterator[RenderableType]:
    if not problems:
        yield from _part("No problems")
        return
    places = ("".join(f"{part}:" for part in (problem.path, problem.line) if part) for problem in problems)
    rows = ((problem.severity, place, problem.message) for problem, place in zip(problems, places, strict=True))
    yield from _part("Problems", _labelled(rows))


def _labelled(rows: Iterable[tuple[str, str, str]]) -> Table:
    """A label, a file, and what is said of it: beside the file if that is short, else indented below it."""
    made = table("", "")
    made.show_header = False
    for label, file, words in rows:
        name, said = Text(printable(file)), Text(printable(words), "dim" if label == "loaded" else "")
        below = file and len(file) + len(words) > _ONE_LINE
        cell = Group(name, Padding(said, (0, 0, 0, 2))) if below else Text("  ").join(filter(None, (name, said)))
        made.add_row(Text(label, style=_COLOURS[label]), cell)
    return made
