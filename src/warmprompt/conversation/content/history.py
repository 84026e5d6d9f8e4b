"""The caller's messages as plain data of our own, read once and then only compared."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress, count, islice
from operator import attrgetter, ne
from typing import Any, TypeVar

from ...cache.blocks import Block, Kind, Role
from ...plain import Json, extend, fold, short_digest
from ...wire.base import Wire
from ...wire.copying import Copier, KeyOrder, KeyOrders, by_keys, malformed, snapshot

T = TypeVar("T")
_FINGERPRINT_LENGTH = 120  # characters


class Message:
    """One message, or one tool, with its blocks."""

    __slots__ = (
        "_derived",
        "blocks",
        "digest",
        "fault",
        "has_tag",
        "has_thinking",
        "original",
        "payload",
        "role",
        "signature",
        "size",
    )

    def __init__(self, role: Role, payload: Json, blocks: Sequence[Block]) -> None:
        self.role, self.payload, self.blocks = role, payload, blocks
        self.original: object = payload  #: Equals the caller's message for as long as this one stands for it.
        self.fault: str | None = None  #: What was repaired in it.
        self.signature: str | None = None  #: Of its first thinking block.
        self.has_thinking = False
        self.digest = 0  #: Markers and thinking come and go without making it another message.
        self.size = 0  #: In characters.
        self.has_tag = False  #: Its words, tool results aside, may hold a tag.
        self._derived: dict[Hashable, Any] | None = None
        for block in blocks:
            self.size += len(block.text)
            if block.kind != "thinking":
                self.digest = extend(self.digest, block.digest)
            elif self.signature is None:
                self.signature, self.has_thinking = block.ref, True
            if role != "assistant" and block.kind != "result":
                self.has_tag |= "<" in block.text or "＜" in block.text

    @classmethod
    def of(cls, wire: Wire, payload: Json) -> Message:
        return cls(wire.role(payload), payload, wire.blocks(payload))

    def derived(self, key: Hashable, make: Callable[[Message], T]) -> T:
        """Return what `make` gives for this message. It is made once for each key."""
        if self._derived is None:
            self._derived = {}
        if key not in self._derived:
            self._derived[key] = make(self)
        made: T = self._derived[key]
        return made


@dataclass(kw_only=True)
class KeyMemory:
    """Lets every message keep the order of keys that it was first sent with, whatever a database does to it."""

    first_seen: KeyOrders = field(default_factory=dict)  #: For each set of keys.
    #: For each message, by its digest: the orders in which it departs from those. Mostly none.
    by_message: dict[int, tuple[KeyOrder, ...]] = field(default_factory=dict)
    #: This many messages at the start were sent in the first-seen orders, though `by_message` does not have them.
    sent_before: int = 0


class MessageReader:
    """Reads the messages of one request, and collects what `KeyMemory` gains from them."""

    def __init__(self, wire: Wire, known: KeyMemory, *, sorts_arguments: bool) -> None:
        self.wire, self.sorts_arguments, self._known = wire, sorts_arguments, known
        self.gained = KeyMemory(first_seen=dict(known.first_seen))
        self._copier = Copier(wire, self.gained.first_seen)

    def read(self, given: Any, index: int) -> Message:
        """Read one of the caller's messages. Its digest does not depend on the order of its keys."""
        copier = self._copier
        copier.converted, copier.has_numbers, copier.other_orders = False, False, []
        try:
            copy = copier.copy(given)
            message = self._checked(copy)
            digest = message.digest
            if orders := self._own_orders(digest % 2**32, index):
                copy = Copier(self.wire, self.gained.first_seen | by_keys(orders)).copy(given)
                message = self._checked(copy)
                message.digest = digest
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise malformed(f"Message {index}", error) from error
        if copier.converted or message.payload is not copy:
            message.original = _Watched(snapshot(given), message.payload, copier.copy(message.payload))
        elif copier.has_numbers:
            message.original = _Watched(snapshot(given), message.payload, None)
        return message

    def _checked(self, payload: Json) -> Message:
        role = self.wire.role(payload)
        payload, fault = self.wire.repaired(payload)
        if self.sorts_arguments and role == "assistant":
            payload = self.wire.with_sorted_arguments(payload)
        message = Message(role, payload, self.wire.blocks(payload))
        message.fault = fault
        return message

    def _own_orders(self, digest: int, index: int) -> tuple[KeyOrder, ...]:
        orders = self._known.by_message.get(digest)
        if orders is None:
            is_new = index >= self._known.sent_before
            orders = self.gained.by_message.setdefault(digest, tuple(self._copier.other_orders) if is_new else ())
        return orders


