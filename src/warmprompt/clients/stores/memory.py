"""The store of one process. It keeps live sessions, so nothing is encoded."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable

from ...errors import PromptError
from ..session import Session


class MemoryStore:
    """Keeps the `size` most recently used conversations in this process."""

    def __init__(self, size: int = 1000) -> None:
        if not isinstance(size, int) or size < 1:
            raise PromptError(f"size={size!r} must be a number of conversations, at least 1.")
        self._size, self._lock, self._sessions = size, threading.Lock(), OrderedDict[Hashable, Session]()

    def session(self, name: str, namespace: Hashable = None) -> Session:
        """Return what this process holds of a conversation, which may be nothing yet."""
        key = namespace, name
        with self._lock:
            if key not in self._sessions:
                self._sessions[key] = Session(name)
            self._sessions.move_to_end(key)
            if len(self._sessions) > self._size:
                self._sessions.popitem(last=False)[1].cancel_pings()
            return self._sessions[key]
