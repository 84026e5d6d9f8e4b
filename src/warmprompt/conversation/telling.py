"""Decide what the model is told on this request: a new head, or a note after the old one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from ..assembly.facts import Fact, Head
from ..assembly.order import USER_TURN
from ..cache.blocks import TokenCounter
from ..events import Event
from ..section import CALLERS_SYSTEM
from .budget import Budget
from .compose import lead_target
from .history import Turn
from .journal import Line, Match, Step, continuation, matches
from .notes import Change, applied, changes
from .reading import Reading, follows_result
from .recipe import Recipe
from .values import Evaluation, Known

_NOTES_SHARE = 0.1  # of the window
#: A caller's system prompt of which more than half, and this many characters, differ is another prompt altogether.
_ANOTHER_PROMPT = 1000


@dataclass(frozen=True)
class Current:
    """The sections' values now, fitted to the budget."""

    values: Mapping[str, Known]
    facts: Sequence[Fact]
    allowances: Mapping[str, int]
    events: Sequence[Event]


@dataclass(frozen=True)
class Telling:
    match: Match | None  #: The line that the request continues, even if its head is given up.
    head: Head
    steps: tuple[Step, ...]  #: The earlier requests whose notes stay.
    note: tuple[Change, ...]
    latest: tuple[Change, ...]
    told: Mapping[str, Fact]  #: What the model knows after the note.
    current: Current
    expired: bool = False
    events: list[Event] = field(default_factory=list)

    @property
    def keeps_head(self) -> bool:
        return self.match is not None and self.head is self.match.line.head


