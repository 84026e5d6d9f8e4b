"""Which thinking blocks were made under a prefix that this request does not repeat."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from .history import Turn
from .journal import Step, short_digest


def thinking_cut(turns: Sequence[Turn], steps: Sequence[Step], frame: int, *, needs_record: bool) -> int:
    """From how many leading messages thinking must go. It can be removed from the start, never from the middle."""
    cut = steps[-1].cut if steps else 0
    checked = steps[-1].count if steps and steps[-1].frame == frame else 0
    by_count = {step.count: step for step in takewhile(lambda step: step.count >= checked, reversed(steps))}
    reply_start = checked
    for index in range(checked, len(turns)):
        turn = turns[index]
        if turn.role != "assistant":
            reply_start = index + 1
        elif turn.signature is not None and index >= cut:
            step = by_count.get(index) or by_count.get(reply_start)
            if not step or step.frame != frame or not _could_have_made(step, index, turn.signature, needs_record):
                cut = index + 1
    return cut


def _could_have_made(step: Step, index: int, signature: str, needs_record: bool) -> bool:
    if not step.receipt.recorded:
        return not needs_record
    signatures = step.receipt.signatures
    if not signatures:  # where state is shared, the block may be from another worker's attempt
        return not needs_record
    return index != step.count or short_digest(signature) in signatures
