"""The lines of a caller's system prompt that change: learning where they are, and finding them again.

Two calls of one conversation have these prompts:

    You are a shop's assistant.        You are a shop's assistant.
    The time is 09:14.                 The time is 09:15.
    Answer briefly.                    Answer briefly.

`learn_spans` sees that the second line differs. A habit holds no text, and line numbers shift, so the `Span` has the
digests of the lines `before` and `after` it. One line replaced one, so the span is *fixed*: it also has that length,
and the digest of how the line opens. If the lines are most of a piece with a heading or a tag, it names the piece.

`locate` finds the span in any later prompt, also another conversation's: between its two neighbours, or if it is
fixed, beside either one. Each follow-up counts as a trial of the span's rate, and as a hit if its lines changed. The
delivery policy reads that rate.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...assembly.fences import fences_around
from ...habits.habit import Habit, Span, Trace, Volatility
from ...habits.lines import Difference, Lines, differences, text_digest
from ...habits.rate import STEADY, Rate
from .system import CallersSystem

_MOST_FIXED_LINES = 3
_MOSTLY = 0.6  # of a piece's text; if that much has changed, the whole piece counts
_OPENING_LENGTH = 12
_DIGITS = re.compile(r"\d+")
#: A new span's change is one in all the follow-ups so far, up to about as many as a rate remembers.
_MOST_EARLIER_TRIALS = 19


class LearnedSpans(NamedTuple):
    """What comparing two system prompts has added to a habit."""

    changing: dict[int, Volatility]  #: By the key of a span, which it keeps as it grows.
    located: dict[int, range]  #: The lines of each in the newer prompt.


def shape_of(line: str) -> str:
    """Return a line without its numbers, which is what stays of a clock or a counter."""
    return _DIGITS.sub("0", line).strip()


def located_spans(habit: Habit, system: CallersSystem) -> dict[int, range]:
    """Return the lines of each of the habit's spans that this prompt has."""
    found = {key: locate(each.span, system) for key, each in habit.changing.items() if each.span}
    return {key: lines for key, lines in found.items() if lines is not None}


def locate(span: Span, system: CallersSystem) -> range | None:
    """Return the lines that a span stands for in this prompt, if it has the span."""
    if span not in system.memo:
        system.memo[span] = _locate(span, system)
    lines: range | None = system.memo[span]
    return lines


def learn_spans(habit: Habit, earlier: Trace, system: CallersSystem, located: Mapping[int, range]) -> LearnedSpans:
    """Count which spans have changed since the earlier request. A span only ever grows."""
    changing, located = dict(habit.changing), dict(located)
    found = differences(earlier.lines, system.digests) if earlier.lines != system.digests else []
    changed: set[int] = set()
    for difference in found:
        lines, keys = _widened_by_spans(difference, earlier.spans, located)
        known = [key for key in keys if key in changing]
        if len(known) == 1 and located.get(known[0]) == lines:  # the change is inside a known span
            changed.add(known[0])
            continue
        # Otherwise a new span takes the place of all that the change touches, with the highest of their rates.
        is_fixed = not known and len(difference.old) == len(lines) <= _MOST_FIXED_LINES
        lines = _widened_to_pieces(lines, system)
        span = _span_for(lines, system, is_fixed=is_fixed)
        rates = [changing.pop(key).rate for key in known]
        key = min(known) if known else text_digest(repr(span))
        for replaced in known:
            located.pop(replaced, None)
        changing[key] = Volatility(max(rates, default=first_rate(habit)), span)
        located[key] = lines
        changed.add(key)
    for key in located:
        each = changing.pop(key)  # and put back last, since the oldest are the first to be forgotten
        changing[key] = each._replace(rate=each.rate.tried(STEADY, hit=key in changed))
    return LearnedSpans(changing, located)


def first_rate(habit: Habit) -> Rate:
    """Return the rate of text that changes for the first time: it did not on any earlier follow-up."""
    return Rate(trials=min(max(0, habit.follow_ups - 1), _MOST_EARLIER_TRIALS))


def merged(ranges: Iterable[range]) -> list[range]:
    """Return ranges in order, with those that touch as one."""
    joined: list[range] = []
    for lines in sorted(ranges, key=lambda each: each.start):
        if joined and lines.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, lines.stop))
        else:
            joined.append(lines)
    return joined