@dataclass(frozen=True)
class Teller:
    recipe: Recipe
    reading: Reading
    counter: TokenCounter
    evaluation: Evaluation
    needs_record: bool

    async def tell(self, lines: Sequence[Line], now: float) -> Telling:
        reading, related = self.reading, lines
        if reading.parts.continues:
            match = continuation(
                lines, reading.parts.continues, open_ended=reading.parts.open_ended, needs_record=self.needs_record
            )
            if match and not reading.parts.system:  # the caller counts on the server for its own system prompt
                self = replace(self, reading=replace(reading, system=_callers_system(match)))
        else:
            found = matches(lines, reading.history, reading.anchor, reading.toolset.texts)
            fitting = (match for match in found if not (self._has_another_prompt(match) or self._hides_lead(match)))
            match, related = next(fitting, None), [each.line for each in found]
        if match is None:
            current = await self._current(lines[-1] if lines else None, again=True)
            return self._rebuilt(None, current, "it continues no earlier request" if lines else None)
        match = self._past_compaction(match)
        ends = [line.gone_at for line in related if line.head == match.line.head]
        expired = all(end is not None and now >= end for end in ends)
        if expired and not reading.parts.continues and not self._has_bound_thinking(match):
            rebuilt = self._rebuilt(match, await self._current(match.line, again=True), "the cache had expired")
            return replace(rebuilt, expired=True)
        telling = self._noted(match, await self._current(match.line, again=False))
        if reason := self._reason_to_rebuild(telling):
            telling = self._rebuilt(match, await self._current(match.line, again=True), reason)
        return replace(self._where_legal(telling, match), expired=expired)

    async def _current(self, line: Line | None, *, again: bool) -> Current:
        values = await self.evaluation.values(line.values if line else {}, again=again)
        profile, share = self.reading.profile, self.recipe.budget
        limit = int(share * profile.window if share <= 1 else share)
        budget = Budget(limit, self.recipe.by_name, self.counter, profile.wording)
        return Current(
            values, *budget.fit(self.recipe.facts(values, self.reading.system), line.allowances if line else {})
        )

    def _noted(self, match: Match, current: Current) -> Telling:
        told = match.told
        lasting, latest = self._by_delivery(current.facts, told)
        note = changes(told, lasting)
        return Telling(match, match.line.head, match.steps, note, latest, applied(told, note), current)

    def _rebuilt(self, match: Match | None, current: Current, reason: str | None) -> Telling:
        reading = self.reading
        lasting, latest = self._by_delivery(current.facts, {})
        has_lead = self._has_place_for_lead()
        first = tuple(fact for fact in lasting if has_lead or fact.zone != USER_TURN)
        # A conversation on a server may be empty, or hold notes of which we know nothing. Only a note serves both.
        may_be_empty = reading.parts.open_ended and lead_target(reading.history.turns) is not None
        if may_be_empty:
            first = tuple(fact for fact in first if not self._is_changeable(fact))
        among_messages = reading.wire.holds_head(reading.parts, reading.profile)
        head = Head(first, reading.profile.wording, bool(self.recipe.sections or first), among_messages)
        told = {fact.name: fact for fact in first}
        if reading.parts.continues and not may_be_empty:
            # The server may hold notes of which we know nothing, and they would override the head.
            told |= {fact.name: fact._replace(text="") for fact in first if fact.labelled}
            absent = (name for name, known in current.values.items() if known.content is None)
            told |= {name: Fact(name, "", 3, labelled=True) for name in absent}
        if reading.parts.head_is_fixed:  # under a head that we do not know, so a note says everything
            told = {name: fact for name, fact in told.items() if not fact.text}
            head = replace(head, facts=tuple(told.values()))
        note = changes(told, lasting)
        events = [Event("rebuild", f"The head was written anew, because {reason}.")] if reason else []
        telling = Telling(match, head, (), note, latest, applied(told, note), current, events=events)
        return telling if reading.can_say else self._delayed(telling, told)

    def _where_legal(self, telling: Telling, match: Match) -> Telling:
        return telling if self.reading.can_say or not telling.keeps_head else self._delayed(telling, match.told)

    def _delayed(self, telling: Telling, told: Mapping[str, Fact]) -> Telling:
        names = [change.fact.name for change in (*telling.note, *telling.latest)]
        delays = [
            Event("delayed", f"Section {name!r} waits until a note is legal: the turn is not over.", name)
            for name in names
        ]
        return replace(telling, note=(), latest=(), told=told, events=telling.events + delays)

    def _by_delivery(self, facts: Sequence[Fact], told: Mapping[str, Fact]) -> tuple[list[Fact], tuple[Change, ...]]:
        """The facts that stay in the prompt, and those that are sent on this request only."""
        profile = self.reading.profile
        harmless = profile.notes_after_results and not (profile.binds_thinking or self.reading.parts.held)
        harmless &= profile.cache != "units" and (profile.markers or profile.cache != "exact")

        def is_latest(fact: Fact) -> bool:
            if not harmless or fact.name in told:  # once a copy is in the prompt, only a lasting note outdates it
                return False
            if fact.delivery != "auto" or not profile.latest_up_to:
                return fact.delivery == "latest"
            return self._is_changeable(fact) and self.counter.text(fact.text) <= profile.latest_up_to

        latest = {fact.name: Change("latest", fact) for fact in facts if is_latest(fact)}
        return [fact for fact in facts if fact.name not in latest], tuple(latest.values())

    def _is_changeable(self, fact: Fact) -> bool:
        section = self.recipe.by_name.get(fact.section)
        return section is not None and section.effective_scope == "turn"

    def _reason_to_rebuild(self, telling: Telling) -> str | None:
        if self.reading.parts.continues:  # what a server holds cannot be rewritten
            return None
        for fact in telling.current.facts:
            if not fact.trusted and telling.match and telling.match.told.get(fact.name, fact).trusted:
                return f"section {fact.section!r} is no longer trusted"
        if not self.reading.profile.notes_after_results:
            noted = [step.count for step in telling.steps if step.note] + [self.reading.anchor] * bool(telling.note)
            if any(follows_result(self.reading.history.turns, count) for count in noted):
                return "this model takes no note after a tool result"
        if not telling.note:
            return None
        for change in telling.note:
            if change.fact.delivery == "rewrite":
                return f"section {change.fact.section!r} changed and has delivery='rewrite'"
        tokens = sum(map(attrgetter("note_tokens"), telling.steps))
        return "notes took a tenth of the window" if tokens > self.reading.profile.window * _NOTES_SHARE else None

    def _has_place_for_lead(self) -> bool:
        """Whether the model would see text that opens the first user turn."""
        turns = self.reading.history.turns
        at = None if self.reading.parts.continues else lead_target(turns)
        return at is not None and not _has_compaction(turns[at:])

    def _hides_lead(self, match: Match) -> bool:
        """With no step in common, there is none to record that a compaction follows the head's first user turn."""
        return not match.steps and USER_TURN in match.line.head.zones and not self._has_place_for_lead()

    def _has_bound_thinking(self, match: Match) -> bool:
        kept = self.reading.history.turns[match.steps[-1].cut if match.steps else 0 :]
        return self.reading.profile.binds_thinking and any(turn.signature is not None for turn in kept)

    def _has_another_prompt(self, match: Match) -> bool:
        told = {name: fact for name, fact in match.told.items() if fact.section == CALLERS_SYSTEM}
        now = self.reading.system
        texts = {fact.text for fact in now}
        gone = sum(len(fact.text) for fact in told.values() if fact.text not in texts)
        if gone > _ANOTHER_PROMPT:
            gone = sum(
                sum(len(hunk.removed) for hunk in change.hunks)
                if change.kind == "edited"
                else len(told[change.fact.name].text)
                for change in changes(told, now)
                if change.kind != "added"
            )
        return gone > max(_ANOTHER_PROMPT, sum(len(fact.text) for fact in told.values()) / 2)

    def _past_compaction(self, match: Match) -> Match:
        """A compaction block in the newest reply hides every earlier note from the model."""
        if not match.steps or self.reading.parts.continues:
            return match
        last = match.steps[-1]
        compacted = _has_compaction(self.reading.history.turns[last.count :])
        if compacted == last.compacted == last.is_horizon:
            return match
        receipt = last.receipt
        if receipt.compacted and not compacted:  # the history goes on from another reply than the one recorded
            receipt = replace(receipt, compacted=False, handles=())
        return replace(match, steps=(*match.steps[:-1], replace(last, compacted=compacted, receipt=receipt)))


def _has_compaction(turns: Sequence[Turn]) -> bool:
    return any(block.kind == "compaction" for turn in turns for block in turn.blocks)


def _callers_system(match: Match) -> list[Fact]:
    return [fact for fact in replace(match, unsure=()).told.values() if fact.section == CALLERS_SYSTEM]
