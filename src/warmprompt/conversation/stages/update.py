"""Stage 4: decide what the model is told: a note after the old head, or a new head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from ...assembly.order import USER_TURN
from ...assembly.passages import Passage
from ...events import Event
from ...wire.history_modes import InConversation, InThread
from ..content.head import Head
from ..content.history import holds, lead_target
from ..content.notes import Change, applied, changes
from ..content.tools import ToolPlan, described_change, plan_tools
from ..setup import Setup
from ..state.branches import SentRequest
from .evaluate import SectionValues
from .match import Match
from .parse import ParsedRequest

_NOTES_SHARE = 0.1  # of the window


@dataclass(frozen=True, kw_only=True)
class Update:
    """What this request tells the model."""

    head: Head
    keeps_head: bool
    head_is_held: bool  #: The server has the head, so the request goes without.
    earlier: tuple[SentRequest, ...]  #: The requests whose notes stay.
    note: tuple[Change, ...]
    latest: tuple[Change, ...]  #: Text for this request only.
    visible: Mapping[str, Passage]  #: What the model knows after the note.
    tools: ToolPlan
    events: tuple[Event, ...]


@dataclass(frozen=True)
class Rebuild:
    """The old head cannot stay, or there is none."""

    reason: str | None


def reason_to_start_anew(request: ParsedRequest, match: Match, *, has_branches: bool) -> Rebuild | None:
    """Say whether the head is written anew, whatever the sections' values are."""
    if match.branch is None:
        return Rebuild("it continues no earlier request" if has_branches else None)
    if match.expired and request.is_inline and not _has_bound_thinking(request, match):
        return Rebuild("the cache had expired")
    return None


def plan_update(request: ParsedRequest, match: Match, values: SectionValues, setup: Setup) -> Update | Rebuild:
    """Plan a note that brings the model up to date under the old head, or say why that will not do."""
    assert match.branch
    visible, head = match.visible, match.branch.head
    lasting, latest = _by_delivery(request, setup, values.passages, visible)
    note = changes(visible, lasting)
    if request.is_inline and (reason := _reason_to_rebuild(request, match, values, note)):
        return Rebuild(reason)
    tools, tool_events = _tools(request, match)
    was_held = not request.is_inline and head.among_messages and not any(each.hides_earlier for each in match.sent)
    update = Update(
        head=head,
        keeps_head=True,
        head_is_held=was_held or isinstance(request.mode, InThread),
        earlier=match.sent,
        note=note,
        latest=latest,
        visible=applied(visible, note),
        tools=tools,
        events=(),
    )
    update = update if request.takes_note else _delayed(update, visible)
    return replace(update, events=(*update.events, *tool_events))


def plan_new_head(request: ParsedRequest, values: SectionValues, setup: Setup, rebuild: Rebuild) -> Update:
    """Plan a head with the current values, and a note of those that it cannot hold."""
    lasting, latest = _by_delivery(request, setup, values.passages, {})
    at = lead_target(request.messages)
    has_lead = request.is_inline and at is not None and not holds(request.messages[at:], "compaction")
    first = tuple(passage for passage in lasting if has_lead or passage.zone != USER_TURN)
    # A conversation on a server may be empty, or hold notes of which we know nothing. Only a note serves both.
    may_be_empty = isinstance(request.mode, InConversation) and at is not None
    if may_be_empty:
        first = tuple(passage for passage in first if not _is_changeable(passage, setup))
    head = Head(
        passages=first,
        wording=request.profile.wording,
        explains_notes=bool(setup.definition.sections or first),
        among_messages=request.wire.holds_head(request.parts, request.profile),
    )
    visible = {passage.name: passage for passage in first}
    if not request.is_inline and not may_be_empty:
        # The server may hold notes of which we know nothing, and they would override the head.
        visible |= {passage.name: passage._replace(text="") for passage in first if passage.labelled}
        absent = (name for name, value in values.by_section.items() if value.content is None)
        visible |= {name: Passage(name, "", 3, labelled=True) for name in absent}
    if isinstance(request.mode, InThread):  # under a head that we do not know, so a note says everything
        visible = {name: passage for name, passage in visible.items() if not passage.text}
        head = replace(head, passages=tuple(visible.values()))
    note = changes(visible, lasting)
    update = Update(
        head=head,
        keeps_head=False,
        head_is_held=isinstance(request.mode, InThread),
        earlier=(),
        note=note,
        latest=latest,
        visible=applied(visible, note),
        tools=ToolPlan(request.toolset.texts),
        events=(Event("rebuild", f"The head was written anew, because {rebuild.reason}."),) if rebuild.reason else (),
    )
    return update if request.takes_note else _delayed(update, visible)