@dataclass(frozen=True)
class History:
    """The messages of a request, without its system prompt."""

    messages: list[Message] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)  #: Of the history up to and including each message.
    sorts_arguments: bool = False

    def updated(self, given: Sequence[Any], reader: MessageReader) -> History:
        """Return the history of these messages, reusing each that has not changed, also if the front was dropped."""
        known = self.messages if reader.sorts_arguments == self.sorts_arguments else []
        differing = _differing(known, given)
        shared = differing[0] if differing else min(len(known), len(given))
        if len(differing) > 1 and (gone := _dropped_at(shared, known, given)):
            known = [*known[:shared], *known[shared + gone :]]
            differing = _differing(known, given)
        messages = known[: len(given)]
        for index in differing:
            messages[index] = reader.read(given[index], index)
        messages += [reader.read(given[index], index) for index in range(len(messages), len(given))]
        digests = map(attrgetter("digest"), messages[shared:])
        keys = islice(accumulate(digests, fold, initial=self.keys[shared - 1] if shared else 1), 1, None)
        return History(messages, [*self.keys[:shared], *keys], reader.sorts_arguments)

    def has(self, given: Any) -> bool:
        """Say whether one of the caller's messages is among these."""
        return not all(map(ne, map(attrgetter("original"), self.messages), [given] * len(self.messages)))


def _differing(known: Sequence[Message], given: Sequence[Any]) -> list[int]:
    return list(compress(count(), map(ne, map(attrgetter("original"), known), given)))


def _dropped_at(index: int, known: Sequence[Message], given: Sequence[Any]) -> int:
    """How many known messages are missing at this index, as when a window slides."""
    return next((gone for gone, each in enumerate(known[index:]) if not ne(each.original, given[index])), 0)


@dataclass(eq=False, slots=True)
class _Watched:
    """Stands for a message that its payload cannot be compared with. The caller may later edit either in place."""

    snapshot: object
    payload: Json
    payload_copy: Json | None  #: None if the snapshot serves for both.

    def __ne__(self, given: object) -> bool:
        return self.snapshot != given or self.payload != (self.payload_copy or given)


def fingerprints(words: str, call_ids: Iterable[str]) -> tuple[int, ...]:
    """Return digests by which a reply is known again, even if the application trims it or keeps only a part."""
    opening = "".join(words[: 4 * _FINGERPRINT_LENGTH].split())[:_FINGERPRINT_LENGTH]
    return tuple(map(short_digest, filter(None, [opening, *islice(call_ids, 1)])))


def fingerprints_at(messages: Sequence[Message], start: int) -> set[int]:
    """Return those of the reply that starts at an index, and of each message in it."""
    reply = messages[start : reply_end(messages, start)]
    found: set[int] = set()
    for group in [reply, *([message] for message in reply)] if len(reply) > 1 else [reply]:
        blocks = [block for message in group for block in message.blocks]
        words = "".join(block.text for block in blocks if block.kind == "text")
        found.update(fingerprints(words, (block.ref for block in blocks if block.kind == "call")))
    return found


def reply_end(messages: Sequence[Message], start: int) -> int:
    """Return the index after the run of assistant messages that starts here."""
    while start < len(messages) and messages[start].role == "assistant":
        start += 1
    return start


def turn_start(messages: Sequence[Message], end: int) -> int:
    """Return the index after the last assistant message before `end`, or 0."""
    while end and messages[end - 1].role != "assistant":
        end -= 1
    return end


def reply_start(messages: Sequence[Message], end: int) -> int:
    """Return where the run of assistant messages that ends before `end` starts."""
    while end and messages[end - 1].role == "assistant":
        end -= 1
    return end


def opening_of(messages: Sequence[Message], index: int) -> int:
    """Return a short digest of a message's first block. A call counts by its id, since its keys may drift."""
    blocks = messages[index].blocks if 0 <= index < len(messages) else ()
    block = next((block for block in blocks if block.kind != "thinking"), None)
    if block is None:
        return 1
    return short_digest(block.ref) if block.kind == "call" and block.ref else block.digest % 2**32


def indexes_with(messages: Sequence[Message], attribute: str) -> list[int]:
    """Return the indexes of the messages whose attribute is true."""
    return list(compress(count(), map(attrgetter(attribute), messages)))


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
