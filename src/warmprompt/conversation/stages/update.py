"""Stage 5: decide what the model is told: a note after the old head, or a new head."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from math import prod
from operator import attrgetter

from ...assembly.order import USER_TURN
from ...assembly.passages import Passage
from ...assembly.split import lines_of
from ...events import Event
from ...habits.habit import Arrangement, Volatility
from ...habits.lines import Lines, text_digest
from ...section import CALLERS_SYSTEM
from ...wire.history_modes import InConversation, InThread
from ...wording import NoteRole
from ..content.arrangement import shared_cuts, spans_to_move
from ..content.delivery import LARGE, DeliveryPolicy, is_reordered
from ..content.division import Division, divide
from ..content.head import Head, is_callers, write_head
from ..content.history import holds, indexes_with, lead_target, reply_end
from ..content.notes import Change, applied, changes, joined
from ..content.thinking import signatures_in
from ..content.tools import ToolPlan, canonical, described_change, plan_tools
from ..setup import Setup
from ..state.branches import SentRequest
from ..state.state import State
from .evaluate import SectionValues
from .match import Match
from .observe import Observation
from .parse import ParsedRequest

_APPENDED_SHARE = 0.1  # of the window, for notes of sections that ask for `append`
#: Other notes may make a request longer by a tenth and 400 tokens. This leaves room for a wrong estimate.
_EXCESS_SHARE, _EXCESS_TOKENS = 0.09, 330
_HAS_CHANGED = 0.01  # the share of calls below which a change is forgotten


@dataclass(frozen=True, kw_only=True)
class Update:
    """What this request tells the model."""

    head: Head
    arrangement: Arrangement
    keeps_head: bool
    head_is_held: bool = False  #: The server has the head, so the request goes without.
    head_lines: Lines | None = None  #: Of the caller's part of a new head, for the habit to find shared text in.
    head_survival: float = 1.0  #: The chance that the next request has the same head.
    earlier: tuple[SentRequest, ...] = ()  #: The requests whose notes stay.
    note: tuple[Change, ...] = ()
    latest: tuple[Change, ...] = ()  #: Text for this request only.
    latest_after: int = 0  #: How many messages precede that.
    scoped: tuple[Change, ...] = ()  #: The same, in a message that the provider hides after one turn.
    visible: Mapping[str, Passage]  #: What the model knows after the note.
    tools: ToolPlan
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Rebuild:
    """The old head cannot stay, or there is none."""

    reason: str | None
    refreshes: bool = True  #: Snapshots are computed again.
    as_written: bool = False  #: Thinking that was made without us is bound to the caller's own prompt.


def reason_to_start_anew(request: ParsedRequest, match: Match, setup: Setup, state: State) -> Rebuild | None:
    """Say whether the head is written anew, whatever the sections' values are."""
    if match.branch and (request.parts.repeats or not request.is_inline):
        return None
    if not setup.definition.sections and request.system.is_laid_out:
        return Rebuild(None, as_written=True)
    if not setup.definition.sections and _has_foreign_thinking(request, match, setup, state):
        return Rebuild(
            "the history holds thinking that was made under the caller's own" if state.branches else None,
            as_written=True,
        )
    if match.branch is None or not match.is_continued:
        is_retry = match.unanswered is not None and setup.identity == "object"
        return Rebuild("it continues no earlier request" if state.branches else None, refreshes=not is_retry)
    if match.unanswered and match.unanswered.receipt.refused:
        return Rebuild("the last request was refused")
    if match.branch.head.shape not in (None, request.system.shape):
        return Rebuild("the system prompt has other parts")
    if _is_bound(request, match):
        return None
    if match.branch.digests.model != request.model_digest:
        return Rebuild("the model changed")
    return Rebuild("the cache had expired") if match.expired else None


