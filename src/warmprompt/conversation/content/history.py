"""The caller's messages as plain data of our own, read once and then only compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress, count, islice
from operator import attrgetter, ne
from typing import Any

from ...cache.blocks import Block, Kind, Role
from ...plain import Json, extend
from ...wire.base import Wire
from ...wire.copying import Copier, malformed

_SHORT_PRIME = 2**32 - 5  # keys are only compared in pairs, and one is stored for every message


class Message:
    """One message, or one tool, with its blocks."""

    __slots__ = ("blocks", "digest", "fault", "original", "payload", "role", "signature", "without_thinking")

    def __init__(self, role: Role, payload: Json, blocks: Sequence[Block]) -> None:
        self.role, self.payload, self.blocks = role, payload, blocks
        self.original: object = payload  #: Equals the caller's message for as long as this one stands for it.
        self.fault: str | None = None
        self.signature: str | None = None  #: Of its first thinking block.
        self.without_thinking: Message | None = None
        self.digest = 0  #: Markers and thinking come and go without making it another message.
        for block in blocks:
            if block.kind != "thinking":
                self.digest = extend(self.digest, block.digest)
            elif self.signature is None:
                self.signature = block.ref

    @classmethod
    def of(cls, wire: Wire, message: Json) -> Message:
        return cls(wire.role(message), message, wire.blocks(message))


@dataclass(frozen=True)
class History:
    """The messages of a request, without its system prompt."""

    messages: list[Message] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)  #: Of the history up to and including each message.

    def updated(self, wire: Wire, messages: Sequence[Any], copier: Copier) -> History:
        """The history of these messages, reusing each that has not changed."""
        read = self.messages[: len(messages)]
        shared = len(read)
        for index in list(compress(count(), map(ne, map(attrgetter("original"), read), messages))):
            read[index], shared = _read_message(wire, messages[index], index, copier), min(shared, index)
        read += [_read_message(wire, messages[index], index, copier) for index in range(len(read), len(messages))]
        digests = map(attrgetter("digest"), read[shared:])
        keys = islice(accumulate(digests, _fold, initial=self.keys[shared - 1] if shared else 1), 1, None)
        return History(read, [*self.keys[:shared], *keys])


def _read_message(wire: Wire, message: Any, index: int, copier: Copier) -> Message:
    copier.converted = False
    try:
        payload = copier.copy(message)
        role = wire.role(payload)
        payload, fault = wire.repaired(payload)
        made = Message(role, payload, wire.blocks(payload))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise malformed(f"Message {index}", error) from error
    if copier.converted or fault:
        made.original, made.fault = _Watched(_snapshot(message), payload, copier.copy(payload)), fault
    return made


def _fold(key: int, digest: int) -> int:
    return extend(key, digest) % _SHORT_PRIME


@dataclass(eq=False, slots=True)
class _Watched:
    """For a message that differs from its payload. Both may be edited later: one is the caller's, one was sent."""

    snapshot: object
    payload: Json
    payload_copy: Json

    def __ne__(self, message: object) -> bool:
        return self.snapshot != message or self.payload != self.payload_copy


@dataclass(eq=False, slots=True)
class _ModelSnapshot:
    fields: object
    extra: object

    def __eq__(self, other: object) -> bool:
        return self.fields == getattr(other, "__dict__", None) and self.extra == getattr(other, "__pydantic_extra__", 0)


def _snapshot(value: Any) -> object:
    """A copy that equals `value` until that is edited in place."""
    if isinstance(value, Mapping):
        return {key: _snapshot(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_snapshot, value))
    if hasattr(value, "model_dump"):
        return _ModelSnapshot(_snapshot(vars(value)), _snapshot(getattr(value, "__pydantic_extra__", 0)))
    return value


def note_target(messages: Sequence[Message], count: int, wire: Wire) -> int | None:
    """Return the message that a note follows: the newest user turn, ahead of any system messages of the caller's."""
    index = count - 1
    while index >= 0 and messages[index].role == "system":
        index -= 1
    if index >= 0 and messages[index].role == "user":
        return index
    return count - 1 if index < count - 1 and wire.user_may_follow_system else None


def lead_target(messages: Sequence[Message]) -> int | None:
    """Return the first user turn, unless that holds tool results, which nothing may precede."""
    index = next((index for index, message in enumerate(messages) if message.role == "user"), None)
    return None if index is None or holds(messages[index : index + 1], "result") else index


def holds(messages: Sequence[Message], kind: Kind) -> bool:
    """Say whether any of the messages has a block of this kind."""
    return any(block.kind == kind for message in messages for block in message.blocks)
