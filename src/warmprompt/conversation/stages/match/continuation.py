"""How far a history goes on from one branch's requests."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from operator import attrgetter

from ....plain import common_length, fold, short_digest
from ...content.history import fingerprints_at, opening_of
from ...state.branches import Branch, SentRequest
from ...state.state import State
from ..parse import ParsedRequest
from .result import Match, unknown


def sharing_a_beginning(request: ParsedRequest, branches: Sequence[Branch]) -> list[Match]:
    """Return a match for each branch that begins as this history does, the newest first."""
    found: list[Match] = []
    edits: list[int] = []
    for branch in reversed(branches):
        shared = _shared_messages(branch, request)
        if shared < min(len(branch.keys), request.reply_index):
            edits.append(shared)
        match = _continued_part(branch, request, shared)
        if (shared == 0 and branch.keys and not match.is_continued) or _looks_compacted(branch, request, shared):
            continue
        since_last_reply = [at for at in edits if match.sent and at >= match.sent[-1].message_count]
        found.append(replace(match, edited=min(since_last_reply)) if since_last_reply else match)
    return found


def is_its_reply(sent: SentRequest, request: ParsedRequest) -> bool:
    """Whether the history has the recorded reply. A signature is the surest sign, where both have one."""
    receipt, reply = sent.receipt, request.messages[sent.message_count : sent.message_count + 1]
    if receipt.signatures and reply and reply[0].signature:
        return short_digest(reply[0].signature) in receipt.signatures
    return bool(receipt.replies) and not fingerprints_at(request.messages, sent.message_count).isdisjoint(
        receipt.replies
    )


def _shared_messages(branch: Branch, request: ParsedRequest) -> int:
    """How many messages at the start the two have in common. A key covers all before it, so bisection finds that."""
    shorter = range(min(len(branch.keys), request.reply_index))
    keys = request.history.keys
    if shorter and branch.keys[shorter[-1]] != keys[shorter[-1]]:
        return bisect_left(shorter, True, key=lambda index: branch.keys[index] != keys[index])
    shared = len(shorter)
    if shared == len(branch.keys) and branch.sent[-1].last_message:  # the replay of a thread that the server forgot
        for sent in (each for each in branch.sent if each.message_count > len(branch.keys)):
            count = sent.message_count
            if count > request.reply_index or request.messages[count - 1].digest % 2**32 != sent.last_message:
                break
            shared = count
    return shared


def _continued_part(branch: Branch, request: ParsedRequest, shared: int) -> Match:
    """Match the branch's requests that the history continues.

    A request is continued if the history has its last message, and then its reply as far as that is known.
    """
    sent = branch.sent[: bisect_right(branch.sent, shared, key=attrgetter("message_count"))]
    match = Match(branch=branch, shared_messages=shared, sent=sent, is_continued=bool(sent))
    if not sent:
        return replace(match, is_continued=_has_reply_after_dropped_end(branch, request, shared))
    last = sent[-1]
    has_reply = last.message_count < request.reply_index and request.messages[last.message_count].role == "assistant"
    if has_reply and last.receipt.refused and not last.receipt.recorded:  # the reply answers another attempt
        return replace(match, sent=sent[:-1], is_continued=len(sent) > 1)
    if last.lapsed is not None or (last.pinned and last.message_count < request.reply_index):
        return match
    if not has_reply:
        return replace(match, sent=sent[:-1], unanswered=last, is_continued=len(sent) > 1)
    went_on_from_it = shared > last.message_count  # a later request had this very reply
    if went_on_from_it or not last.receipt.replies or is_its_reply(last, request):
        return match
    if last.follows_edited_reply:
        return replace(match, has_other_reply=True)
    return replace(match, sent=sent[:-1], answered=sent, is_continued=len(sent) > 1, has_other_reply=True)


def _has_reply_after_dropped_end(branch: Branch, request: ParsedRequest, shared: int) -> bool:
    """Whether the application ended the branch's last request with a reminder, and kept its reply but not that."""
    if branch.newest_turn is None:
        return False
    start, opening = branch.newest_turn
    if shared < start or opening_of(request.messages, start) != opening:
        return False
    reply = next((at for at in range(start, request.reply_index) if request.messages[at].role == "assistant"), None)
    if reply is None:
        return False
    if replies := branch.sent[-1].receipt.replies:
        return not fingerprints_at(request.messages, reply).isdisjoint(replies)
    # With no reply to go by, the turn must hold no words but those that are known to be the same.
    others = [block for message in request.messages[shared:reply] for block in message.blocks]
    return all(block.kind == "result" for block in others[1 if shared == start else 0 :])


def _looks_compacted(branch: Branch, request: ParsedRequest, shared: int) -> bool:
    """Whether a shorter history is the application's own summary of the branch, rather than a rewind.

    It is if it keeps no reply, or keeps under half of the branch and then has a reply that was not there.
    """
    if not shared < request.reply_index < len(branch.keys):
        return False
    keeps_a_reply = any(message.role == "assistant" for message in request.messages[:shared])
    has_new_reply = any(message.role == "assistant" for message in request.messages[shared : request.reply_index])
    return not keeps_a_reply or (has_new_reply and shared * 2 < len(branch.keys))


def behind_a_summary(request: ParsedRequest, state: State) -> Iterator[Branch]:
    """Yield the branches that a provider's signed summary, at the start of the history, was made from.

    Each is renumbered as if it had started with the summary, so that it can be matched like any other.
    """
    signature = state.summaries and request.messages and request.wire.summary_in(request.messages[0].payload)
    summary = state.summaries.get(short_digest(signature)) if signature else None
    if summary is None:
        return
    count = summary.message_count
    digests = map(attrgetter("digest"), request.messages[1:])
    keys_before = list(islice(accumulate(digests, fold, initial=summary.history_key), 1, None))
    for branch in state.branches:
        if len(branch.keys) < count or branch.keys[count - 1] != summary.history_key:
            continue
        gone = [change.passage for each in branch.sent if each.message_count <= count for change in each.lasting]
        lapsed = SentRequest(message_count=0, compacted=True, lapsed=tuple(map(unknown, gone)))
        kept = [
            replace(
                each, message_count=each.message_count - count + 1, latest_after=max(0, each.latest_after - count + 1)
            )
            for each in branch.sent
            if each.message_count > count
        ]
        keys = request.history.keys[: 1 + common_length(keys_before, branch.keys[count:])]
        yield replace(branch, keys=keys, sent=(lapsed, *kept), newest_turn=None, visible=None)