def _delayed(update: Update, visible: Mapping[str, Passage]) -> Update:
    names = [change.passage.name for change in (*update.note, *update.latest)]
    message = "Section {!r} waits until a note is legal: the turn is not over."
    delays = [Event("delayed", message.format(name), name) for name in names]
    return replace(update, note=(), latest=(), visible=visible, events=(*update.events, *delays))


def _by_delivery(
    request: ParsedRequest, setup: Setup, passages: Sequence[Passage], visible: Mapping[str, Passage]
) -> tuple[list[Passage], tuple[Change, ...]]:
    """The passages that stay in the prompt, and those that are sent on this request only."""
    profile = request.profile
    harmless = profile.notes_after_results and not (profile.binds_thinking or request.mode.stored)
    harmless &= profile.cache != "units" and (profile.markers or profile.cache != "exact")

    def is_latest(passage: Passage) -> bool:
        if not harmless or passage.name in visible:  # once a copy is in the prompt, only a lasting note outdates it
            return False
        if passage.delivery != "auto" or not profile.latest_up_to:
            return passage.delivery == "latest"
        return _is_changeable(passage, setup) and request.counter.text(passage.text) <= profile.latest_up_to

    latest = {passage.name: Change("latest", passage) for passage in passages if is_latest(passage)}
    return [passage for passage in passages if passage.name not in latest], tuple(latest.values())


def _is_changeable(passage: Passage, setup: Setup) -> bool:
    section = setup.definition.by_name.get(passage.section)
    return section is not None and section.effective_scope == "turn"


def _reason_to_rebuild(
    request: ParsedRequest, match: Match, values: SectionValues, note: Sequence[Change]
) -> str | None:
    for passage in values.passages:
        if not passage.trusted and match.visible.get(passage.name, passage).trusted:
            return f"section {passage.section!r} is no longer trusted"
    if not request.profile.notes_after_results:
        noted = [each.message_count for each in match.sent if each.note]
        if note:
            noted.append(request.reply_index)
        if any(holds(request.messages[count - 1 : count], "result") for count in noted):
            return "this model takes no note after a tool result"
    if not note:
        return None
    for change in note:
        if change.passage.delivery == "rewrite":
            return f"section {change.passage.section!r} changed and has delivery='rewrite'"
    tokens = sum(each.note_tokens for each in match.sent)
    return "notes took a tenth of the window" if tokens > request.profile.window * _NOTES_SHARE else None


def _has_bound_thinking(request: ParsedRequest, match: Match) -> bool:
    kept = request.messages[match.sent[-1].thinking_removed_until if match.sent else 0 :]
    return request.profile.binds_thinking and any(message.signature is not None for message in kept)


def _tools(request: ParsedRequest, match: Match) -> tuple[ToolPlan, list[Event]]:
    assert match.branch
    current, declared = request.toolset.texts, match.branch.tools
    if isinstance(request.mode, InThread):
        return ToolPlan(declared), []
    if current == declared and not any(each.tools for each in match.sent):
        return ToolPlan(current), []
    # A change counts only if the server surely got it, and no compaction has hidden it since.
    in_view = list(takewhile(lambda each: not each.hides_earlier, reversed(match.sent)))[::-1]
    earlier = [each.tools for each in in_view if each.tools and each not in match.unsure]
    can_say = request.takes_note and not any(each.tools for each in match.unsure)
    plan = plan_tools(request.wire, request.body, current, declared, earlier, request.profile, can_say=can_say)
    if plan.replaces_head and (difference := described_change(request.wire, declared, current)):
        return plan, [Event("tools", f"The tool list was replaced: {difference}.")]
    return plan, []
