"""A caller's request, read and checked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from ..assembly.facts import Fact
from ..assembly.split import split_system
from ..cache.blocks import Block
from ..cache.rules import unanswered_calls
from ..errors import RequestError
from ..plain import Json
from ..profiles import Profile
from ..wire import wire_for
from ..wire.base import Parts, Wire
from ..wire.copying import Copier, checked
from .history import History, Turn
from .memory import Memory, Scratch
from .options import Options
from .toolset import Toolset


class AlreadyPreparedError(RequestError):
    """The request is one that `prepare` returned. A wrapped client sends it as it is."""


@dataclass(frozen=True)
class Reading:
    request: Mapping[str, Any]
    wire: Wire
    parts: Parts
    profile: Profile
    settings: tuple[Block, ...]
    history: History
    key_orders: dict[frozenset[Any], tuple[Any, ...]]
    toolset: Toolset
    system: list[Fact]  #: The pieces of the caller's own system prompt.
    system_marks: Mapping[int, str]  #: The zones whose ends the caller marked.
    system_extras: list[Json]  #: Parts of it that are not plain text. They pass through, after the zones.
    anchor: int  #: The messages before the reply, which a prefill is part of.
    can_say: bool  #: A note is legal here.

    def faults(self, start: int) -> Iterator[str]:
        """What a provider would refuse in the messages from `start` on."""
        turns = self.history.turns
        for index in range(start, len(turns)):
            if turns[index].fault:
                yield f"message {index} {turns[index].fault} (repaired)"
        yield from self.wire.violations([turn.payload for turn in turns[max(0, start - 1) :]], self.profile)

    def unanswered(self, start: int) -> list[str]:
        return unanswered_calls([block for turn in self.history.turns[max(0, start - 1) :] for block in turn.blocks])


def read(
    request: Mapping[str, Any], options: Options, boundary: str, memory: Memory, scratch: Scratch, *, head_only: bool
) -> Reading:
    if not isinstance(request, Mapping):
        raise RequestError(f"A request is a dict of the API's arguments, not {type(request).__name__}.")
    wire = wire_for(options.api)
    try:
        parts = wire.parse(request)
    except (AttributeError, KeyError, TypeError) as error:
        raise RequestError(f"The request has not the shape that api={options.api!r} demands ({error}).") from error
    if head_only:
        parts = replace(parts, messages=[wire.message("user", [wire.text("warm-up")])])
    if not parts.messages and not parts.continues:
        raise RequestError("The request has no messages. A system prompt needs a user message after it.")
    profile = options.profile(parts.model)
    if not (profile.holds_history or parts.continues):
        parts = replace(parts, held=False)
    if parts.continues and profile.cache == "exact":  # the markers that the server holds cannot be sent again
        profile = replace(profile, markers=False)
    if parts.keeps_implicit and profile.cache == "exact":  # which takes one of the writes
        profile = replace(profile, max_markers=profile.max_markers - 1)
    orders = dict(memory.key_orders)
    history = scratch.history.read(wire, parts.messages, Copier(wire, orders))
    spelled = (text for line in memory.lines for text in line.tools)
    texts, extras = checked("The system prompt", lambda: _system(wire, parts))
    if profile.wording.preamble and any(profile.wording.preamble in text for text, _ in texts):
        raise AlreadyPreparedError(
            "This request was prepared already. Keep your own history, and pass that to prepare() each time."
        )
    anchor, can_say = checked("The last reply", lambda: _place_for_reply(wire, history))
    can_say &= profile.notes_after_results or not follows_result(history.turns, anchor)
    return Reading(
        request,
        wire,
        parts,
        profile,
        wire.settings(request, parts.model),
        history,
        orders,
        scratch.toolset.read(wire, parts.tools, spelled),
        *split_system(texts, boundary),
        extras,
        anchor,
        can_say,
    )


def note_target(turns: Sequence[Turn], count: int, wire: Wire) -> int | None:
    """The message that a note follows: the newest user turn, ahead of any system messages of the caller's."""
    index = count - 1
    while index >= 0 and turns[index].role == "system":
        index -= 1
    if index >= 0 and turns[index].role == "user":
        return index
    return count - 1 if index < count - 1 and wire.user_may_follow_system else None


def follows_result(turns: Sequence[Turn], count: int) -> bool:
    return any(block.kind == "result" for turn in turns[count - 1 : count] for block in turn.blocks)


def _system(wire: Wire, parts: Parts) -> tuple[list[tuple[str, str | None]], list[Json]]:
    texts: list[tuple[str, str | None]] = []
    extras = []
    for part in Copier(wire).copy(parts.system):
        if (text := wire.plain_text(part)) is not None:
            texts.append((text, wire.marker_of(part)))
        elif (ttl := wire.marker_of(part)) and wire.is_marker(part) and texts:
            texts[-1] = texts[-1][0], ttl
        else:
            extras.append(part)
    return texts, extras


def _place_for_reply(wire: Wire, history: History) -> tuple[int, bool]:
    turns = history.turns
    trailing = list(takewhile(lambda turn: turn.role == "assistant", reversed(turns)))
    if any(block.kind != "text" for turn in trailing for block in turn.blocks):  # a paused turn, not a prefill
        return len(turns), False
    anchor = end = len(turns) - len(trailing)
    while end and turns[end - 1].role != "assistant":
        end -= 1
    start = end
    while start and turns[start - 1].role == "assistant":
        start -= 1
    # A server-side call that the user's next words have left behind is no longer waited for.
    only_results = all(block.kind == "result" for turn in turns[end:anchor] for block in turn.blocks)
    waiting = only_results and wire.awaits_server([turn.payload for turn in turns[start:end]])
    return anchor, note_target(turns, anchor, wire) is not None and not waiting
