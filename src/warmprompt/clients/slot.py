"""What a process holds of one conversation id, and its form in a store."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable
from typing import TypeAlias

from ..conversation.conversation import Conversation
from ..conversation.memory import Memory
from ..conversation.state import load
from ..errors import StateError
from ..events import logger
from ..plain import Json
from .encoding import Encoder

ENTRY_VERSION = 1
#: Touched paths, and invalidated sections with their counts, in order. No history shows them, so no race may drop one.
Signals: TypeAlias = dict[str | tuple[str, int], None]


class Slot:
    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.RLock()
        self.chats: dict[str, Conversation] = {}  #: By API, the one that was used last at the end.
        self.calls = 0  #: Real calls by any worker. A keep-alive stands down when this moves.
        self.spent = 0.0  #: Dollars, on keep-alives.
        self.stored: bytes | None = None  #: What the store held when this process last read or wrote it.
        self.stored_signals: Signals = {}
        self.encoder = Encoder()
        self.cancel_pings: Callable[[], object] = lambda: None

    def clear(self) -> None:
        with self.lock:
            self.cancel_pings()
            self.chats, self.calls, self.spent, self.stored, self.stored_signals = {}, 0, 0.0, None, {}
            self.encoder = Encoder()

    def encode(self) -> bytes:
        with self.lock:
            dumps = {api: chat.dump() for api, chat in self.chats.items()}
            entry = [ENTRY_VERSION, self.name, self.calls, self.spent, dumps]
            return json.dumps(entry, separators=(",", ":")).encode()

    def signals(self) -> Signals:
        with self.lock:
            return _signals(chat._memory for chat in self.chats.values())

    def rescue(self, overwritten: bytes, written: Signals) -> bool:
        """Take the signals of an entry that this process has just written over, and say whether any went with it."""
        try:
            theirs = _signals(load(dump)[1] for dump in self._unpacked(overwritten)[2].values())
        except Exception:  # it was damaged, and whoever read it has said so
            return False
        with self.lock:
            self._apply(lost := _beyond(theirs, written))
        return bool(lost)

    def adopt(self, stored: bytes | None, start: Callable[[str], Conversation]) -> None:
        """Take over the store's entry, unless this process has seen it already."""
        with self.lock:
            if stored == self.stored:
                return
            try:
                self._decode(stored, start) if stored is not None else self.clear()
            except Exception as error:
                logger.warning("The state of conversation %r is unusable, so it starts anew: %r", self.name, error)
                self.clear()
            self.stored = stored

    def _decode(self, stored: bytes, start: Callable[[str], Conversation]) -> None:
        calls, spent, dumps = self._unpacked(stored)
        unsaved = _beyond(self.signals(), self.stored_signals)
        self.chats = {api: self.chats.get(api) or start(api) for api in dumps}
        for api, chat in self.chats.items():
            chat._refresh(dumps[api])
        self.calls, self.spent, self.stored_signals = calls, max(self.spent, spent), self.signals()
        self._apply(unsaved)

    def _unpacked(self, stored: bytes) -> tuple[int, float, Json]:
        version, *entry = json.loads(stored)
        if version != ENTRY_VERSION:
            raise StateError(f"Its format is {version!r:.20}, and this release reads {ENTRY_VERSION}.")
        name, calls, spent, dumps = entry
        if name != self.name:
            raise StateError("It belongs to another conversation.")
        return int(calls), float(spent), dumps

    def _apply(self, signals: Signals) -> None:
        for chat in self.chats.values():
            chat.touch(*(path for path in signals if isinstance(path, str)))
            epochs = chat._memory.epochs
            epochs |= {name: max(count, epochs.get(name, 0)) for name, count in _counts(signals)}


def _signals(memories: Iterable[Memory]) -> Signals:
    signals: Signals = {}
    for memory in memories:
        signals |= dict.fromkeys(memory.touched) | dict.fromkeys(memory.epochs.items())
    return signals


def _counts(signals: Signals) -> list[tuple[str, int]]:
    return [signal for signal in signals if isinstance(signal, tuple)]


def _beyond(signals: Signals, known: Signals) -> Signals:
    return dict.fromkeys(signal for signal in signals if signal not in known)
