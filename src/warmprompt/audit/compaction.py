"""Tells a deliberate compaction from an edit of the history."""

from __future__ import annotations

import re

from ..plain import common_length
from .differences import resemble
from .lineage import Sent
from .requests import AuditedRequest
from .results import Row

_ASKS_FOR_SUMMARY = re.compile(r"summar|compact|compress|总结|摘要", re.IGNORECASE)
_FEWEST_REPLACED = 3  # blocks


def is_compaction(request: AuditedRequest, parent: Sent) -> bool:
    """Return whether a request asks for a summary of its history, or has one in place of old turns."""
    if _asks_for_summary(request, parent.request):
        return True
    # A summary that is written anew for every request is an edit like any other.
    return _replaces_turns(request, parent.request) and not parent.has_new_summary


def has_new_summary(row: Row, request: AuditedRequest, parent: Sent | None) -> bool:
    """Return whether a judged request put a summary in place of old turns, be it once or yet again."""
    could_have = row.is_compaction or (parent is not None and parent.has_new_summary and row.miss is not None)
    return could_have and parent is not None and _replaces_turns(request, parent.request)


def _asks_for_summary(request: AuditedRequest, earlier: AuditedRequest) -> bool:
    if request.tools or not earlier.tools:
        return False
    own, before = ("\n".join(block.text for block in each.system) for each in (request, earlier))
    instructions = request.chain.blocks[-1].text if resemble(own, before) else f"{own} {request.chain.blocks[-1].text}"
    return _ASKS_FOR_SUMMARY.search(instructions) is not None


def _replaces_turns(request: AuditedRequest, earlier: AuditedRequest) -> bool:
    """Return whether turns of both parties went, and new text stands where they began."""
    old, new = earlier.chain.blocks[earlier.history_start :], request.chain.blocks[request.history_start :]
    start = common_length(earlier.history, request.history)
    if start >= min(len(old), len(new) - 1) or new[start].kind not in ("text", "compaction"):
        return False
    sent_before, still_there = set(earlier.history), set(request.history)
    if new[start].digest in sent_before:
        return False  # the window slid
    gone = [block for block in old[start:] if block.digest not in still_there]
    if len(gone) < _FEWEST_REPLACED or not any(block.role == "assistant" for block in gone):
        return False
    replies_before, replies_now = ([block for block in each if block.role == "assistant"] for each in (old, new))
    is_reworded = len(replies_now) > len(replies_before)
    return not is_reworded and sum(len(block.text) for block in gone) > len(new[start].text)
