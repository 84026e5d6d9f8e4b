"""Stage 4: compare the request with the one before it in its conversation, and add that to the prompt's habit."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

from ...habits.habit import APPENDED, FRONT, Edit, Habit, Trace, Volatility, with_prompt
from ...habits.lines import text_digest
from ...habits.pauses import with_pause
from ...habits.rate import QUICK, SLOW, STEADY
from ...plain import common_length, fold, shallow_copy
from ...section import Content
from ..content.delivery import is_mostly_replaced
from ..content.history import Message, fingerprints_at, opening_of, reply_end, reply_start, turn_start
from ..content.spans import first_rate, learn_spans, located_spans
from ..content.tools import canonical, plan_tools
from ..setup import Setup
from ..state.state import State
from .evaluate import SectionValues
from .match.result import Match
from .parse import ParsedRequest

_MOST_KEYS, _MOST_TURN_BLOCKS = 96, 32  # of a request, in its trace
_MOST_TURNS_BACK = 24
_MOST_SUMMED = 20_000  # characters of arguments; longer ones are compared by their length
_MOST_CHANGING = 24


@dataclass(frozen=True, kw_only=True)
class Observation:
    """A request in the light of its prompt's habit."""

    habit: Habit  #: With this request counted.
    trace: Trace  #: As far as it is known before the request is laid out.
    earlier: Trace | None  #: Of the request before it in its conversation, or of an attempt at the same one.
    is_retry: bool
    is_follow_up: bool
    spans: Mapping[int, range]  #: The lines of its system prompt that are known to change.
    history_size: int  #: In characters.


class _Link(NamedTuple):
    trace: Trace
    turn: int | None  #: Where the earlier request's newest turn stands in this history, if it was found there.
    is_sure: bool  #: Sure enough to take the differences of the two system prompts for changes.


def observe(request: ParsedRequest, match: Match, values: SectionValues, setup: Setup, state: State) -> Observation:
    """Learn from one request. The habits themselves change only when it is committed."""
    habit = request.habit
    find = _finder(setup, state)
    trace = _trace(request, values, habit, setup)
    same_turn = find(trace.link)
    if request.is_inline and (attempt := _attempt(request, same_turn, trace, setup)):
        return _repeated(request, attempt, trace, setup)
    link = _link(request, find, habit) if request.is_inline else None
    link = link or _last_of_conversation(request, state, habit, trace)
    if link and link.trace.habit != habit.id and (linked := setup.habits.get(link.trace.habit)):
        habit = shallow_copy(linked)
        habit.keys, trace.habit = request.habit.keys, linked.id
    trace.is_ambiguous = bool(same_turn and same_turn is not (link and link.trace) and same_turn.lines != trace.lines)
    spans = located_spans(habit, request.system)
    if link:
        trace.shared = _shared_messages(request, link.trace)
        trace.edit = FRONT if _replaces_tools(request, match, habit) else _edit(request, link, trace)
        pause = max(0, request.now - link.trace.time)
        # While other agents answered, the user did not pause.
        was_away = _turns_since(request, link) > 1
        trace.pauses = link.trace.pauses if was_away else with_pause(link.trace.pauses, pause)
        habit.count_follow_up(link.trace, trace.edit, pause)
        habit.sorts_arguments |= _arguments_drifted(request, link.trace)
        if link.is_sure:
            if request.system.blocks or request.is_inline:
                habit.changing, spans = learn_spans(habit, link.trace, request.system, spans)
            habit.changing = _with_section_changes(habit, link.trace, trace, match, values)
    elif match.is_continued:  # the state is from a release that left no traces
        trace.edit = APPENDED
    before = link.trace.prompts if link and link.is_sure else ()
    habit.count_prompt(trace.prompts[-1], before)
    trace.spans, trace.prompts = spans, with_prompt(before, trace.prompts[-1])
    size = sum(map(attrgetter("size"), request.messages))
    _count_call(habit, request, trace, size)
    earlier = link.trace if link else None
    return Observation(
        habit=habit,
        trace=trace,
        earlier=earlier,
        is_retry=False,
        is_follow_up=bool(link),
        spans=spans,
        history_size=size,
    )


def _finder(setup: Setup, state: State) -> Callable[[int], Trace | None]:
    """A call with no id may continue any other such call. One with an id continues only its own conversation."""
    if setup.identity == "none":
        return setup.habits.traces.get
    return {link: trace for trace in state.traces for link in (trace.reply_link, trace.link)}.get


