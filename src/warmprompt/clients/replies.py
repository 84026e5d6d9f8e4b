"""Reading a reply as it passes to the caller, who gets the same bytes in the same chunks."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any

from ..audit.responses import usage_and_id
from ..plain import Json
from ..sync import run_now
from ..wire.base import field

#: Most events are bits of text, and are not worth parsing.
_TELLING = re.compile(rb'"usage":\s*\{|"(?:signature|data)":\s*"|"(?:content_block_start|message_stop|response)"')
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")


class StreamedReply:
    """Of server-sent events, keeps what `Conversation.record` needs: the id, usage, signatures and compaction."""

    def __init__(self) -> None:
        self._events: list[Json] = []
        self._rest = bytearray()
        self.is_whole = False

    def feed(self, chunk: bytes) -> None:
        self._rest += chunk
        if b"\n" not in chunk:
            return
        *lines, self._rest = self._rest.split(b"\n")
        for payload in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            if payload == b"[DONE]":
                self.is_whole = True
            elif not self._events or _TELLING.search(payload):
                with contextlib.suppress(ValueError, AttributeError):  # the SDK reports what is malformed
                    event = json.loads(payload)
                    self.is_whole |= event.get("type") in _LAST_EVENTS
                    self._events.append(event)

    def reply(self) -> Json | None:
        """A dict in the shape of the whole response."""
        if not self._events:
            return None
        if "response" in self._events[0]:  # Responses repeats it all at the end; only then is it surely held
            return self._events[-1].get("response") if self.is_whole else None
        blocks: dict[int, Json] = {}
        signed: list[Json] = []
        for event in self._events:
            if "content_block" in event:
                blocks[event["index"]] = event["content_block"]
            elif signature := field(event, "delta", "signature"):
                blocks[event["index"]]["signature"] = signature
            for choice in event.get("choices") or ():
                parts = field(choice, "delta", "reasoning_details") or field(choice, "delta", "thinking_blocks") or ()
                signed += [part for part in parts if part.get("signature") or part.get("data")]
        usage, reply_id = usage_and_id(self._events)
        choices = [{"message": {"reasoning_details": signed}}]
        return {"id": reply_id, "usage": usage, "content": list(blocks.values()), "choices": choices}


class WholeReply:
    def __init__(self) -> None:
        self._body = bytearray()
        self.is_whole = False

    def feed(self, chunk: bytes) -> None:
        self._body += chunk

    def reply(self) -> Any:
        try:
            return json.loads(self._body)
        except ValueError:  # the caller stopped reading
            return None


def tap(response: Any, finish: Callable[[Callable[[], Any]], Coroutine[Any, Any, None]], *, streams: bool) -> None:
    """Have an unread HTTP response call `finish` once, with a function that returns the reply.

    That happens before the caller sees the last event, since its next call may follow at once, on any worker.
    """
    reader = StreamedReply() if streams else WholeReply()
    pending = [finish]
    is_with_caller = False  # else a response that closes itself may still have bytes to hand over
    inner, async_inner = response.iter_bytes, response.aiter_bytes
    inner_close, async_inner_close = response.close, response.aclose

    async def end() -> None:
        if pending:
            await pending.pop()(reader.reply)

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
