"""Why a request read less than earlier ones had made possible."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import compress
from math import ceil
from operator import sub

from ..cache.causes import SHORTFALL, Cause
from ..cache.simulate import Outcome
from ..plain import common_length
from ..usage import Usage
from .calls import Call
from .differences import difference, shared_ends
from .lineage import Sent
from .results import Miss
from .serving import marks_of

UNMARKED_BRANCH, REBUILT = "only the newest turn differs", "warmprompt rebuilt the head"
_ROUNDING = 128  # tokens: many caches store whole pages
_MOSTLY_KEPT = 0.8  # of a block; with less in common, two conversations have different prompts
_ESTIMATE_ERROR = 1.15
_WORTH_A_MARKER = 1024  # tokens
_IDLE_SECONDS = 300  # after which an automatic cache may have dropped an entry
_MARKED = ("breakpoints", "exact")
_ACCIDENTS = ("timestamp", "id", "tool_order", "key_order")
_SLOW_START = 5  # seconds that a response may take to begin


@dataclass(frozen=True, slots=True)
class Case:
    """A served request beside an earlier one."""

    call: Call
    earlier: Sent
    outcome: Outcome
    predicted: Usage
    usage: Usage | None
    pause: float | None
    scale: float

    def follow_up_miss(self) -> Miss | None:
        return self._confirmed(self._foreseen()) or self._shortfall()

    def first_miss(self) -> Miss | None:
        """What a new conversation failed to share with `earlier`, which belongs to another."""
        before, call = self.earlier.call, self.call
        at = common_length(before.chain.keys, call.chain.keys)
        if self.outcome.cause == "concurrent":
            return self._confirmed(Miss("concurrent", 0, self._unread(min(at - 1, self.earlier.stored))))
        if at >= call.history_start:
            needs_marker = call.profile.cache in _MARKED and self.outcome.cause != "expired"
            miss = Miss("no_breakpoint", 0, self._unread(at - 1) + self._same_start(at) if needs_marker else 0)
        elif self._has_expired():
            return None
        else:
            found = difference(before, call, at)
            is_variant = found.cause == "system_changed" and bool(found.lead or found.trail)
            if not (is_variant or found.pattern in _ACCIDENTS) or found.kept < _MOSTLY_KEPT:
                return None
            miss = Miss(found.cause, *self._changed_and_repeated(at, call.history_start, found.kept), found)
        return self._confirmed(miss) if miss.billed_again >= max(_WORTH_A_MARKER, call.profile.minimum) else None

    def _foreseen(self) -> Miss | None:
        call, before, outcome = self.call, self.earlier.call, self.outcome
        at = common_length(before.chain.keys, call.chain.keys)
        if outcome.cause in ("no_breakpoint", "below_minimum") and outcome.hit < 0:
            return self._unstored(at)
        if at > self.earlier.stored:
            return self._with_prefix_intact(at)
        if outcome.hit >= max(marks_of(call), default=0):
            return None  # a change back to what is still stored
        if call.reply_start and min(at, outcome.hit + 1) >= call.reply_start:
            return None  # only the newest turn differs: a branch, or text that was sent for one request
        if self._has_expired():
            return Miss("expired", 0, self._unread(at - 1), detail=self._after_pause())
        if at == len(call.chain.keys):  # rewound to a point where nothing is stored
            return None
        if call.reply_start and at > call.reply_start and call.branches_off(before):  # as after fixed examples
            return self._unmarked(at, UNMARKED_BRANCH)
        found = difference(before, call, at)
        grew = call.reply_start and len(call.messages) > len(before.messages)
        end = call.reply_start if grew and call.reply_start else len(call.chain.keys)
        changed, repeated = self._changed_and_repeated(at, end, found.kept)
        if call.profile.cache == "prefix":
            in_newest_turn = at > (before.reply_start or before.history_start - 1)
            if in_newest_turn and (repeated < call.profile.step or self._was_leading_note(at)):
                return None
        is_rebuild = found.cause == "system_changed" and bool(call.sections)
        return Miss(found.cause, changed, repeated, found, REBUILT * is_rebuild)

    def _was_leading_note(self, at: int) -> bool:
        """A `latest` note ahead of the user's words has them evaluated once more, by design."""
        profile, blocks = self.call.profile, self.earlier.call.chain.blocks
        opening = profile.wording.latest.partition("{")[0]
        return profile.notes_first and any(opening in block.text for block in blocks[at : at + 1])

    def _unstored(self, at: int) -> Miss:
        call, minimum = self.call, self.call.profile.minimum
        marks = marks_of(call)
        length = round(call.chain.tokens(max(marks, default=None)) * self.scale)
        if length >= minimum and not marks:
            return Miss("no_breakpoint", 0, self._unread(at - 1))
        repeated = self._unread(at - 1)
        detail = f"about {length:,} tokens, where {call.model} caches {minimum:,} or more"
        return Miss("below_minimum", 0, repeated * (repeated >= minimum), detail=detail)

    def _with_prefix_intact(self, at: int) -> Miss | None:
        call, cause, stored = self.call, self.outcome.cause, self.earlier.stored
        if cause and self.outcome.hit < stored:
            return Miss(cause, 0, self._unread(stored), detail=self._after_pause() if cause == "expired" else "")
        if max(marks_of(call), default=-1) <= stored:
            return self._unmarked(at, "the last marker does not move on with the history")
        return None

    def _unmarked(self, at: int, detail: str) -> Miss | None:
        profile, repeated = self.call.profile, self._unread(at - 1)
        is_worth_it = profile.cache in _MARKED and repeated >= max(_WORTH_A_MARKER, profile.minimum)
        return Miss("no_breakpoint", 0, repeated, detail=detail) if is_worth_it else None

    def _same_start(self, at: int) -> int:
        """The tokens with which block `at` begins in both requests, as a document does before a question."""
        old, new = self.earlier.call.chain, self.call.chain
        if not self.outcome.hit < at < min(len(old.blocks), len(new.blocks)):
            return 0
        first, second = old.blocks[at].text, new.blocks[at].text
        if first[:_WORTH_A_MARKER] != second[:_WORTH_A_MARKER]:
            return 0
        return round(new.counter.text(first[: shared_ends(first, second)[0]]) * self.scale)

    def _confirmed(self, miss: Miss | None) -> Miss | None:
        """Reported usage outranks the model."""
        if miss is None or self.usage is None or not self.usage.read:
            return miss
        read, expected = self.usage.read, self.predicted.read or 0
        margin = 1 if self.outcome.hit_tokens else _ESTIMATE_ERROR
        if read > max(expected * margin, expected + miss.billed_again * SHORTFALL - self.call.profile.step):
            return None
        return replace(miss, billed_again=min(miss.billed_again, self.usage.total - read))

    def _shortfall(self) -> Miss | None:
        """A miss that only the reported usage shows."""
        if self.usage is None or self.usage.read is None:
            return None
        # Server-side tools inflate the usage from which the entry's length was taken.
        profile, expected = self.call.profile, min(self.predicted.read or 0, self.usage.total)
        if self.usage.read >= expected * SHORTFALL - _ROUNDING:
            return None
        cause: Cause = "provider"
        if self.pause is not None:
            if profile.lifetimes[0].name == "auto" and self.pause > _IDLE_SECONDS:
                cause = "expired"
            elif self.pause < _SLOW_START and len(self.call.messages) <= len(self.earlier.call.messages):
                cause = "concurrent"
        lost = expected - self.usage.read
        return Miss(cause, 0, lost, detail=self._after_pause() if cause == "expired" else "")

    def _has_expired(self) -> bool:
        before = self.earlier.call
        return (self.pause or 0) > before.profile.lifetime(marks_of(before).get(self.earlier.stored)).seconds

    def _after_pause(self) -> str:
        return f"after a pause of {duration(self.pause)}" if self.pause else ""

    def _unread(self, through: int) -> int:
        chain = self.call.chain
        return max(0, round((chain.tokens(through) - chain.tokens(self.outcome.hit)) * self.scale))

    def _changed_and_repeated(self, at: int, end: int, kept: float) -> tuple[int, int]:
        """The tokens before block `end` that were not read: those that are new, and those that were sent before."""
        chain, start = self.call.chain, self.outcome.hit + 1
        known = set(self.earlier.call.chain.digests)
        ends = list(map(chain.tokens, range(start - 1, end)))
        sizes = list(map(sub, ends[1:], ends))
        repeated = float(sum(compress(sizes, map(known.__contains__, chain.digests[start:end]))))
        if start <= at < end and chain.digests[at] not in known:
            repeated += sizes[at - start] * kept
        changed, again = ceil((sum(sizes) - repeated) * self.scale), round(repeated * self.scale)
        if self.call.profile.cache == "prefix":  # it reads the unchanged start of the changed block too
            again -= (self.predicted.read or 0) - round(chain.tokens(self.outcome.hit) * self.scale)
        return changed, max(0, again)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
