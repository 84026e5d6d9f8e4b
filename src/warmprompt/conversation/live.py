"""A conversation's state in one process: the only place where requests and replies are remembered."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from ..cache.simulate import Cache, measured_scale
from ..errors import RequestError
from ..events import log_events
from ..usage import Usage
from ..wire import wire_for
from ..wire.base import Reply
from ..wire.bodies import as_sent
from .pipeline import lay_out
from .reports.costs import charge_sections, miss_of
from .reports.log_record import is_whole, log_record
from .setup import Setup
from .stages.finish import Prepared
from .state.branches import Branch, with_branch
from .state.state import State, WorkCache

_MOST_IN_FLIGHT = 8


@dataclass(eq=False)
class PendingCall:
    """A committed request, and as much of its reply as has been recorded."""

    prepared: Prepared
    state: State  #: That it was committed to. Another worker's may have replaced it since.
    follows_failure: bool  #: An attempt before it had no reply, so what that stored is unknown.
    reply: Reply | None = None
    is_logged: bool = False


class LiveState:
    """A `State`, with the work cache and the calls in flight that no dump holds."""

    def __init__(self, state: State | None = None) -> None:
        self.state, self.work = state or State(), WorkCache()
        self.calls: deque[PendingCall] = deque(maxlen=_MOST_IN_FLIGHT)
        self.lock = threading.RLock()

    async def lay_out(
        self, body: Mapping[str, Any], setup: Setup, *, now: float, can_wait: bool, head_only: bool = False
    ) -> Prepared:
        """Run the pipeline on the state as it is at this moment."""
        if not isinstance(now, int | float):
            raise RequestError(f"now={now!r} must be a number of seconds, such as time.time().")
        with self.lock:
            state, work = replace(self.state, entries=dict(self.state.entries)), self.work
        return await lay_out(body, setup, state, work, now=now, can_wait=can_wait, head_only=head_only)

    def commit(self, prepared: Prepared) -> PendingCall:
        """Remember a request as sent, and log its events."""
        with self.lock:
            state = self.state
            already_logged = self.calls[-1].prepared.events if self.calls else ()
            charge_sections(state.ledger, prepared, state.branches[-1] if state.branches else None)
            state.branches = with_branch(state.branches, prepared.branch, prepared.replaces)
            state.key_orders, state.entries = prepared.request.key_orders, prepared.prediction.entries
            state.has_paused, state.model = prepared.markers.has_paused, prepared.request.parts.model
            self.work = prepared.work
            attempt = prepared.match.unanswered
            call = PendingCall(prepared, state, follows_failure=bool(attempt and not attempt.receipt.recorded))
            waiting = [each for each in self.calls if each.reply is None or each.reply.partial]
            self.calls = deque([*waiting, call], _MOST_IN_FLIGHT)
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
            self._branch_of(call).sent[-1].receipt.add(reply)
            is_first_usage = reply.usage is not None and call.reply is None
            self._book(call, reply)
            # Without usage, a chunk of a stream waits for a later one that may have it.
            is_complete = is_first_usage or (reply.usage is None and is_whole(response))
            if setup.log and is_complete and not call.is_logged:
                call.is_logged = True
                setup.log(log_record(call.prepared, setup.options, reply, response))
        return reply.usage

    def record_other(self, response: Any, setup: Setup, request: Mapping[str, Any] | None) -> Usage | None:
        """Count the response to a keep-alive, a pre-warming, or a request from before the dump."""
        reply = _reply(response, setup)
        with self.lock:
            if request is None and self.state.branches:
                self.state.branches[-1].sent[-1].receipt.add(reply)
            if reply.usage:
                model = wire_for(setup.options.api).parse(request).model if request else self.state.model
                self.state.ledger.book(model, reply.usage)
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

    def _book(self, call: PendingCall, reply: Reply) -> None:
        """Add usage to the ledger. The first that a call reports also corrects the model of the cache."""
        prepared, state, earlier, usage = call.prepared, self.state, call.reply, reply.usage
        if usage is None:
            return
        model = prepared.request.parts.model
        # A reply with another id answers a keep-alive, or the same request sent again.
        if earlier and earlier.usage and (reply.id in (None, earlier.id) or earlier.id is None):
            state.ledger.book(model, earlier.usage, undo=True)
            usage = earlier.usage.updated(usage)
            reply = replace(reply, id=earlier.id, usage=usage)
        call.reply = reply
        state.ledger.book(model, usage)
        if earlier:
            return
        cause = prepared.prediction.cause if call.follows_failure else miss_of(prepared, usage)
        if cause:
            state.ledger.misses[cause] += 1
        if prepared.request.is_inline:
            chain = prepared.rendered.chain
            Cache(state.entries).calibrate(chain, prepared.prediction.outcome, usage, prepared.request.profile)
            state.scale = measured_scale(chain, usage) or state.scale


def _reply(response: Any, setup: Setup) -> Reply:
    if response is None or isinstance(response, str | bytes | int | list | Iterator | Awaitable):
        raise RequestError(f"record() takes a response or one chunk of a stream, not {type(response).__name__}.")
    try:
        return wire_for(setup.options.api).reply(response)
    except (AttributeError, TypeError) as error:
        raise RequestError(f"The response has not the shape that api={setup.options.api!r} gives ({error}).") from error