def plan_update(
    request: ParsedRequest, match: Match, values: SectionValues, observed: Observation, setup: Setup
) -> Update | Rebuild:
    """Plan a note that brings the model up to date under the old head, or say why that will not do."""
    assert match.branch
    head, visible = match.branch.head, match.visible
    policy = _policy(request, match, observed, setup)
    division = divide(request.system, head.moved)
    passages = [*_callers_passages(request, match, division), *values.passages]
    lasting, latest = _by_delivery(passages, visible, division, policy, observed, setup)
    note = changes(visible, lasting)
    tools, tool_events = _tools(request, match, observed, setup)
    if not request.parts.repeats:
        reason = _reason_to_rebuild(request, match, note, lasting, policy, observed)
        if request.is_inline and not reason:
            reason = "the tools changed" if tool_events else _excess_of_notes(request, match, note, passages)
        if reason:
            return Rebuild(reason)
    was_held = not request.is_inline and head.is_held and not any(each.hides_earlier for each in match.sent)
    update = Update(
        head=head,
        arrangement=_arrangement_of(head, latest, observed),
        keeps_head=True,
        head_is_held=was_held or isinstance(request.mode, InThread),
        earlier=match.sent,
        note=note,
        latest=latest,
        visible=applied(visible, note) if note else visible,
        tools=tools,
        events=(*tool_events, *_unhonoured(note)),
    )
    return _placed(update, request, match, visible)


def plan_new_head(
    request: ParsedRequest, match: Match, values: SectionValues, observed: Observation, setup: Setup, rebuild: Rebuild
) -> Update:
    """Plan a head with the current values, and a note of those that it cannot hold."""
    policy = _policy(request, match, observed, setup)
    head, arrangement, latest = _new_head(request, values, observed, setup, policy, as_written=rebuild.as_written)
    division = divide(request.system, arrangement.moved)
    left_out = {change.passage.name for change in latest}
    lasting = [each for each in (*division.staying, *division.moved, *values.passages) if each.name not in left_out]
    visible = {passage.name: passage for passage in head.passages}
    is_unknown = not request.is_inline and not match.branch and bool(setup.definition.sections)
    if is_unknown and not _may_be_empty(request):
        # The server may hold notes of which we know nothing, and they would override the head.
        visible |= {passage.name: passage._replace(text="") for passage in head.passages if passage.labelled}
        absent = (name for name, value in values.by_section.items() if value.content is None)
        visible |= {name: Passage(name, "", zone=3, labelled=True) for name in absent}
    if isinstance(request.mode, InThread):  # under a head that we do not know, so a note says everything
        visible = {name: passage for name, passage in visible.items() if not passage.text}
        head = replace(
            head, passages=tuple(visible.values()), explains=None if setup.definition.sections else head.explains
        )
    tools, tool_events = _tools(request, match, observed, setup)
    is_same = match.branch is not None and match.branch.head == head and not any(each.lasting for each in match.sent)
    if not is_same or rebuild.as_written:
        tools = ToolPlan(
            request.toolset.texts if rebuild.as_written else _ordered_tools(request, match, observed, setup)
        )
    events = [*tool_events, *_unhonoured(Change("added", each) for each in lasting)]
    if rebuild.reason and not is_same:
        events.insert(0, Event("rebuild", f"The head was written anew, because {rebuild.reason}."))
    note = changes(visible, lasting)
    update = Update(
        head=match.branch.head if match.branch and is_same else head,
        arrangement=arrangement,
        keeps_head=is_same,
        head_is_held=isinstance(request.mode, InThread),
        head_lines=division.lines,
        head_survival=1.0 if policy.can_note else _survival(observed, arrangement),
        earlier=match.sent if is_same or not request.is_inline else (),
        note=note,
        latest=latest,
        visible=applied(visible, note),
        tools=tools,
        events=tuple(events),
    )
    return _placed(update, request, match, visible)


# The policy's view of a request


