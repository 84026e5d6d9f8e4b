"""Stage 2: find the earlier requests that this one continues."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import assert_never

from ...assembly.order import USER_TURN
from ...assembly.passages import Passage
from ...plain import short_digest
from ...section import CALLERS_SYSTEM
from ...wire.history_modes import AfterResponse, Continuation, InConversation, Inline, InThread
from ..content.history import holds, lead_target
from ..content.notes import Change, applied, changes
from ..setup import Setup
from ..state.branches import Branch, Receipt, SentRequest
from ..state.state import State
from .parse import ParsedRequest

#: A caller's system prompt of which more than half, and this many characters, differ is another prompt altogether.
_ANOTHER_PROMPT = 1000


@dataclass(frozen=True, kw_only=True)
class Match:
    """The part of a branch that a request continues. With no branch, it continues nothing."""

    branch: Branch | None = None
    shared_messages: int = 0
    sent: tuple[SentRequest, ...] = ()  #: The branch's requests whose replies are in the history. Their notes stay.
    unanswered: SentRequest | None = None  #: An attempt after those, which this request replaces.
    unsure: tuple[SentRequest, ...] = ()  #: Requests whose notes a server may or may not hold.
    edited: int | None = None  #: The first message, from the newest reply on, that an earlier request had otherwise.
    expired: bool = False  #: The branch's cache is surely gone.

    @cached_property
    def visible(self) -> Mapping[str, Passage]:
        """What the model knows from the head and the notes that stay."""
        if self.branch is None:
            return {}
        is_whole = len(self.sent) == len(self.branch.sent) and not self.unsure
        if self.branch.visible is not None and is_whole and not self.sent[-1].hides_earlier:
            return self.branch.visible
        head = {passage.name: passage for passage in self.branch.head.passages}
        start, notes = head, list[Change]()
        for request in self.sent:
            notes += request.note
            if request.hides_earlier:
                start, notes = {name: passage for name, passage in head.items() if passage.zone != USER_TURN}, []
        doubted = [change.passage for request in self.unsure for change in request.note]
        return applied(start, notes) | {passage.name: passage._replace(text="", labelled=True) for passage in doubted}


def match_history(request: ParsedRequest, setup: Setup, state: State) -> Match:
    """Return the best match among the conversation's branches."""
    match request.mode:
        case Inline():
            candidates = _sharing_a_beginning(request, state.branches)
            best = next((each for each in candidates if _can_be_continued(each, request)), Match())
            related = [each.branch for each in candidates if each.branch]
            best = _noting_compaction(best, request)
        case AfterResponse() | InConversation() | InThread():
            best = _held_by_server(request.mode, state.branches, needs_record=setup.options.needs_record)
            related = state.branches
        case _:
            assert_never(request.mode)
    if best.branch is None:
        return best
    ends = [branch.gone_at for branch in related if branch.head == best.branch.head]
    if all(end is not None and request.now >= end for end in ends):
        return replace(best, expired=True)
    return best


def _sharing_a_beginning(request: ParsedRequest, branches: Sequence[Branch]) -> list[Match]:
    """The branches that begin as this history does, the best first."""
    found: list[Match] = []
    edits: list[int] = []
    for branch in reversed(branches):
        shared = _shared_messages(branch, request)
        if shared < min(len(branch.keys), request.reply_index):
            edits.append(shared)
        if (shared == 0 and branch.keys) or _looks_compacted(branch, request, shared):
            continue
        match = _continued_part(branch, request, shared)
        since_last_reply = [at for at in edits if match.sent and at >= match.sent[-1].message_count]
        found.append(replace(match, edited=min(since_last_reply)) if since_last_reply else match)
    if len(found) < 2:
        return found
    ranks = [_rank(match, found[:index], request) for index, match in enumerate(found)]
    return [found[index] for index in sorted(range(len(found)), key=ranks.__getitem__, reverse=True)]


