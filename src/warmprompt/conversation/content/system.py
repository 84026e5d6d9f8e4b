"""The caller's own system prompt: its messages as written, and its text as blocks, pieces and lines."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from ...assembly.split import Piece, lines_of, pieces
from ...cache.blocks import Block
from ...habits.lines import Lines, digests_of
from ...plain import Json, compact, short_digest
from ...section import CALLERS_SYSTEM
from ...wire.base import MARKERS, Wire, sorted_keys, without
from ...wire.copying import Copier, snapshot
from ...wording import PREAMBLE_OPENING
from .history import Message

#: The API removes Claude Code's line, whatever it says, provided that it is first and alone in its block.
_ATTRIBUTION = "x-anthropic-billing-header:"
OURS = -1  #: The holder of a block that belongs to none of the caller's messages.


class HeadBlock(NamedTuple):
    """One block of a system prompt. What is not text is taken from the request each time."""

    text: str | None
    zone: int
    holder: int = OURS  #: The index of its message among the caller's system messages.
    special: int | None = None  #: If its part holds more than text, the index of that among the special parts.
    #: Why other conversations are thought to share the prefix that it ends.
    shared: Literal["declared", "seen"] | None = None


class NamedPiece(NamedTuple):
    """A piece, with the name that notes call it by and the lines that it takes."""

    name: str
    piece: Piece
    lines: range


@dataclass(frozen=True, kw_only=True, eq=False)
class CallersSystem:
    """It is read once, and serves for as long as the caller sends the same."""

    original: object = field(default_factory=list)
    boundary: str = ""
    messages: Sequence[Message] = ()  #: As written, with their markers.
    specials: Sequence[Json] = ()
    blocks: tuple[HeadBlock, ...] = ()
    marks: dict[int, str] = field(default_factory=dict)  #: The zones whose ends the caller marked.
    is_sendable: bool = True  #: As written: it has no boundary marker and no blank block.
    shape: int = 0  #: A digest of all but the text that a note could change.
    memo: dict[object, Any] = field(default_factory=dict)  #: Of work on its text.

    def updated(self, wire: Wire, given: list[Any], boundary: str) -> CallersSystem:
        """Read a request's system messages, unless they are these."""
        if self.original == given and (boundary == self.boundary or not given):
            return self
        if not given:
            return CallersSystem()
        payloads = Copier(wire).copy(given)
        parts, specials = _parts(wire, payloads)
        blocks, marks = _in_zones(parts, boundary)
        holders = [without(payload, wire.content_key, *MARKERS) for payload in payloads]
        examples = [block.text for block in blocks if block.holder and "name" in holders[block.holder]]
        constant = [each for each in specials if not is_attribution(wire.text_of(each) or "")]
        return CallersSystem(
            original=snapshot(given),
            boundary=boundary,
            messages=[system_message(wire, payload) for payload in payloads],
            specials=specials,
            blocks=blocks,
            marks=marks,
            is_sendable=[block.text for block in blocks] == [part.block.text for part in parts],
            shape=short_digest(compact(sorted_keys([holders, constant, len(specials), *examples]))),
        )

    @cached_property
    def text(self) -> str:
        return "\n\n".join(block.text for block in self.blocks if block.text)

    @cached_property
    def explains_tags(self) -> bool:
        """Whether it holds our preamble."""
        return PREAMBLE_OPENING in self.text

    @cached_property
    def named_lines(self) -> set[int]:
        """The lines of messages that have a name, as examples do. Such text means something only where it stands."""
        lines: set[int] = set()
        for block, start in zip((block for block in self.blocks if block.text), self.block_starts, strict=True):
            if block.holder and "name" in self.messages[block.holder].payload:
                end = start + len(block.text or "")
                lines.update(range(bisect_left(self.offsets, start), bisect_left(self.offsets, end)))
        return lines

    @cached_property
    def block_starts(self) -> tuple[int, ...]:
        """Where each block that has text starts in `text`."""
        return tuple(accumulate((len(block.text) + 2 for block in self.blocks if block.text), initial=0))[:-1]

    @cached_property
    def lines(self) -> list[str]:
        return lines_of(self.text)

    @cached_property
    def digests(self) -> Lines:
        return digests_of(self.lines)

    @cached_property
    def offsets(self) -> list[int]:
        """Where each line starts in `text`, and then where that ends."""
        text, offsets, done = self.text, [], 0
        for line in self.lines:
            start = text.index(line, done)
            offsets.append(start)
            done = start + len(line)
        return [*offsets, len(text)]

    @cached_property
    def pieces(self) -> tuple[NamedPiece, ...]:
        found, seen = pieces(self.text, self.block_starts), Counter[str]()
        starts = [bisect_left(self.offsets, piece.start) for piece in found] if len(found) > 1 else [0] * len(found)
        named = []
        for piece, start, stop in zip(found, starts, [*starts[1:], len(self.lines)], strict=False):
            seen[piece.title] += 1
            title = f"{piece.title or 'part'} {seen[piece.title]}" if seen[piece.title] > 1 else piece.title
            named.append(
                NamedPiece(f"{CALLERS_SYSTEM}:{title}" if title else CALLERS_SYSTEM, piece, range(start, stop))
            )
        return tuple(named)


