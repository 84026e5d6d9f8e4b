"""Reading a reply as it passes to the caller, who gets the same bytes in the same chunks."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from ..sync import run_now
from ..wire.streams import StreamedResponse


class WholeReply:
    def __init__(self) -> None:
        self._body = bytearray()
        self.is_whole = False

    def feed(self, chunk: bytes) -> None:
        self._body += chunk

    def response(self) -> Any:
        try:
            return json.loads(self._body)
        except ValueError:  # the caller stopped reading
            return None


def tap(response: Any, finish: Callable[[Callable[[], Any]], Coroutine[Any, Any, None]], *, streams: bool) -> None:
    """Have an unread HTTP response call `finish` once, with a function that returns the reply.

    That happens before the caller sees the last event, since its next call may follow at once, on any worker.
    """
    reader = StreamedResponse() if streams else WholeReply()
    pending = [finish]
    is_with_caller = False  # else a response that closes itself may still have bytes to hand over
    inner, async_inner = response.iter_bytes, response.aiter_bytes
    inner_close, async_inner_close = response.close, response.aclose

    async def end() -> None:
        if pending:
            await pending.pop()(reader.response)

    def iter_bytes(*args: Any, **options: Any) -> Iterator[bytes]:
        nonlocal is_with_caller
        try:
            for chunk in inner(*args, **options):
                reader.feed(chunk)
                if reader.is_whole:
                    run_now(end())
                is_with_caller = True
                yield chunk
                is_with_caller = False
        finally:
            run_now(end())

    async def aiter_bytes(*args: Any, **options: Any) -> AsyncIterator[bytes]:
        nonlocal is_with_caller
        try:
            async for chunk in async_inner(*args, **options):
                reader.feed(chunk)
                if reader.is_whole:
                    await end()
                is_with_caller = True
                yield chunk
                is_with_caller = False
        finally:
            await end()

    def close() -> None:
        inner_close()
        if is_with_caller:
            run_now(end())

    async def aclose() -> None:
        await async_inner_close()
        if is_with_caller:
            await end()

    # Above the transport's own stream, the bytes are decompressed already.
    vars(response).update(iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=close, aclose=aclose)
