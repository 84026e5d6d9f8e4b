"""A conversation's state in one process: the only place where requests and replies are remembered."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..cache.causes import Cause
from ..cache.simulate import Cache, measured_scale, predicted_usage
from ..errors import RequestError
from ..events import log_events
from ..plain import shallow_copy
from ..usage import Usage
from ..wire import wire_for
from ..wire.base import Pass, Reply
from ..wire.bodies import as_sent
from .learning import MOST_ENTRIES, add_reply, add_request, add_to_habits, add_to_receipt, correct_habit, newest
from .pipeline import lay_out
from .reports.as_written import AsWritten, serve_as_written, with_unchanged_start
from .reports.costs import miss_of
from .reports.log_record import is_whole, log_record
from .setup import Setup
from .stages.finish import Prepared
from .state.branches import Branch, with_branch
from .state.state import State, WorkCache

_MOST_IN_FLIGHT = 8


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
            state, work = shallow_copy(self.state), self.work
        return await lay_out(body, setup, state, work, now=now, can_wait=can_wait, head_only=head_only)

    def commit(self, prepared: Prepared, setup: Setup) -> PendingCall:
        """Remember a request as sent, and log its events."""
        with self.lock:
            already_logged = self.calls[-1].prepared.events if self.calls else ()
            add_request(self.state, prepared)
            self.work = prepared.work
            attempt = prepared.match.unanswered
            call = PendingCall(prepared, self.state, follows_failure=bool(attempt and not attempt.receipt.recorded))
            waiting = [each for each in self.calls if each.reply is None or each.reply.partial]
            self.calls = deque([*waiting, call], _MOST_IN_FLIGHT)
        add_to_habits(prepared, setup)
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
            add_reply(self.state, self._branch_of(call), call.prepared, reply)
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
                add_to_receipt(state, state.branches[-1], reply)
            if reply.usage:
                model = wire_for(setup.options.api).parse(request).model if request else state.model
                cost = reply.usage.base_tokens(setup.options.profile(model))
                state.ledger.book(model, setup.worker, reply.usage, costs=(0 if request else cost, cost))
                self._book_passes(reply.passes, model, setup)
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
        state.entries_as_written = newest(state.entries_as_written, written.entries, MOST_ENTRIES // 3)
        if call.sent_instead:
            cause = written.cause
        elif usage:
            cache = Cache(dict(state.entries))
            cache.calibrate(chain, outcome, usage, request.profile)
            state.entries = cache.entries
            correct_habit(prepared, usage, setup)
        state.scale = measured_scale(written.chain if call.sent_instead else chain, usage) or state.scale
        with habits.lock:
            habits.as_written.put_all(written.entries)
            habits.laid_out.put_all(
                {key: state.entries[key] for key in prepared.prediction.entries if key in state.entries}
            )
        # Both are modelled alike, so that the estimator's errors fall on both.
        laid_out = predicted_usage(chain, replace(outcome, hit_tokens=None), request.profile, state.scale)
        as_written = predicted_usage(written.chain, written.outcome, request.profile, state.scale)
        laid_out = with_unchanged_start(laid_out, prepared, as_written, state.scale)
        return Settlement(cause, as_written.base_tokens(request.profile), laid_out.base_tokens(request.profile))

    def _book(self, call: PendingCall, reply: Reply, setup: Setup) -> None:
        ledger, earlier, usage = self.state.ledger, call.reply, reply.usage
        if usage is None:
            return
        model, costs, new_passes = call.prepared.request.parts.model, (0.0, 0.0), reply.passes
        # A reply with another id answers a keep-alive, or the same request sent again.
        if earlier and earlier.usage and (reply.id in (None, earlier.id) or earlier.id is None):
            ledger.book(model, setup.worker, earlier.usage, undo=True)
            usage = earlier.usage.updated(usage)
            new_passes = reply.passes[len(earlier.passes) :]
            reply = replace(reply, id=earlier.id, usage=usage, passes=earlier.passes + new_passes)
        elif not earlier and call.settlement:
            costs = call.settlement.as_written, call.settlement.laid_out
            if call.settlement.cause:
                ledger.misses[call.settlement.cause] += 1
        call.reply = reply
        ledger.book(model, setup.worker, usage, costs=costs)
        self._book_passes(new_passes, model, setup)

    def _book_passes(self, passes: Iterable[Pass], model: str, setup: Setup) -> None:
        """Count each as a call of its own, which costs the same with us and without."""
        for each in passes:
            name = each.model or model
            cost = each.usage.base_tokens(setup.options.profile(name))
            self.state.ledger.book(name, setup.worker, each.usage, costs=(cost, cost))


def _reply(response: Any, setup: Setup) -> Reply:
    if response is None or isinstance(response, str | bytes | int | list | Iterator | Awaitable):
        raise RequestError(f"record() takes a response or one chunk of a stream, not {type(response).__name__}.")
    try:
        return wire_for(setup.options.api).reply(response)
    except (AttributeError, TypeError) as error:
        raise RequestError(f"The response has not the shape that api={setup.options.api!r} gives ({error}).") from error
