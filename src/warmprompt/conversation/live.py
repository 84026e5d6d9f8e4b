"""A conversation's state in one process: the only place where requests and replies are remembered."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from ..cache.causes import SHORTFALL, Cause
from ..cache.simulate import Cache, measured_scale, predicted_usage
from ..errors import RequestError
from ..events import log_events
from ..habits.habit import Habit, Trace
from ..habits.pauses import discounted
from ..habits.rate import QUICK
from ..plain import fold, short_digest
from ..usage import Usage
from ..wire import wire_for
from ..wire.base import Reply
from ..wire.bodies import as_sent
from .content.arrangement import learn_head
from .content.history import fingerprints
from .content.thinking import Binding, Summary
from .pipeline import lay_out
from .reports.as_written import AsWritten, serve_as_written
from .reports.costs import charge_sections, miss_of
from .reports.log_record import is_whole, log_record
from .setup import Setup
from .stages.finish import Prepared
from .state.branches import PREFIX_OF_BRANCH, Branch, with_branch
from .state.state import State, WorkCache

Value = TypeVar("Value")
_MOST_IN_FLIGHT = 8
_MOST_TRACES, _MOST_ENTRIES, _MOST_SUMMARIES, _MOST_BINDINGS = 4, 32, 8, 4096
_SPARE_MESSAGES = 256  # whose order of keys is remembered, beyond twice the history


class Settlement(NamedTuple):
    """What the response to a call has shown. Costs are modelled, in base tokens."""

    cause: Cause | None
    as_written: float
    laid_out: float


@dataclass(eq=False)
class PendingCall:
    """A committed request, and as much of its reply as has been recorded."""

    prepared: Prepared
    state: State  #: That it was committed to. Another worker's may have replaced it since.
    follows_failure: bool  #: An attempt before it had no reply, so what that stored is unknown.
    #: In shadow mode, the body that went out in its place. The usage is then that body's.
    sent_instead: Mapping[str, Any] | None = None
    reply: Reply | None = None
    settlement: Settlement | None = None
    is_logged: bool = False


class LiveState:
    """A `State`, with the work cache and the calls in flight that no dump holds."""

    def __init__(self, state: State | None = None) -> None:
        self.state, self.work = state or State(), WorkCache()
        self.as_written: AsWritten | None = None  #: Of the last call that was answered.
        self.calls: deque[PendingCall] = deque(maxlen=_MOST_IN_FLIGHT)
        self.lock = threading.RLock()

    async def lay_out(
        self, body: Mapping[str, Any], setup: Setup, *, now: float, can_wait: bool, head_only: bool = False
    ) -> Prepared:
        """Run the pipeline on the state as it is at this moment."""
        if not isinstance(now, int | float):
            raise RequestError(f"now={now!r} must be a number of seconds, such as time.time().")
        with self.lock:
            state, work = copy(self.state), self.work
        return await lay_out(body, setup, state, work, now=now, can_wait=can_wait, head_only=head_only)

    def commit(self, prepared: Prepared, setup: Setup) -> PendingCall:
        """Remember a request as sent, and log its events."""
        with self.lock:
            already_logged = self.calls[-1].prepared.events if self.calls else ()
            _add_request(self.state, prepared)
            self.work = prepared.work
            attempt = prepared.match.unanswered
            call = PendingCall(prepared, self.state, follows_failure=bool(attempt and not attempt.receipt.recorded))
            waiting = [each for each in self.calls if each.reply is None or each.reply.partial]
            self.calls = deque([*waiting, call], _MOST_IN_FLIGHT)
        _add_to_habits(prepared, setup)
        if prepared.events:
            log_events(event for event in prepared.events if event not in already_logged)
        return call

    def call_for(self, request: Mapping[str, Any] | None) -> PendingCall | None:
        """Find the call in flight that sent this request, even if it has been through JSON. None is the newest."""
        newest_first = list(reversed(self.calls))
        for call in newest_first:
            if request is None or call.prepared.body is request:
                return call
        if request is None or not newest_first:
            return None
        sent = as_sent(request)
        equal = [call for call in newest_first if as_sent(call.prepared.body) == sent]
        return min(equal, key=lambda call: call.reply is not None, default=None)

    def record(self, call: PendingCall, response: Any, setup: Setup) -> Usage | None:
        """Remember the response to a call, or one chunk of it."""
        reply = _reply(response, setup)
        with self.lock:
            _add_reply(self.state, self._branch_of(call), call.prepared, reply)
            is_first_usage = reply.usage is not None and call.reply is None
            # Without usage, a chunk of a stream waits for a later one that may have it.
            is_complete = is_first_usage or (reply.usage is None and (is_whole(response) or setup.identity != "object"))
            if is_complete:
                call.settlement = self._settle(call, reply.usage, setup)
            self._book(call, reply, setup)
            if setup.log and is_complete and not call.is_logged:
                call.is_logged = True
                setup.log(log_record(call.prepared, setup.options, reply, response, call.sent_instead))
        return reply.usage

    def record_refusal(self, call: PendingCall) -> None:
        """Remember that the provider refused a request, so that nothing of it is sent again."""
        with self.lock:
            self._branch_of(call).sent[-1].receipt.refused = True

    def record_other(self, response: Any, setup: Setup, request: Mapping[str, Any] | None) -> Usage | None:
        """Count the response to a keep-alive, a pre-warming, or a request from before the dump."""
        reply = _reply(response, setup)
        with self.lock:
            state = self.state
            if request is None and state.branches:
                _add_to_receipt(state, state.branches[-1], reply)
            if reply.usage:
                model = wire_for(setup.options.api).parse(request).model if request else state.model
                cost = reply.usage.base_tokens(setup.options.profile(model))
                state.ledger.book(model, setup.worker, reply.usage, costs=(0 if request else cost, cost))
        return reply.usage

    def touch(self, paths: Iterable[str]) -> None:
        """Add to the files that the agent has read or created."""
        with self.lock:
            self.state.touched = tuple(dict.fromkeys([*self.state.touched, *paths]))

    def _branch_of(self, call: PendingCall) -> Branch:
        """The remembered branch of a call. It is put back if another worker's state came without it."""
        own, state = call.prepared.branch, self.state
        if call.state is state:
            return own
        for branch in state.branches:
            if (branch.digests, branch.head, branch.keys, branch.sent) == (own.digests, own.head, own.keys, own.sent):
                return branch
        state.branches = with_branch(state.branches, own, None)
        return own

    def _settle(self, call: PendingCall, usage: Usage | None, setup: Setup) -> Settlement:
        """Correct the model of the cache by the usage, and model both costs."""
        prepared, state, habits = call.prepared, self.state, setup.habits
        request, chain, outcome = prepared.request, prepared.rendered.chain, prepared.prediction.outcome
        cause = prepared.prediction.cause if call.follows_failure or not usage else miss_of(prepared, usage)
        if not request.is_inline:  # too little of the request is here to model it
            cost = (usage or prepared.prediction.usage).base_tokens(request.profile)
            return Settlement(None if call.sent_instead else cause, cost, cost)
        written = serve_as_written(prepared, state.entries_as_written, habits.as_written, self.as_written)
        self.as_written = written
        state.entries_as_written = _newest(state.entries_as_written, written.entries, _MOST_ENTRIES // 4)
        if call.sent_instead:
            cause = written.cause
        elif usage:
            cache = Cache(dict(state.entries))
            cache.calibrate(chain, outcome, usage, request.profile)
            state.entries = cache.entries
            _correct_habit(prepared, usage, setup)
        state.scale = measured_scale(written.chain if call.sent_instead else chain, usage) or state.scale
        with habits.lock:
            habits.as_written.put_all(written.entries)
            habits.laid_out.put_all(
                {key: state.entries[key] for key in prepared.prediction.entries if key in state.entries}
            )
        # Both are modelled alike, so that the estimator's errors fall on both.
        laid_out = predicted_usage(chain, replace(outcome, hit_tokens=None), request.profile, state.scale)
        as_written = predicted_usage(written.chain, written.outcome, request.profile, state.scale)
        return Settlement(cause, as_written.base_tokens(request.profile), laid_out.base_tokens(request.profile))

    def _book(self, call: PendingCall, reply: Reply, setup: Setup) -> None:
        ledger, earlier, usage = self.state.ledger, call.reply, reply.usage
        if usage is None:
            return
        model, costs = call.prepared.request.parts.model, (0.0, 0.0)
        # A reply with another id answers a keep-alive, or the same request sent again.
        if earlier and earlier.usage and (reply.id in (None, earlier.id) or earlier.id is None):
            ledger.book(model, setup.worker, earlier.usage, undo=True)
            usage = earlier.usage.updated(usage)
            reply = replace(reply, id=earlier.id, usage=usage)
        elif not earlier and call.settlement:
            costs = call.settlement.as_written, call.settlement.laid_out
            if call.settlement.cause:
                ledger.misses[call.settlement.cause] += 1
        call.reply = reply
        ledger.book(model, setup.worker, usage, costs=costs)


def _add_request(state: State, prepared: Prepared) -> None:
    request, observed = prepared.request, prepared.observed
    charge_sections(state.ledger, prepared, state.branches[-1] if state.branches else None)
    state.branches = with_branch(state.branches, prepared.branch, prepared.replaces)
    others = (each for each in state.traces if each is not observed.earlier)
    state.traces = (*others, prepared.trace)[-_MOST_TRACES:]
    state.entries = _newest(state.entries, prepared.prediction.entries, _MOST_ENTRIES)
    state.model = request.parts.model
    if prepared.history.thinking.bindings:
        state.bindings = _newest(state.bindings, prepared.history.thinking.bindings, _MOST_BINDINGS)
    keys = state.keys
    keys.first_seen = request.gained_keys.first_seen
    keys.by_message.update(request.gained_keys.by_message)
    if len(keys.by_message) > 2 * max(len(branch.keys) for branch in state.branches) + _SPARE_MESSAGES:
        present = {message.digest % 2**32 for message in request.messages}
        newest = list(keys.by_message)[-_SPARE_MESSAGES // 2 :]
        keys.by_message = {key: orders for key, orders in keys.by_message.items() if key in present or key in newest}


def _add_to_habits(prepared: Prepared, setup: Setup) -> None:
    habits, habit, markers = setup.habits, copy(prepared.observed.habit), prepared.markers
    if prepared.observed.is_retry:
        if setup.identity == "none":
            habits.put_trace(prepared.trace)
        return
    if prepared.update.head_lines is not None and prepared.request.profile.markers:
        learn_head(habit, prepared.update.head_lines)
    if head := markers.sightings.get(markers.head_end or 0):
        if (times := round(sum(head[1:]))) == 0:
            habit.new_heads = habit.new_heads.tried(QUICK)
        elif times == 1:
            habit.new_heads = habit.new_heads.hit()
    with habits.lock:
        habits.learn(habit)
        habits.sightings.put_all(markers.sightings)
        if setup.identity == "none":
            habits.put_trace(prepared.trace)


def _add_reply(state: State, branch: Branch, prepared: Prepared, reply: Reply) -> None:
    _add_to_receipt(state, branch, reply)
    if reply.summary and prepared.request.messages:
        keys = prepared.request.history.keys
        summary = Summary(message_count=len(keys), history_key=keys[-1], prefix=branch.sent[-1].prefix)
        state.summaries = _newest(state.summaries, {short_digest(reply.summary): summary}, _MOST_SUMMARIES)
    _mark_answered(prepared.trace, reply)


def _add_to_receipt(state: State, branch: Branch, reply: Reply) -> None:
    sent = branch.sent[-1]
    sent.receipt.add(reply)
    signature = short_digest(reply.signatures[0]) if any(reply.signatures[:1]) else sent.last_thinking
    if signature != sent.last_thinking and reply.before_thinking is not None and sent.prefix != PREFIX_OF_BRANCH:
        binding = Binding(reduce(fold, reply.before_thinking, sent.prefix), sent.last_thinking)
        state.bindings = _newest(state.bindings, {signature: binding}, _MOST_BINDINGS)
    if state.traces and branch is state.branches[-1]:
        _mark_answered(state.traces[-1], reply)


def _mark_answered(trace: Trace, reply: Reply) -> None:
    trace.answered = True
    trace.replies = tuple(dict.fromkeys([*trace.replies, *fingerprints(reply.words, reply.call_ids)]))


def _correct_habit(prepared: Prepared, usage: Usage, setup: Setup) -> None:
    """Tell the habit where the cache did otherwise than its rules say."""
    observed, profile = prepared.observed, prepared.request.profile
    if not profile.markers or usage.read is None:
        return
    expected = prepared.prediction.usage
    is_unread = bool(expected.read and usage.written and not usage.read)
    if is_unread or (usage.read and observed.habit.unread):

        def count(habit: Habit) -> None:
            habit.unread = habit.unread + 1 if is_unread else 0

        setup.habits.amend(observed.habit.id, count)
    has_outlasted = prepared.prediction.cause == "expired" and usage.read > usage.total * SHORTFALL > (
        expected.read or 0
    )
    if has_outlasted and observed.earlier and profile.lifetimes[0].gone_after is None:
        pause = prepared.request.now - observed.earlier.time
        prepared.trace.pauses = discounted(prepared.trace.pauses, pause)
        setup.habits.amend(observed.habit.id, lambda habit: habit.discount_pause(pause))


def _newest(known: dict[int, Value], added: Mapping[int, Value], most: int) -> dict[int, Value]:
    """A new dict with these values last, since a request that is being laid out may be reading the old one."""
    merged = dict(known)
    for key, value in added.items():
        merged.pop(key, None)
        merged[key] = value
    return merged if len(merged) <= most else dict(list(merged.items())[-most:])


def _reply(response: Any, setup: Setup) -> Reply:
    if response is None or isinstance(response, str | bytes | int | list | Iterator | Awaitable):
        raise RequestError(f"record() takes a response or one chunk of a stream, not {type(response).__name__}.")
    try:
        return wire_for(setup.options.api).reply(response)
    except (AttributeError, TypeError) as error:
        raise RequestError(f"The response has not the shape that api={setup.options.api!r} gives ({error}).") from error