def _trace(request: ParsedRequest, values: SectionValues, habit: Habit, setup: Setup) -> Trace:
    messages, count, start = request.messages, request.reply_index, request.turn_start
    turn = [block.digest % 2**32 for message in messages[start:count] for block in message.blocks]
    reply_link, link = _links(messages, start, habit)
    if not request.is_inline:
        reply_link, link = 0, fold(link, text_digest(request.parts.continues or ""))
    sections = {text_digest(name): _digest(value.content) for name, value in values.by_section.items()}
    settings = map(attrgetter("digest"), request.settings)
    return Trace(
        habit=habit.id,
        time=round(request.now, 3),
        message_count=count,
        keys=array("I", request.history.keys[max(0, count - _MOST_KEYS) : count]),
        turn_start=start,
        turn=array("I", turn[:_MOST_TURN_BLOCKS]),
        link=link,
        reply_link=reply_link,
        arguments=_arguments(messages, start),
        setting=reduce(fold, settings, _tools_digest(request, setup)),
        lines=request.system.digests,
        sections=sections,
        prompts=(crc32(array("I", sections.values()), crc32(request.system.digests)),),
    )


def _tools_digest(request: ParsedRequest, setup: Setup) -> int:
    """A digest that differs wherever a change of the tools loses the cache."""
    profile, (as_given, in_any_order) = request.profile, request.toolset.digests
    if setup.identity == "none":
        return as_given if profile.binds_thinking else in_any_order
    return 0 if profile.allowed_tools or profile.inline_tools else in_any_order  # they can come and go in place


def _links(messages: Sequence[Message], start: int, habit: Habit) -> tuple[int, int]:
    """The keys of the reply before a turn, or 0 if there is none, and of that reply and the turn's first block."""
    reply = fold(habit.link_key, opening_of(messages, start - 1))
    return reply if start else 0, fold(reply, opening_of(messages, start))


def _attempt(request: ParsedRequest, same_turn: Trace | None, trace: Trace, setup: Setup) -> Trace | None:
    """The earlier request that had the same history. A fallback repeats one that went to another model."""
    if same_turn and (same_turn.message_count, same_turn.keys[-1:]) == (trace.message_count, trace.keys[-1:]):
        return same_turn
    if request.parts.repeats and setup.identity == "none":
        return setup.habits.traces.get(trace.content_key)
    return None


def _repeated(request: ParsedRequest, attempt: Trace, trace: Trace, setup: Setup) -> Observation:
    """The same history again teaches nothing about conversations."""
    habit = shallow_copy(setup.habits.get(attempt.habit) or request.habit)
    trace.habit, trace.edit, trace.shared = habit.id, attempt.edit, attempt.shared
    trace.pauses, trace.prompts = attempt.pauses, with_prompt(attempt.prompts, trace.prompts[-1])
    trace.is_ambiguous = attempt.is_ambiguous or attempt.lines != trace.lines
    trace.spans = located_spans(habit, request.system)
    size = sum(map(attrgetter("size"), request.messages))
    if attempt.answered:
        _count_call(habit, request, trace, size)
    else:
        trace.time = attempt.time
    return Observation(
        habit=habit,
        trace=trace,
        earlier=attempt,
        is_retry=not attempt.answered,
        is_follow_up=False,
        spans=trace.spans,
        history_size=size,
    )


def _link(request: ParsedRequest, find: Callable[[int], Trace | None], habit: Habit) -> _Link | None:
    """The newest request that this history goes on from: it has that one's newest turn, or the reply before that."""
    messages = request.messages
    for start, end in _earlier_turns(messages, request.turn_start):
        reply_link, link = _links(messages, start, habit)
        if (trace := find(link)) and trace.link == link:
            is_its_reply = not trace.replies or not fingerprints_at(messages, end).isdisjoint(trace.replies)
            return _Link(trace, start, not trace.is_ambiguous and (is_its_reply or trace.edit is not None))
        if reply_link and (trace := find(reply_link)):
            # The reply before a first call is an example, which every conversation has.
            return _Link(trace, start, not trace.is_ambiguous and trace.edit is not None)
    return None


def _earlier_turns(messages: Sequence[Message], end: int) -> Iterator[tuple[int, int]]:
    """The start and end of each user turn that has been answered, the newest first."""
    for _ in range(_MOST_TURNS_BACK):
        if not end:
            return
        turn_end = reply_start(messages, end)
        end = turn_start(messages, turn_end)
        yield end, turn_end


def _turns_since(request: ParsedRequest, link: _Link) -> int:
    """How many turns have been answered, from that of the earlier request on."""
    if link.turn is None:
        return 1
    starts = (start for start, _ in _earlier_turns(request.messages, request.turn_start))
    return 1 + sum(1 for _ in takewhile(lambda start: start != link.turn, starts))


def _last_of_conversation(request: ParsedRequest, state: State, habit: Habit, trace: Trace) -> _Link | None:
    """Under an id, a history with a reply in it follows the last request, however much of that it has dropped."""
    earlier = next((each for each in reversed(state.traces) if each.habit == habit.id), None)
    if earlier is None or not request.is_inline:
        return _Link(earlier, None, is_sure=True) if earlier else None
    is_sibling = earlier.reply_link == trace.reply_link and trace.message_count <= earlier.message_count
    if is_sibling and earlier.edit is not None:  # the user has edited the last message
        trace.edit = earlier.edit
    return None if is_sibling or not request.turn_start else _Link(earlier, None, is_sure=False)


