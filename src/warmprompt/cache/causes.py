"""Why a request misses the cache. The forecast and the audit both decide it here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..profiles import CacheKind

Cause = Literal[
    "model_changed",
    "tools_changed",
    "system_changed",
    "messages_changed",
    "settings_changed",
    "expired",
    "below_minimum",
    "no_breakpoint",
    "beyond_lookback",
    "concurrent",
    "provider",
]

TITLES: dict[Cause, str] = {
    "model_changed": "The model changed",
    "tools_changed": "The tools changed",
    "system_changed": "The system prompt changed",
    "messages_changed": "The history was edited",
    "settings_changed": "An option changed",
    "expired": "The cache expired",
    "below_minimum": "The prompt is too short to be cached",
    "no_breakpoint": "No cache marker covers the repeated text",
    "beyond_lookback": "No marker is near enough to the stored prefix",
    "concurrent": "Requests raced to write the same prefix",
    "provider": "The provider missed an unchanged prefix",
}

#: A read this far below the prediction is a miss; less is taken for rounding or a wrong estimate.
SHORTFALL = 0.8


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A request beside the earlier one that it follows."""

    cache: CacheKind
    #: The first part in which it differs from what the earlier request stored. None if it repeats all of that.
    changed: Cause | None
    #: All that differs is the earlier request's newest turn, and nothing that came after the difference comes again.
    only_newest_turn_dropped: bool = False
    expired: bool = False  #: The pause between them outlasted what the earlier request stored.
    served: Cause | None = None  #: What the simulator found when it served the request.


def miss_cause(comparison: Comparison) -> Cause | None:
    """Return the one cause of a request's miss, or None if it reads all that it could."""
    if comparison.expired:
        return "expired"
    if comparison.changed is None:
        return comparison.served
    if comparison.only_newest_turn_dropped and comparison.cache == "prefix":
        return None  # such a cache reads right up to the difference, so nothing is billed twice
    return comparison.changed
