"""Stage 2: find the earlier requests that this one continues."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, islice
from operator import attrgetter
from typing import assert_never

from ...assembly.order import USER_TURN
from ...assembly.passages import Passage
from ...plain import common_length, fold, short_digest
from ...wire.history_modes import AfterResponse, Continuation, InConversation, Inline, InThread
from ..content.division import divide
from ..content.head import is_callers
from ..content.history import fingerprints_at, holds, lead_target, opening_of, reply_end
from ..content.notes import Change, applied
from ..content.prompt_identity import is_another_prompt
from ..setup import Setup
from ..state.branches import Branch, Receipt, SentRequest
from ..state.state import State
from .parse import ParsedRequest


@dataclass(frozen=True, kw_only=True)
class Match:
    """The part of a branch that a request continues. With no branch, it continues nothing."""

    branch: Branch | None = None
    shared_messages: int = 0
    sent: tuple[SentRequest, ...] = ()  #: The branch's requests whose replies are in the history. Their notes stay.
    unanswered: SentRequest | None = None  #: An attempt after those, which this request replaces.
    unsure: tuple[SentRequest, ...] = ()  #: Requests whose notes a server may or may not hold.
    #: The history goes on from a request of the branch. Only then may it be shown text that it does not hold itself.
    is_continued: bool = False
    has_other_reply: bool = False  #: It has a request's last message, but then another reply than the recorded one.
    answered: tuple[SentRequest, ...] = ()  #: Requests that its replies may answer, even if the branch is not used.
    edited: int | None = None  #: The first message, from the newest reply on, that an earlier request had otherwise.
    expired: bool = False  #: The branch's cache is surely gone.

    @cached_property
    def visible(self) -> Mapping[str, Passage]:
        """What the model knows from the head and the notes that stay."""
        if self.branch is None:
            return {}
        is_whole = len(self.sent) == len(self.branch.sent) and not self.unsure
        if self.branch.visible is not None and is_whole and not (self.sent[-1].hides_earlier or self.sent[-1].stays):
            return self.branch.visible
        head = {passage.name: passage for passage in self.branch.head.passages}
        start, notes = head, list[Change]()
        for request in self.sent:
            notes += request.lasting
            if request.hides_earlier:
                start, notes = {name: passage for name, passage in head.items() if passage.zone != USER_TURN}, []
                start |= {passage.name: passage for passage in request.lapsed or ()}
        doubted = [change.passage for request in self.unsure for change in (*request.note, *request.latest)]
        return applied(start, notes) | {passage.name: _unknown(passage) for passage in doubted}

    @cached_property
    def omitted_thinking(self) -> frozenset[int]:
        """The thinking blocks that the requests before this one left out."""
        return frozenset(chain.from_iterable(map(attrgetter("removed_thinking"), self.sent)))


def match_history(request: ParsedRequest, setup: Setup, state: State) -> Match:
    """Return the best match among the conversation's branches."""
    match request.mode:
        case Inline():
            candidates = _sharing_a_beginning(request, [*_behind_a_summary(request, state), *state.branches])
            related = [each.branch for each in candidates if each.branch]
            best = _noting_newest_reply(_best(candidates, request), request)
        case AfterResponse() | InConversation() | InThread():
            best = _held_by_server(request.mode, state.branches, needs_record=setup.options.needs_record)
            best = replace(best, sent=_with_latest_staying(best.sent), is_continued=best.branch is not None)
            related = state.branches
        case _:
            assert_never(request.mode)
    if best.branch is None:
        return best
    ends = [branch.gone_at for branch in related if branch.head is best.branch.head or branch.head == best.branch.head]
    if all(end is not None and request.now >= end for end in ends):
        return replace(best, expired=True)
    return best


def _best(candidates: Sequence[Match], request: ParsedRequest) -> Match:
    usable = (each for each in candidates if _has_same_prompt(each, request) and _shows_its_lead(each, request))
    best = next(usable, None)
    if best is None:
        return Match(answered=candidates[0].sent, edited=candidates[0].edited) if candidates else Match()
    if len(candidates) > 1 and (rivals := [each for each in usable if _is_rival(each, best, request)]):
        # Two users may have sent the same history and got the same reply. Only the prompt can tell them apart.
        same = [each for each in (best, *rivals) if _callers_texts(each) == _current_texts(each, request)]
        best = same[0] if same and request.system.blocks else replace(best, sent=(), is_continued=False)
    return replace(best, answered=best.answered or best.sent)


def _is_rival(other: Match, best: Match, request: ParsedRequest) -> bool:
    """Whether another answered request, with other text in it, fits the history just as well."""
    if not (other.sent and best.sent) or other.sent[-1].receipt is best.sent[-1].receipt:
        return False
    theirs, ours = other.sent[-1], best.sent[-1]
    if theirs.message_count != ours.message_count or not (theirs.receipt.recorded and ours.receipt.recorded):
        return False
    went_further = best.shared_messages > other.shared_messages
    return (
        not went_further
        and _is_its_reply(theirs, request) == _is_its_reply(ours, request)
        and other.visible != best.visible
    )


def _sharing_a_beginning(request: ParsedRequest, branches: Sequence[Branch]) -> list[Match]:
    """The branches that begin as this history does, the best first."""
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
    if len(found) < 2:
        return found
    ranks = [_rank(match, found[:index], request) for index, match in enumerate(found)]
    return [found[index] for index in sorted(range(len(found)), key=ranks.__getitem__, reverse=True)]


