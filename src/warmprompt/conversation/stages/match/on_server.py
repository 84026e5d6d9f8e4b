"""Which of our requests a server holds, when a request names its history by an id."""

from __future__ import annotations

from collections.abc import Sequence

from ....plain import short_digest
from ....wire.history_modes import Continuation, InConversation
from ...content.notes import Change
from ...state.branches import Branch, Receipt, SentRequest, recorded_under
from .result import Match


def held_by_server(mode: Continuation, branches: Sequence[Branch], *, needs_record: bool) -> Match:
    """The requests that a server holds under an id. A conversation also holds any later one that got through."""
    handle, is_conversation = short_digest(mode.id), isinstance(mode, InConversation)
    if recorded := recorded_under(mode.id, branches):
        branch, end = recorded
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
