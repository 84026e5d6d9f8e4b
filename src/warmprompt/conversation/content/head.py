"""The head: the system prompt as it was first written, and the messages that carry it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from ...assembly.definition import PromptDefinition
from ...assembly.order import USER_TURN
from ...assembly.passages import Passage
from ...habits.habit import Arrangement, Span
from ...habits.lines import text_digest
from ...plain import Json
from ...profiles import Profile
from ...section import CALLERS_SYSTEM, DEFAULT_PRIORITY
from ...wire.base import Wire, without
from ...wording import NoteRole, Wording
from .division import divide
from .history import Message
from .system import OURS, CallersSystem, HeadBlock, system_message


@dataclass(frozen=True, kw_only=True)
class Head:
    """What is written once. It keeps its wording, so that a later release sends the same bytes."""

    blocks: tuple[HeadBlock, ...]
    lead: str = ""  #: Untrusted text, which opens the first user turn.
    passages: tuple[Passage, ...] = field(compare=False)  #: What these say.
    wording: Wording
    #: The `shape` of the caller's system prompt: its messages and parts, text aside. None in a head from dump 1,
    #: which is all in one message of ours, and fits any.
    shape: int | None
    moved: tuple[Span, ...] = ()  #: The parts of the caller's prompt that it leaves out.
    explains: NoteRole | None = None  #: It tells the model that updates come in this role.
    among_messages: bool = False  #: It goes in a message, where the API would have it in a field of its own.
    #: It is among the messages, by our choice or the caller's, so a server that keeps those has it.
    is_held: bool = False
    holds_instructions: bool = False  #: What the server has includes `instructions` meant for one request.
    is_as_written: bool = False  #: It is the caller's system prompt, and nothing else.

    @cached_property
    def digest(self) -> int:
        """Of its text alone."""
        return text_digest("\0".join([*(block.text or "" for block in self.blocks), self.lead]))


class RenderedHead(NamedTuple):
    """A head as the messages of one request."""

    head: Head
    system: CallersSystem
    style: tuple[object, ...]  #: All else that it depends on.
    messages: Sequence[Message]
    origins: Sequence[HeadBlock | None]  #: Of each of their blocks.
    is_callers: bool  #: The messages are the request's own.


def write_head(
    system: CallersSystem,
    declared: Sequence[Passage],
    arrangement: Arrangement,
    definition: PromptDefinition,
    wording: Wording,
) -> Head:
    """Put the sections' passages and the caller's own blocks in order."""
    division = divide(system, arrangement.moved)
    own = division.blocks(arrangement.cuts)
    if arrangement.explains:  # the caller's prompt may quote text from anywhere
        own = [block._replace(text=block.text and wording.escaped(block.text)) for block in own]
    in_system = [passage for passage in declared if passage.zone != USER_TURN]
    preamble = wording.explanation(arrangement.explains) if arrangement.explains else ""
    blocks = _in_order(own, in_system, preamble, definition, wording, holder=_holder_for_ours(system))
    return Head(
        blocks=tuple(blocks),
        lead="\n\n".join(passage.shown(wording) for passage in declared if passage.zone == USER_TURN),
        passages=(*declared, *division.staying),
        wording=wording,
        shape=system.shape,
        moved=arrangement.moved,
        explains=arrangement.explains,
        among_messages=arrangement.among_messages,
        is_as_written=system.is_sendable
        and not (declared or arrangement.among_messages)
        and _texts(blocks) == _texts(system.blocks),
    )


def render_head(
    head: Head, system: CallersSystem, wire: Wire, profile: Profile, kept: RenderedHead | None
) -> RenderedHead:
    """Return the head's messages. They are never handed out, so the next request can reuse them as `kept`."""
    style = (profile.markers,)
    if kept and kept.system is system and kept.style == style and (kept.head is head or kept.head == head):
        return kept
    if (
        head.is_as_written
        and system.is_sendable
        and head.shape == system.shape
        and _texts(head.blocks) == _texts(system.blocks)
    ):
        groups = [[block for block in head.blocks if block.holder == index] for index in range(len(system.messages))]
        return RenderedHead(head, system, style, system.messages, _origins(system.messages, groups), is_callers=True)
    messages, groups = [], []
    for holder, blocks in _by_holder(head, system, wire):
        messages.append(_message(holder, blocks, head, system, wire, profile))
        groups.append(blocks)
    return RenderedHead(head, system, style, messages, _origins(messages, groups), is_callers=False)