def _rank(match: Match, newer: Sequence[Match], request: ParsedRequest) -> tuple[int, ...]:
    assert match.branch
    tools = request.toolset.texts
    same_tools = sorted(match.branch.tools) == sorted(tools)
    same_model = match.branch.digests.model == request.model_digest
    last = match.sent[-1] if match.sent else None
    # With other tools or another model it may be a side call, and no attempt at this request.
    if match.unanswered and same_tools and (same_model or request.parts.repeats):
        last = match.unanswered
    count = last.message_count if last else 0
    made_the_reply = bool(last and _is_its_reply(last, request))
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


def _shared_messages(branch: Branch, request: ParsedRequest) -> int:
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
    """A request is continued if the history has its last message, and then its reply as far as that is known."""
    sent = branch.sent[: bisect_right(branch.sent, shared, key=attrgetter("message_count"))]
    match = Match(branch=branch, shared_messages=shared, sent=sent, is_continued=bool(sent))
    if not sent:
        return replace(match, is_continued=_has_reply_after_dropped_end(branch, request, shared))
    last = sent[-1]
    has_reply = last.message_count < request.reply_index and request.messages[last.message_count].role == "assistant"
    if last.lapsed is not None or (last.pinned and last.message_count < request.reply_index):
        return match
    if not has_reply:
        return replace(match, sent=sent[:-1], unanswered=last, is_continued=len(sent) > 1)
    went_on_from_it = shared > last.message_count  # a later request had this very reply
    if went_on_from_it or not last.receipt.replies or _is_its_reply(last, request):
        return match
    if last.follows_edited_reply:
        return replace(match, has_other_reply=True)
    return replace(match, sent=sent[:-1], answered=sent, is_continued=len(sent) > 1, has_other_reply=True)


def _is_its_reply(sent: SentRequest, request: ParsedRequest) -> bool:
    """Whether the history has the recorded reply. A signature is the surest sign, where both have one."""
    receipt, reply = sent.receipt, request.messages[sent.message_count : sent.message_count + 1]
    if receipt.signatures and reply and reply[0].signature:
        return short_digest(reply[0].signature) in receipt.signatures
    return bool(receipt.replies) and not fingerprints_at(request.messages, sent.message_count).isdisjoint(
        receipt.replies
    )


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
    """A shorter history that is no rewind: little of it is kept, and it has replies that we never saw there."""
    if not shared < request.reply_index < len(branch.keys):
        return False
    keeps_a_reply = any(message.role == "assistant" for message in request.messages[:shared])
    has_new_reply = any(message.role == "assistant" for message in request.messages[shared : request.reply_index])
    return not keeps_a_reply or (has_new_reply and shared * 2 < len(branch.keys))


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


def _noting_newest_reply(match: Match, request: ParsedRequest) -> Match:
    """A compaction in it hides every earlier note. Thinking in it is bound to the latest-only text before it."""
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
    return (*sent[:-1], replace(sent[-1], stays=True)) if sent and sent[-1].latest and not sent[-1].stays else sent


def _behind_a_summary(request: ParsedRequest, state: State) -> Iterator[Branch]:
    """The branches that a signed summary at the start of the history came from, as if they had started with it."""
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
        lapsed = SentRequest(message_count=0, compacted=True, lapsed=tuple(map(_unknown, gone)))
        kept = [
            replace(
                each, message_count=each.message_count - count + 1, latest_after=max(0, each.latest_after - count + 1)
            )
            for each in branch.sent
            if each.message_count > count
        ]
        keys = request.history.keys[: 1 + common_length(keys_before, branch.keys[count:])]
        yield replace(branch, keys=keys, sent=(lapsed, *kept), newest_turn=None, visible=None)


def _unknown(passage: Passage) -> Passage:
    """Stands for a passage of which the model may have seen any version."""
    return passage._replace(text="", labelled=True)


def _held_by_server(mode: Continuation, branches: Sequence[Branch], *, needs_record: bool) -> Match:
    """The requests that a server holds under an id. A conversation also holds any later one that got through."""
    handle, is_conversation = short_digest(mode.id), isinstance(mode, InConversation)
    for branch in reversed(branches):
        for end in range(len(branch.sent), 0, -1):
            receipt = branch.sent[end - 1].receipt
            if receipt.recorded and handle in receipt.handles:
                unsure = branch.sent[end:] if is_conversation else ()
                return Match(branch=branch, shared_messages=len(branch.keys), sent=branch.sent[:end], unsure=unsure)

    def could_be_it(receipt: Receipt) -> bool:
        return receipt.stored and not receipt.recorded and (handle in receipt.handles or not is_conversation)

    # It may be the reply to any unrecorded request. The newest is assumed, and what the others differ in is doubted.
    possible = [branch for branch in branches if any(could_be_it(each.receipt) for each in branch.sent)]
    if not possible or needs_record:  # shared state may lack requests that other workers sent
        return Match()
    newest = possible[-1]
    differing = [each for other in possible for each in sorted({*other.head.passages} ^ {*newest.head.passages})]
    note = tuple(Change("replaced", passage) for passage in differing if passage.labelled)
    unsure = (SentRequest(message_count=0, note=note), *(s for each in possible for s in each.sent))
    return Match(branch=newest, shared_messages=len(newest.keys), sent=newest.sent, unsure=unsure)
