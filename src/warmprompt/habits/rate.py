"""A frequency that forgets, so that it follows an application that changes its ways."""

from __future__ import annotations

from typing import NamedTuple

#: Rates are rounded, so that one that has been stored gives the same decisions.
DIGITS = 3
#: The weight that an observation keeps when the next one comes.
QUICK, STEADY, SLOW = 0.8, 0.95, 0.995


class Rate(NamedTuple):
    """How often something has happened."""

    hits: float = 0.0
    trials: float = 0.0
    streak: int = 0  #: Hits in a row, up to now.

    def tried(self, memory: float, *, hit: bool = False) -> Rate:
        """Count one more trial. Earlier ones lose the share `1 - memory` of their weight."""
        hits = self.hits * memory + 1 if hit else self.hits * memory
        return Rate(round(hits, DIGITS), round(self.trials * memory + 1, DIGITS), self.streak + 1 if hit else 0)

    def hit(self) -> Rate:
        """Count a hit for a trial that was counted earlier."""
        return Rate(round(self.hits + 1, DIGITS), self.trials, self.streak)

    def chance(self, prior: float = 0.0, weight: float = 1.0) -> float:
        """Estimate the chance of a hit, as if there had been `weight` more trials at the `prior` chance."""
        return (min(self.hits, self.trials) + prior * weight) / (self.trials + weight)
