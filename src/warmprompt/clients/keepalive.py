"""Sends a conversation's keep-alives in the background, until a real call comes or the budget is spent."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Any

from ..conversation.reports.costs import forecast_of
from ..conversation.reports.pings import Ping, pings_of
from ..events import logger
from ..plain import Json
from ..prices import dollars
from ..sync import run_now
from ..usage import Usage
from .turn import Turn

SendPing = Callable[[Json], Awaitable[Any]]
#: Of the interval. A ping that is later, as after the machine slept, would write the cache and not read it.
_LATEST = 0.1
_TASKS: set[asyncio.Task[None]] = set()  # an event loop holds its tasks only weakly


def keep_warm(turn: Turn, send: SendPing) -> None:
    """A sync client waits in a daemon thread, an async one in a task of the running loop."""
    with turn.session.lock:
        if not turn.is_latest or not (pings := pings_of(turn.pending.prepared)):
            return
        turn.session.cancel_pings()
        if turn.sessions.is_async:
            loop = asyncio.get_running_loop()
            task = loop.create_task(_send_pings(turn, pings, send, asyncio.sleep), context=Context())
            _TASKS.add(task)
            task.add_done_callback(_TASKS.discard)
            turn.session.cancel_pings = lambda: loop.is_closed() or loop.call_soon_threadsafe(task.cancel)
            return
        cancelled = threading.Event()

        async def wait(seconds: float) -> bool:
            return cancelled.wait(seconds)

        turn.session.cancel_pings = cancelled.set
        pinging = _send_pings(turn, pings, send, wait)
        threading.Thread(target=run_now, args=(pinging,), name="warmprompt-keepalive", daemon=True).start()


async def _send_pings(
    turn: Turn, pings: Sequence[Ping], send: SendPing, wait: Callable[[float], Awaitable[Any]]
) -> None:
    sessions, session = turn.sessions, turn.session
    grace = (pings[0].due - turn.pending.prepared.request.now) * _LATEST
    try:
        forecast = forecast_of(turn.pending.prepared)
        price_of = partial(dollars, model=forecast.model, profile=turn.pending.prepared.request.profile)
        # The price list is slow to load.
        expected = Usage(read=forecast.read + forecast.written, uncached=forecast.uncached)
        price = await asyncio.to_thread(price_of, expected) if sessions.is_async else price_of(expected)
        if price is None:
            logger.warning("No keep-alive is sent for %r: it has no list price to hold the budget to.", forecast.model)
            return
        for ping in pings:
            if await wait(max(0, ping.due - sessions.clock())) or not await sessions.pull(session):
                return
            if (
                not turn.is_latest
                or sessions.clock() > ping.due + grace
                or session.spent + price > sessions.ping_budget
            ):
                return
            session.spent += price  # a ping that is cancelled on its way is billed too
            reply = await send(ping.request)
            await sessions.pull(session)
            if turn.is_deleted:
                return
            usage = turn.live.record_other(reply, turn.setup, ping.request)
            billed = (price_of(usage) if usage else None) or price
            session.spent, price = session.spent + billed - price, billed
            if turn.is_latest:
                await sessions.push(session)
            if usage and (usage.read or 0) < (usage.written or 0):
                logger.warning("A keep-alive of conversation %r missed the cache, so no more are sent.", session.name)
                return
    except Exception as error:
        logger.warning("A keep-alive of conversation %r failed, so no more are sent: %r", session.name, error)
