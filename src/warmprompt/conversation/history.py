"""The caller's messages as plain data of our own, read once and then only compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress, count, islice
from operator import attrgetter, ne
from typing import Any

from ..cache.blocks import Block, Role
from ..plain import Json, extend
from ..wire.base import Wire
from ..wire.copying import Copier, malformed

_SHORT_PRIME = 2**32 - 5  # keys are only compared in pairs, and one is stored for every message


class Turn:
    """One message, or one tool, with its blocks."""

    __slots__ = ("blocks", "digest", "fault", "payload", "role", "signature", "without_thinking", "witness")

    def __init__(self, role: Role, payload: Json, blocks: Sequence[Block]) -> None:
        self.role, self.payload, self.blocks = role, payload, blocks
        self.witness: object = payload  #: Equals the caller's message for as long as this turn stands for it.
        self.fault: str | None = None
        self.signature: str | None = None  #: Of its first thinking block.
        self.without_thinking: Turn | None = None
        self.digest = 0  #: Markers and thinking come and go without making it another message.
        for block in blocks:
            if block.kind != "thinking":
                self.digest = extend(self.digest, block.digest)
            elif self.signature is None:
                self.signature = block.ref

    @classmethod
    def of(cls, wire: Wire, message: Json) -> Turn:
        return cls(wire.role(message), message, wire.blocks(message))


@dataclass(frozen=True)
class History:
    turns: list[Turn] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)  #: Of the history up to and including each message.

    def read(self, wire: Wire, messages: Sequence[Any], copier: Copier) -> History:
        """The history of these messages, reusing every turn that has not changed."""
        turns = self.turns[: len(messages)]
        shared = len(turns)
        for index in list(compress(count(), map(ne, map(attrgetter("witness"), turns), messages))):
            turns[index], shared = _turn(wire, messages[index], index, copier), min(shared, index)
        turns += [_turn(wire, messages[index], index, copier) for index in range(len(turns), len(messages))]
        digests = map(attrgetter("digest"), turns[shared:])
        keys = islice(accumulate(digests, _fold, initial=self.keys[shared - 1] if shared else 1), 1, None)
        return History(turns, [*self.keys[:shared], *keys])


def _turn(wire: Wire, message: Any, index: int, copier: Copier) -> Turn:
    copier.converted = False
    try:
        payload = copier.copy(message)
        role = wire.role(payload)
        payload, fault = wire.repaired(payload)
        turn = Turn(role, payload, wire.blocks(payload))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise malformed(f"Message {index}", error) from error
    if copier.converted or fault:
        turn.witness, turn.fault = _Witness(_shadow(message), payload, copier.copy(payload)), fault
    return turn


def _fold(key: int, digest: int) -> int:
    return extend(key, digest) % _SHORT_PRIME


@dataclass(eq=False, slots=True)
class _Witness:
    """For a message that differs from its payload. Both may be edited later: one is the caller's, one was sent."""

    shadow: object
    payload: Json
    twin: Json

    def __ne__(self, message: object) -> bool:
        return self.shadow != message or self.payload != self.twin


@dataclass(eq=False, slots=True)
class _ModelShadow:
    fields: object
    extra: object

    def __eq__(self, other: object) -> bool:
        return self.fields == getattr(other, "__dict__", None) and self.extra == getattr(other, "__pydantic_extra__", 0)


def _shadow(value: Any) -> object:
    """A copy that equals `value` until that is edited in place."""
    if isinstance(value, Mapping):
        return {key: _shadow(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_shadow, value))
    if hasattr(value, "model_dump"):
        return _ModelShadow(_shadow(vars(value)), _shadow(getattr(value, "__pydantic_extra__", 0)))
    return value
