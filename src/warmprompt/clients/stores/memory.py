"""The store of one process. It keeps live sessions, so nothing is encoded, and it is no `Store` of bytes."""

from __future__ import annotations

import threading
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import NamedTuple

from ...conversation.live import LiveState
from ...errors import PromptError
from ...habits.table import Habits
from ..session import Session

_MOST_NAMESPACES, _MOST_SPARE = 256, 32


class SpareWork(NamedTuple):
    """The work cache of a call that had no id."""

    owner: Hashable  #: Its namespace and API.
    live: LiveState


class MemoryStore:
    """Keeps the `size` most recently used conversations in this process."""

    def __init__(self, size: int = 1000) -> None:
        if not isinstance(size, int) or size < 1:
            raise PromptError(f"size={size!r} must be a number of conversations, at least 1.")
        self._size, self._lock, self._sessions = size, threading.Lock(), OrderedDict[Hashable, Session]()
        self._habits: OrderedDict[Hashable, Habits] = OrderedDict()
        #: The last calls that had no id. The next call of such a conversation need not read its history again.
        self.spare_work: deque[SpareWork] = deque(maxlen=min(size, _MOST_SPARE))

    def habits(self, namespace: Hashable) -> Habits:
        """Return what has been learned in a namespace."""
        with self._lock:
            if namespace not in self._habits:
                self._habits[namespace] = Habits()
            self._habits.move_to_end(namespace)
            if len(self._habits) > _MOST_NAMESPACES:
                self._habits.popitem(last=False)
            return self._habits[namespace]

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
