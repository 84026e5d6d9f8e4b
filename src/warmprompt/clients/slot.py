"""What a process holds of one conversation id, and its form in a store."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable

from ..conversation.conversation import Conversation
from ..errors import StateError
from .encoding import Encoder

ENTRY_VERSION = 1
logger = logging.getLogger("warmprompt")


class Slot:
    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.RLock()
        self.chats: dict[str, Conversation] = {}  #: By API, the one that was used last at the end.
        self.calls = 0  #: Real calls by any worker. A keep-alive stands down when this moves.
        self.spent = 0.0  #: Dollars, on keep-alives.
        self.stored: bytes | None = None  #: What the store held when this process last read or wrote it.
        self.encoder = Encoder()
        self.cancel_pings: Callable[[], object] = lambda: None

    def clear(self) -> None:
        with self.lock:
            self.cancel_pings()
            self.chats, self.calls, self.spent, self.stored = {}, 0, 0.0, None
            self.encoder = Encoder()

    def encode(self) -> bytes:
        with self.lock:
            dumps = {api: chat.dump() for api, chat in self.chats.items()}
            entry = [ENTRY_VERSION, self.name, self.calls, self.spent, dumps]
            return json.dumps(entry, separators=(",", ":")).encode()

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
        version, *entry = json.loads(stored)
        if version != ENTRY_VERSION:
            raise StateError(f"Its format is {version!r:.20}, and this release reads {ENTRY_VERSION}.")
        name, calls, spent, dumps = entry
        if name != self.name:
            raise StateError("It belongs to another conversation.")
        self.chats = {api: self.chats.get(api) or start(api) for api in dumps}
        for api, chat in self.chats.items():
            chat._refresh(dumps[api])
        self.calls, self.spent = int(calls), max(self.spent, float(spent))
