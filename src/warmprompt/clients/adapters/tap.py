"""Reading a reply as it passes to the caller, who gets the same bytes in the same chunks."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any

from ...sync import run_now
from ..call import Call


def tap(response: Any, call: Call, *, streams: bool) -> None:
    """Have an unread HTTP response feed a call, and finish it.

    That happens before the caller sees the last event, since its next call may follow at once, on any worker.
    """
    is_with_caller = False  # else a response that closes itself may still have bytes to hand over
    inner, async_inner = response.iter_bytes, response.aiter_bytes
    inner_close, async_inner_close = response.close, response.aclose

    def iter_bytes(*args: Any, **options: Any) -> Iterator[bytes]:
        nonlocal is_with_caller
        try:
            for chunk in inner(*args, **options):
                call.feed(chunk, streams=streams)
                if call.is_whole:
                    run_now(call.finish())
                is_with_caller = True
                yield chunk
                is_with_caller = False
        finally:
            run_now(call.finish())

    async def aiter_bytes(*args: Any, **options: Any) -> AsyncIterator[bytes]:
        nonlocal is_with_caller
        try:
            async for chunk in async_inner(*args, **options):
                call.feed(chunk, streams=streams)
                if call.is_whole:
                    await call.finish()
                is_with_caller = True
                yield chunk
                is_with_caller = False
        finally:
            await call.finish()

    def close() -> None:
        inner_close()
        if is_with_caller:
            run_now(call.finish())

    async def aclose() -> None:
        await async_inner_close()
        if is_with_caller:
            await call.finish()

    # Above the transport's own stream, the bytes are decompressed already.
    vars(response).update(iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=close, aclose=aclose)
