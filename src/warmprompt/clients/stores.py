"""Where wrapped clients keep their conversations.

The last writer wins, and nothing is locked. Any version of a state is safe to go on from: notes are derived from
what the history shows, and thinking is replayed only under the prefix that its reply was recorded for.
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
from .slot import Slot, logger

WEEK = 7 * 24 * 3600


class MemoryStore:
    """Keeps the `size` most recently used conversations in this process."""

    shared = False

    def __init__(self, size: int = 1000) -> None:
        if not isinstance(size, int) or size < 1:
            raise PromptError(f"size={size!r} must be a number of conversations, at least 1.")
        self._size, self._lock, self._slots = size, threading.Lock(), OrderedDict[Hashable, Slot]()

    def slot(self, name: str, within: Hashable = None) -> Slot:
        key = within, name
        with self._lock:
            if key not in self._slots:
                self._slots[key] = Slot(name)
            self._slots.move_to_end(key)
            if len(self._slots) > self._size:
                self._slots.popitem(last=False)[1].cancel_pings()
            return self._slots[key]

    async def pull(self, slot: Slot, start: Callable[[str], Conversation], *, can_wait: bool) -> bool:
        return True

    async def push(self, slot: Slot, *, can_wait: bool) -> None:
        pass

    async def delete(self, name: str, *, can_wait: bool) -> None:
        self.slot(name).clear()


#: Live conversations in front of Redis. They spare reading the history again, and serve while Redis is down.
_LIVE = MemoryStore(256)


class RedisStore:
    """Keeps conversations in Redis, so that any worker can serve the next call.

    Args:
        client: A redis-py client, sync or asyncio, or any object with its `get`, `set(ex=)` and `delete`.
        expire: Seconds after a conversation's last call at which its state goes.
        prefix: Put before the conversation's id to make its key.
    """

    shared = True

    def __init__(self, client: Any, *, expire: int = WEEK, prefix: str = "warmprompt:") -> None:
        if not all(callable(getattr(client, method, None)) for method in ("get", "set", "delete")):
            raise PromptError(f"A store is a MemoryStore, a RedisStore or a Redis client, not {type(client).__name__}.")
        if not isinstance(expire, int) or expire < 1:
            raise PromptError(f"expire={expire!r} must be a whole number of seconds, at least 1.")
        self._client, self._expire, self._prefix = client, expire, prefix
        self.is_async = inspect.iscoroutinefunction(getattr(client, "execute_command", client.get))

    def slot(self, name: str) -> Slot:
        return _LIVE.slot(name, (self._client, self._prefix))

    async def pull(self, slot: Slot, start: Callable[[str], Conversation], *, can_wait: bool) -> bool:
        """Bring a slot up to date, and say whether Redis answered."""
        try:
            stored = await self._run(can_wait, self._client.get, slot.name)
        except Exception as error:
            logger.warning("The state of conversation %r was not read, which may cost a miss: %r", slot.name, error)
            return False
        slot.adopt(stored.encode() if isinstance(stored, str) else stored, start)
        return True

    async def push(self, slot: Slot, *, can_wait: bool) -> None:
        try:
            stored = slot.encode()
            await self._run(can_wait, self._client.set, slot.name, stored, ex=self._expire)
            slot.stored = stored
        except Exception as error:
            logger.warning("The state of conversation %r was not saved, which may cost a miss: %r", slot.name, error)

    async def delete(self, name: str, *, can_wait: bool) -> None:
        self.slot(name).clear()
        await self._run(can_wait, self._client.delete, name)

    async def _run(self, can_wait: bool, command: Callable[..., Any], name: str, *args: Any, **options: Any) -> Any:
        key = self._prefix + name
        if self.is_async:
            return await command(key, *args, **options)
        if can_wait:
            return await asyncio.to_thread(command, key, *args, **options)
        return command(key, *args, **options)
