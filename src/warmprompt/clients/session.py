"""What a process holds of one conversation id, and how it keeps that in step with a shared store."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias, cast

from ..conversation.live import LiveState
from ..conversation.setup import Options
from ..conversation.state.dump import Dumper, load
from ..conversation.state.state import State
from ..events import logger
from ..profiles import Api
from .entry import StoredSession, decode, encode
from .stores.base import StoreAccess

#: Touched paths, and invalidated sections with their counts, in order. No history shows them, so no race may drop one.
Signals: TypeAlias = dict[str | tuple[str, int], None]


class Session:
    """The state of one conversation id, on each API that it has used."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.RLock()
        self.by_api: dict[str, LiveState] = {}  #: The one that was used last is at the end.
        self.calls = 0  #: Real calls by any worker. A keep-alive stands down when this moves.
        self.spent = 0.0  #: Dollars, on keep-alives.
        self.stored: bytes | None = None  #: What the store held when this process last read or wrote it.
        self.cancel_pings: Callable[[], object] = lambda: None
        self.adapter_cache: Any = None  #: Work that an adapter keeps from call to call.
        self._dumpers = defaultdict[str, Dumper](Dumper)
        self._stored_signals: Signals = {}
        self._is_writing = self._is_unsaved = False

    def on(self, api: str) -> LiveState:
        """Return the state on an API, or its shadow's. It gains the paths that were touched on the others."""
        with self.lock:
            live = self.by_api.pop(api, None) or LiveState()
            for other in self.by_api.values():
                live.touch(other.state.touched)
            self.by_api[api] = live
            return live

    def restart(self, api: str) -> None:
        """Forget the heads and notes that were sent on an API."""
        with self.lock:
            old = self.on(api).state
            self.by_api[api] = LiveState(State(touched=old.touched, bindings=old.bindings, affinity=old.affinity))

    def clear(self) -> None:
        """Forget everything."""
        with self.lock:
            self.cancel_pings()
            self.by_api, self.calls, self.spent, self.stored, self._stored_signals = {}, 0, 0.0, None, {}
            self.adapter_cache = None
            self._dumpers.clear()

    def encoded(self, options: Options) -> bytes:
        """Return the session as a store's entry."""
        with self.lock:
            dumps = {}
            for api, live in self.by_api.items():
                with live.lock:
                    dumps[api] = self._dumpers[api].text(replace(options, api=api_of(api)), live.state)
            return encode(self.name, self.calls, self.spent, dumps)

    async def pull(self, store: StoreAccess) -> bool:
        """Take over what other workers have written, and say whether the store answered."""
        known = self.stored
        try:
            stored = await store.get(self.name)
        except Exception as error:
            logger.warning("The state of conversation %r was not read, which may cost a miss: %r", self.name, error)
            return False
        with self.lock:
            # If another thread or task has been quicker, this answer may be stale.
            if self.stored is known and stored != known and not self._is_writing:
                self._adopt(stored)
        return True

    async def push(self, store: StoreAccess, options: Options) -> None:
        """Write the session. A failure is only logged.

        Writes that overlap could reach the store in the wrong order, so one thread or task writes for all.
        """
        with self.lock:
            self._is_unsaved = True
            if self._is_writing:
                return
            self._is_writing = True
        try:
            while await self._write(store, options):
                pass
        except Exception as error:
            logger.warning("The state of conversation %r was not saved, which may cost a miss: %r", self.name, error)
            self._is_writing = False
        except BaseException:
            self._is_writing = False
            raise

    async def _write(self, store: StoreAccess, options: Options) -> bool:
        """Write once, and say whether there is more to write."""
        with self.lock:
            self._is_unsaved = False
            known, signals, stored = self.stored, self._signals(), self.encoded(options)
        replaced = await store.swap(self.name, stored)
        with self.lock:
            self.stored, self._stored_signals = stored, signals
            if replaced is not None and replaced != known and self._rescue(replaced, signals):
                self._is_unsaved = True
            self._is_writing = self._is_unsaved and bool(self.by_api)
            return self._is_writing

    def _adopt(self, stored: bytes | None) -> None:
        try:
            if stored is None:
                self.clear()
            else:
                self._take_over(decode(stored, self.name))
        except Exception as error:
            logger.warning("The state of conversation %r is unusable, so it starts anew: %r", self.name, error)
            self.clear()
        self.stored = stored

    def _take_over(self, entry: StoredSession) -> None:
        """Calls that are in flight here can still be recorded afterwards."""
        unsaved = _beyond(self._signals(), self._stored_signals)
        self.by_api = {api: self.by_api.get(api) or LiveState() for api in entry.dumps}
        for api, live in self.by_api.items():
            _, state = load(entry.dumps[api])
            with live.lock:
                state.ledger.take_newer(live.state.ledger)
                live.state = state
        self.calls, self.spent, self._stored_signals = entry.calls, max(self.spent, entry.spent), self._signals()
        self._apply(unsaved)

    def _rescue(self, overwritten: bytes, written: Signals) -> bool:
        """Take the signals and calls of an entry that was just written over, and say whether any went with it."""
        try:
            theirs = {api: load(each)[1] for api, each in decode(overwritten, self.name).dumps.items()}
        except Exception:  # it was damaged, and whoever read it has said so
            return False
        lost = _beyond(_signals(theirs.values()), written)
        self._apply(lost)
        ledgers = ((live.state.ledger, theirs[api].ledger) for api, live in self.by_api.items() if api in theirs)
        has_calls = [ours.take_newer(other) for ours, other in ledgers]
        return bool(lost) or any(has_calls)

    def _signals(self) -> Signals:
        return _signals(live.state for live in self.by_api.values())

    def _apply(self, signals: Signals) -> None:
        for live in self.by_api.values():
            live.touch(signal for signal in signals if isinstance(signal, str))
            epochs = live.state.epochs
            for name, count in (signal for signal in signals if isinstance(signal, tuple)):
                epochs[name] = max(count, epochs.get(name, 0))


def _signals(states: Iterable[State]) -> Signals:
    signals: Signals = {}
    for state in states:
        signals |= dict.fromkeys(state.touched) | dict.fromkeys(state.epochs.items())
    return signals


def _beyond(signals: Signals, known: Signals) -> Signals:
    return dict.fromkeys(signal for signal in signals if signal not in known)


def shadow_of(api: str) -> str:
    """Return the key of the state that an API would have if its calls were laid out."""
    return f"{api}/shadow"


def api_of(key: str) -> Api:
    return cast(Api, key.partition("/")[0])
