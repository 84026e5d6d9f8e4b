"""Which of several branches a history continues.

Two users may share a conversation id by mistake, and a branch holds text that its history does not. So a branch is
used only if it has the same prompt, and if no other branch that told the model something else fits equally well.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...content.division import divide
from ...content.head import is_callers
from ...content.history import holds, lead_target
from ...content.prompt_identity import is_another_prompt
from ..parse import ParsedRequest
from .continuation import is_its_reply
from .result import Match


class _Rank(NamedTuple):
    """The reasons to prefer a match, the strongest first. The larger rank wins."""

    has_something_to_reuse: bool  #: A cache on this model, or thinking that is bound to the branch.
    message_count: int  #: Of the newest request that the history continues or repeats.
    made_the_reply: bool  #: That request's recorded reply is the one in the history.
    same_model: bool
    same_tools: bool
    shared_tools: int
    is_whole: bool  #: The history holds the whole branch, and no newer branch supersedes it.
    shared_messages: int


def best_of(candidates: Sequence[Match], request: ParsedRequest, *, may_lack_rivals: bool) -> Match:
    """Return the first of the ranked candidates that has the same prompt.

    If a rival fits as well, and the caller's system prompt does not tell them apart, it is returned as not continued,
    so that the head is written anew. `may_lack_rivals` says that branches may have been evicted, a rival among them.
    """
    usable = (each for each in candidates if _has_same_prompt(each, request) and _is_lead_in_view(each, request))
    best = next(usable, None)
    if best is None:  # no branch is used, but the history's thinking may still answer the requests of one
        return Match(answered=candidates[0].sent, edited=candidates[0].edited) if candidates else Match()
    answered = best.answered or best.sent
    rivals = [each for each in usable if _is_rival(each, best, request)]
    if rivals or (may_lack_rivals and _is_first_exchange(best, candidates, request)):
        # Two users may open alike and get the same greeting. Only the caller's own prompt can then tell them apart.
        same = [each for each in (best, *rivals) if _texts_in_branch(each) == _texts_in_request(each, request)]
        # Against a rival that is not at hand, declared sections cannot be compared.
        can_compare = bool(rivals) or all(map(is_callers, best.visible.values()))
        if len(same) == 1 and can_compare:
            return replace(same[0], answered=same[0].answered or same[0].sent)
        return replace(best, sent=(), is_continued=False, answered=answered)
    return replace(best, answered=answered)


def ranked(found: list[Match], request: ParsedRequest) -> list[Match]:
    """Sort matches, which come with the newest first, so that the best is first."""
    if len(found) < 2:
        return found
    ranks = [_rank(match, found[:index], request) for index, match in enumerate(found)]
    return [found[index] for index in sorted(range(len(found)), key=ranks.__getitem__, reverse=True)]


def _rank(match: Match, newer: Sequence[Match], request: ParsedRequest) -> _Rank:
    """Rank a match. `newer` are the matches of the branches that were used after its own."""
    assert match.branch
    tools = request.toolset.texts
    same_tools = sorted(match.branch.tools) == sorted(tools)
    same_model = match.branch.digests.model == request.model_digest
    last = match.sent[-1] if match.sent else None
    # With other tools or another model it may be a side call, and no attempt at this request.
    if match.unanswered and same_tools and (same_model or request.parts.repeats):
        last = match.unanswered
    count = last.message_count if last else 0
    made_the_reply = bool(last and is_its_reply(last, request))
    has_thinking = count < len(request.messages) and request.messages[count].has_thinking
    # Each model has a cache of its own, but thinking that the newest branch made is worth more than a hit.
    is_worth_keeping = same_model or request.parts.repeats or (has_thinking and request.profile.binds_thinking)
    is_whole = match.shared_messages == len(match.branch.keys) and not any(_supersedes(each, match) for each in newer)
    shared_tools = len({*tools} & {*match.branch.tools})
    return _Rank(
        has_something_to_reuse=bool(is_worth_keeping) and count > 0,
        message_count=count,
        made_the_reply=made_the_reply,
        same_model=same_model,
        same_tools=same_tools,
        shared_tools=shared_tools,
        is_whole=is_whole,
        shared_messages=match.shared_messages,
    )


def _supersedes(newer: Match, older: Match) -> bool:
    """Whether the newer branch holds more of the history, under another head or other notes than the older one."""
    assert newer.branch
    assert older.branch
    sent_otherwise = newer.sent != older.sent or newer.branch.head != older.branch.head
    return newer.shared_messages > older.shared_messages and sent_otherwise


def _is_first_exchange(best: Match, candidates: Sequence[Match], request: ParsedRequest) -> bool:
    """Whether the history has only one reply of ours. A branch also has just one request after a new head."""
    if len(best.sent) != 1:
        return False
    firsts = (each.sent[0] for each in candidates if each.sent)
    earlier = (first for first in firsts if first.message_count < best.sent[0].message_count)
    return not any(is_its_reply(first, request) for first in earlier)


def _is_rival(other: Match, best: Match, request: ParsedRequest) -> bool:
    """Whether another branch's answered request fits the history just as well, but told the model something else."""
    if not (other.sent and best.sent) or other.sent[-1].receipt is best.sent[-1].receipt:
        return False
    theirs, ours = other.sent[-1], best.sent[-1]
    if theirs.message_count != ours.message_count or not (theirs.receipt.recorded and ours.receipt.recorded):
        return False
    return is_its_reply(theirs, request) == is_its_reply(ours, request) and other.visible != best.visible


def _has_same_prompt(match: Match, request: ParsedRequest) -> bool:
    """Whether the caller's system prompt is the branch's, changed or not, rather than another agent's."""
    assert match.branch
    staying = divide(request.system, match.branch.head.moved).staying
    in_head = {passage.name for passage in match.branch.head.passages}
    visible = [each for each in match.visible.values() if is_callers(each) and each.name in in_head and each.text]
    is_unknown = not visible and any(map(is_callers, match.visible.values()))
    return is_unknown or not is_another_prompt(visible, staying)


def _texts_in_branch(match: Match) -> list[str]:
    """The pieces of the caller's system prompt, as the branch last told them to the model."""
    return [passage.text for passage in match.visible.values() if is_callers(passage)]


def _texts_in_request(match: Match, request: ParsedRequest) -> list[str]:
    """The pieces of this request's system prompt, without the lines that the branch's head leaves out."""
    assert match.branch
    return [passage.text for passage in divide(request.system, match.branch.head.moved).staying]


def _is_lead_in_view(match: Match, request: ParsedRequest) -> bool:
    """Whether the model would see the head's lead: the untrusted text that opens the first user turn.

    A compaction hides it. That is recorded on a request, so a match with no request in common must be passed over.
    """
    assert match.branch
    if match.sent or not match.branch.head.lead:
        return True
    at = lead_target(request.messages)
    return at is not None and not holds(request.messages[at:], "compaction")
