"""What was sent on each line of a conversation, and which line a new history continues."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from ..assembly.facts import Fact, Head
from ..assembly.order import USER_TURN
from ..plain import digest
from ..wire.base import Reply, ToolChange
from .history import History
from .notes import Change, applied
from .values import Known

MOST_LINES = 8


@dataclass(eq=False)
class Receipt:
    """What is known of a request's replies. Every line that holds the request shares it."""

    held: bool = False  #: The server keeps the request.
    recorded: bool = False
    signatures: tuple[int, ...] = ()  #: Of the replies' thinking.
    handles: tuple[int, ...] = ()  #: The ids by which the server continues from a reply.
    tokens: int = 0
    compacted: bool = False  #: The server then dropped all that came before.
    #: A wrapped client sent it and has had no answer. It is not dumped, since shared state needs a record anyway.
    unanswered: bool = field(default=False, compare=False)

    def note(self, reply: Reply) -> None:
        self.recorded = True
        self.signatures = tuple(dict.fromkeys([*self.signatures, *map(short_digest, reply.signatures[:1])]))
        if self.held:
            self.handles = tuple(dict.fromkeys([*self.handles, *([short_digest(reply.id)] if reply.id else [])]))
            self.tokens = reply.usage.total if reply.usage else self.tokens
            self.compacted |= reply.compacted


@dataclass(frozen=True, slots=True)
class Step:
    """One request. Two steps of a line are equal if they send the same."""

    count: int  #: The messages before its reply. Its note follows them.
    frame: int  #: Everything else that its reply's thinking is bound to.
    cut: int = 0  #: Thinking was removed from this many messages at the start.
    note: tuple[Change, ...] = ()
    tools: ToolChange | None = None
    note_tokens: int = field(default=0, compare=False)
    compacted: bool = field(default=False, compare=False)  #: Its reply hides all that came before.
    pinned: bool = field(default=False, compare=False)  #: A fork shares it, so its note stays even if unanswered.
    receipt: Receipt = field(default_factory=Receipt, compare=False)

    @property
    def is_horizon(self) -> bool:
        return self.compacted or self.receipt.compacted


class Digests(NamedTuple):
    """What the cache depends on, messages aside, in the order of a miss's causes."""

    model: int
    tools: int
    settings: int
    system: int


@dataclass(frozen=True, eq=False)
class Line:
    """A run of requests, each of which continued the one before."""

    head: Head
    tools: tuple[str, ...]
    keys: Sequence[int]
    steps: tuple[Step, ...]
    values: Mapping[str, Known]
    allowances: Mapping[str, int]
    digests: Digests
    gone_at: float | None  #: When its cache has surely expired, if that can be known.
    told: Mapping[str, Fact] | None = field(default=None, repr=False)  #: Saves replaying the notes.


@dataclass(frozen=True)
class Match:
    """The part of a line that a request continues."""

    line: Line
    common: int  #: Messages that it shares with the request.
    steps: tuple[Step, ...]
    unanswered: Step | None = None
    unsure: tuple[Step, ...] = ()  #: Notes that a server may or may not hold.
    #: The first message after the last step's request that this line, or a newer one, knew as another.
    edited: int | None = None

    @cached_property
    def told(self) -> Mapping[str, Fact]:
        """What the model knows after the steps that stay."""
        is_whole = len(self.steps) == len(self.line.steps) and not self.unsure
        if self.line.told is not None and is_whole and not self.steps[-1].is_horizon:
            return self.line.told
        head = {fact.name: fact for fact in self.line.head.facts}
        told, pending = head, list[Change]()
        for step in self.steps:
            pending += step.note
            if step.is_horizon:
                told, pending = {name: fact for name, fact in head.items() if fact.zone != USER_TURN}, []
        doubted = [change.fact for step in self.unsure for change in step.note]
        return applied(told, pending) | {fact.name: fact._replace(text="", labelled=True) for fact in doubted}


def short_digest(text: str) -> int:
    return digest(text) % 2**32


