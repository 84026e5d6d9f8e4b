"""Why a logged request read less than earlier ones had made possible."""

from __future__ import annotations

from itertools import compress
from math import ceil
from operator import sub

from msgspec.structs import replace

from ..cache.causes import SHORTFALL, Cause, Comparison, miss_cause
from ..plain import common_length
from ..usage import Usage
from .differences import Difference, difference, shared_ends
from .entries import LogEntry
from .lineage import Sent
from .results import Miss
from .serving import Served, marks_of

WORTH_A_MARKER = 1024  # tokens
IDLE_SECONDS = 300  # after which an automatic cache may have dropped an entry
MARKED = ("breakpoints", "exact")
_ROUNDING = 128  # tokens: many caches store whole pages
_MOSTLY_KEPT = 0.8  # of a block; with less in common, two conversations have different prompts
_ESTIMATE_ERROR = 1.15
_ACCIDENTS = ("timestamp", "id", "tool_order", "key_order")
SLOW_START = 5  # seconds that a response may take to begin


class Case:
    """A served request beside an earlier one."""

    def __init__(
        self,
        served: Served,
        earlier: Sent,
        *,
        entry: LogEntry,
        usage: Usage | None,
        predicted: Usage,
        pause: float | None,
        scale: float,
    ) -> None:
        self._request, self._outcome, self._entry = served.request, served.outcome, entry
        self._earlier, self._before = earlier, earlier.request
        self._usage, self._predicted, self._pause, self._scale = usage, predicted, pause, scale
        self._profile = served.request.profile
        self._at = common_length(self._before.chain.keys, self._request.chain.keys)  # the first difference
        self._least = max(WORTH_A_MARKER, self._profile.minimum)  # tokens that are worth a finding

    def follow_up_miss(self) -> Miss | None:
        """Return what the request failed to read of `earlier`, which it continues."""
        return self._confirmed(self._foreseen()) or self._shortfall()

    def first_miss(self) -> Miss | None:
        """Return what a new conversation failed to share with `earlier`, which belongs to another."""
        if self._outcome.cause == "concurrent":
            unread = self._unread(min(self._at - 1, self._earlier.stored))
            return self._confirmed(Miss(cause="concurrent", evidence="inferred", billed_again=unread))
        miss = self._unshared_head() if self._at < self._request.history_start else self._unmarked_opening()
        if miss and miss.billed_again >= self._least:
            return self._confirmed(miss)
        return self._unread_although_shared()

    # First requests

    def _unmarked_opening(self) -> Miss | None:
        if self._profile.cache not in MARKED or self._outcome.cause == "expired":
            return None
        shared = self._unread(self._at - 1) + self._same_start()
        return Miss(cause="no_breakpoint", evidence="seen", billed_again=shared)

    def _unshared_head(self) -> Miss | None:
        if self._has_expired():
            return None
        found = self._difference()
        is_variant = found.cause == "system_changed" and bool(found.lead or found.trail)
        if not (is_variant or found.pattern in _ACCIDENTS) or found.kept < _MOSTLY_KEPT:
            return None
        return self._changed(found, end=self._request.history_start)

    def _unread_although_shared(self) -> Miss | None:
        """Find an opening that the cache should have held, but of which the usage shows no read."""
        miss = self._shortfall()
        if miss is None or miss.billed_again < self._least or (self._usage and self._usage.read):
            return None
        if miss.cause == "concurrent":  # `earlier` is only the newest to send it, and may not have written it
            miss = replace(miss, cause="unknown", evidence=None)
        return replace(miss, situation="shared_prompt_unread")

    def _same_start(self) -> int:
        """Count the tokens with which the first differing block begins in both, as a document before a question."""
        old, new, at = self._before.chain, self._request.chain, self._at
        if not self._outcome.hit < at < min(len(old.blocks), len(new.blocks)):
            return 0
        first, second = old.blocks[at].text, new.blocks[at].text
        if first[:WORTH_A_MARKER] != second[:WORTH_A_MARKER]:
            return 0
        return round(new.counter.text(first[: shared_ends(first, second)[0]]) * self._scale)

    # What the requests show

    def _foreseen(self) -> Miss | None:
        outcome = self._outcome
        if outcome.cause in ("no_breakpoint", "below_minimum") and outcome.hit < 0:
            return self._unstorable()
        if self._at > self._earlier.stored:
            return self._with_prefix_intact()
        if outcome.hit >= max(marks_of(self._request), default=0):
            return None  # a change back to what is still stored
        if self._request.reply_start and min(self._at, outcome.hit + 1) >= self._request.reply_start:
            return None  # only the newest turn differs: a branch, or text that was sent for one request
        return self._with_prefix_changed()

    def _unstorable(self) -> Miss:
        """Explain a request that can store nothing: it has no marker, or too few tokens before one."""
        request, minimum = self._request, self._profile.minimum
        marks, repeated = marks_of(request), self._unread(self._at - 1)
        if behind := self._behind_a_change():
            return behind
        if not marks and repeated >= minimum:
            return self._unmarked(repeated)
        length = round(request.chain.tokens(max(marks)) * self._scale) if marks else repeated
        detail = f"about {length:,} tokens, where {request.model} caches {minimum:,} or more"
        avoidable = repeated if repeated >= minimum else 0
        return Miss(cause="below_minimum", evidence="seen", billed_again=avoidable, detail=detail)

    def _with_prefix_intact(self) -> Miss | None:
        stored = self._earlier.stored
        served = self._outcome.cause if self._outcome.hit < stored else None
        if cause := miss_cause(Comparison(cache=self._profile.cache, changed=None, served=served)):
            return self._lost(cause, self._unread(stored))
        if self._profile.cache not in MARKED:
            return None
        if stored < 0 and self._markers_had_no_effect():
            repeated = self._unread(min(self._at - 1, max(self._outcome.writes)))
            if repeated >= self._least:
                return Miss(cause="provider", evidence="inferred", billed_again=repeated, situation="markers_ignored")
        if max(marks_of(self._request), default=-1) > stored:
            return None
        return self._behind_a_change() or self._worth_a_marker("the last marker does not move on with the history")

    def _with_prefix_changed(self) -> Miss | None:
        request, expired = self._request, self._has_expired()
        if not expired and self._at == len(request.chain.keys):  # rewound to a point where nothing is stored
            return None
        if (
            not expired
            and request.reply_start
            and self._at > request.reply_start
            and request.branches_off(self._before)
        ):
            return self._worth_a_marker("only the newest turn differs")  # as after fixed examples
        found = self._difference()
        miss = self._changed(found, end=self._sent_before())
        comparison = Comparison(
            cache=self._profile.cache,
            changed=found.cause,
            only_newest_turn_dropped=self._only_newest_turn_dropped(miss.billed_again),
            expired=expired,
        )
        cause = miss_cause(comparison)
        if cause != found.cause:
            return self._lost(cause, self._unread(self._at - 1)) if cause else None
        return replace(miss, situation="rebuilt") if cause == "system_changed" and request.sections else miss

    def _only_newest_turn_dropped(self, repeated: int) -> bool:
        before = self._before
        if self._at <= (before.reply_start or before.history_start - 1):
            return False
        if repeated < self._profile.step:
            return True
        # A `latest` note ahead of the user's words has them evaluated once more, by design.
        opening = self._profile.wording.latest.partition("{")[0]
        return self._profile.notes_first and opening in before.chain.blocks[self._at].text

    def _behind_a_change(self) -> Miss | None:
        """Find repeated text that no marker covers, and that a change ahead of it would keep from being read."""
        request = self._request
        if self._at >= min(len(self._before.chain.keys), self._sent_before()) or request.branches_off(self._before):
            return None
        miss = self._changed(self._difference(), end=self._sent_before())
        ahead = self._unread(self._at - 1)
        if miss.billed_again - ahead < max(self._least, ahead) or self._has_expired():
            return None
        return replace(miss, cause="no_breakpoint", situation="behind_a_change")

    def _worth_a_marker(self, detail: str) -> Miss | None:
        repeated = self._unread(self._at - 1)
        if self._profile.cache in MARKED and repeated >= self._least:
            return self._unmarked(repeated, detail)
        return None

    def _unmarked(self, repeated: int, detail: str = "") -> Miss:
        if self._request.has_stray_markers:
            return Miss(cause="no_breakpoint", evidence="seen", billed_again=repeated, situation="stray_markers")
        return Miss(cause="no_breakpoint", evidence="seen", billed_again=repeated, detail=detail)

    # What the usage shows

    def _markers_had_no_effect(self) -> bool:
        usage = self._usage
        return bool(self._outcome.writes) and usage is not None and usage.read == 0 and not usage.written

    def _confirmed(self, miss: Miss | None) -> Miss | None:
        """Correct a foreseen miss by the reported usage, which outranks the model."""
        if miss is None or self._usage is None or self._usage.read is None:
            return miss
        read, expected = self._usage.read, self._predicted.read or 0
        margin = 1 if self._outcome.hit_tokens else _ESTIMATE_ERROR
        if read > max(expected * margin, expected + miss.billed_again * SHORTFALL - self._profile.step):
            return None
        sent_twice = min(self._usage.total, self._earlier.length or self._usage.total)
        if read and sent_twice - read <= _ROUNDING and miss.billed_again > 2 * _ROUNDING:
            return None  # it read all that the earlier request held
        return replace(
            miss,
            billed_again=max(0, min(miss.billed_again + self._short_by(), sent_twice - read)),
            evidence="reported" if miss.cause == self._entry.reported_cause else miss.evidence,
        )

    def _short_by(self) -> int:
        """Count the tokens by which the reported read falls short of the predicted one, if it clearly does."""
        if self._usage is None or self._usage.read is None:
            return 0
        expected = min(self._predicted.read or 0, self._usage.total)
        return expected - self._usage.read if self._usage.read < expected * SHORTFALL - _ROUNDING else 0

    def _shortfall(self) -> Miss | None:
        """Explain a miss that only the reported usage shows."""
        lost = self._short_by()
        if not lost:
            return None
        if "cleared" in self._entry.incidents:
            return Miss(cause="messages_changed", evidence="reported", billed_again=lost, situation="cleared")
        if self._entry.reported_cause:
            return Miss(cause=self._entry.reported_cause, evidence="reported", billed_again=lost)
        if self._pause is not None and self._profile.lifetimes[0].name == "auto" and self._pause > IDLE_SECONDS:
            return self._lost("expired", lost)
        return self._lost("concurrent" if self._may_have_raced() else "provider", lost)

    def _may_have_raced(self) -> bool:
        if self._pause is None or len(self._request.messages) > len(self._before.messages):
            return False
        duration = self._earlier.duration
        return self._pause < (SLOW_START if duration is None else min(duration, SLOW_START))

    # Measures

    def _lost(self, cause: Cause, tokens: int) -> Miss:
        """Make a miss in which no text changed."""
        return Miss(
            cause=cause,
            evidence="inferred" if cause in ("expired", "concurrent", "provider") else "seen",
            billed_again=tokens,
            detail=after_pause(self._pause) if cause == "expired" else "",
        )

    def _changed(self, found: Difference, *, end: int) -> Miss:
        """Make the miss of a change. It counts the unread tokens before block `end`: new ones, and repeated ones."""
        chain, start, at = self._request.chain, self._outcome.hit + 1, self._at
        known = set(self._before.chain.digests)
        ends = list(map(chain.tokens, range(start - 1, end)))
        sizes = list(map(sub, ends[1:], ends))
        repeated = float(sum(compress(sizes, map(known.__contains__, chain.digests[start:end]))))
        if start <= at < end and chain.digests[at] not in known:
            repeated += sizes[at - start] * found.kept
        changed, again = ceil((sum(sizes) - repeated) * self._scale), round(repeated * self._scale)
        if self._profile.cache == "prefix":  # it reads the unchanged start of the changed block too
            again -= (self._predicted.read or 0) - round(chain.tokens(self._outcome.hit) * self._scale)
        return Miss(cause=found.cause, evidence="seen", changed=changed, billed_again=max(0, again), difference=found)

    def _difference(self) -> Difference:
        return difference(self._before, self._request, self._at)

    def _sent_before(self) -> int:
        """Return the position at which the request's new messages begin."""
        request = self._request
        if request.reply_start and len(request.messages) > len(self._before.messages):
            return request.reply_start
        return len(request.chain.keys)

    def _has_expired(self) -> bool:
        lifetime = self._before.profile.lifetime(marks_of(self._before).get(self._earlier.stored))
        return (self._pause or 0) > lifetime.seconds

    def _unread(self, through: int) -> int:
        chain = self._request.chain
        return max(0, round((chain.tokens(through) - chain.tokens(self._outcome.hit)) * self._scale))


def after_pause(seconds: float | None) -> str:
    return f"after a pause of {duration(seconds)}" if seconds else ""


def duration(seconds: float) -> str:
    """Write a length of time in the unit that suits it."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.0f} days"
