"""The conversation: requests in, cache-safe requests out."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike, fspath
from typing import Any, TypeVar, cast, overload

from ..errors import RequestError
from ..plain import Json
from ..section import Section
from ..sync import run_now
from ..usage import Usage
from .live import LiveState
from .reports.costs import Forecast, Totals, forecast_of, totals_of
from .reports.layout import Layout, layout_of
from .reports.pings import Ping, pings_of
from .setup import Setup
from .stages.finish import Prepared
from .state.dump import dump

Request = TypeVar("Request", bound=Mapping[str, Any])
_SAME: Any = object()


class Conversation:
    """One conversation with a model. Get one from `Prompt.start`, `Prompt.resume` or `fork`."""

    def __init__(self, setup: Setup, live: LiveState) -> None:
        self._setup, self._live = setup, live

    @property
    def context(self) -> Any:
        """What the sections' functions are called with."""
        return self._setup.context

    @context.setter
    def context(self, context: Any) -> None:
        self._setup = replace(self._setup, context=context)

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
        prepared = self._lay_out(request, now)
        if commit:
            self._live.commit(prepared, self._setup)
        return prepared.body

    @overload
    async def aprepare(self, request: Json, *, now: float | None = None, commit: bool = True) -> Json: ...
    @overload
    async def aprepare(self, request: Request, *, now: float | None = None, commit: bool = True) -> Request: ...
    async def aprepare(self, request: Mapping[str, Any], *, now: float | None = None, commit: bool = True) -> Any:
        """As `prepare`, awaiting async sections concurrently."""
        prepared = await self._live.lay_out(request, self._setup, now=_time(now), can_wait=True)
        if commit:
            self._live.commit(prepared, self._setup)
        return prepared.body

    def record(self, response: Any, *, request: Mapping[str, Any] | None = None) -> Usage | None:
        """Note the provider's answer, and return its usage.

        Args:
            response: A response, a dict with "usage", or in turn the chunks of a stream that carry usage.
            request: What `prepare` returned, or a copy of it, if calls overlap. By default, the last request.
        """
        with self._live.lock:
            call = self._live.call_for(request)
            if call is None:
                return self._live.record_other(response, self._setup, request)
            return self._live.record(call, response, self._setup)

    def touch(self, *paths: str | PathLike[str]) -> None:
        """Say that the agent read or created these files, so that the instructions for them arrive."""
        self._live.touch(fspath(path) for path in paths)

    def invalidate(self, name: str) -> None:
        """Compute a section again for the next request. A global one is then new for all conversations."""
        section = self._setup.definition.section(name)
        if section.scope == "global":
            self._setup.definition.shared.invalidate(section)
            return
        with self._live.lock:
            epochs = self._live.state.epochs
            epochs[name] = epochs.get(name, 0) + 1

    def layout(self) -> Layout:
        """Zones, sections, breakpoints and events of the last prepared request."""
        return layout_of(self._last("layout"), self._setup.definition, self._live.state.touched)

    def forecast(self, request: Mapping[str, Any] | None = None, *, now: float | None = None) -> Forecast:
        """What the last prepared request should read, write and cost; or `request`, if it were prepared now."""
        return forecast_of(self._last("forecast") if request is None else self._lay_out(request, now))

    def totals(self) -> Totals:
        """Usage, cost and misses of the recorded calls, and what each section's changes have cost."""
        with self._live.lock:
            return totals_of(self._live.state.ledger, self._setup)

    def keepalives(self) -> list[Ping]:
        """The pings that are worth their price after the last request. Empty unless started with `keepalive=True`."""
        return pings_of(self._live.calls[-1].prepared) if self._live.calls else []

    def prewarm(self, request: Request) -> Request:
        """A request that writes the head to the cache and generates nothing. Its messages are ignored."""
        prepared = self._lay_out(request, None, head_only=True)
        ping = prepared.request.wire.ping(prepared.body, prepared.request.profile)
        if ping is None or not prepared.markers.marks:
            raise RequestError("This cannot be pre-warmed: its head is too short, or its model or settings forbid it.")
        return cast(Request, ping)

    def dump(self) -> Json:
        """The conversation as JSON data, for `Prompt.resume`. It holds the sections' text, but no messages."""
        with self._live.lock:
            return dump(self._setup.options, self._live.state, self._setup.habits)

    def fork(self, *, context: Any = _SAME, sections: Iterable[Section] = ()) -> Conversation:
        """A conversation that shares this one's prefix byte for byte.

        Args:
            context: What its sections' functions are called with; by default this conversation's.
            sections: More sections, which follow the shared prefix as a note.
        """
        definition = self._setup.definition.with_sections(sections)
        context = self.context if context is _SAME else context
        with self._live.lock:
            state = self._live.state.forked()
        if context is not self.context:
            for section in filter(definition.shared.reads_context, definition.sections):
                state.epochs[section.name] = state.epochs.get(section.name, 0) + 1
        return Conversation(replace(self._setup, definition=definition, context=context), LiveState(state))

    def _lay_out(self, request: Mapping[str, Any], now: float | None, *, head_only: bool = False) -> Prepared:
        return run_now(self._live.lay_out(request, self._setup, now=_time(now), can_wait=False, head_only=head_only))

    def _last(self, method: str) -> Prepared:
        if not self._live.calls:
            raise RequestError(f"{method}() describes the last prepared request; call prepare() first.")
        return self._live.calls[-1].prepared


def _time(now: float | None) -> float:
    return time.time() if now is None else now
