"""Which of several branches a history continues. An id is no proof, so each must earn it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...content.division import divide
from ...content.head import is_callers
from ...content.history import holds, lead_target
from ...content.prompt_identity import is_another_prompt
from ..parse import ParsedRequest
from .continuation import is_its_reply
from .result import Match


def best_of(candidates: Sequence[Match], request: ParsedRequest, *, may_lack_rivals: bool) -> Match:
    """Return the first candidate that has the same prompt, unless another user's request fits the history as well.

    With `may_lack_rivals`, such a request may have been forgotten.
    """
    usable = (each for each in candidates if _has_same_prompt(each, request) and _shows_its_lead(each, request))
    best = next(usable, None)
    if best is None:
        return Match(answered=candidates[0].sent, edited=candidates[0].edited) if candidates else Match()
    answered = best.answered or best.sent
    rivals = [each for each in usable if _is_rival(each, best, request)]
    if rivals or (may_lack_rivals and len(best.sent) == 1):
        # Two users may open alike and get the same greeting. Only the caller's own prompt can then tell them apart.
        same = [each for each in (best, *rivals) if _callers_texts(each) == _current_texts(each, request)]
        if len(same) == 1 and (rivals or all(map(is_callers, best.visible.values()))):
            return replace(same[0], answered=same[0].answered or same[0].sent)
        return replace(best, sent=(), is_continued=False, answered=answered)
    return replace(best, answered=answered)


def ranked(found: list[Match], request: ParsedRequest) -> list[Match]:
    """Sort matches, which come with the newest first, so that the best is first."""
    if len(found) < 2:
        return found
    ranks = [_rank(match, found[:index], request) for index, match in enumerate(found)]
    return [found[index] for index in sorted(range(len(found)), key=ranks.__getitem__, reverse=True)]


def _rank(match: Match, newer: Sequence[Match], request: ParsedRequest) -> tuple[int, ...]:
    """The reasons to prefer a match, the strongest first."""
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
    return (
        is_worth_keeping and count > 0,
        count,
        made_the_reply,
        same_model,
        same_tools,
        shared_tools,
        is_whole,
        match.shared_messages,
    )


def _supersedes(newer: Match, older: Match) -> bool:
    """Whether a branch went on from the reply in question, having sent something else than `older` before it."""
    assert newer.branch
    assert older.branch
    sent_otherwise = newer.sent != older.sent or newer.branch.head != older.branch.head
    return newer.shared_messages > older.shared_messages and sent_otherwise


def _is_rival(other: Match, best: Match, request: ParsedRequest) -> bool:
    """Whether another answered request, with other text in it, fits the history just as well."""
    if not (other.sent and best.sent) or other.sent[-1].receipt is best.sent[-1].receipt:
        return False
    theirs, ours = other.sent[-1], best.sent[-1]
    if theirs.message_count != ours.message_count or not (theirs.receipt.recorded and ours.receipt.recorded):
        return False
    return is_its_reply(theirs, request) == is_its_reply(ours, request) and other.visible != best.visible


def _has_same_prompt(match: Match, request: ParsedRequest) -> bool:
    assert match.branch
    staying = divide(request.system, match.branch.head.moved).staying
    in_head = {passage.name for passage in match.branch.head.passages}
    visible = [each for each in match.visible.values() if is_callers(each) and each.name in in_head and each.text]
    is_unknown = not visible and any(map(is_callers, match.visible.values()))
    return is_unknown or not is_another_prompt(visible, staying)


def _callers_texts(match: Match) -> list[str]:
    return [passage.text for passage in match.visible.values() if is_callers(passage)]


def _current_texts(match: Match, request: ParsedRequest) -> list[str]:
    assert match.branch
    return [passage.text for passage in divide(request.system, match.branch.head.moved).staying]


def _shows_its_lead(match: Match, request: ParsedRequest) -> bool:
    """With no request in common, there is none to record that a compaction hides the head's part of the first turn."""
    assert match.branch
    if match.sent or not match.branch.head.lead:
        return True
    at = lead_target(request.messages)
    return at is not None and not holds(request.messages[at:], "compaction")