def _in_order(
    own: Sequence[HeadBlock],
    declared: Sequence[Passage],
    preamble: str,
    definition: PromptDefinition,
    wording: Wording,
    *,
    holder: int,
) -> list[HeadBlock]:
    """Merge the sections and the preamble into the caller's blocks, by zone and priority.

    The caller's blocks keep their order and have the default priority. Our texts of one zone share a block, in the
    message `holder`.
    """
    ours: list[tuple[int, float, str]] = []
    for passage in declared:
        section = definition.by_name.get(passage.section)
        ours.append((passage.zone, section.priority if section else float("inf"), passage.shown(wording)))
    if preamble:
        # With sections it ends zone 1, which conversations share. Otherwise it leaves the caller's prefix alone.
        zone = 1 if definition.can_change else 3
        ours.insert(sum(each[0] <= zone for each in ours), (zone, float("inf"), preamble))
    waiting, blocks = list(own), list[HeadBlock]()
    if waiting and waiting[0].text is None:  # such as an attribution line, which must stay first
        blocks.append(waiting.pop(0))
    open_zone = None
    for zone, priority, text in ours:
        while waiting and waiting[0].holder == holder and (waiting[0].zone, DEFAULT_PRIORITY) < (zone, priority):
            blocks.append(waiting.pop(0))
            open_zone = None
        if open_zone == zone:
            blocks[-1] = blocks[-1]._replace(text=f"{blocks[-1].text}\n\n{text}")
        else:
            blocks.append(HeadBlock(text, zone, holder, shared="declared" if zone < 3 else None))
        open_zone = zone
    return blocks + waiting


def _holder_for_ours(system: CallersSystem) -> int:
    """The system message that our text joins: the caller's first with text, unless it has a name, as examples do."""
    first = next((block.holder for block in system.blocks), OURS)
    return OURS if first == OURS or "name" in system.messages[first].payload else first


def _by_holder(head: Head, system: CallersSystem, wire: Wire) -> list[tuple[int, list[HeadBlock]]]:
    """The head's messages in order. One of the caller's with no content, such as a list of tools, passes as it is."""
    contentless = [index for index, message in enumerate(system.messages) if not wire.parts(message.payload)]
    if head.shape is None:
        blocks = [*head.blocks, *(block._replace(holder=OURS) for block in system.blocks if block.text is None)]
        return [*((index, []) for index in contentless), *([(OURS, blocks)] if blocks else [])]
    groups = {
        holder: list(blocks)
        for holder, blocks in groupby(
            sorted(head.blocks, key=lambda block: block.holder), key=lambda block: block.holder
        )
    }
    order = [index for index in range(len(system.messages)) if index in groups or index in contentless]
    if OURS in groups:
        order.insert(next((at for at, index in enumerate(order) if index in groups), len(order)), OURS)
    return [(holder, groups.get(holder, [])) for holder in order]


def _message(
    holder: int, blocks: Sequence[HeadBlock], head: Head, system: CallersSystem, wire: Wire, profile: Profile
) -> Message:
    """One system message with these blocks, in the envelope of the caller's message `holder` if there is one."""
    own = system.messages[holder].payload if holder != OURS else None
    if not blocks:
        return system.messages[holder]
    if own is None or (head.among_messages and not wire.is_among_messages(own)):
        first = system.messages[0].payload if system.messages else None
        envelope = wire.system_message(first, among_messages=head.among_messages)
    else:
        envelope = without(own, "cache_control")
    parts = [_part(block, system, wire) for block in blocks]
    message = system_message(wire, wire.with_parts(envelope, parts))
    was_string = own is not None and isinstance(own.get(wire.content_key), str)
    is_plain = all(block.special is None for block in blocks)
    # Some servers take only a string. A prefix cache still matches its blocks one by one.
    if is_plain and ((was_string and len(blocks) == 1) or (wire.prefers_strings and not profile.markers)):
        message.payload = {**envelope, wire.content_key: "\n\n".join(block.text or "" for block in blocks)}
    return message


def _part(block: HeadBlock, system: CallersSystem, wire: Wire) -> Json:
    if block.special is None:
        return wire.text(block.text or "")
    special = system.specials[block.special]
    return special if block.text is None else wire.text(block.text) | special


def _origins(messages: Sequence[Message], groups: Sequence[Sequence[HeadBlock]]) -> list[HeadBlock | None]:
    """For each block of the messages, the head's block that it was made of, where the two line up."""
    origins: list[HeadBlock | None] = []
    for message, blocks in zip(messages, groups, strict=True):
        origins += blocks if len(blocks) == len(message.blocks) else [None] * len(message.blocks)
    return origins


def _texts(blocks: Sequence[HeadBlock]) -> list[tuple[str | None, int, int | None]]:
    return [(block.text, block.holder, block.special) for block in blocks]


def is_callers(passage: Passage) -> bool:
    """Say whether a passage is a piece of the caller's own system prompt."""
    return passage.section == CALLERS_SYSTEM
