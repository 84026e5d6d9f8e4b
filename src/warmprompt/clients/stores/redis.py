"""Redis as a store."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Coroutine
from typing import Any

from ...errors import PromptError
from ...sync import run_now
from .base import WEEK, checked_expiry


class RedisStore:
    """Keeps conversations in Redis, so that any worker can serve the next call.

    Args:
        client: A redis-py client, sync or asyncio, or any hashable object with its `get`, `set(ex=)` and `delete`.
        expire: Seconds after a conversation's last call at which its state goes.
        prefix: Put before the conversation's id to make its key.
    """

    def __init__(self, client: Any, *, expire: int = WEEK, prefix: str = "warmprompt:") -> None:
        methods = (getattr(client, name, None) for name in ("get", "set", "delete", "__hash__"))
        if not all(map(callable, methods)):
            raise PromptError(
                f"A store is one of warmprompt's, a Redis client, or an object with get, swap and delete, "
                f"not {type(client).__name__}."
            )
        if not isinstance(prefix, str):
            raise PromptError(f"prefix={prefix!r} must be text.")
        self._client, self._expire, self._prefix = client, checked_expiry(expire), prefix
        self.is_async = inspect.iscoroutinefunction(getattr(client, "execute_command", client.get))
        #: A web request may get a client of its own on the process's pool.
        self.origin = getattr(client, "connection_pool", None) or client, prefix

    def get(self, key: str) -> bytes | Awaitable[bytes | None] | None:
        """Return the value of a key, or None."""
        return self._finished(self._command("get", key))

    def swap(self, key: str, value: bytes) -> bytes | Awaitable[bytes | None] | None:
        """Set a key, and return the value that it had if the server can tell."""
        return self._finished(self._swap(key, value))

    def delete(self, key: str) -> object:
        """Remove a key."""
        return self._finished(self._command("delete", key))

    async def _swap(self, key: str, value: bytes) -> bytes | None:
        if hasattr(self._client, "execute_command"):
            try:
                return await self._command("set", key, value, ex=self._expire, get=True)
            except Exception as error:  # Redis before 6.2 refuses this, as does a key that holds no text
                if type(error).__name__ not in ("ResponseError", "UnicodeDecodeError"):
                    raise
        await self._command("set", key, value, ex=self._expire)
        return None

    async def _command(self, name: str, key: str, *arguments: Any, **options: Any) -> bytes | None:
        result = getattr(self._client, name)(self._prefix + key, *arguments, **options)
        value: bytes | str | None = await result if self.is_async else result
        return value.encode() if isinstance(value, str) else value

    def _finished(self, command: Coroutine[Any, Any, bytes | None]) -> bytes | Awaitable[bytes | None] | None:
        return command if self.is_async else run_now(command)