def _policy(request: ParsedRequest, match: Match, observed: Observation, setup: Setup) -> DeliveryPolicy:
    profile = request.profile
    # A server that is given a first request to keep may well be asked to continue it.
    will_be_held = not request.is_inline or (request.mode.stored and not request.turn_start)
    matches_whole_requests = profile.cache == "units" or (profile.cache == "exact" and not profile.markers)
    is_never_continued = observed.is_follow_up and not match.is_continued and not match.has_other_reply
    return DeliveryPolicy(
        profile=profile,
        counter=request.counter,
        can_note=setup.identity != "none" and not is_never_continued,
        can_be_latest=not (
            will_be_held or matches_whole_requests or (setup.identity == "none" and profile.binds_thinking)
        ),
        is_bound=_is_bound(request, match),
        history_tokens=max(observed.history_size, observed.habit.history_size) / 4,
    )


def _is_bound(request: ParsedRequest, match: Match) -> bool:
    """Whether the history replays thinking that a new head would spoil."""
    if not request.profile.binds_thinking:
        return False
    with_thinking = (request.messages[index] for index in reversed(indexes_with(request.messages, "has_thinking")))
    return any(match.omitted_thinking.isdisjoint(signatures_in(message)) for message in with_thinking)


def _has_foreign_thinking(request: ParsedRequest, match: Match, setup: Setup, state: State) -> bool:
    """Whether a reply that none of our requests got holds thinking, as after calls that went past warmprompt."""
    if not request.profile.binds_thinking or (setup.identity == "object" and state.branches):
        return False
    ours = reply_end(request.messages, match.answered[-1].message_count) if match.answered else 0
    signatures = (
        each for message in request.messages[ours:] if message.has_thinking for each in signatures_in(message)
    )
    return any(each not in state.bindings and each not in match.omitted_thinking for each in signatures)


def _callers_passages(request: ParsedRequest, match: Match, division: Division) -> Sequence[Passage]:
    assert match.branch
    if (
        not request.is_inline
        and not request.system.blocks
        and (isinstance(request.mode, InThread) or match.branch.head.is_held)
    ):
        # The caller counts on the server for its own system prompt.
        return [passage for passage in replace(match, unsure=()).visible.values() if is_callers(passage)]
    if match.branch.head.shape is None:  # a migrated head, whose pieces may have been divided otherwise
        visible = [passage for passage in match.visible.values() if is_callers(passage)]
        if sorted(lines_of("\n".join(each.text for each in visible))) == sorted(
            lines_of("\n".join(each.text for each in division.staying))
        ):
            return visible
    return [*division.staying, *division.moved]


def _by_delivery(
    passages: Sequence[Passage],
    visible: Mapping[str, Passage],
    division: Division,
    policy: DeliveryPolicy,
    observed: Observation,
    setup: Setup,
) -> tuple[list[Passage], tuple[Change, ...]]:
    """The passages that stay in the prompt, and those that are sent on this request only."""
    was_latest = observed.earlier.arrangement.latest if observed.earlier else frozenset()
    moved = (
        dict(zip((passage.name for passage in division.moved), division.ranges, strict=True)) if division.ranges else {}
    )

    def is_latest(passage: Passage) -> bool:
        if passage.name in moved:
            volatility = _volatility_of(moved[passage.name], observed)
            is_needed = not policy.can_note or bool(policy.profile.latest_up_to) or volatility is None
            return policy.can_be_latest and (
                is_needed or policy.is_latest(passage, volatility, is_turn=False, was_latest=True)
            )
        section, key = setup.definition.by_name.get(passage.section), text_digest(passage.section)
        if section is None:
            return False
        volatility = observed.habit.changing.get(key)
        return policy.is_latest(
            passage, volatility, is_turn=section.effective_scope == "turn", was_latest=key in was_latest
        )

    # Once a copy is in view, only a lasting note outdates it.
    latest = {each.name: each for each in passages if each.name not in visible and is_latest(each)}
    lasting = [passage for passage in passages if passage.name not in latest]
    return lasting, tuple(Change("latest", passage._replace(labelled=True)) for passage in latest.values())


def _volatility_of(lines: range, observed: Observation) -> Volatility | None:
    touching = (key for key, span in observed.spans.items() if span.start < lines.stop and lines.start < span.stop)
    return max(
        (observed.habit.changing[key] for key in touching if key in observed.habit.changing),
        key=lambda each: each.rate.chance(),
        default=None,
    )


# When a note will not do


