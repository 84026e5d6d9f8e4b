"""A prepared request, described: where each section is, what a change of it costs, and what looks wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

from ...assembly.definition import PromptDefinition
from ...assembly.order import USER_TURN, Placed
from ...assembly.passages import Passage
from ...events import Event
from ...section import CALLERS_SYSTEM, DEFAULT_PRIORITY, FileSection, FileStatus, Precedence, Problem, Section
from ..content.notes import Change
from ..stages.finish import Prepared
from .lint import misspelt_names, volatile_text

#: By whether the budget touched a section, and whether any of it is left.
_STATUS: dict[tuple[bool, bool], Literal["present", "absent", "cut", "dropped"]] = {
    (False, True): "present",
    (False, False): "absent",
    (True, True): "cut",
    (True, False): "dropped",
}


@dataclass(frozen=True)
class SectionLayout:
    """One section of a prepared request."""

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
    """One cache marker."""

    after: str
    ttl: str
    tokens: int
    callers: bool  #: The caller had a marker there too.
    reason: str = ""  #: Why it is there.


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
    problems += volatile_text([*prepared.values.passages, *_callers_zones(prepared)])
    problems += misspelt_names(definition)
    if min(by_count, by_tokens) < 0.5:
        message = (
            f"Only {by_count:.0%} of sections and {by_tokens:.0%} of tokens declare a scope; the rest is not shared."
        )
        problems.append(Problem(message, severity="warning"))
    problems += [Problem(event.message) for event in prepared.events if event.kind in ("error", "violation")]
    problems += [Problem(event.message, severity="warning") for event in prepared.events if event.kind == "budget"]
    profile = prepared.request.profile
    inversions = [
        (first.name, second.name) for first, second in combinations(present, 2) if first.priority > second.priority
    ]
    return Layout(
        model=prepared.request.parts.model,
        tokens=prepared.rendered.chain.tokens(),
        sections=sections,
        breakpoints=tuple(_breakpoints(prepared)),
        max_breakpoints=profile.max_markers if profile.markers else 0,
        inversions=tuple(inversions),
        declared_sections=by_count,
        declared_tokens=by_tokens,
        precedence=definition.precedence,
        files=tuple(files),
        problems=tuple(problems),
        events=tuple(prepared.events),
    )


def _callers_zones(prepared: Prepared) -> list[Passage]:
    return [Passage(CALLERS_SYSTEM, block.text, block.zone) for block in prepared.request.system.blocks if block.text]


def _sections(prepared: Prepared, definition: PromptDefinition) -> tuple[SectionLayout, ...]:
    update, count, callers = prepared.update, prepared.request.counter.text, _callers_zones(prepared)
    placed = list(definition.placed)
    if callers:
        own = Placed(Section(CALLERS_SYSTEM, "", required=True), callers[-1].zone, None)
        later = (
            at for at, each in enumerate(placed) if (each.zone, each.section.priority) > (own.zone, DEFAULT_PRIORITY)
        )
        placed.insert(next(later, len(placed)), own)
    passages: dict[str, list[Passage]] = {each.section.name: [] for each in placed}
    for passage in (*prepared.values.passages, *callers):
        passages.get(passage.section, []).append(passage)
    tokens = {name: sum(count(passage.text) for passage in mine) for name, mine in passages.items()}
    dynamic = sum(tokens[each.section.name] for each in placed if each.zone > 1)
    offsets = _offsets(prepared)
    latest = {change.passage.section for change in (*update.latest, *update.turn_scoped)} - {CALLERS_SYSTEM}
    trimmed = {name.partition(":")[0] for name in prepared.values.allowances}

    def described(section: Section, zone: int, moved_by: str | None) -> SectionLayout:
        name, size = section.name, tokens[section.name]
        delivery = "latest" if name in latest else _lasting_delivery(section, size, prepared)
        row = SectionLayout(
            name=name,
            zone=zone,
            scope=section.scope,
            priority=section.priority,
            delivery=delivery,
            status=_STATUS[name in trimmed, size > 0],
            tokens=size,
            share=size / (sum(tokens.values()) or 1),
            offset=offsets.get(name),
            reason="; ".join(filter(None, (section.reason, moved_by and f"moved to zone {zone} to follow {moved_by}")))
            or None,
        )
        if not size or not (section.watch or section.effective_scope == "turn"):
            return row
        change_tokens = max(count(Change("replaced", each).shown(update.head.wording)) for each in passages[name])
        if delivery == "rewrite":
            change_tokens = prepared.rendered.chain.tokens() - offsets.get(name, 0)
        return replace(
            row, change_tokens=change_tokens, change_tokens_two_zones=dynamic if zone > 1 else sum(tokens.values())
        )

    return tuple(described(*each) for each in placed)


def _lasting_delivery(section: Section, tokens: int, prepared: Prepared) -> str:
    """Text in the head of a model that old copies mislead is changed by writing the head anew."""
    is_rewritten = section.delivery == "auto" and tokens > 0 and not prepared.request.profile.follows_notes
    return "rewrite" if section.delivery == "rewrite" or (is_rewritten and callable(section.content)) else "append"


def _offsets(prepared: Prepared) -> dict[str, int]:
    head, chain, blocks = prepared.update.head, prepared.rendered.chain, prepared.rendered.head_blocks
    starts = {block.zone: chain.tokens(at - 1) for at, block in reversed(blocks.items())}
    starts[USER_TURN] = chain.tokens(max(blocks, default=-1))
    offsets: dict[str, int] = {}
    for passage in head.passages:
        if passage.zone in starts:
            offsets.setdefault(passage.section, starts[passage.zone])
            starts[passage.zone] += chain.counter.text(passage.shown(head.wording))
    return offsets


def _breakpoints(prepared: Prepared) -> Iterator[Breakpoint]:
    markers = prepared.markers
    for at, ttl in sorted(markers.marks.items()):
        after, reason = "a message", "the caller marked it"
        if chosen := markers.chosen.get(at):
            after = chosen.after
            reason = (
                chosen.reason if chosen.chance is None else f"{chosen.reason} ({chosen.chance:.0%} that it is read)"
            )
        tokens = prepared.rendered.chain.tokens(at)
        yield Breakpoint(after=after, ttl=ttl, tokens=tokens, callers=at in markers.callers, reason=reason)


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
