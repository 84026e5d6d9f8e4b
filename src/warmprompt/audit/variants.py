"""The other ways of sending the same traffic that a replay tries, and what each would have cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .results import Cost, Row, WhatIf

AS_LOGGED, WARMPROMPT = "as logged", "through warmprompt"
LIFETIMES = {name: f"every marker {name}" for name in ("5m", "1h", "30m", "12h")}
MARK_LAST = "markers on the system prompt and the last block"
MARK_SHARED = "a marker where the repeated text ends"
MARK_SYSTEM = "a marker on the system prompt alone"
MARK_NOTHING = "no markers"
PLACEMENTS = (MARK_NOTHING, MARK_SYSTEM, MARK_LAST, MARK_SHARED)  # the simplest first, which wins a tie
#: A smaller saving is within the error of the token estimates.
LEAST_SAVING = 0.03


class Replays:
    """The replayed costs of some requests, added up. One that a variant does not touch costs there what it did."""

    def __init__(self, rows: Iterable[Row]) -> None:
        in_dollars: defaultdict[str, float] = defaultdict(float)
        in_base_tokens: defaultdict[str, float] = defaultdict(float)
        logged = {True: 0.0, False: 0.0}  # by whether the amounts are dollars
        for row in rows:
            costs = row.replayed or {}
            as_logged = costs.get(AS_LOGGED, row.cost)
            logged[row.in_dollars] += as_logged
            saved = in_dollars if row.in_dollars else in_base_tokens
            for variant, cost in costs.items():
                saved[variant] += as_logged - cost
        self.as_logged = Cost(logged[True], logged[False])
        #: What each variant that was tried saves.
        self.savings = {name: Cost(in_dollars[name], in_base_tokens[name]) for name in in_dollars | in_base_tokens}

    def saving(self, variant: str) -> Cost:
        return self.savings.get(variant, Cost())


def what_if(rows: Sequence[Row]) -> WhatIf:
    """Add up the replays. Of the placements of markers, only the best is listed, and only if it saves something."""
    replays = Replays(rows)
    listed = [variant for variant in LIFETIMES.values() if variant in replays.savings]
    if any(row.predicted for row in rows):
        listed.insert(0, WARMPROMPT)
    best = max(PLACEMENTS, key=replays.saving)
    if replays.saving(best).share_of(replays.as_logged) >= LEAST_SAVING:
        listed.append(best)
    costs = {variant: replays.as_logged.minus(replays.saving(variant)) for variant in (AS_LOGGED, *listed)}
    unreplayed = [row for row in rows if WARMPROMPT not in (row.replayed or ()) and row.billed.total]
    return WhatIf(costs, unreplayed=len(unreplayed))