def _reason_to_rebuild(
    request: ParsedRequest,
    match: Match,
    note: Sequence[Change],
    lasting: Sequence[Passage],
    policy: DeliveryPolicy,
    observed: Observation,
) -> str | None:
    assert match.branch
    head, visible, profile = match.branch.head, match.visible, request.profile
    if not request.is_inline:
        # A note cannot be taken back from a server, and a process that has lost its state would not know of it.
        has_notes = any(each.lasting for each in match.sent) or bool(match.unsure)
        is_free = head.is_as_written and not has_notes and not isinstance(request.mode, InThread)
        return "the server holds the history" if is_free and (note or head.shape != request.system.shape) else None
    for passage in lasting:
        if not passage.trusted and visible.get(passage.name, passage).trusted:
            return f"section {passage.section!r} is no longer trusted"
    if not profile.notes_after_results:
        noted = (each.message_count for each in match.sent if each.note)
        if any(holds(request.messages[count - 1 : count], "result") for count in noted):
            return "this model takes no note after a tool result"
    if _pieces_changed_places(head, lasting):
        return "the pieces of the system prompt changed places"
    in_user_turn = [change for change in note if not (profile.system_notes and change.passage.trusted)]
    if in_user_turn and not request.takes_user_text:
        return "a note in the user's role cannot follow a tool result on this model"
    earlier_in_user_turn = not profile.system_notes and any(each.lasting for each in match.sent)
    if (
        (in_user_turn or earlier_in_user_turn)
        and head.explains != "user"
        and not (profile.system_notes and head.explains)
    ):
        return "only the head can give authority to a note in a user turn"
    by_section = defaultdict[str, list[Change]](list)
    for change in note:
        by_section[change.passage.section].append(change)
    for section, own in by_section.items():
        if reason := _reason_of_section(own, request, match, lasting, policy, observed):
            return f"{'the system prompt' if section == CALLERS_SYSTEM else f'section {section!r}'} {reason}"
    return None


def _reason_of_section(
    own: Sequence[Change],
    request: ParsedRequest,
    match: Match,
    lasting: Sequence[Passage],
    policy: DeliveryPolicy,
    observed: Observation,
) -> str | None:
    assert match.branch
    section = own[0].passage.section
    old = {name: passage for name, passage in match.visible.items() if passage.section == section}
    new = {passage.name: passage for passage in lasting if passage.section == section}
    if own[0].passage.delivery == "auto":
        reordered = {
            name
            for name in (change.passage.name for change in own)
            if name in old and name in new and is_reordered(old[name], new[name])
        }
        if reordered and any(change.passage.name in reordered for each in match.sent for change in each.lasting):
            return "was reordered again"
    if section == CALLERS_SYSTEM:
        changed_now = (observed.habit.changing.get(key) for key in observed.spans)
        wanted = spans_to_move(request.system, observed.habit, observed.spans, policy)
        is_passing = any(each and each.rate.streak and each.span in wanted for each in changed_now)
    else:
        volatility = observed.habit.changing.get(text_digest(section))
        tokens = sum(request.counter.text(passage.text) for passage in new.values())
        is_passing = volatility is not None and policy.is_passing(tokens, volatility)
    return policy.reason_to_rebuild(own, old, new, is_passing=is_passing, by_line=section == CALLERS_SYSTEM)


def _pieces_changed_places(head: Head, lasting: Sequence[Passage]) -> bool:
    """A note can say what a piece holds, but not where it stands."""
    before, now = (
        [passage.name for passage in passages if is_callers(passage)] for passages in (head.passages, lasting)
    )
    if before == now:
        return False
    both = set(before) & set(now)
    return [name for name in before if name in both] != [name for name in now if name in both]


