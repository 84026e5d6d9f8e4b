"""The interface of a store that processes share: bytes by key.

Nothing is locked, and the last writer wins. Any version of a state is safe to go on from, since notes are derived
from what the history shows. `swap` lets a writer rescue what no history shows from the entry that it replaced.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, cast, runtime_checkable

from ...errors import PromptError

WEEK = 7 * 24 * 3600


@runtime_checkable
class Store(Protocol):
    """Keeps bytes by key. Its methods are all plain or all async, and raise if the store cannot be reached."""

    def get(self, key: str) -> bytes | Awaitable[bytes | None] | None:
        """Return the value of a key, or None."""

    def swap(self, key: str, value: bytes) -> bytes | Awaitable[bytes | None] | None:
        """Set a key, and return the value that it had, or None if it had none or the store cannot tell."""

    def delete(self, key: str) -> object:
        """Remove a key, if it is there."""


def checked_expiry(expire: object) -> int:
    """Return the seconds for which a store keeps an entry, or raise if that is no such number."""
    if not isinstance(expire, int) or expire < 1:
        raise PromptError(f"expire={expire!r} must be a whole number of seconds, at least 1.")
    return expire


def is_async(store: Store) -> bool:
    """Say whether a store's methods must be awaited."""
    return getattr(store, "is_async", None) or inspect.iscoroutinefunction(store.get)


def origin_of(store: Store) -> Hashable:
    """Return what two store objects have in common if they hold the same data."""
    origin: Hashable = getattr(store, "origin", None) or (store if isinstance(store, Hashable) else id(store))
    return origin


@dataclass(frozen=True)
class StoreAccess:
    """A store as one client uses it. For an async client, a plain store's methods run in a thread."""

    store: Store
    can_wait: bool

    async def get(self, key: str) -> bytes | None:
        if self.can_wait and (get_at_once := getattr(self.store, "get_at_once", None)):
            with suppress(BlockingIOError):  # the way to a thread and back takes longer than such a read
                return cast(bytes | None, get_at_once(key))
        value: bytes | None = await self._run(self.store.get, key)
        return value

    async def swap(self, key: str, value: bytes) -> bytes | None:
        replaced: bytes | None = await self._run(self.store.swap, key, value)
        return replaced

    async def delete(self, key: str) -> None:
        await self._run(self.store.delete, key)

    async def _run(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if is_async(self.store):
            return await method(*arguments)
        if self.can_wait:
            return await asyncio.to_thread(method, *arguments)
        return method(*arguments)
