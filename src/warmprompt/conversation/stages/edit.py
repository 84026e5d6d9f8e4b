"""Stage 5: edit the history: remove the thinking that the provider would refuse."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...cache.blocks import Block
from ...events import Event
from ...plain import short_digest
from ...wire.copying import Copier
from ...wire.history_modes import InConversation
from ..content.history import Message
from ..content.notes import joined
from ..content.thinking import invalid_thinking_end
from ..content.tools import tool_message
from ..setup import Setup
from ..state.branches import Digests, Receipt, SentRequest
from ..state.state import WorkCache
from .match import Match
from .parse import ParsedRequest
from .update import Update


@dataclass(frozen=True, kw_only=True)
class EditedHistory:
    """The caller's messages as they are sent, and the prefix that they follow."""

    messages: Sequence[Message]
    system: Message  #: Never handed out, so that the next request can reuse it.
    digests: Digests
    sent: tuple[SentRequest, ...]  #: The requests whose notes stay, and this one.
    removed_thinking: bool
    events: tuple[Event, ...]


def edit_history(request: ParsedRequest, match: Match, update: Update, setup: Setup, work: WorkCache) -> EditedHistory:
    """Remove thinking that was made under another prefix."""
    profile, earlier = request.profile, update.earlier
    system = _system(request, update, work.system)
    digests = _digests(request, match, update, system)
    style = (profile.binds_thinking, profile.system_notes, profile.markers)
    head_digest = short_digest(f"{digests.tools} {digests.system} {style}")
    if update.tools.replaces_head and any(each.tools for each in earlier):
        earlier = tuple(replace(each, tools=None, head_digest=0) for each in earlier)
    before = end = earlier[-1].thinking_removed_until if earlier else 0
    if profile.binds_thinking and request.is_inline:
        needs_record = setup.options.needs_record
        end = invalid_thinking_end(request.messages, earlier, head_digest, match.edited, needs_record=needs_record)
    attempt = match.unanswered if update.keeps_head else None
    if attempt and attempt.head_digest == head_digest and request.is_inline:  # else it was a side call
        before, end = max(before, attempt.thinking_removed_until), max(end, attempt.thinking_removed_until)
    count = request.reply_index
    if not request.is_inline:  # beyond every history that a caller could send
        count = max(count, earlier[-1].message_count if earlier else 0) + 1
    handles = (short_digest(request.mode.id),) if isinstance(request.mode, InConversation) else ()
    this = SentRequest(
        message_count=count,
        head_digest=head_digest,
        thinking_removed_until=end if request.is_inline else 0,
        note=update.note,
        tools=update.tools.change,
        note_tokens=request.counter.text(joined(update.note, update.head.wording)) if update.note else 0,
        receipt=Receipt(stored=request.mode.stored, handles=handles),
    )
    messages = list(request.messages)
    for index, message in enumerate(messages[: this.thinking_removed_until]):
        if message.signature is not None:
            if message.without_thinking is None:
                message.without_thinking = Message.of(request.wire, request.wire.without_thinking(message.payload))
            messages[index] = message.without_thinking
    report = f"Thinking was removed from the first {end} messages: the prefix that it was made under is gone."
    return EditedHistory(
        messages=messages,
        system=system,
        digests=digests,
        sent=(*earlier, attempt if attempt and attempt == this else this),
        removed_thinking=end > before,
        events=(Event("thinking", report),) if end > before else (),
    )


def _system(request: ParsedRequest, update: Update, kept: Message | None) -> Message:
    wire = request.wire
    parts = [] if update.head_is_held else [*map(wire.text, update.head.system_zones.values()), *request.system_extras]
    payload = wire.message("system", parts)
    return kept if kept and kept.payload == payload else Message.of(wire, Copier(wire).copy(payload))


def _digests(request: ParsedRequest, match: Match, update: Update, system: Message) -> Digests:
    def of(blocks: Sequence[Block]) -> int:
        return short_digest(" ".join(str(block.digest) for block in blocks))

    tools = [tool_message(request.wire, text).blocks[0] for text in update.tools.declared]
    return Digests(
        model=of(request.settings[:1]),
        tools=of([block for block in tools if block.kind == "tool"]),
        settings=of(request.settings[1:]),
        system=match.branch.digests.system if match.branch and update.head_is_held else of(system.blocks),
    )
