"""Which thinking blocks were made under a prefix that this request does not repeat."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from ...plain import short_digest
from ..state.branches import SentRequest
from .history import Message


def invalid_thinking_end(
    messages: Sequence[Message],
    sent: Sequence[SentRequest],
    head_digest: int,
    edited: int | None,
    *,
    needs_record: bool,
) -> int:
    """Return from how many leading messages thinking must go.

    `edited` is the first message that differs from the one sent there before.
    """
    end = sent[-1].thinking_removed_until if sent else 0
    checked = sent[-1].message_count if sent and sent[-1].head_digest == head_digest else 0
    unchecked = takewhile(lambda request: request.message_count >= checked, reversed(sent))
    by_count = {request.message_count: request for request in unchecked}
    reply_start = checked
    for index in range(checked, len(messages)):
        message = messages[index]
        if message.role != "assistant":
            reply_start = index + 1
        elif message.signature is not None and index >= end:
            request = by_count.get(index) or by_count.get(reply_start)
            if not request or request.head_digest != head_digest:
                is_kept = False
            elif _has_another_reply(request, messages, edited):
                is_kept = short_digest(message.signature) in request.receipt.signatures
            else:
                is_kept = _could_have_made(request, index, message.signature, needs_record)
            if not is_kept:
                end = index + 1
    return end


def _has_another_reply(request: SentRequest, messages: Sequence[Message], edited: int | None) -> bool:
    """Its reply was edited, or a later one has moved into its place."""
    if edited is None:
        return False
    return {message.role for message in messages[request.message_count : edited + 1]} == {"assistant"}


def _could_have_made(request: SentRequest, index: int, signature: str, needs_record: bool) -> bool:
    if not request.receipt.recorded:
        return not (needs_record or request.receipt.unanswered)
    signatures = request.receipt.signatures
    if not signatures:  # where state is shared, the block may be from another worker's attempt
        return not needs_record
    return index != request.message_count or short_digest(signature) in signatures
