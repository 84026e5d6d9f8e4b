"""The one policy for text that changes, be it a declared section or lines of the caller's own system prompt.

A change reaches the model as a note, which leaves the old copy in view; as latest-only text, which is billed on
every call; or in a new head, which loses the cache.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...assembly.passages import Passage
from ...cache.blocks import TokenCounter
from ...habits.habit import Volatility
from ...profiles import Profile
from .notes import Change, units

LARGE = 500  # tokens
_MOST_CALLS, STILL_OFTEN = 0.55, 0.25  # shares of calls on which text changes: to become latest-only, and to stay so
#: Notes are cheap and a new head is not, so small text must show that its changes are no burst.
_SEVERAL_CHANGES, _LONG_STREAK = 4, 8
_ENVELOPE = 20  # tokens around latest-only text


@dataclass(frozen=True, kw_only=True)
class DeliveryPolicy:
    """The rules, for one request."""

    profile: Profile
    counter: TokenCounter
    can_note: bool  #: A note would stay for the requests to come.
    note_must_wait: bool  #: The turn is not over, so no note is legal in this request.
    can_be_latest: bool  #: Leaving text out of the next request does no harm.
    is_bound: bool  #: The history holds thinking that a new head would spoil.
    history_tokens: float  #: What a new head would have billed again, now or in a typical request.
    alternates: bool  #: The prompt changes between a few variants, each of which the cache can keep as a head.
    returns: float  #: The chance that a change is back to a variant under which most of the history is stored.

    def is_latest(self, passage: Passage, volatility: Volatility | None, *, is_turn: bool, was_latest: bool) -> bool:
        """Say whether a passage of which no copy is in view is sent for this request only."""
        if not self.can_be_latest or passage.delivery != "auto":
            return self.can_be_latest and passage.delivery == "latest"
        if was_latest and self.note_must_wait:
            return True
        limit = self.profile.latest_up_to
        if not volatility and not (is_turn and limit):
            return False
        tokens = self.counter.text(passage.text)
        if is_turn and limit and tokens <= (max(limit, LARGE) if was_latest else limit):
            return True
        return volatility is not None and self.belongs_out_of_head(tokens, volatility, was_latest=was_latest)

    def belongs_out_of_head(self, tokens: int, volatility: Volatility, *, was_latest: bool = False) -> bool:
        """Say whether text that has been seen to change belongs out of the head."""
        rate, share = volatility.rate, volatility.rate.chance()
        can_note_lines = self.can_note and self.profile.follows_notes and not volatility.is_replaced_whole
        if not self.can_be_latest or (tokens > LARGE and can_note_lines):
            return False
        if tokens > LARGE and self.alternates:
            return share * (1 - self.returns) * self.history_tokens > tokens
        if tokens > LARGE and self.profile.cache == "prefix" and not volatility.is_replaced_whole:
            # Such a cache reads up to the first changed line, so only the history is sure to be billed again.
            return share * self.history_tokens > tokens
        if was_latest:
            is_often = share > STILL_OFTEN
        elif tokens > LARGE:
            is_often = rate.streak >= 2 or 2 * rate.hits >= rate.trials
        else:
            is_often = rate.streak >= _LONG_STREAK or (share > _MOST_CALLS and rate.hits > _SEVERAL_CHANGES)
        if is_often:
            return True
        if self.can_note and self.profile.follows_notes:
            return False
        # With no note to be had, each change is a new head.
        return share * (self.history_tokens + tokens) > tokens + _ENVELOPE

    def reason_against_note(
        self,
        changes: Sequence[Change],
        old: Mapping[str, Passage],
        new: Mapping[str, Passage],
        *,
        belongs_out_of_head: bool,
        by_line: bool,
    ) -> str | None:
        """Say why the changes of one section must not be a note. With `by_line`, each line is a text of its own."""
        delivery = changes[0].passage.delivery
        if delivery == "rewrite":
            return "changed and has delivery='rewrite'"
        superseding = [change for change in changes if _supersedes(change)]
        if delivery == "append" or self.is_bound or not superseding:
            return None
        if delivery == "latest":
            return "is to be latest-only, and has a copy in view" if self.can_be_latest else None
        if belongs_out_of_head:
            return "changes often, and is taken out of it"
        old_lines, new_lines = (
            Counter(line for each in texts.values() for line in units(each.text)) for texts in (old, new)
        )
        gone = self.counter.text("".join((old_lines - new_lines).elements()))
        whole = self.counter.text("".join(old_lines.elements()))
        is_mostly_gone = by_line or 2 * gone > whole
        if gone > LARGE and is_mostly_gone and new:
            return "is large and was replaced"
        if not self.profile.follows_notes:
            return "changed, and this model is misled by an old copy"
        return None


def is_reordered(old: Passage, new: Passage) -> bool:
    """Say whether two texts differ in nothing but the order of their lines."""
    return len(old.text) == len(new.text) and sorted(old.text.splitlines()) == sorted(new.text.splitlines())


def is_mostly_replaced(old: str, new: str) -> bool:
    kept = set(units(new))
    gone = sum(len(line) for line in units(old) if line not in kept)
    return 2 * gone > len(old) or (old != new and not gone and len(old) == len(new))


def _supersedes(change: Change) -> bool:
    if change.kind == "edited":
        return any(hunk.removed.strip() for hunk in change.hunks)
    return change.kind != "added"
