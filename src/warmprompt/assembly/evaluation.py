"""Computing sections, and remembering them for as long as their scopes allow."""

from __future__ import annotations

import inspect
import sys
import threading
import warnings
from collections.abc import Awaitable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..errors import PromptError
from ..events import Event
from ..plain import digest
from ..section import Content, FileSection, Section, argument_count, is_content
from .definition import PromptDefinition
from .fingerprint import code_of


class CachedValue(NamedTuple):
    """A section's content, as it was last computed."""

    content: Content
    stamp: int | None = None  #: What the content depends on. None means that it is computed again next time.


class _Functions(NamedTuple):
    content_arguments: int
    watch_arguments: int
    fingerprint: int


class SharedValues:
    """What all conversations of a prompt share: the values of its global sections."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.known: WeakKeyDictionary[Section, CachedValue] = WeakKeyDictionary()
        self.running: WeakKeyDictionary[Section, tuple[int | None, Any]] = WeakKeyDictionary()
        self._functions: WeakKeyDictionary[Section, _Functions] = WeakKeyDictionary()

    def functions(self, section: Section) -> _Functions:
        if section not in self._functions:
            content, watch = (argument_count(f) if callable(f) else 0 for f in (section.content, section.watch))
            self._functions[section] = _Functions(content, watch, digest(code_of(section.content)))
        return self._functions[section]

    def invalidate(self, section: Section) -> None:
        """Have a global section computed again."""
        with self.lock:
            if section in self.known:
                self.known[section] = self.known[section]._replace(stamp=None)

    def reads_context(self, section: Section) -> bool:
        return not isinstance(section, FileSection) and self.functions(section).content_arguments > 0


class _NeedsLoopError(PromptError):
    pass


class Evaluation:
    """The sections' values for one request. No function is called twice in it."""

    def __init__(
        self,
        definition: PromptDefinition,
        context: Any,
        touched: Sequence[str],
        epochs: Mapping[str, int],
        *,
        can_wait: bool,
    ) -> None:
        self._definition, self._context, self._touched, self._epochs = definition, context, tuple(touched), epochs
        self._can_wait = can_wait
        self._computed: dict[str, CachedValue] = {}
        self._fresh: dict[str, Content] = {}  #: What the drift check found. A rebuild takes it for the new snapshot.
        self.events: list[Event] = []

    async def values(self, before: Mapping[str, CachedValue], *, refresh: bool) -> dict[str, CachedValue]:
        """Every section's value. With `refresh`, snapshots in `before` serve only if their functions fail."""
        sections = self._definition.sections
        steps = (self._value(each, before.get(each.name), refresh) for each in sections)
        if self._can_wait and (asyncio := _running_asyncio()) and any(callable(each.content) for each in sections):
            values = await asyncio.gather(*steps)
        else:
            values = [await step for step in steps]
        return {section.name: value for section, value in zip(sections, values, strict=True)}

    async def _value(self, section: Section, before: CachedValue | None, refresh: bool) -> CachedValue:
        if not callable(section.content):
            return CachedValue(section.content)
        if section.name in self._computed:
            return self._computed[section.name]
        is_global = section.scope == "global"
        before = (
            self._definition.shared.known.get(section, before and CachedValue(before.content)) if is_global else before
        )
        try:
            stamp = await self._stamp(section)
            if before and stamp is not None and before.stamp == stamp and (is_global or not refresh):
                if self._definition.strict and not section.watch:
                    await self._check_for_drift(section, before)
                return before
            value = (
                await self._global(section, stamp) if is_global else CachedValue(await self._content(section), stamp)
            )
        except Exception as error:
            if section.on_error == "raise" or isinstance(error, _NeedsLoopError):
                error.add_note(f"Raised by the section {section.name!r}.")
                raise
            value = CachedValue(before.content if before and section.on_error == "keep" else None)
            outcome = "it is left out" if value.content is None else "its last value is kept"
            self.events.append(Event("error", f"Section {section.name!r} raised {error!r}; {outcome}.", section.name))
        self._computed[section.name] = value
        return value

    async def _stamp(self, section: Section) -> int | None:
        if section.effective_scope == "turn" and not section.watch:
            return None
        functions, watched = self._definition.shared.functions(section), ""
        if section.watch:
            result = await self._awaited(section, self._call(section, section.watch, functions.watch_arguments))
            watched = repr(sorted(map(repr, result)) if isinstance(result, set | frozenset) else result)
            if not isinstance(result, str) and " at 0x" in watched:  # an address says nothing of what is there
                return None
        return digest(f"{functions.fingerprint} {self._epochs.get(section.name, 0)} {watched}")

    async def _content(self, section: Section) -> Content:
        if section.name in self._fresh:
            return self._fresh[section.name]
        return _checked(await self._awaited(section, self._start(section)))

    async def _global(self, section: Section, stamp: int | None) -> CachedValue:
        """Threads wait for the one that computes, and tasks share one task."""
        shared = self._definition.shared
        with shared.lock:
            known = shared.known.get(section)
            if known and stamp is not None and known.stamp == stamp:
                return known
            started = self._running(section, stamp) or self._start(section)
            if not inspect.isawaitable(started):
                known = shared.known[section] = CachedValue(_checked(started), stamp)
                return known
            if self._can_wait and (asyncio := _running_asyncio()):
                shared.running[section] = stamp, (task := asyncio.ensure_future(started))
                started = self._sharing(section, asyncio.shield(task))
        known = shared.known[section] = CachedValue(_checked(await self._awaited(section, started)), stamp)
        return known

    async def _sharing(self, section: Section, result: Awaitable[object]) -> object:
        """A task that someone has given up on may hang, so no later request joins it."""
        try:
            return await result
        finally:
            self._definition.shared.running.pop(section, None)

    def _running(self, section: Section, stamp: int | None) -> Any:
        running = self._definition.shared.running.get(section)
        if not (running and self._can_wait and (asyncio := _running_asyncio())):
            return None
        begun_at, task = running
        return task if begun_at == stamp and not task.done() and task.get_loop() is asyncio.get_running_loop() else None

    async def _check_for_drift(self, section: Section, before: CachedValue) -> None:
        if section.name in self._fresh:
            return
        self._fresh[section.name] = await self._content(section)
        if self._fresh[section.name] != before.content:
            message = f"Section {section.name!r} has changed since its snapshot; give it watch= or scope='turn'."
            self.events.append(Event("drift", message, section.name))

    def _start(self, section: Section) -> object:
        return self._call(section, section.content, self._definition.shared.functions(section).content_arguments)

    def _call(self, section: Section, function: Any, arguments: int) -> object:
        return (
            function(self._touched if isinstance(section, FileSection) else self._context) if arguments else function()
        )

    async def _awaited(self, section: Section, result: object) -> object:
        if not isinstance(result, Awaitable):
            return result
        if self._can_wait:
            return await result
        if isinstance(result, Coroutine):
            result.close()
        raise _NeedsLoopError(
            f"Section {section.name!r} is async, and only `await chat.aprepare(...)` can wait for it."
        )

    def warn_of_drift(self) -> None:
        """Raise a warning, at the caller's line, for each snapshot that has drifted."""
        for event in self.events:
            if event.kind == "drift":
                warnings.warn(event.message, stacklevel=7)


def _running_asyncio() -> Any:
    """The asyncio module if its loop runs this code. Under trio it does not, and sections are awaited in turn."""
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio if asyncio and asyncio.get_running_loop() else None
    except RuntimeError:
        return None


def _checked(content: Any) -> Content:
    if not is_content(content):
        raise TypeError(f"a section returns text or None, not {type(content).__name__}")
    return dict(content) if isinstance(content, Mapping) else content
