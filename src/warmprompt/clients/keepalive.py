"""Sends a conversation's keep-alives in the background, until a real call comes or the budget is spent."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

from ..conversation.conversation import Ping
from ..events import logger
from ..plain import Json
from ..prices import dollars
from ..sync import run_now
from ..usage import Usage
from .binding import Call

Send = Callable[[Json], Awaitable[Any]]
#: Of the interval. A ping that is later, as after the machine slept, would write the cache and not read it.
_LATEST = 0.1
_TASKS: set[asyncio.Task[None]] = set()  # an event loop holds its tasks only weakly


def keep_warm(call: Call, send: Send) -> None:
    """A sync client waits in a daemon thread, an async one in a task of the running loop."""
    with call.slot.lock:
        if not call.is_latest or not (pings := call.chat.keepalives()):
            return
        call.slot.cancel_pings()
        if call.binding.is_async:
            loop = asyncio.get_running_loop()
            task = loop.create_task(_vigil(call, pings, send, asyncio.sleep), context=Context())
            _TASKS.add(task)
            task.add_done_callback(_TASKS.discard)
            call.slot.cancel_pings = lambda: loop.is_closed() or loop.call_soon_threadsafe(task.cancel)
            return
        cancelled = threading.Event()

        async def wait(seconds: float) -> bool:
            return cancelled.wait(seconds)

        call.slot.cancel_pings = cancelled.set
        vigil = _vigil(call, pings, send, wait)
        threading.Thread(target=run_now, args=(vigil,), name="warmprompt-keepalive", daemon=True).start()


async def _vigil(call: Call, pings: Sequence[Ping], send: Send, wait: Callable[[float], Awaitable[Any]]) -> None:
    binding, slot = call.binding, call.slot
    grace = (pings[0].due - call.began) * _LATEST
    try:
        forecast = call.chat.forecast()
        price_of = partial(dollars, model=forecast.model, profile=binding.options.profile(forecast.model))
        # The price list is slow to load.
        expected = Usage(read=forecast.read + forecast.written, uncached=forecast.uncached)
        price = await asyncio.to_thread(price_of, expected) if binding.is_async else price_of(expected)
        if price is None:
            logger.warning("No keep-alive is sent for %r: it has no list price to hold the budget to.", forecast.model)
            return
        for ping in pings:
            if await wait(max(0, ping.due - binding.clock())) or not await binding.pull(slot):
                return
            if not call.is_latest or binding.clock() > ping.due + grace or slot.spent + price > binding.ping_budget:
                return
            slot.spent += price  # a ping that is cancelled on its way is billed too
            reply = await send(ping.request)
            await binding.pull(slot)
            if call.chat not in slot.chats.values():
                return
            usage = call.chat.record(reply, request=ping.request)
            billed = (price_of(usage) if usage else None) or price
            slot.spent, price = slot.spent + billed - price, billed
            if call.is_latest:
                await binding.push(slot)
            if usage and (usage.read or 0) < (usage.written or 0):
                logger.warning("A keep-alive of conversation %r missed the cache, so no more are sent.", slot.name)
                return
    except Exception as error:
        logger.warning("A keep-alive of conversation %r failed, so no more are sent: %r", slot.name, error)
