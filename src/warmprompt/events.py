"""Things that happened to a request and that its sender should know of."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

logger = logging.getLogger("warmprompt")
_MUTED = ContextVar("warmprompt_muted", default=False)
_ROUTINE = ("rebuild", "delayed", "cleared")

EventKind = Literal[
    "error",
    "drift",
    "budget",
    "delayed",
    "delivery",
    "rebuild",
    "thinking",
    "violation",
    "tools",
    "ttl",
    "uncached",
    "markers",
    "cleared",
]


class Event(NamedTuple):
    """One error, cut, delay, rebuild or repair, and the section that it concerns."""

    kind: EventKind
    message: str
    section: str | None = None


def log_events(events: Iterable[Event]) -> None:
    """Send events to the logger: routine ones as information, the rest as warnings."""
    if _MUTED.get():
        return
    for event in events:
        logger.log(logging.INFO if event.kind in _ROUTINE else logging.WARNING, event.message)


@contextmanager
def muted() -> Iterator[None]:
    """Log no events in this thread or task, for requests that are laid out but never sent."""
    token = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(token)
