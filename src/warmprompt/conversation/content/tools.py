"""Tools in one order and one spelling, and how a change of them reaches the model."""

from __future__ import annotations

import json
import marshal
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from ...cache.blocks import Block
from ...plain import Json, compact, short_digest
from ...profiles import Profile
from ...wire.base import ToolChange, Wire, sorted_keys
from ...wire.copying import Copier, checked, snapshot
from .history import Message


@dataclass(frozen=True, kw_only=True)
class Toolset:
    """A request's tools as JSON texts, without markers."""

    texts: tuple[str, ...] = ()  #: In the caller's order.
    by_name: tuple[str, ...] = ()  #: Sorted, with the deferred ones last.
    given_texts: tuple[str, ...] = ()  #: With the caller's own order of keys.
    marker: str | None = None  #: The lifetime of the caller's marker, which belongs on whichever tool ends up last.
    names: int = 0  #: A digest of their names.
    digests: tuple[int, int] = (0, 0)  #: As they came, and whatever their order and that of their keys.
    original: object = field(default_factory=list)
    earlier: tuple[str, ...] = ()  #: The tools whose spelling these could take, the newest first.

    def updated(self, wire: Wire, tools: Sequence[Any], earlier: Iterable[str]) -> Toolset:
        """Read the tools, unless they are these. One that equals an `earlier` one keeps that one's order of keys."""
        earlier = tuple(dict.fromkeys(reversed(list(earlier))))
        if self.original == tools and self.earlier == earlier:
            return self
        if not tools:
            return Toolset()
        spelled = _named(wire, reversed(earlier))
        copies = checked("'tools'", lambda: Copier(wire).copy(list(tools)))
        blocks = [checked(f"Tool {index}", partial(wire.tool_block, tool)) for index, tool in enumerate(copies)]
        texts = {}
        for block in blocks:
            known = spelled.get(block.ref, block.text)
            texts[block.text] = known if canonical(known) == canonical(block.text) else block.text
        ordered = sorted(blocks, key=lambda block: (block.kind == "deferred", block.ref, block.text))
        given_texts = tuple(block.text for block in blocks)
        return Toolset(
            texts=tuple(texts[text] for text in given_texts),
            by_name=tuple(texts[block.text] for block in ordered),
            given_texts=given_texts,
            marker=next((block.ttl for block in blocks if block.ttl), None),
            names=short_digest(" ".join(block.ref for block in ordered)),
            digests=(short_digest("".join(given_texts)), short_digest("".join(canonical(b.text) for b in ordered))),
            original=snapshot(list(tools)),
            earlier=earlier,
        )

    def typed(self, tools: Sequence[Any]) -> dict[str, Json]:
        """The caller's tools that hold a subclass of dict, by which the openai SDK knows how to parse a call."""
        return {
            text: tool
            for text, tool in zip(self.given_texts, tools, strict=True)
            if isinstance(tool, dict) and "cache_control" not in tool
            if type(tool) is not dict or type(tool.get("function", tool)) is not dict
        }


def parsed_tools(texts: tuple[str, ...]) -> list[Json]:
    """Return the tools as new objects, which the sender may edit."""
    tools: list[Json] = marshal.loads(_marshalled(texts))
    return tools


@lru_cache(maxsize=256)
def _marshalled(texts: tuple[str, ...]) -> bytes:
    """This is several times faster to read than JSON."""
    return marshal.dumps([json.loads(text) for text in texts])


@lru_cache(maxsize=1024)
def canonical(text: str) -> str:
    """Return a tool's JSON with its keys in alphabetical order."""
    return compact(sorted_keys(json.loads(text)))


@lru_cache(maxsize=256)
def tool_blocks(wire: Wire, texts: tuple[str, ...]) -> tuple[Block, ...]:
    """Return the blocks of those tools that are part of the prefix."""
    return tuple(block for text in texts if (block := tool_message(wire, text).blocks[0]).kind == "tool")


@lru_cache(maxsize=256)
def deferred_tools(wire: Wire, texts: tuple[str, ...]) -> Mapping[str, int]:
    """Return the digests of the other tools, by name."""
    return {
        block.ref: block.digest for text in texts if (block := tool_message(wire, text).blocks[0]).kind == "deferred"
    }


@lru_cache(maxsize=1024)
def tool_message(wire: Wire, text: str) -> Message:
    """Shared by all conversations: its payload must never be handed out."""
    payload = json.loads(text)
    return Message("tools", payload, [wire.tool_block(payload)])


@dataclass(frozen=True)
class ToolPlan:
    """Which tools a request declares, and how it says which of them may be called."""

    declared: tuple[str, ...]  #: The tools of the head.
    change: ToolChange | None = None  #: What to say after the newest turn.
    allowed: tuple[str, ...] | None = None  #: Set if more tools are declared than may be called.
    replaces_head: bool = False


def plan_tools(
    wire: Wire,
    request: Mapping[str, Any],
    current: tuple[str, ...],
    declared: tuple[str, ...],
    earlier: Sequence[ToolChange],
    profile: Profile,
    *,
    can_say: bool,
) -> ToolPlan:
    """Keep the head's tools where the provider has a way to, else send the current ones in their place."""
    if sorted(current) == sorted(declared) and not earlier:
        return ToolPlan(declared)
    known, wanted, withdrawn = _named(wire, declared), _named(wire, current), set[str]()
    for change in earlier:
        known |= _named(wire, change.added)
        withdrawn = withdrawn.difference(change.restored).union(change.removed)
    added = tuple(text for name, text in wanted.items() if name not in known)
    gone = tuple(name for name in known if name not in wanted)
    # An allow-list goes with each request. Otherwise removals stay in the history, like additions.
    change = ToolChange(added)
    if not profile.allowed_tools:
        change = ToolChange(
            added,
            tuple(name for name in gone if name not in withdrawn),
            tuple(name for name in wanted if name in withdrawn),
        )
    is_news = change != ToolChange()
    redefined = any(known.get(name, text) != text for name, text in wanted.items())
    possible = declared and current and not redefined and (can_say or not is_news)
    if possible and wire.can_change_tools(request, change, profile):
        return ToolPlan(declared, change if is_news else None, current if gone and profile.allowed_tools else None)
    return ToolPlan(current, replaces_head=True)


def described_change(wire: Wire, before: Iterable[str], after: Iterable[str]) -> str:
    """Which tools differ. Deferred ones stand outside the prefix, so they do not count."""
    old, new = (
        _named(wire, (text for text in texts if tool_message(wire, text).blocks[0].kind == "tool"))
        for texts in (before, after)
    )
    groups = {
        "added": [name for name in new if name not in old],
        "removed": [name for name in old if name not in new],
        "redefined": [name for name in new if old.get(name, new[name]) != new[name]],
    }
    return "; ".join(f"{verb} {', '.join(names)}" for verb, names in groups.items() if names)


def _named(wire: Wire, texts: Iterable[str]) -> dict[str, str]:
    return {tool_message(wire, text).blocks[0].ref: text for text in texts}
