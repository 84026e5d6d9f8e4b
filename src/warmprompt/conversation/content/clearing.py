"""Clearing old tool results: in bulk, once reading them has cost as much as storing the rest again would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...cache.blocks import TokenCounter
from ...profiles import Profile
from ...wire.base import Wire
from .history import Message, holds, reply_start, turn_start

PLACEHOLDER = "[This result was cleared to save space.]"


class Clearing(NamedTuple):
    """How far a conversation's tool results are cleared."""

    until: int = 0  #: In this many messages at the start.
    debt: int = 0  #: Base tokens that reading the results which could be cleared has cost since.


def next_clearing(
    messages: Sequence[Message], before: Clearing | None, keep: int, profile: Profile, counter: TokenCounter
) -> Clearing:
    """Return the clearing for this request. With nothing `before`, the cache is cold, and clearing is free."""
    limit = len(messages)
    for _ in range(keep):
        limit = reply_start(messages, turn_start(messages, limit))
    if before is None or limit < before.until:
        return Clearing(limit)
    # The newest reply and turn are written in any case.
    rewritten = messages[before.until : reply_start(messages, turn_start(messages, len(messages)))]
    results = [
        block for message in messages[before.until : limit] for block in message.blocks if block.kind == "result"
    ]
    saved = sum(counter.block(block, None) for block in results) - len(results) * counter.text(PLACEHOLDER)
    if saved <= 0:
        return before
    rest = sum(counter.block(block, None) for message in rewritten for block in message.blocks) - saved
    debt = before.debt + round(saved * profile.read_price)
    if debt >= rest * (profile.lifetimes[0].write_price - profile.read_price):
        return Clearing(limit)
    return Clearing(before.until, debt)


def cleared(message: Message, wire: Wire, *, on_server: bool) -> Message:
    """Return a message as the model sees it once it is cleared. A server that does the clearing gets it whole."""

    def make(_: Message) -> Message:
        if not holds([message], "result"):
            return message
        short = Message.of(wire, wire.with_results_cleared(message.payload, PLACEHOLDER))
        if on_server:
            return Message(message.role, message.payload, short.blocks)
        return short if short.size < message.size else message

    return message.derived(("cleared", on_server), make)