def matches(lines: Sequence[Line], history: History, anchor: int, tools: tuple[str, ...]) -> list[Match]:
    """The lines that share a beginning with this history, the best first. `anchor` messages precede the reply."""

    def rank(match: Match) -> tuple[object, ...]:
        same_tools = match.line.tools == tools  # else an unanswered request may be a side call, and no attempt
        last = (same_tools and match.unanswered) or (match.steps[-1] if match.steps else Step(0, 0))
        signature = history.turns[last.count].signature if last.count < len(history.turns) else None
        made_the_reply = signature is not None and short_digest(signature) in last.receipt.signatures
        newer = found[: next(index for index, other in enumerate(found) if other is match)]
        is_whole = match.common == len(match.line.keys) and not any(_supersedes(other, match) for other in newer)
        shared_tools = len({*tools} & {*match.line.tools})
        return last.count, made_the_reply, same_tools, shared_tools, is_whole, match.common

    found, edits = list[Match](), list[int]()
    for line in reversed(lines):
        common = _common(line, history, anchor)
        edits += [common] * (common < min(len(line.keys), anchor))
        if match := _match(line, history, common, anchor):
            since = [at for at in edits if match.steps and at >= match.steps[-1].count]
            found.append(replace(match, edited=min(since)) if since else match)
    return sorted(found, key=rank, reverse=True)


def _supersedes(newer: Match, older: Match) -> bool:
    """Whether a line went on from the reply in question, having sent something else than `older` before it."""
    return newer.common > older.common and (newer.steps != older.steps or newer.line.head != older.line.head)


def _common(line: Line, history: History, anchor: int) -> int:
    shorter = range(min(len(line.keys), anchor))
    return bisect_left(shorter, True, key=lambda index: line.keys[index] != history.keys[index])


def _match(line: Line, history: History, common: int, anchor: int) -> Match | None:
    if (common == 0 and line.keys) or _looks_compacted(line, history, common, anchor):
        return None
    steps = line.steps[: bisect_right(line.steps, common, key=attrgetter("count"))]
    if steps:
        last = steps[-1]
        if last.count >= anchor or not (history.turns[last.count].role == "assistant" or last.pinned):
            return Match(line, common, steps[:-1], last)
    return Match(line, common, steps)


def _looks_compacted(line: Line, history: History, common: int, anchor: int) -> bool:
    """A shorter history that is no rewind: little of it is kept, and it has replies that we never saw there."""
    if not common < anchor < len(line.keys):
        return False
    kept, new = ({turn.role for turn in turns} for turns in (history.turns[:common], history.turns[common:anchor]))
    return "assistant" not in kept or ("assistant" in new and common * 2 < len(line.keys))


def continuation(lines: Sequence[Line], handle: str, *, open_ended: bool, needs_record: bool) -> Match | None:
    """The steps that a server holds under this id, or None if it follows no request that we know of.

    An `open_ended` id names a conversation, which also holds any later request that got through.
    """
    wanted = short_digest(handle)
    for line in reversed(lines):
        for index in range(len(line.steps), 0, -1):
            if (receipt := line.steps[index - 1].receipt).recorded and wanted in receipt.handles:
                return Match(line, len(line.keys), line.steps[:index], unsure=line.steps[index:] if open_ended else ())

    def could_be_it(receipt: Receipt) -> bool:
        return receipt.held and not receipt.recorded and (wanted in receipt.handles or not open_ended)

    # It may be the reply to any unrecorded request. The newest is assumed, and what the others differ in is doubted.
    possible = [line for line in lines if any(could_be_it(step.receipt) for step in line.steps)]
    if not possible or needs_record:  # shared state may lack requests that other workers sent
        return None
    line = possible[-1]
    differing = [fact for other in possible for fact in sorted({*other.head.facts} ^ {*line.head.facts})]
    heads = Step(0, 0, note=tuple(Change("replaced", fact) for fact in differing if fact.labelled))
    return Match(line, len(line.keys), line.steps, unsure=(heads, *(step for each in possible for step in each.steps)))


def remembered(lines: Iterable[Line], new: Line, replaced: Line | None) -> list[Line]:
    """The lines to keep, the newest last. Side calls, however many, never push out the longest."""
    kept = [line for line in lines if line is not replaced]
    if len(kept) >= MOST_LINES:
        longest = max(reversed(kept), key=lambda line: len(line.steps))
        kept.remove(next(line for line in kept if line is not longest))
    return [*kept, new]
