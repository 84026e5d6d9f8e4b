"""`Match`: the result of the matching stage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import attrgetter

from ....assembly.order import USER_TURN
from ....assembly.passages import Passage
from ...content.notes import Change, applied
from ...state.branches import Branch, SentRequest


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
        return applied(start, notes) | {passage.name: unknown(passage) for passage in doubted}

    @cached_property
    def omitted_thinking(self) -> frozenset[int]:
        """The thinking blocks that the requests before this one left out."""
        return frozenset(chain.from_iterable(map(attrgetter("removed_thinking"), self.sent)))


def unknown(passage: Passage) -> Passage:
    """Return a stand-in for a passage of which the model may have seen any version, so that a note restates it."""
    return passage._replace(text="", labelled=True)
