"""What a process holds of one conversation id, and how it keeps that in step with a shared store."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias, cast

from ..conversation.live import LiveState
from ..conversation.setup import Options
from ..conversation.state.dump_v1 import dump, load
from ..conversation.state.state import State
from ..events import logger
from ..profiles import Api
from .entry import Entry, decode, encode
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
        self._stored_signals: Signals = {}

    def on(self, api: str) -> LiveState:
        """Return the state on an API. A new one starts with the paths that were touched on the others."""
        with self.lock:
            live = self.by_api.pop(api, None)
            if live is None:
                live = LiveState()
                live.touch(path for other in self.by_api.values() for path in other.state.touched)
            self.by_api[api] = live
            return live

    def restart(self, api: str) -> None:
        """Forget all that was sent on an API."""
        with self.lock:
            self.by_api[api] = LiveState(State(touched=self.on(api).state.touched))

    def clear(self) -> None:
        """Forget everything."""
        with self.lock:
            self.cancel_pings()
            self.by_api, self.calls, self.spent, self.stored, self._stored_signals = {}, 0, 0.0, None, {}
            self.adapter_cache = None

    def encoded(self, options: Options) -> bytes:
        """Return the session as a store's entry."""
        with self.lock:
            dumps = {}
            for api, live in self.by_api.items():
                with live.lock:
                    dumps[api] = dump(replace(options, api=cast(Api, api)), live.state)
            return encode(Entry(name=self.name, calls=self.calls, spent=self.spent, dumps=dumps))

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
            if self.stored is known and stored != known:
                self._adopt(stored)
        return True

    async def push(self, store: StoreAccess, options: Options) -> None:
        """Write the session, and again if that replaced signals of another worker. A failure is only logged."""
        try:
            while True:
                with self.lock:
                    known, signals, stored = self.stored, self._signals(), self.encoded(options)
                replaced = await store.swap(self.name, stored)
                self.stored, self._stored_signals = stored, signals
                if replaced is None or replaced == known or not self._rescue(replaced, signals):
                    return
        except Exception as error:
            logger.warning("The state of conversation %r was not saved, which may cost a miss: %r", self.name, error)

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

    def _take_over(self, entry: Entry) -> None:
        """Calls that are in flight here can still be recorded afterwards."""
        unsaved = _beyond(self._signals(), self._stored_signals)
        self.by_api = {api: self.by_api.get(api) or LiveState() for api in entry.dumps}
        for api, live in self.by_api.items():
            _, state = load(entry.dumps[api])
            with live.lock:
                live.state = state
        self.calls, self.spent, self._stored_signals = entry.calls, max(self.spent, entry.spent), self._signals()
        self._apply(unsaved)

    def _rescue(self, overwritten: bytes, written: Signals) -> bool:
        """Take the signals of an entry that this process has just written over, and say whether any went with it."""
        try:
            theirs = _signals(load(each)[1] for each in decode(overwritten, self.name).dumps.values())
        except Exception:  # it was damaged, and whoever read it has said so
            return False
        lost = _beyond(theirs, written)
        with self.lock:
            self._apply(lost)
        return bool(lost)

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
