"""The conversation: requests in, cache-safe requests out."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any, NamedTuple, TypeVar, cast, overload

from ..cache.blocks import TokenCounter
from ..cache.simulate import Cache, measured_scale
from ..errors import PromptError, RequestError
from ..events import log_events
from ..plain import Json
from ..section import Section
from ..sync import run_now
from ..usage import Usage
from ..wire import wire_for
from ..wire.base import Reply
from .accounts import charge_sections, forecast_of, miss_of
from .draft import Draft, Drafter
from .journal import Line, Step, remembered
from .layout import Layout, layout_of
from .ledger import Forecast, Ledger, Totals
from .log_record import is_whole, log_record
from .memory import Memory, Scratch
from .options import Options
from .reading import read
from .recipe import Recipe
from .state import dump, load
from .telling import Teller
from .values import Evaluation

Request = TypeVar("Request", bound=Mapping[str, Any])
_SAME: Any = object()
_MOST_IN_FLIGHT = 8


class Ping(NamedTuple):
    """A keep-alive: send `request` at `due`, on the clock given to `prepare`, unless a real call comes first."""

    due: float
    request: Json


@dataclass
class _Call:
    draft: Draft
    memory: Memory  #: That it was committed to.
    follows_failure: bool  #: An attempt before it had no reply, so what that stored is unknown.
    reply: Reply | None = None  #: With the usage so far.
    is_logged: bool = False


class Conversation:
    """One conversation with a model. Get one from `Prompt.start`, `Prompt.resume` or `fork`."""

    def __init__(
        self,
        recipe: Recipe,
        options: Options,
        context: Any,
        log: Callable[[Json], object] | None = None,
        memory: Memory | None = None,
    ) -> None:
        if log is not None and not callable(log):
            raise PromptError(f"log={log!r} must be a function; for a file, use RequestLog(path).")
        self.context = context
        self._recipe, self._options, self._log = recipe, options, log
        self._memory, self._scratch = memory or Memory(), Scratch()
        self._calls: deque[_Call] = deque(maxlen=_MOST_IN_FLIGHT)
        self._lock = threading.RLock()

    @overload
    def prepare(self, request: Json, *, now: float | None = None, commit: bool = True) -> Json: ...
    @overload
    def prepare(self, request: Request, *, now: float | None = None, commit: bool = True) -> Request: ...
    def prepare(self, request: Mapping[str, Any], *, now: float | None = None, commit: bool = True) -> Any:
        """The request with the prompt, notes and cache markers in it. `request` itself is not changed.

        Args:
            request: The API's arguments, with your own history, which holds no notes.
            now: The time in seconds; by default the clock's.
            commit: False leaves the conversation as it was, as for counting tokens.
        """
        draft = run_now(self._draft(request, now, can_wait=False))
        return self._commit(draft) if commit else draft.prepared

    @overload
    async def aprepare(self, request: Json, *, now: float | None = None, commit: bool = True) -> Json: ...
    @overload
    async def aprepare(self, request: Request, *, now: float | None = None, commit: bool = True) -> Request: ...
    async def aprepare(self, request: Mapping[str, Any], *, now: float | None = None, commit: bool = True) -> Any:
        """As `prepare`, awaiting async sections concurrently."""
        draft = await self._draft(request, now, can_wait=True)
        return self._commit(draft) if commit else draft.prepared

    def record(self, response: Any, *, request: Mapping[str, Any] | None = None) -> Usage | None:
        """Note the provider's answer, and return its usage.

        Args:
            response: A response, a dict with "usage", or in turn the chunks of a stream that carry usage.
            request: What `prepare` returned, if calls overlap. By default, the last request.
        """
        wire = wire_for(self._options.api)
        if response is None or isinstance(response, str | bytes | int | list | Iterator | Awaitable):
            raise RequestError(f"record() takes a response or one chunk of a stream, not {type(response).__name__}.")
        try:
            reply = wire.reply(response)
        except (AttributeError, TypeError) as error:
            raise RequestError(f"This is no response of api={self._options.api!r} ({error}).") from error
        with self._lock:
            wanted = (call for call in reversed(self._calls) if request is None or call.draft.prepared is request)
            if call := next(wanted, None):
                self._line_of(call).steps[-1].receipt.note(reply)
                self._settle(call, reply, response)
            else:  # a keep-alive, a pre-warming, or a request from before the dump
                if request is None and self._memory.lines:
                    self._memory.lines[-1].steps[-1].receipt.note(reply)
                if reply.usage:
                    self._memory.ledger.book(wire.parse(request).model if request else self._memory.model, reply.usage)
        return reply.usage

    def touch(self, *paths: str | PathLike[str]) -> None:
        """Say that the agent read or created these files, so that the instructions for them arrive."""
        with self._lock:
            self._memory.touched = tuple(dict.fromkeys([*self._memory.touched, *(fspath(path) for path in paths)]))

    def invalidate(self, name: str) -> None:
        """Compute a section again for the next request. A global one is then new for all conversations."""
        section, shared = self._recipe.section(name), self._recipe.shared
        with self._lock:
            if section.scope != "global":
                self._memory.epochs[name] = self._memory.epochs.get(name, 0) + 1
            elif section in shared.known:
                shared.known[section] = shared.known[section]._replace(stamp=None)

    def layout(self) -> Layout:
        """Zones, sections, breakpoints and events of the last prepared request."""
        return layout_of(self._last("layout"), self._recipe, self._memory.touched)

    def forecast(self, request: Mapping[str, Any] | None = None, *, now: float | None = None) -> Forecast:
        """What the last prepared request should read, write and cost; or `request`, if it were prepared now."""
        draft = self._last("forecast") if request is None else run_now(self._draft(request, now, can_wait=False))
        return forecast_of(draft)

    def totals(self) -> Totals:
        """Usage, cost and misses of the recorded calls, and what each section's changes have cost."""
        return self._memory.ledger.totals(self._recipe, self._options)

    def keepalives(self) -> list[Ping]:
        """The pings that are worth their price after the last request. Empty unless started with `keepalive=True`."""
        if not self._calls:
            return []
        draft = self._calls[-1].draft
        ping = draft.reading.wire.ping(draft.prepared, draft.reading.profile)
        return [Ping(draft.now + delay, ping) for delay in draft.ping_delays if ping]

    def prewarm(self, request: Request) -> Request:
        """A request that writes the head to the cache and generates nothing. Its messages are ignored."""
        draft = run_now(self._draft(request, None, can_wait=False, head_only=True))
        ping = draft.reading.wire.ping(draft.prepared, draft.reading.profile) if draft.marks else None
        if ping is None:
            raise RequestError("This cannot be pre-warmed: its head is too short, or its model or settings forbid it.")
        return cast(Request, ping)

    def dump(self) -> Json:
        """The conversation as JSON data, for `Prompt.resume`. It holds the sections' text, but no messages."""
        with self._lock:
            return dump(self._options, self._memory)

    def fork(self, *, context: Any = _SAME, sections: Iterable[Section] = ()) -> Conversation:
        """A conversation that shares this one's prefix byte for byte.

        Args:
            context: What its sections' functions are called with; by default this conversation's.
            sections: More sections, which follow the shared prefix as a note.
        """
        recipe = self._recipe.with_sections(sections)
        with self._lock:
            memory = self._memory
            lines = [replace(line, steps=(*line.steps[:-1], _pinned(line.steps[-1]))) for line in memory.lines]
            epochs, entries = dict(memory.epochs), dict(memory.entries)
            memory = replace(memory, lines=lines, epochs=epochs, entries=entries, is_fork=True, ledger=Ledger())
        if context is not _SAME and context is not self.context:
            epochs |= {
                each.name: epochs.get(each.name, 0) + 1 for each in recipe.sections if recipe.shared.reads_context(each)
            }
        return Conversation(recipe, self._options, self.context if context is _SAME else context, self._log, memory)

    def _rebind(self, recipe: Recipe, options: Options, context: Any, log: Callable[[Json], object] | None) -> None:
        """Go on under another wrapped client's settings."""
        self._recipe, self._options, self.context, self._log = recipe, options, context, log

    def _refresh(self, state: Mapping[str, Any]) -> None:
        """Take over what another worker dumped. Calls that are in flight here can still be recorded."""
        _, memory = load(state)
        with self._lock:
            self._memory = memory

    def _set_unanswered(self, prepared: Json, unanswered: bool) -> None:
        """While a request has no answer, thinking in its reply's place was made by some other client."""
        with self._lock:
            for call in self._calls:
                if call.draft.prepared is prepared:
                    call.draft.line.steps[-1].receipt.unanswered = unanswered

    def _line_of(self, call: _Call) -> Line:
        """The remembered line of a call. It is put back if another worker's dump came without it."""
        own, memory = call.draft.line, self._memory
        if call.memory is memory:
            return own
        for line in memory.lines:
            if (line.digests, line.head, line.keys, line.steps) == (own.digests, own.head, own.keys, own.steps):
                return line
        memory.lines = remembered(memory.lines, own, None)
        return own

    async def _draft(
        self, request: Mapping[str, Any], now: float | None, *, can_wait: bool, head_only: bool = False
    ) -> Draft:
        recipe, now = self._recipe, time.time() if now is None else now
        if not isinstance(now, int | float):
            raise RequestError(f"now={now!r} must be a number of seconds, such as time.time().")
        with self._lock:
            memory, scratch = replace(self._memory, entries=dict(self._memory.entries)), self._scratch
        reading = read(request, self._options, recipe.boundary, memory, scratch, head_only=head_only)
        counter = TokenCounter(reading.profile.tokenizer, recipe.tokenizer)
        evaluation = Evaluation(recipe, self.context, memory.touched, memory.epochs, can_wait=can_wait)
        teller = Teller(recipe, reading, counter, evaluation, self._options.needs_record)
        telling = await teller.tell(memory.lines, now)
        drafter = Drafter(reading, telling, self._options, memory, counter, now)
        drafter.events += evaluation.events
        evaluation.warn_of_drift()
        return drafter.draft(scratch, strict=recipe.strict, head_only=head_only)

    def _commit(self, draft: Draft) -> Json:
        with self._lock:
            memory = self._memory
            known = self._calls[-1].draft.events if self._calls else []
            charge_sections(memory.ledger, draft, memory.lines[-1] if memory.lines else None)
            memory.lines = remembered(memory.lines, draft.line, draft.replaces)
            memory.key_orders, memory.entries = draft.reading.key_orders, draft.cache.entries
            memory.has_paused, memory.model = draft.has_paused, draft.reading.parts.model
            self._scratch = draft.scratch
            # Only calls that still await their reply are kept beside the newest.
            waiting = (call for call in self._calls if call.reply is None or call.reply.partial)
            self._calls = deque(waiting, _MOST_IN_FLIGHT)
            attempt = draft.telling.match and draft.telling.match.unanswered
            self._calls.append(_Call(draft, memory, bool(attempt and not attempt.receipt.recorded)))
        log_events(event for event in draft.events if event not in known)
        return draft.prepared

    def _last(self, method: str) -> Draft:
        if not self._calls:
            raise RequestError(f"{method}() describes the last prepared request; call prepare() first.")
        return self._calls[-1].draft

    def _settle(self, call: _Call, reply: Reply, response: Any) -> None:
        if reply.usage is None:
            if is_whole(response):  # else a later chunk may have the usage
                self._write_log(call, reply, response)
            return
        draft, memory, earlier, usage = call.draft, self._memory, call.reply, reply.usage
        model = draft.reading.parts.model
        # A reply with another id answers a keep-alive, or the same request sent again.
        if earlier and earlier.usage and (reply.id in (None, earlier.id) or earlier.id is None):
            memory.ledger.book(model, earlier.usage, undo=True)
            reply = replace(reply, id=earlier.id, usage=(usage := earlier.usage.updated(usage)))
        call.reply = reply
        memory.ledger.book(model, usage)
        if earlier:
            return
        if cause := draft.cause if call.follows_failure else miss_of(draft, usage):
            memory.ledger.misses[cause] += 1
        if not draft.reading.parts.continues:
            Cache(memory.entries).calibrate(draft.chain, draft.outcome, usage, draft.reading.profile)
            memory.scale = measured_scale(draft.chain, usage) or memory.scale
        self._write_log(call, reply, response)

    def _write_log(self, call: _Call, reply: Reply, response: Any) -> None:
        if self._log and not call.is_logged:
            call.is_logged = True
            self._log(log_record(call.draft, self._options, reply, response))


def _pinned(step: Step) -> Step:
    return replace(step, pinned=step.tools is None)