def _rank(match: Match, newer: Sequence[Match], request: ParsedRequest) -> tuple[int, ...]:
    assert match.branch
    tools = request.toolset.texts
    same_tools = match.branch.tools == tools
    last = match.sent[-1] if match.sent else None
    if same_tools and match.unanswered:  # with other tools it may be a side call, and no attempt at this request
        last = match.unanswered
    count = last.message_count if last else 0
    signature = request.messages[count].signature if count < len(request.messages) else None
    made_the_reply = bool(last and signature is not None and short_digest(signature) in last.receipt.signatures)
    is_whole = match.shared_messages == len(match.branch.keys) and not any(_supersedes(each, match) for each in newer)
    shared_tools = len({*tools} & {*match.branch.tools})
    return count, made_the_reply, same_tools, shared_tools, is_whole, match.shared_messages


def _supersedes(newer: Match, older: Match) -> bool:
    """Whether a branch went on from the reply in question, having sent something else than `older` before it."""
    assert newer.branch
    assert older.branch
    sent_otherwise = newer.sent != older.sent or newer.branch.head != older.branch.head
    return newer.shared_messages > older.shared_messages and sent_otherwise


def _shared_messages(branch: Branch, request: ParsedRequest) -> int:
    shorter = range(min(len(branch.keys), request.reply_index))
    return bisect_left(shorter, True, key=lambda index: branch.keys[index] != request.history.keys[index])


def _continued_part(branch: Branch, request: ParsedRequest, shared: int) -> Match:
    sent = branch.sent[: bisect_right(branch.sent, shared, key=attrgetter("message_count"))]
    if sent:
        count = sent[-1].message_count
        is_continued = count < request.reply_index and (request.messages[count].role == "assistant" or sent[-1].pinned)
        if not is_continued:
            return Match(branch=branch, shared_messages=shared, sent=sent[:-1], unanswered=sent[-1])
    return Match(branch=branch, shared_messages=shared, sent=sent)


def _looks_compacted(branch: Branch, request: ParsedRequest, shared: int) -> bool:
    """A shorter history that is no rewind: little of it is kept, and it has replies that we never saw there."""
    if not shared < request.reply_index < len(branch.keys):
        return False
    keeps_a_reply = any(message.role == "assistant" for message in request.messages[:shared])
    has_new_reply = any(message.role == "assistant" for message in request.messages[shared : request.reply_index])
    return not keeps_a_reply or (has_new_reply and shared * 2 < len(branch.keys))


def _can_be_continued(match: Match, request: ParsedRequest) -> bool:
    assert match.branch
    if _has_another_prompt(match, request):
        return False
    if match.sent or USER_TURN not in match.branch.head.zones:
        return True
    # With no request in common, there is none to record that a compaction hides the head's part of the first turn.
    at = lead_target(request.messages)
    return at is not None and not holds(request.messages[at:], "compaction")


def _has_another_prompt(match: Match, request: ParsedRequest) -> bool:
    visible = {name: passage for name, passage in match.visible.items() if passage.section == CALLERS_SYSTEM}
    texts = {passage.text for passage in request.system}
    gone = sum(len(passage.text) for passage in visible.values() if passage.text not in texts)
    if gone > _ANOTHER_PROMPT:
        gone = 0
        for change in changes(visible, request.system):
            if change.kind == "edited":
                gone += sum(len(hunk.removed) for hunk in change.hunks)
            elif change.kind != "added":
                gone += len(visible[change.passage.name].text)
    return gone > max(_ANOTHER_PROMPT, sum(len(passage.text) for passage in visible.values()) / 2)


def _noting_compaction(match: Match, request: ParsedRequest) -> Match:
    """A compaction block in the newest reply hides every earlier note from the model."""
    if not match.sent:
        return match
    last = match.sent[-1]
    compacted = holds(request.messages[last.message_count :], "compaction")
    if compacted == last.compacted == last.hides_earlier:
        return match
    receipt = last.receipt
    if receipt.compacted and not compacted:  # the history goes on from another reply than the one recorded
        receipt = replace(receipt, compacted=False, handles=())
    return replace(match, sent=(*match.sent[:-1], replace(last, compacted=compacted, receipt=receipt)))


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
    unsure = (SentRequest(message_count=0, head_digest=0, note=note), *(s for each in possible for s in each.sent))
    return Match(branch=newest, shared_messages=len(newest.keys), sent=newest.sent, unsure=unsure)
