"""Stage 7: lay tools, head and history out as one row of blocks, as the provider reads them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain as flatten
from operator import attrgetter

from ...cache.blocks import Chain
from ...cache.rows import Row, row_of
from ..content.history import note_target
from ..content.system import HeadBlock
from ..content.tools import tool_blocks
from ..state.state import WorkCache
from .edit import EditedHistory
from .parse import ParsedRequest
from .update.result import Update


@dataclass(frozen=True, kw_only=True)
class Rendered:
    """A whole request, before its markers are placed."""

    row: Row
    chain: Chain
    head_blocks: dict[int, HeadBlock]  #: By position.
    last_lasting_block: int  #: Neither a prefill nor latest-only text comes back in the next request.


def render(request: ParsedRequest, update: Update, history: EditedHistory, work: WorkCache) -> Rendered:
    """Return the request's blocks, with the key of each prefix."""
    system = [block for message in history.head.messages for block in message.blocks]
    messages = flatten.from_iterable(map(attrgetter("blocks"), history.messages))
    row = row_of(request.settings, tool_blocks(request.wire, update.tools.declared), system, messages)
    return Rendered(
        row=row,
        chain=Chain(row.blocks, request.counter, work.chain),
        head_blocks={at: origin for at, origin in zip(row.system, history.head.origins, strict=True) if origin},
        last_lasting_block=len(row.blocks) - 1 - _passing_blocks(request, update, history),
    )


def _passing_blocks(request: ParsedRequest, update: Update, history: EditedHistory) -> int:
    """How many blocks at the end do not come back."""
    end = request.reply_index
    if update.turn_scoped or (update.latest and update.latest_after == end):
        target = note_target(request.messages, end, request.wire)
        if target is not None and (passing := history.annotated[target].passing_blocks):
            return passing + sum(len(message.blocks) for message in request.messages[target + 1 :])
    begun = [block for message in request.messages[end:] for block in message.blocks]
    # The model goes on writing a prefill's last text. What a paused turn has completed comes back as it is.
    return 1 if begun and begun[-1].kind == "text" else 0
