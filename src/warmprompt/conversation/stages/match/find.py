"""Find the match in each of the ways in which a request can name its history."""

from __future__ import annotations

from dataclasses import replace
from typing import assert_never

from ....wire.history_modes import AfterResponse, InConversation, Inline, InThread
from ...content.history import holds, reply_end
from ...setup import Setup
from ...state.branches import MOST_BRANCHES, SentRequest
from ...state.state import State
from ..parse import ParsedRequest
from .choice import best_of, ranked
from .continuation import behind_a_summary, sharing_a_beginning
from .on_server import held_by_server
from .result import Match


def match_history(request: ParsedRequest, setup: Setup, state: State) -> Match:
    """Return the best match among the conversation's branches."""
    match request.mode:
        case Inline():
            candidates = ranked(
                sharing_a_beginning(request, [*behind_a_summary(request, state), *state.branches]), request
            )
            related = [each.branch for each in candidates if each.branch]
            is_full = setup.identity == "id" and len(state.branches) >= MOST_BRANCHES
            best = _updated_by_newest_reply(best_of(candidates, request, may_lack_rivals=is_full), request)
        case AfterResponse() | InConversation() | InThread():
            best = held_by_server(request.mode, state.branches, needs_record=setup.options.needs_record)
            best = replace(best, sent=_with_latest_staying(best.sent), is_continued=best.branch is not None)
            related = state.branches
        case _:
            assert_never(request.mode)
    if best.branch is None:
        return best
    # Branches under one head keep each other's cache alive.
    ends = [branch.gone_at for branch in related if branch.head is best.branch.head or branch.head == best.branch.head]
    if all(end is not None and request.now >= end for end in ends):
        return replace(best, expired=True)
    return best


def _updated_by_newest_reply(match: Match, request: ParsedRequest) -> Match:
    """Update the match's last request by what its reply holds, which only this history shows.

    A compaction hides every earlier note. Thinking is bound to the latest-only text before it, which must then stay.
    """
    if not match.sent or match.sent[-1].lapsed is not None:
        return match
    last = match.sent[-1]
    reply = request.messages[last.message_count : reply_end(request.messages, last.message_count)]
    if last.latest and request.profile.binds_thinking and any(message.has_thinking for message in reply):
        match = replace(match, sent=_with_latest_staying(match.sent))
        last = match.sent[-1]
    compacted = holds(request.messages[last.message_count :], "compaction")
    if compacted == last.compacted == last.hides_earlier:
        return match
    receipt = last.receipt
    if receipt.compacted and not compacted:  # the history goes on from another reply than the one recorded
        receipt = replace(receipt, compacted=False, handles=())
    return replace(match, sent=(*match.sent[:-1], replace(last, compacted=compacted, receipt=receipt)))


def _with_latest_staying(sent: tuple[SentRequest, ...]) -> tuple[SentRequest, ...]:
    """Have the last request's latest-only text sent from now on, like a note."""
    if not sent or not sent[-1].latest or sent[-1].stays:
        return sent
    return (*sent[:-1], replace(sent[-1], stays=True))