def _excess_of_notes(
    request: ParsedRequest, match: Match, note: Sequence[Change], passages: Sequence[Passage]
) -> str | None:
    """Whether superseded text would make the request too much longer than it would be with a fresh head."""
    assert match.branch
    head, count = match.branch.head, request.counter.text
    if not note and len(match.sent) == len(match.branch.sent) and not (match.sent and match.sent[-1].stays):
        return None
    if note and sum(map(attrgetter("appended_tokens"), match.sent)) > request.profile.window * _APPENDED_SHARE:
        return "notes took a tenth of the window"
    excess = sum(map(attrgetter("note_tokens"), match.sent))
    excess += sum(count(joined(each.latest, head.wording)) for each in match.sent if each.stays)
    excess += count(joined([change for change in note if change.passage.delivery != "append"], head.wording))
    current = {passage.name: passage.text for passage in passages if passage.delivery != "append"}
    written = {passage.name: passage.text for passage in head.passages if passage.delivery != "append"}
    shown = applied(match.visible, note)
    for name in (name for name in {*current, *written} if current.get(name) != written.get(name)):
        excess += count(written.get(name, "")) - (count(current.get(name, "")) if name in shown else 0)
    needed = (excess - _EXCESS_TOKENS) / _EXCESS_SHARE
    for passage in passages if needed > 0 else ():
        needed -= request.counter.remembered(passage.text)
    for block in (block for message in request.messages for block in message.blocks):
        if needed <= 0:
            return None
        needed -= request.counter.block(block, None)
    return "superseded text had grown to a tenth of the request" if needed > 0 else None


def _unhonoured(lasting: Iterable[Change]) -> list[Event]:
    sections = dict.fromkeys(change.passage.section for change in lasting if change.passage.delivery == "latest")
    message = (
        "Section {!r} asks for delivery='latest', but is appended: the server holds the history, the cache matches "
        "only whole requests, or thinking is bound to an earlier copy."
    )
    return [Event("delivery", message.format(section), section) for section in sections]


# A new head


def _new_head(
    request: ParsedRequest,
    values: SectionValues,
    observed: Observation,
    setup: Setup,
    policy: DeliveryPolicy,
    *,
    as_written: bool,
) -> tuple[Head, Arrangement, tuple[Change, ...]]:
    """The earlier request's arrangement if that gives the same head, since any other is a miss. Else a fresh one."""
    is_fixed = as_written or (setup.identity == "none" and request.profile.binds_thinking)
    earlier = observed.earlier
    if (
        earlier
        and not is_fixed
        and (policy.can_be_latest or not (earlier.arrangement.moved or earlier.arrangement.latest))
    ):
        arrangement = earlier.arrangement
        division = divide(request.system, arrangement.moved)
        is_latest = [text_digest(passage.section) in arrangement.latest for passage in values.passages]
        latest = [*division.moved, *(each for each, out in zip(values.passages, is_latest, strict=True) if out)]
        if max(arrangement.cuts, default=0) <= len(division.lines) and not _has_settled(division, observed):
            head = _head(request, values, setup, arrangement, latest)
            if head.digest == earlier.head_digest and head.explains in (None, _note_role(request)):
                return head, arrangement, tuple(Change("latest", each._replace(labelled=True)) for each in latest)
    moved = () if is_fixed else spans_to_move(request.system, observed.habit, observed.spans, policy)
    division = divide(request.system, moved)
    _, declared_latest = _by_delivery(values.passages, {}, division, policy, observed, setup)
    latest = [*division.moved, *(change.passage for change in declared_latest)]
    can_divide = request.profile.markers and not is_fixed and request.is_inline
    among_messages = _belongs_among_messages(request, observed, setup) and not is_fixed
    can_divide &= (
        among_messages
        or not request.wire.head_belongs_among_messages(request.profile)
        or all(request.wire.is_among_messages(each.payload) for each in request.system.messages)
    )
    arrangement = Arrangement(
        moved=moved,
        latest=frozenset(text_digest(change.passage.section) for change in declared_latest),
        cuts=shared_cuts(division, observed.habit, observed.spans) if can_divide else (),
        explains=_note_role(request)
        if _needs_preamble(request, observed, setup, policy, bool(latest)) and not as_written
        else None,
        among_messages=among_messages,
    )
    head = _head(request, values, setup, arrangement, latest)
    return head, arrangement, tuple(Change("latest", each._replace(labelled=True)) for each in latest)