def is_attribution(text: str) -> bool:
    return text.startswith(_ATTRIBUTION) and "\n" not in text.strip()


def system_message(wire: Wire, payload: Json) -> Message:
    """Read a system message. An attribution line is no part of the prompt, so its block is always the same."""
    blocks = wire.blocks(payload)
    if blocks and is_attribution(blocks[0].text):
        blocks[0] = Block("system", "other", "", ttl=blocks[0].ttl)
    return Message("system", payload, blocks)


class _Part(NamedTuple):
    block: HeadBlock
    ttl: str | None


def _parts(wire: Wire, payloads: Sequence[Json]) -> tuple[list[_Part], list[Json]]:
    """Each part of each message, and those that hold more than text."""
    parts: list[_Part] = []
    specials: list[Json] = []
    for holder, payload in enumerate(payloads):
        for part in wire.parts(payload):
            if wire.is_marker(part):
                parts[-1:] = [each._replace(ttl=wire.marker_of(part)) for each in parts[-1:]]
                continue
            text, bare = wire.text_of(part), without(part, *MARKERS)
            if text and not parts and is_attribution(text):
                text = None
            special = None
            if text is None or not bare.keys() <= {"type", "text"}:
                special = len(specials)
                specials.append(bare if text is None else without(bare, "text"))
            parts.append(_Part(HeadBlock(text, 3, holder, special), wire.marker_of(part)))
        if parts and wire.parts(payload) and payload.get("cache_control"):  # LiteLLM takes one on the message
            parts[-1] = parts[-1]._replace(ttl=wire.blocks(payload)[-1].ttl)
    return parts, specials


def _in_zones(parts: Sequence[_Part], boundary: str) -> tuple[tuple[HeadBlock, ...], dict[int, str]]:
    """Text before the boundary is zone 1. Text up to the last marker is zone 2, or up to the first of several, 1."""
    marked = [index for index, part in enumerate(parts) if part.ttl]
    divided = next((index for index, part in enumerate(parts) if boundary in (part.block.text or "")), None)
    blocks: list[HeadBlock] = []
    marks: dict[int, str] = {}
    for index, (block, ttl) in enumerate(parts):
        zone = 2 if marked and index <= marked[-1] else 3
        is_static = (len(marked) > 1 and index <= marked[0]) if divided is None else index < divided
        if index == divided:
            static, _, dynamic = (block.text or "").partition(boundary)
            blocks += _unless_blank(block._replace(text=static.rstrip(), zone=1))
            blocks[-1:] = [each._replace(shared="declared") for each in blocks[-1:]]
            block = block._replace(text=dynamic.lstrip("\r\n"))
        if block.text and boundary in block.text:
            block = block._replace(text=block.text.replace(boundary, ""))
        blocks += _unless_blank(block._replace(zone=1 if is_static else zone))
        if ttl and blocks:
            marks.setdefault(blocks[-1].zone, ttl)
    return tuple(blocks), marks


def _unless_blank(block: HeadBlock) -> Iterator[HeadBlock]:
    if block.text is None or block.text.strip():
        yield block
