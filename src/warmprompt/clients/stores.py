"""Where wrapped clients keep their conversations.

The last writer wins, and nothing is locked. Any version of a state is safe to go on from: notes are derived from
what the history shows, and thinking is replayed only under the prefix that its reply was recorded for. Touches
and invalidations are the exception, so a writer that finds it has replaced some puts them back.
"""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from ..conversation.conversation import Conversation
from ..errors import PromptError
from ..events import logger
from .slot import Slot

WEEK = 7 * 24 * 3600


class MemoryStore:
    """Keeps the `size` most recently used conversations in this process."""

    shared = False

    def __init__(self, size: int = 1000) -> None:
        if not isinstance(size, int) or size < 1:
            raise PromptError(f"size={size!r} must be a number of conversations, at least 1.")
        self._size, self._lock, self._slots = size, threading.Lock(), OrderedDict[Hashable, Slot]()

    def slot(self, name: str, within: Hashable = None) -> Slot:
        """What this process holds of a conversation, which may be nothing yet."""
        key = within, name
        with self._lock:
            if key not in self._slots:
                self._slots[key] = Slot(name)
            self._slots.move_to_end(key)
            if len(self._slots) > self._size:
                self._slots.popitem(last=False)[1].cancel_pings()
            return self._slots[key]

    async def pull(self, slot: Slot, start: Callable[[str], Conversation], *, can_wait: bool) -> bool:
        """A slot here is always up to date."""
        return True

    async def push(self, slot: Slot, *, can_wait: bool) -> None:
        """A slot here needs no saving."""

    async def delete(self, name: str, *, can_wait: bool) -> None:
        """Forget a conversation."""
        self.slot(name).clear()


#: Live conversations in front of Redis. They spare reading the history again, and serve while Redis is down.
_LIVE = MemoryStore(256)


class RedisStore:
    """Keeps conversations in Redis, so that any worker can serve the next call.

    Args:
        client: A redis-py client, sync or asyncio, or any hashable object with its `get`, `set(ex=)` and `delete`.
        expire: Seconds after a conversation's last call at which its state goes.
        prefix: Put before the conversation's id to make its key.
    """

    shared = True

    def __init__(self, client: Any, *, expire: int = WEEK, prefix: str = "warmprompt:") -> None:
        methods = (getattr(client, name, None) for name in ("get", "set", "delete", "__hash__"))
        if not all(map(callable, methods)):
            raise PromptError(f"A store is a MemoryStore, a RedisStore or a Redis client, not {type(client).__name__}.")
        if not isinstance(expire, int) or expire < 1:
            raise PromptError(f"expire={expire!r} must be a whole number of seconds, at least 1.")
        if not isinstance(prefix, str):
            raise PromptError(f"prefix={prefix!r} must be text.")
        self._client, self._expire, self._prefix = client, expire, prefix
        self.is_async = inspect.iscoroutinefunction(getattr(client, "execute_command", client.get))
        self._swaps = hasattr(client, "execute_command")
        # A web request may get a client of its own on the process's pool.
        self._origin = getattr(client, "connection_pool", None) or client, prefix

    def slot(self, name: str) -> Slot:
        """This process's copy of a conversation, which may be stale."""
        return _LIVE.slot(name, self._origin)

    async def pull(self, slot: Slot, start: Callable[[str], Conversation], *, can_wait: bool) -> bool:
        """Bring a slot up to date, and say whether Redis answered."""
        known = slot.stored
        try:
            stored = _bytes(await self._run(can_wait, self._client.get, slot.name))
        except Exception as error:
            logger.warning("The state of conversation %r was not read, which may cost a miss: %r", slot.name, error)
            return False
        with slot.lock:
            if slot.stored is known:  # else another thread or task has been quicker, and this answer may be stale
                slot.adopt(stored, start)
        return True

    async def push(self, slot: Slot, *, can_wait: bool) -> None:
        """Save a slot. A failure is logged, not raised."""
        try:
            while True:
                with slot.lock:
                    known, signals, stored = slot.stored, slot.signals(), slot.encode()
                replaced = await self._swap(can_wait, slot.name, stored)
                slot.stored, slot.stored_signals = stored, signals
                if replaced is None or replaced == known or not slot.rescue(replaced, signals):
                    return
        except Exception as error:
            logger.warning("The state of conversation %r was not saved, which may cost a miss: %r", slot.name, error)

    async def delete(self, name: str, *, can_wait: bool) -> None:
        """Forget a conversation, here and in Redis."""
        self.slot(name).clear()
        await self._run(can_wait, self._client.delete, name)

    async def _swap(self, can_wait: bool, name: str, stored: bytes) -> bytes | None:
        """Write an entry, and return the one that it replaced if the server can tell."""
        if self._swaps:
            try:
                return _bytes(await self._run(can_wait, self._client.set, name, stored, ex=self._expire, get=True))
            except Exception as error:  # Redis before 6.2 refuses this, as does a key that holds no text
                if type(error).__name__ not in ("ResponseError", "UnicodeDecodeError"):
                    raise
        await self._run(can_wait, self._client.set, name, stored, ex=self._expire)
        return None

    async def _run(self, can_wait: bool, command: Callable[..., Any], name: str, *args: Any, **options: Any) -> Any:
        key = self._prefix + name
        if self.is_async:
            return await command(key, *args, **options)
        if can_wait:
            return await asyncio.to_thread(command, key, *args, **options)
        return command(key, *args, **options)


def _bytes(value: bytes | str | None) -> bytes | None:
    return value.encode() if isinstance(value, str) else value