def _shared_messages(request: ParsedRequest, earlier: Trace) -> int:
    first = earlier.message_count - len(earlier.keys)
    keys, known = request.history.keys, range(first, min(earlier.message_count, request.reply_index))
    if known and keys[known[-1]] == earlier.keys[known[-1] - first]:
        return known.stop
    shared = bisect_left(known, True, key=lambda index: keys[index] != earlier.keys[index - first])
    return first + shared if shared else 0


def _edit(request: ParsedRequest, link: _Link, trace: Trace) -> Edit:
    """How much of the earlier request this one does not repeat."""
    earlier, messages, shared = link.trace, request.messages, trace.shared
    if not request.is_inline:
        return APPENDED
    has_slid = link.turn is not None and link.turn < earlier.turn_start
    if trace.setting != earlier.setting or has_slid:
        return FRONT
    if shared == earlier.message_count:
        return APPENDED
    if shared >= earlier.turn_start:
        turn = [
            block.digest % 2**32
            for message in messages[earlier.turn_start :][: len(earlier.turn)]
            for block in message.blocks
        ]
        kept = common_length(turn, earlier.turn)
        if kept == len(earlier.turn):  # its last message has grown
            return APPENDED
        return Edit("blocks", len(earlier.turn) - kept) if kept else Edit("turns", 0)
    is_shorter = request.reply_index < earlier.turn_start
    if is_shorter and shared >= request.turn_start > 0:  # the user has gone back, which says nothing of the application
        return earlier.edit or APPENDED
    if shared == 0 or is_shorter:
        return FRONT
    replies, at = 0, shared
    while at < earlier.turn_start:
        end = reply_end(messages, at)
        replies, at = (replies + 1, end) if end > at else (replies, at + 1)
    return Edit("turns", replies)


def _replaces_tools(request: ParsedRequest, match: Match, habit: Habit) -> bool:
    """Whether the tools have changed in a way that this API cannot say in place."""
    if match.branch is None or not request.is_inline or habit.tools[1] == request.toolset.digests[1]:
        return False
    current, declared = (tuple(map(canonical, texts)) for texts in (request.toolset.texts, match.branch.tools))
    return plan_tools(request.wire, request.body, current, declared, (), request.profile, can_say=True).replaces_head


def _arguments(messages: Sequence[Message], end: int) -> tuple[int, int]:
    """Digests of the tool calls in the message before `end`: exact, and one that no order of their keys changes."""
    calls = [block for block in messages[end - 1].blocks if block.kind == "call"] if end else []
    if not calls:
        return 0, 0
    ids, text = "".join(call.ref for call in calls), "".join(call.text for call in calls)
    byte_sum = sum(text.encode("utf-8", "replace")) if len(text) <= _MOST_SUMMED else 0
    return text_digest(ids + text), text_digest(f"{ids} {len(text)} {byte_sum}")


def _arguments_drifted(request: ParsedRequest, earlier: Trace) -> bool:
    if not earlier.arguments[0] or earlier.turn_start > len(request.messages):
        return False
    exact, loose = _arguments(request.messages, earlier.turn_start)
    return loose == earlier.arguments[1] and exact != earlier.arguments[0]


def _with_section_changes(
    habit: Habit, earlier: Trace, trace: Trace, match: Match, values: SectionValues
) -> dict[int, Volatility]:
    changing = dict(habit.changing)
    for name, value in values.by_section.items():
        key = text_digest(name)
        has_changed = earlier.sections.get(key, trace.sections[key]) != trace.sections[key]
        if not has_changed and key not in changing:
            continue
        known = changing.pop(key, None) or Volatility(first_rate(habit), is_replaced_whole=False)
        before = match.branch.values.get(name) if match.branch and has_changed else None
        is_whole = (
            is_mostly_replaced(_text(before.content), _text(value.content)) if before else known.is_replaced_whole
        )
        changing[key] = Volatility(known.rate.tried(STEADY, hit=has_changed), None, is_whole)
    return dict(list(changing.items())[-_MOST_CHANGING:])


def _count_call(habit: Habit, request: ParsedRequest, trace: Trace, size: int) -> None:
    habit.calls += 1
    if habit.calls == 1:
        habit.began = trace.time
    if trace.edit is None:
        habit.first_calls = habit.first_calls.tried(QUICK)
    else:
        habit.later_calls = habit.later_calls.tried(SLOW)
    if not request.is_inline:
        return
    as_given, in_any_order = request.toolset.digests
    habit.sorts_tools |= in_any_order == habit.tools[1] and as_given != habit.tools[0]
    habit.tools, habit.lines = request.toolset.digests, request.system.digests
    habit.history_size = round(habit.history_size + (size - habit.history_size) / min(habit.calls, 20))


def _text(content: Content) -> str:
    return "\n".join(content.values()) if isinstance(content, Mapping) else content or ""


def _digest(content: Content) -> int:
    return _text_digest(_text(content))


_text_digest = lru_cache(maxsize=64)(text_digest)
