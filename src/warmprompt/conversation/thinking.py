"""Which thinking blocks were made under a prefix that this request does not repeat."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from .history import Turn
from .journal import Step, short_digest


def thinking_cut(
    turns: Sequence[Turn], steps: Sequence[Step], frame: int, edited: int | None, *, needs_record: bool
) -> int:
    """From how many leading messages thinking must go. It can be removed from the start, never from the middle.

    `edited` is the first message that differs from the one sent there before.
    """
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
            if not step or step.frame != frame:
                is_kept = False
            elif _has_another_reply(step, turns, edited):
                is_kept = short_digest(turn.signature) in step.receipt.signatures
            else:
                is_kept = _could_have_made(step, index, turn.signature, needs_record)
            if not is_kept:
                cut = index + 1
    return cut


def _has_another_reply(step: Step, turns: Sequence[Turn], edited: int | None) -> bool:
    """Its reply was edited, or a later one has moved into its place."""
    return edited is not None and {turn.role for turn in turns[step.count : edited + 1]} == {"assistant"}


def _could_have_made(step: Step, index: int, signature: str, needs_record: bool) -> bool:
    if not step.receipt.recorded:
        return not (needs_record or step.receipt.unanswered)
    signatures = step.receipt.signatures
    if not signatures:  # where state is shared, the block may be from another worker's attempt
        return not needs_record
    return index != step.count or short_digest(signature) in signatures
