"""A prepared request, described: where each section is, what a change of it costs, and what looks wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

from ...assembly.definition import PromptDefinition
from ...assembly.order import USER_TURN, Placed
from ...events import Event
from ...section import CALLERS_SYSTEM, FileSection, FileStatus, Precedence, Problem, Section
from ..content.notes import Change
from ..stages.finish import Prepared
from .lint import misspelt_names, volatile_text


@dataclass(frozen=True)
class SectionLayout:
    name: str
    zone: int  #: 1 to 3, or 4 for the first user turn.
    scope: str | None  #: As declared.
    priority: int
    delivery: str  #: As it works out on this model.
    status: Literal["present", "absent", "cut", "dropped"]
    tokens: int
    share: float  #: Of all sections' tokens.
    offset: int | None  #: Tokens before it in the request, if it is in the head.
    reason: str | None
    #: For a section that can change: the most that a change bills anew, and what two zones add to the history.
    change_tokens: int | None = None
    change_tokens_two_zones: int | None = None


@dataclass(frozen=True)
class Breakpoint:
    after: str
    ttl: str
    tokens: int
    callers: bool  #: The caller placed it.


@dataclass(frozen=True)
class Layout:
    """A prepared request in figures. Token counts are estimates, unless the prompt has a tokenizer."""

    model: str
    tokens: int  #: Of the whole request.
    sections: tuple[SectionLayout, ...]
    breakpoints: tuple[Breakpoint, ...]
    max_breakpoints: int
    #: Pairs of which the first comes before the second, though it has the larger priority number.
    inversions: tuple[tuple[str, str], ...]
    declared_sections: float  #: The share of present sections that declare a scope.
    declared_tokens: float
    precedence: Precedence | None
    files: tuple[FileStatus, ...]
    problems: tuple[Problem, ...]
    events: tuple[Event, ...]  #: What happened in preparing this request: errors, cuts, delays, rebuilds, repairs.


def layout_of(prepared: Prepared, definition: PromptDefinition, touched: Sequence[str]) -> Layout:
    sections = _sections(prepared, definition)
    present = [section for section in sections if section.tokens]
    declared = [section for section in present if section.scope]
    by_count = len(declared) / len(present) if present else 1.0
    by_tokens = sum(section.share for section in declared) if present else 1.0
    files, problems = _load_report(prepared, definition, touched)
    problems += volatile_text(prepared.values.passages)
    problems += misspelt_names(definition)
    if min(by_count, by_tokens) < 0.5:
        message = (
            f"Only {by_count:.0%} of sections and {by_tokens:.0%} of tokens declare a scope; the rest is not shared."
        )
        problems.append(Problem(message, severity="warning"))
    problems += [Problem(event.message) for event in prepared.events if event.kind in ("error", "violation")]
    problems += [Problem(event.message, severity="warning") for event in prepared.events if event.kind == "budget"]
    profile = prepared.request.profile
    return Layout(
        prepared.request.parts.model,
        prepared.rendered.chain.tokens(),
        sections,
        tuple(_breakpoints(prepared)),
        profile.max_markers if profile.markers else 0,
        tuple(
            (first.name, second.name) for first, second in combinations(present, 2) if first.priority > second.priority
        ),
        by_count,
        by_tokens,
        definition.precedence,
        tuple(files),
        tuple(problems),
        tuple(prepared.events),
    )


def _sections(prepared: Prepared, definition: PromptDefinition) -> tuple[SectionLayout, ...]:
    current, wording, count = prepared.values, prepared.update.head.wording, prepared.rendered.chain.counter.text
    placed = list(definition.placed)
    if callers := prepared.request.system:
        own = Placed(Section(CALLERS_SYSTEM, "", required=True), callers[-1].zone, None)
        later = (
            i for i, each in enumerate(placed) if (each.zone, each.section.priority) > (own.zone, own.section.priority)
        )
        placed.insert(next(later, len(placed)), own)
    passages = {
        each.section.name: [passage for passage in current.passages if passage.section == each.section.name]
        for each in placed
    }
    tokens = {name: sum(count(passage.text) for passage in mine) for name, mine in passages.items()}
    dynamic = sum(tokens[each.section.name] for each in placed if each.zone > 1)
    offsets, latest = _offsets(prepared), {change.passage.section for change in prepared.update.latest}
    trimmed = {name.partition(":")[0] for name in current.allowances}

    def described(section: Section, zone: int, moved_by: str | None) -> SectionLayout:
        name, size = section.name, tokens[section.name]
        delivery = "latest" if name in latest else "rewrite" if section.delivery == "rewrite" else "append"
        moved = moved_by and f"moved to zone {zone} to follow {moved_by}"
        row = SectionLayout(
            name,
            zone,
            section.scope,
            section.priority,
            delivery,
            ("cut" if size else "dropped") if name in trimmed else "present" if size else "absent",
            size,
            size / (sum(tokens.values()) or 1),
            offsets.get(name),
            "; ".join(filter(None, (section.reason, moved))) or None,
        )
        if not size or not (section.watch or section.effective_scope == "turn"):
            return row
        note = max(count(Change("replaced", passage).shown(wording)) for passage in passages[name])
        here = prepared.rendered.chain.tokens() - offsets.get(name, 0) if delivery == "rewrite" else note
        return replace(row, change_tokens=here, change_tokens_two_zones=(dynamic if zone > 1 else sum(tokens.values())))

    return tuple(described(*each) for each in placed)


def _offsets(prepared: Prepared) -> dict[str, int]:
    head, chain, ends = prepared.update.head, prepared.rendered.chain, prepared.markers.landmarks.zone_ends
    starts = {zone: chain.tokens(end - 1) for zone, end in ends.items()}
    starts[USER_TURN] = chain.tokens(max(ends.values(), default=-1))
    offsets: dict[str, int] = {}
    for passage in head.passages:
        if passage.zone in starts:
            offsets.setdefault(passage.section, starts[passage.zone])
            starts[passage.zone] += chain.counter.text(passage.shown(head.wording))
    return offsets


def _breakpoints(prepared: Prepared) -> Iterator[Breakpoint]:
    marks = prepared.markers.landmarks
    names = {marks.last_tool: "tools", marks.tail: "tail"} | dict.fromkeys(marks.previous, "previous tail")
    names |= {end: f"zone {zone}" for zone, end in marks.zone_ends.items()}
    for at, ttl in prepared.markers.marks.items():
        theirs = at in prepared.markers.callers
        yield Breakpoint(
            names.get(at, "a message" if theirs else "tail"), ttl, prepared.rendered.chain.tokens(at), theirs
        )


def _load_report(
    prepared: Prepared, definition: PromptDefinition, touched: Sequence[str]
) -> tuple[list[FileStatus], list[Problem]]:
    # A file is cut with its part, or with its section where that has no parts.
    readers = {each.name: each.report for each in definition.sections if isinstance(each, FileSection) and each.report}
    allowances = prepared.values.allowances.items()
    trimmed = {name.split(":", 1)[-1]: tokens for name, tokens in allowances if name.partition(":")[0] in readers}
    files: dict[str, FileStatus] = {}
    problems: dict[Problem, None] = {}
    for name, read in readers.items():
        report = read(tuple(touched))
        problems |= dict.fromkeys(report.problems)
        for file in report.files:
            if file.status == "loaded" and (tokens := trimmed.get(file.part or name)) is not None:
                kept = f"{tokens} tokens of {file.part or name} fit" if tokens else "nothing fits"
                file = replace(file, status="cut", reason=f"over the token budget: {kept}")
            # Where two sections know a file, the one that has it in the prompt says so.
            if file.path not in files or files[file.path].status in ("waiting", "skipped"):
                files[file.path] = file
    return list(files.values()), list(problems)
