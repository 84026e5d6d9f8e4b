"""What a committed request and its reply add to a conversation's state, and to the prompt's habit."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import TypeVar

from ..cache.causes import SHORTFALL
from ..habits.habit import APPENDED, FRONT, Habit, Trace
from ..habits.pauses import discounted
from ..plain import fold, short_digest
from ..usage import Usage
from ..wire.base import Reply
from .content.arrangement import learn_head
from .content.history import fingerprints
from .content.thinking import Summary, ThinkingBinding
from .reports.costs import charge_sections
from .setup import Setup
from .stages.finish import Prepared
from .state.branches import PREFIX_OF_BRANCH, Branch, SentRequest, with_branch
from .state.state import State

Value = TypeVar("Value")
MOST_ENTRIES = 24
_MOST_TRACES, _MOST_SUMMARIES, _MOST_BINDINGS = 4, 8, 4096
_SPARE_MESSAGES = 256  # whose order of keys is remembered, beyond twice the history


def add_request(state: State, prepared: Prepared) -> None:
    """Have a state remember a request as sent."""
    request, observed = prepared.request, prepared.observed
    charge_sections(state.ledger, prepared, state.branches[-1] if state.branches else None)
    state.branches = with_branch(state.branches, prepared.branch, prepared.replaces or _slid_past(state, prepared))
    # A request that departs from the earlier one may be a fork, and that one may yet be continued.
    is_fork = observed.is_follow_up and prepared.trace.edit != APPENDED
    others = (each for each in state.traces if is_fork or each is not observed.earlier)
    state.traces = (*others, prepared.trace)[-_MOST_TRACES:]
    state.entries = newest(state.entries, prepared.prediction.entries, MOST_ENTRIES)
    state.model = request.parts.model
    if prepared.history.thinking.bindings:
        state.bindings = newest(state.bindings, prepared.history.thinking.bindings, _MOST_BINDINGS)
    keys = state.keys
    keys.first_seen = request.gained_keys.first_seen
    keys.by_message.update(request.gained_keys.by_message)
    if len(keys.by_message) > 2 * max(len(branch.keys) for branch in state.branches) + _SPARE_MESSAGES:
        present = {message.digest % 2**32 for message in request.messages}
        last_seen = list(keys.by_message)[-_SPARE_MESSAGES // 2 :]
        keys.by_message = {key: orders for key, orders in keys.by_message.items() if key in present or key in last_seen}


def _slid_past(state: State, prepared: Prepared) -> Branch | None:
    """The branch of the earlier request, where the history loses its front on call after call."""
    earlier = prepared.observed.earlier
    if not (earlier and prepared.observed.is_follow_up and earlier.edit == prepared.trace.edit == FRONT):
        return None
    has_slid = prepared.trace.shared < earlier.turn_start
    ends_alike = (branch for branch in reversed(state.branches) if list(branch.keys[-1:]) == list(earlier.keys[-1:]))
    return next(ends_alike, None) if has_slid else None


def add_to_habits(prepared: Prepared, setup: Setup) -> None:
    """Let other conversations see what a request has taught."""
    habits, habit, markers = setup.habits, prepared.observed.habit, prepared.markers
    if prepared.observed.is_retry:
        if setup.identity == "none":
            habits.put_trace(prepared.trace)
        return
    if prepared.update.head_lines is not None and prepared.request.profile.markers:
        learn_head(habit, prepared.update.head_lines)
    for sighting in markers.sightings.values():
        habit.count_sighting(sighting)
    with habits.lock:
        habits.learn(habit)
        habits.sightings.put_all(markers.sightings)
        if setup.identity == "none":
            habits.put_trace(prepared.trace)


def add_reply(state: State, branch: Branch, prepared: Prepared, reply: Reply) -> None:
    """Have a state remember the reply to a request of this process."""
    add_to_receipt(state, branch, reply)
    if reply.summary and prepared.request.messages:
        keys = prepared.request.history.keys
        summary = Summary(message_count=len(keys), history_key=keys[-1], prefix=branch.sent[-1].prefix)
        state.summaries = newest(state.summaries, {short_digest(reply.summary): summary}, _MOST_SUMMARIES)
    _mark_answered(prepared.trace, reply)


def add_to_receipt(state: State, branch: Branch, reply: Reply) -> None:
    """Have a state remember the reply to a branch's last request, and what its thinking is bound to."""
    sent = branch.sent[-1]
    sent.receipt.add(reply)
    if bindings := _bindings_of(reply, sent):
        state.bindings = newest(state.bindings, bindings, _MOST_BINDINGS)
    if state.traces and branch is state.branches[-1]:
        _mark_answered(state.traces[-1], reply)


def _bindings_of(reply: Reply, sent: SentRequest) -> dict[int, ThinkingBinding]:
    """What each thinking block of a reply is bound to, so that an edit within the reply is noticed too."""
    bindings: dict[int, ThinkingBinding] = {}
    previous = sent.last_thinking
    for signature, before in zip(reply.signatures, reply.before_thinking, strict=False):
        if not signature or short_digest(signature) == previous or sent.prefix == PREFIX_OF_BRANCH:
            break
        binding = ThinkingBinding(reduce(fold, before, sent.prefix), previous)
        previous = short_digest(signature)
        bindings[previous] = binding
    return bindings


def _mark_answered(trace: Trace, reply: Reply) -> None:
    trace.answered = True
    trace.replies = tuple(dict.fromkeys([*trace.replies, *fingerprints(reply.words, reply.call_ids)]))


def correct_habit(prepared: Prepared, usage: Usage, setup: Setup) -> None:
    """Tell the habit where the cache did otherwise than its rules say."""
    observed, profile = prepared.observed, prepared.request.profile
    if not profile.markers or usage.read is None:
        return
    expected = prepared.prediction.usage
    if expected.read and usage.written and not usage.read:
        setup.habits.amend(observed.habit.id, Habit.count_unread)
    elif usage.read and observed.habit.unread:
        setup.habits.amend(observed.habit.id, Habit.count_read)
    was_mostly_read = usage.read > usage.total * SHORTFALL > (expected.read or 0)
    has_outlasted = prepared.prediction.cause == "expired" and was_mostly_read
    if has_outlasted and observed.earlier and profile.lifetimes[0].gone_after is None:
        pause = prepared.request.now - observed.earlier.time
        prepared.trace.pauses = discounted(prepared.trace.pauses, pause)
        setup.habits.amend(observed.habit.id, lambda habit: habit.discount_pause(pause))


def newest(known: dict[int, Value], added: Mapping[int, Value], most: int) -> dict[int, Value]:
    """A new dict with these values last, since a request that is being laid out may be reading the old one."""
    merged = dict(known)
    for key, value in added.items():
        merged.pop(key, None)
        merged[key] = value
    return merged if len(merged) <= most else dict(list(merged.items())[-most:])
