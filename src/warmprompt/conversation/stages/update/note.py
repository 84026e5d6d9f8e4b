"""Keep the old head, and tell the model of each change in a note."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....assembly.passages import Passage
from ....assembly.split import lines_of
from ....events import Event
from ....habits.habit import Arrangement
from ....habits.lines import text_digest
from ....wire.history_modes import InThread
from ...content.division import Division, divide
from ...content.head import Head, is_callers
from ...content.notes import Change, applied, changes
from ...setup import Setup
from ..evaluate import SectionValues
from ..match.result import Match
from ..observe import Observation
from ..parse import ParsedRequest
from .placement import placed
from .policy import by_delivery, policy_for, unhonoured
from .reasons import excess_of_notes, reason_to_rebuild
from .result import Rebuild, Update
from .tools import tools_under_old_head

_PILING_UP = (
    "The server holds this history, and superseded text has grown to a tenth of it. Send the whole history once, "
    "without its id, to be rid of that."
)


def plan_update(
    request: ParsedRequest, match: Match, values: SectionValues, observed: Observation, setup: Setup
) -> Update | Rebuild:
    """Plan a note that brings the model up to date under the old head, or say why that will not do."""
    assert match.branch
    head, visible = match.branch.head, match.visible
    policy = policy_for(request, match, observed, setup)
    division = divide(request.system, head.moved)
    sends_instructions = _has_other_instructions(request, match, division)
    callers = [] if sends_instructions else _callers_passages(request, match, division)
    passages = [*callers, *values.passages]
    lasting, latest = by_delivery(passages, visible, division, policy, observed, setup, match=match)
    note = changes(visible, lasting)
    tools, tool_events = tools_under_old_head(request, match, observed, setup)
    if not request.parts.repeats:
        reason = reason_to_rebuild(request, match, note, lasting, policy, observed)
        if latest and not head.explains:
            reason = "only the head can explain latest-only text"
        if request.is_inline and not reason:
            reason = "the tools changed" if tool_events else excess_of_notes(request, match, note, passages)
        if reason:
            return Rebuild(reason)
    was_held = not request.is_inline and head.is_held and not any(each.hides_earlier for each in match.sent)
    update = Update(
        head=head,
        arrangement=_arrangement_of(head, latest, observed),
        keeps_head=True,
        head_is_held=was_held or isinstance(request.mode, InThread),
        sends_instructions=sends_instructions,
        earlier=match.sent,
        note=note,
        latest=latest,
        visible=applied(visible, note) if note else visible,
        tools=tools,
        events=(*tool_events, *unhonoured(note), *_piling_up(request, match, note)),
    )
    return placed(update, request, match, visible)


def _has_other_instructions(request: ParsedRequest, match: Match, division: Division) -> bool:
    """Whether a server holds `instructions` that were for an earlier request.

    They are then withdrawn, and this request has its own in that field, since notes of them would pile up for good.
    """
    assert match.branch
    if request.is_inline or isinstance(request.mode, InThread) or not match.branch.head.is_held:
        return False
    if any(each.hides_earlier for each in match.sent):  # the whole head then goes in that field
        return False
    in_field = [not request.wire.is_among_messages(each.payload) for each in request.system.messages]
    if not all(in_field) or not (in_field or match.branch.head.holds_instructions):
        return False
    held = [passage for passage in match.visible.values() if is_callers(passage)]
    return _sorted_lines(held) != _sorted_lines([*division.staying, *division.moved])


def _callers_passages(request: ParsedRequest, match: Match, division: Division) -> Sequence[Passage]:
    """The pieces of the caller's own system prompt, as the model should now know them."""
    assert match.branch
    head = match.branch.head
    is_on_server = not request.is_inline and (isinstance(request.mode, InThread) or head.is_held)
    if is_on_server and not request.system.blocks:  # the caller counts on the server for it
        return list(filter(is_callers, replace(match, unsure=()).visible.values()))
    if head.shape is None:  # a migrated head, whose pieces may have been divided otherwise
        visible = list(filter(is_callers, match.visible.values()))
        if _sorted_lines(visible) == _sorted_lines(division.staying):
            return visible
    return [*division.staying, *division.moved]


def _piling_up(request: ParsedRequest, match: Match, note: Sequence[Change]) -> list[Event]:
    """A server keeps every note, and only the application can make it forget."""
    if request.is_inline or not note or len(match.sent) < 2:
        return []
    noted = sum(each.note_tokens for each in match.sent)
    if noted <= match.sent[-1].receipt.tokens / 10 + 400:
        return []
    return [Event("delivery", _PILING_UP)]


def _sorted_lines(passages: Sequence[Passage]) -> list[str]:
    return sorted(lines_of("\n".join(passage.text for passage in passages)))


def _arrangement_of(head: Head, latest: Sequence[Change], observed: Observation) -> Arrangement:
    return Arrangement(
        moved=head.moved,
        latest=frozenset(text_digest(change.passage.section) for change in latest if not is_callers(change.passage)),
        cuts=observed.earlier.arrangement.cuts if observed.earlier else (),
        explains=head.explains,
        among_messages=head.among_messages,
    )
