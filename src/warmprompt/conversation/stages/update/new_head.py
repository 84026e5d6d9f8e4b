"""Write a head from the current values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ....assembly.order import USER_TURN
from ....assembly.passages import Passage
from ....events import Event
from ....habits.habit import Arrangement
from ....habits.lines import text_digest
from ....wire.history_modes import InConversation, InThread
from ....wording import NoteRole
from ...content.arrangement import shared_cuts, spans_to_move
from ...content.delivery import LARGE, STILL_OFTEN, DeliveryPolicy
from ...content.division import Division, divide
from ...content.head import Head, write_head
from ...content.history import holds, lead_target
from ...content.notes import Change, applied, changes
from ...content.tools import ToolPlan
from ...setup import Setup
from ..evaluate import SectionValues
from ..match.result import Match
from ..observe import Observation
from ..parse import ParsedRequest
from .placement import placed
from .policy import as_latest, by_delivery, policy_for, unhonoured, volatility_of
from .result import Rebuild, Update
from .tools import ordered_tools, tools_under_old_head

_HAS_CHANGED = 0.01  # the share of calls below which a change is forgotten


def plan_new_head(
    request: ParsedRequest, match: Match, values: SectionValues, observed: Observation, setup: Setup, rebuild: Rebuild
) -> Update:
    """Plan a head with the current values, and a note of those that it cannot hold."""
    policy = policy_for(request, match, observed, setup)
    writer = _HeadWriter(request, values, observed, setup, policy, as_written=rebuild.as_written)
    head, arrangement, passing = writer.as_before() or writer.afresh()
    division = divide(request.system, arrangement.moved)
    left_out = {passage.name for passage in passing}
    lasting = [each for each in (*division.staying, *division.moved, *values.passages) if each.name not in left_out]
    visible = {passage.name: passage for passage in head.passages}
    if not (request.is_inline or match.branch or _may_be_empty_conversation(request)) and setup.definition.sections:
        visible |= _all_unknown(head, values)
    if isinstance(request.mode, InThread):  # under a head that we do not know, so a note says everything
        visible = {name: passage for name, passage in visible.items() if not passage.text}
        explains = None if setup.definition.sections else head.explains
        head = replace(head, passages=tuple(visible.values()), explains=explains)

    tools, events = tools_under_old_head(request, match, observed, setup)
    is_same = match.branch is not None and match.branch.head == head and not any(each.lasting for each in match.sent)
    if rebuild.as_written:
        tools = ToolPlan(request.toolset.texts)
    elif not is_same:
        tools = ToolPlan(ordered_tools(request, match, observed, setup))
    events += unhonoured(Change("added", each) for each in lasting)
    if rebuild.reason and not is_same:
        events.insert(0, Event("rebuild", f"The head was written anew, because {rebuild.reason}."))
    note = changes(visible, lasting)
    update = Update(
        head=match.branch.head if match.branch and is_same else head,
        arrangement=arrangement,
        keeps_head=is_same,
        head_is_held=isinstance(request.mode, InThread),
        head_lines=division.lines,
        head_survival=1.0 if policy.can_note else _head_survival(observed, arrangement),
        earlier=match.sent if is_same or not request.is_inline else (),
        note=note,
        latest=as_latest(passing),
        visible=applied(visible, note),
        tools=tools,
        events=tuple(events),
    )
    return placed(update, request, match, visible)


class _Written(NamedTuple):
    """A new head, and how it was arranged."""

    head: Head
    arrangement: Arrangement
    passing: Sequence[Passage]  #: What the head leaves out, to be sent as latest-only text.


@dataclass(frozen=True)
class _HeadWriter:
    """Writes the head of one request."""

    request: ParsedRequest
    values: SectionValues
    observed: Observation
    setup: Setup
    policy: DeliveryPolicy
    as_written: bool

    def as_before(self) -> _Written | None:
        """The earlier request's arrangement, if that gives the same head. Any other would be a miss."""
        earlier = self.observed.earlier
        if earlier is None:
            return None
        arrangement = earlier.arrangement
        leaves_text_out = bool(arrangement.moved or arrangement.latest)
        is_allowed = not self._must_stay_as_written and (self.policy.can_be_latest or not leaves_text_out)
        if not (is_allowed or self.request.parts.repeats):
            return None
        division = divide(self.request.system, arrangement.moved)
        if max(arrangement.cuts, default=0) > len(division.lines) or self._has_settled(division):
            return None
        declared = [each for each in self.values.passages if text_digest(each.section) in arrangement.latest]
        written = self._written(arrangement, [*division.moved, *declared])
        is_same = written.head.digest == earlier.head_digest and written.head.explains in (None, self._note_role)
        return written if is_same else None

    def afresh(self) -> _Written:
        """The arrangement that the prompt's habit calls for."""
        system, observed = self.request.system, self.observed
        moved = () if self._must_stay_as_written else spans_to_move(system, observed.habit, observed.spans, self.policy)
        division = divide(system, moved)
        _, latest = by_delivery(self.values.passages, {}, division, self.policy, observed, self.setup)
        declared = [change.passage for change in latest]
        among_messages = self._belongs_among_messages()
        arrangement = Arrangement(
            moved=moved,
            latest=frozenset(text_digest(passage.section) for passage in declared),
            cuts=shared_cuts(division, observed.habit, observed.spans) if self._can_divide(among_messages) else (),
            explains=self._note_role if self._needs_preamble(leaves_text_out=bool(moved or declared)) else None,
            among_messages=among_messages,
        )
        return self._written(arrangement, [*division.moved, *declared])

    @property
    def _must_stay_as_written(self) -> bool:
        """Whether the caller's prompt must stay as it is. With no id, nothing remembers what thinking is bound to."""
        return self.as_written or (self.setup.identity == "none" and self.request.profile.binds_thinking)

    @property
    def _note_role(self) -> NoteRole:
        return "system" if self.request.profile.system_notes else "user"

    def _written(self, arrangement: Arrangement, passing: Sequence[Passage]) -> _Written:
        request, definition = self.request, self.setup.definition
        left_out = {passage.name for passage in passing}
        declared = [each for each in self.values.passages if each.name not in left_out]
        at = lead_target(request.messages)
        if not request.is_inline or at is None or holds(request.messages[at:], "compaction"):
            declared = [passage for passage in declared if passage.zone != USER_TURN]  # no first turn shows them
        if _may_be_empty_conversation(request):
            turn_sections = {section.name for section in definition.sections if section.effective_scope == "turn"}
            declared = [passage for passage in declared if passage.section not in turn_sections]
        head = write_head(request.system, declared, arrangement, definition, request.profile.wording)
        own = request.system.messages[:1]
        if arrangement.among_messages or any(request.wire.is_among_messages(each.payload) for each in own):
            head = replace(head, is_held=True, holds_instructions=arrangement.among_messages and self._is_in_a_field())
        return _Written(head, arrangement, passing)

    def _has_settled(self, division: Division) -> bool:
        """Whether large text that was moved is now only billed again and again: it has stopped changing, or recurs."""
        for passage, lines in zip(division.moved, division.ranges, strict=True):
            volatility = volatility_of(lines, self.observed)
            if len(passage.text) <= 4 * LARGE or volatility is None:
                continue
            if volatility.rate.chance() < STILL_OFTEN:
                return True
            if self.policy.alternates and not self.policy.belongs_out_of_head(len(passage.text) // 4, volatility):
                return True
        return False

    def _needs_preamble(self, *, leaves_text_out: bool) -> bool:
        """Whether the head must explain our tags: because one is sent now, or because a note is to be expected."""
        request, definition = self.request, self.setup.definition
        if self.as_written:
            return False
        has_untrusted = any(not section.trusted for section in definition.sections)
        if leaves_text_out or (definition.can_change and (self.setup.identity != "none" or has_untrusted)):
            return True
        # A system message can explain itself, unless the head quotes a tag, which must then be escaped.
        if request.profile.system_notes and not request.profile.wording.has_tag(request.system.text):
            return False
        expects_notes = self.policy.can_note and request.is_inline and request.profile.follows_notes
        changing = self.observed.habit.changing.values()
        return expects_notes and any(each.rate.chance() > _HAS_CHANGED for each in changing)

    def _belongs_among_messages(self) -> bool:
        """Whether the head goes in a message, where it can take a marker, rather than in `instructions`.

        The caller's own `instructions` are moved only if others share them, and no server would keep the message.
        """
        request = self.request
        if (
            self._must_stay_as_written
            or not request.is_inline
            or not request.wire.head_belongs_among_messages(request.profile)
        ):
            return False
        if self.setup.definition.sections:
            return True
        is_shared = self.observed.habit.first_calls.trials > 1 or not request.profile.caches_instructions
        return self._is_in_a_field() and is_shared and not request.mode.stored

    def _can_divide(self, among_messages: bool) -> bool:
        """Whether a marker can follow a part of the caller's prompt. OpenAI's `instructions` takes none."""
        request = self.request
        if self._must_stay_as_written or not (request.profile.markers and request.is_inline):
            return False
        takes_no_marker = request.wire.head_belongs_among_messages(request.profile) and self._is_in_a_field()
        return among_messages or not takes_no_marker

    def _is_in_a_field(self) -> bool:
        """Whether any of the caller's system prompt is outside the messages, as `instructions` is."""
        return not all(self.request.wire.is_among_messages(each.payload) for each in self.request.system.messages)


def _may_be_empty_conversation(request: ParsedRequest) -> bool:
    """Whether a server's conversation may be empty, or else hold notes unknown to us. Only a note serves both."""
    return isinstance(request.mode, InConversation) and lead_target(request.messages) is not None


def _all_unknown(head: Head, values: SectionValues) -> dict[str, Passage]:
    """Mark every section as unknown, so that a note restates it: a server may hold notes that override the head."""
    doubted = {passage.name: passage._replace(text="") for passage in head.passages if passage.labelled}
    absent = (name for name, value in values.by_section.items() if value.content is None)
    return doubted | {name: Passage(name, "", zone=3, labelled=True) for name in absent}


def _head_survival(observed: Observation, arrangement: Arrangement) -> float:
    """The chance that the conversation sends this head again."""
    chance = 1.0
    for key, volatility in observed.habit.changing.items():
        if volatility.span:
            is_in_head = key in observed.spans and volatility.span not in arrangement.moved
        else:
            is_in_head = key not in arrangement.latest
        if is_in_head:
            chance *= 1 - volatility.rate.chance()
    return chance + (1 - chance) * observed.habit.own_prompts.chance()