def _widened_by_spans(
    difference: Difference, before: Mapping[int, range], now: Mapping[int, range]
) -> tuple[range, list[int]]:
    """The new lines of a difference, widened by the spans that it falls into, and their keys.

    `before` and `now` are where the spans stand in the two prompts. One whose neighbour changed is only in `before`.
    """
    old, new = difference
    start, stop, keys = new.start, new.stop, []
    for key in dict.fromkeys([*before, *now]):
        if key in now and _overlap(now[key], new):
            start, stop = min(start, now[key].start), max(stop, now[key].stop)
        elif key in before and key not in now and _overlap(before[key], old):
            start = min(start, new.start - (old.start - before[key].start))
            stop = max(stop, new.stop + (before[key].stop - old.stop))
        else:
            continue
        keys.append(key)
    return range(max(0, start), stop), keys


def _overlap(first: range, second: range) -> bool:
    """Whether two ranges share a line. An empty one, where lines were inserted or deleted, need only touch."""
    if not first or not second:
        return first.start <= second.stop and second.start <= first.stop
    return first.start < second.stop and second.start < first.stop


def _widened_to_pieces(lines: range, system: CallersSystem) -> range:
    """Widen lines to each piece that is mostly theirs, or that has a fence which they would cut."""
    lines, offsets = range(lines.start, min(lines.stop, len(system.lines))), system.offsets
    if not lines:
        return lines
    first, last = offsets[lines.start], offsets[lines.stop - 1]
    cuts_a_fence = fences_around(system.text, first) != fences_around(system.text, offsets[lines.stop])
    cuts_a_fence = cuts_a_fence and bool(fences_around(system.text, first) or fences_around(system.text, last))
    start, stop = lines.start, lines.stop
    for named in system.pieces:
        own = named.lines
        if not _overlap(own, lines):
            continue
        body_start = own.start + 1 if named.piece.labelled else own.start
        inside = offsets[min(own.stop, lines.stop)] - offsets[max(own.start, lines.start)]
        is_mostly = inside >= _MOSTLY * (offsets[own.stop] - offsets[body_start])
        if cuts_a_fence or (is_mostly and named.piece.labelled):
            start, stop = min(start, own.start), max(stop, own.stop)
    return range(start, stop)


def _span_for(lines: range, system: CallersSystem, *, is_fixed: bool) -> Span:
    """Describe lines without their text: as a labelled piece, or else by their neighbours."""
    for named in system.pieces:
        if named.lines == lines and named.piece.labelled:
            return Span(piece=text_digest(named.name))
    digests = system.digests
    before = digests[lines.start - 1] if lines.start else 0
    after = digests[lines.stop] if lines.stop < len(digests) else 0
    is_fixed = is_fixed and 0 < len(lines) <= _MOST_FIXED_LINES
    return Span(
        before=before,
        before_rank=digests[: max(0, lines.start - 1)].count(before),
        after=after,
        after_rank=digests[lines.stop + 1 :].count(after),
        lines=len(lines) if is_fixed else 0,
        opening=_opening(system.lines[lines.start]) if is_fixed else 0,
    )


def _locate(span: Span, system: CallersSystem) -> range | None:
    if span.piece:
        return next((named.lines for named in system.pieces if text_digest(named.name) == span.piece), None)
    digests = system.digests
    start = _after_line(digests, span.before, span.before_rank)
    from_end = _after_line(digests[::-1], span.after, span.after_rank)
    stop = None if from_end is None else len(digests) - from_end
    if start is not None and stop is not None and start <= stop and span.lines in (0, stop - start):
        return range(start, stop)
    if not span.lines:
        return None
    # A neighbour is gone or further off, as when a tenant's own text stands there. Go by the other, and the opening.
    for first in (start, None if stop is None else stop - span.lines):
        if (
            first is not None
            and 0 <= first <= len(digests) - span.lines
            and _opening(system.lines[first]) == span.opening
        ):
            return range(first, first + span.lines)
    return None


def _after_line(digests: Lines, digest: int, rank: int) -> int | None:
    """The index after a line, of which `rank` equal ones come first. The digest 0 stands for the start."""
    at = 0
    try:
        for _ in range(rank + 1 if digest else 0):
            at = digests.index(digest, at) + 1
    except ValueError:
        return None
    return at


def _opening(line: str) -> int:
    return text_digest(shape_of(line)[:_OPENING_LENGTH])