def _head(
    request: ParsedRequest, values: SectionValues, setup: Setup, arrangement: Arrangement, latest: Sequence[Passage]
) -> Head:
    at = lead_target(request.messages)
    has_lead = request.is_inline and at is not None and not holds(request.messages[at:], "compaction")
    left_out = {passage.name for passage in latest}
    declared = [each for each in values.passages if each.name not in left_out and (has_lead or each.zone != USER_TURN)]
    if _may_be_empty(request):
        turn_sections = {section.name for section in setup.definition.sections if section.effective_scope == "turn"}
        declared = [passage for passage in declared if passage.section not in turn_sections]
    head = write_head(request.system, declared, arrangement, setup.definition, request.profile.wording)
    own = (request.wire.is_among_messages(message.payload) for message in request.system.messages[:1])
    return replace(head, is_held=True) if arrangement.among_messages or any(own) else head


def _may_be_empty(request: ParsedRequest) -> bool:
    """A conversation on a server may be empty, or hold notes of which we know nothing. Only a note serves both."""
    return isinstance(request.mode, InConversation) and lead_target(request.messages) is not None


def _has_settled(division: Division, observed: Observation) -> bool:
    """Whether large text that was moved has stopped changing, and is now only billed again and again."""
    for passage, lines in zip(division.moved, division.ranges, strict=True) if division.ranges else ():
        volatility = _volatility_of(lines, observed)
        if len(passage.text) > 4 * LARGE and volatility and volatility.rate.chance() < 0.25:
            return True
    return False


def _note_role(request: ParsedRequest) -> NoteRole:
    return "system" if request.profile.system_notes else "user"


def _needs_preamble(
    request: ParsedRequest, observed: Observation, setup: Setup, policy: DeliveryPolicy, has_latest: bool
) -> bool:
    if has_latest or (
        setup.definition.can_change
        and (setup.identity != "none" or any(not each.trusted for each in setup.definition.sections))
    ):
        return True
    expects_notes = policy.can_note and request.is_inline and not request.profile.latest_up_to
    has_changed = any(each.rate.chance() > _HAS_CHANGED for each in observed.habit.changing.values())
    return expects_notes and has_changed and not request.profile.system_notes  # a system message can explain itself


def _belongs_among_messages(request: ParsedRequest, observed: Observation, setup: Setup) -> bool:
    """The caller's own `instructions` become a message only if others share them, and no server would keep that."""
    if not request.is_inline or not request.wire.head_belongs_among_messages(request.profile):
        return False
    if setup.definition.sections:
        return True
    is_in_field = any(not request.wire.is_among_messages(each.payload) for each in request.system.messages)
    is_shared = observed.habit.first_calls.trials > 1 or not request.profile.caches_instructions
    return is_in_field and is_shared and not request.mode.stored


def _survival(observed: Observation, arrangement: Arrangement) -> float:
    in_head = (
        each
        for key, each in observed.habit.changing.items()
        if (key in observed.spans and each.span not in arrangement.moved)
        or (not each.span and key not in arrangement.latest)
    )
    return prod(1 - each.rate.chance() for each in in_head)


def _arrangement_of(head: Head, latest: Sequence[Change], observed: Observation) -> Arrangement:
    return Arrangement(
        moved=head.moved,
        latest=frozenset(text_digest(change.passage.section) for change in latest if not is_callers(change.passage)),
        cuts=observed.earlier.arrangement.cuts if observed.earlier else (),
        explains=head.explains,
        among_messages=head.among_messages,
    )


# Where it goes


