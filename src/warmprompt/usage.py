"""Token usage in one form for every provider, and what it costs."""

from __future__ import annotations

from dataclasses import astuple, dataclass

from .profiles import Profile


@dataclass(frozen=True, slots=True)
class Usage:
    """Disjoint counts of input tokens. None means that the provider did not say, which is not zero."""

    read: int | None = None
    written: int | None = None
    uncached: int | None = None
    #: The part of `written` that was stored under the model's longer lifetime.
    written_long: int | None = None

    @property
    def total(self) -> int:
        """All input tokens that are known."""
        return (self.read or 0) + (self.written or 0) + (self.uncached or 0)

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            _sum(self.read, other.read),
            _sum(self.written, other.written),
            _sum(self.uncached, other.uncached),
            _sum(self.written_long, other.written_long),
        )

    def updated(self, later: Usage) -> Usage:
        """A stream's counts are cumulative, and a later chunk may leave some out."""
        return Usage(*(old if new is None else new for old, new in zip(astuple(self), astuple(later), strict=True)))

    def base_tokens(self, profile: Profile) -> float:
        """The cost, counted in uncached input tokens."""
        long = self.written_long or 0
        return (
            (self.read or 0) * profile.read_price
            + ((self.written or 0) - long) * profile.lifetimes[0].write_price
            + long * profile.lifetimes[-1].write_price
            + (self.uncached or 0)
        )


def _sum(first: int | None, second: int | None) -> int | None:
    return first if second is None else second + (first or 0)
