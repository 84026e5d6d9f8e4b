"""The pauses between the calls of a conversation, counted by their length."""

from __future__ import annotations

from bisect import bisect_left

from ..cache.lifetimes import PAUSE_BINS
from .rate import DIGITS, SLOW

Pauses = tuple[float, ...]  #: A count, or a share, for each of the `PAUSE_BINS`.

NO_PAUSES: Pauses = (0.0,) * len(PAUSE_BINS)
#: What is assumed of a hundred pauses: nearly all are short, and the rest have a heavy tail.
USUAL_PAUSES: Pauses = (96.0, 1.2, 0.5, 0.3, 0.2, 0.2, 0.3, 0.3, 0.3, 0.2, 0.2, 0.1, 0.2)
#: The same for an application that itself asks for a longer lifetime.
LONG_PAUSES: Pauses = (70.0, 12.0, 5.0, 3.0, 2.0, 2.0, 2.0, 2.0, 0.6, 0.4, 0.4, 0.3, 0.3)


def with_pause(counts: Pauses, seconds: float) -> Pauses:
    """Count one more pause."""
    faded = [count and round(count * SLOW, DIGITS) for count in counts]
    faded[bisect_left(PAUSE_BINS, seconds)] += 1
    return tuple(faded)


def discounted(counts: Pauses, seconds: float) -> Pauses:
    """Move a pause that was counted to the bin of the shortest."""
    result, index = list(counts), bisect_left(PAUSE_BINS, seconds)
    moved = min(1.0, result[index])
    result[index] -= moved
    result[0] += moved
    return tuple(result)


def pause_shares(counts: Pauses, assumed: Pauses, weight: float) -> Pauses:
    """Estimate the share of each bin, as if there had been `weight` more pauses like the `assumed` ones."""
    scale, total = weight / sum(assumed), sum(counts) + weight
    return tuple([(count + guess * scale) / total for count, guess in zip(counts, assumed, strict=True)])