def _placed(update: Update, request: ParsedRequest, match: Match, visible: Mapping[str, Passage]) -> Update:
    """Find a legal place for the note and the latest-only text, or have them wait."""
    profile, count = request.profile, request.reply_index
    in_user_turn = any(not (profile.system_notes and each.passage.trusted) for each in (*update.note, *update.latest))
    if request.takes_note and (request.takes_user_text or not in_user_turn):
        if not (profile.clear_at and profile.system_notes and request.is_inline):
            return replace(update, latest_after=count) if update.latest else update
        scoped = tuple(change for change in update.latest if change.passage.trusted)
        latest = tuple(change for change in update.latest if not change.passage.trusted)
        return replace(update, latest=latest, latest_after=count, scoped=scoped)
    attempt = match.unanswered if update.keeps_head else None
    if request.parts.repeats and attempt:
        kept = replace(
            update,
            note=attempt.note,
            latest=attempt.latest,
            latest_after=attempt.latest_after,
            scoped=attempt.scoped,
            tools=replace(update.tools, change=attempt.tools),
        )
    elif request.parts.repeats and update.earlier and not update.earlier[-1].stays:
        last = update.earlier[-1]
        kept = replace(update, note=(), latest=last.latest, latest_after=last.latest_after)
    else:
        place = _last_place_for_text(request)
        kept = replace(update, note=(), latest=update.latest if place else (), latest_after=place)
    sent = (*kept.note, *kept.latest, *kept.scoped)
    waiting = [change.passage.name for change in (*update.note, *update.latest) if change not in sent]
    message = "Section {!r} waits until a note is legal: the turn is not over."
    delays = [Event("delayed", message.format(name), name) for name in waiting]
    return replace(kept, visible=applied(visible, kept.note), events=(*update.events, *delays))


def _last_place_for_text(request: ParsedRequest) -> int:
    """The number of messages up to the last user turn that latest-only text can join, or 0."""
    messages = request.messages
    for count in range(request.reply_index - 1, 0, -1):
        if messages[count].role == "assistant" and messages[count - 1].role == "user":
            if holds(messages[count:], "compaction") or (
                request.profile.binds_thinking and indexes_with(messages[count:], "has_thinking")
            ):
                return 0
            if not holds(messages[count - 1 : count], "result") or (
                request.takes_user_text
                and request.profile.notes_after_results
                and not request.profile.user_turn_hides_reasoning
                and not request.wire.awaits_server([each.payload for each in messages[: count - 1]])
            ):
                return count
    return 0


# Tools


def _ordered_tools(request: ParsedRequest, match: Match, observed: Observation, setup: Setup) -> tuple[str, ...]:
    """Tools keep the caller's order, unless there are sections, or that order has been seen to vary."""
    toolset = request.toolset
    if match.branch and (match.branch.tools == toolset.texts or sorted(match.branch.tools) == sorted(toolset.texts)):
        return match.branch.tools
    if setup.identity == "none" and request.profile.binds_thinking:
        return toolset.texts
    if observed.habit.sorts_tools:
        return tuple(map(canonical, toolset.by_name))
    return toolset.by_name if setup.definition.sections else toolset.texts


def _tools(request: ParsedRequest, match: Match, observed: Observation, setup: Setup) -> tuple[ToolPlan, list[Event]]:
    """The tools under the old head, and an event if they take the place of that head's."""
    current = _ordered_tools(request, match, observed, setup)
    if match.branch is None:
        return ToolPlan(current), []
    declared = match.branch.tools
    if isinstance(request.mode, InThread):
        return ToolPlan(declared), []
    if current == declared and not any(map(attrgetter("tools"), match.sent)):
        return ToolPlan(current), []
    spelled = {canonical(text): text for text in declared}
    current = tuple(spelled.get(canonical(text), text) for text in current)
    # A change counts only if the server surely got it, and no compaction has hidden it since.
    in_view = list(takewhile(lambda each: not each.hides_earlier, reversed(match.sent)))[::-1]
    earlier = [each.tools for each in in_view if each.tools and each not in match.unsure]
    can_say = request.takes_note and not any(each.tools for each in match.unsure)
    plan = plan_tools(request.wire, request.body, current, declared, earlier, request.profile, can_say=can_say)
    if not match.is_continued and (plan.change or plan.allowed):  # the old list may be another user's
        plan = ToolPlan(current, replaces_head=True)
    if plan.replaces_head and (difference := described_change(request.wire, declared, current)):
        return plan, [Event("tools", f"The tool list was replaced: {difference}.")]
    return plan, []
