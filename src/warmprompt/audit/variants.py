"""The other ways of sending the same traffic that a replay tries, and what each would have cost."""

from __future__ import annotations

from collections.abc import Sequence

from .results import Cost, Row, WhatIf, total

AS_LOGGED, WARMPROMPT = "as logged", "through warmprompt"
LIFETIMES = {name: f"every marker {name}" for name in ("5m", "1h", "30m", "12h")}
MARK_LAST = "markers on the system prompt and the last block"
MARK_SHARED = "a marker where the repeated text ends"
MARK_SYSTEM = "a marker on the system prompt alone"
MARK_NOTHING = "no markers"
PLACEMENTS = (MARK_LAST, MARK_SHARED, MARK_SYSTEM, MARK_NOTHING)
#: A smaller saving is within the error of the token estimates.
LEAST_SAVING = 0.03


def cost_under(variant: str, rows: Sequence[Row]) -> Cost:
    """Return what these requests cost in a replay. One that a variant does not touch costs what it did."""

    def amount(row: Row) -> float:
        return row.replayed.get(variant, row.replayed[AS_LOGGED]) if row.replayed else row.cost

    return total(rows, amount)


def what_if(rows: Sequence[Row]) -> WhatIf:
    """Add up the replays. Of the placements of markers, only the best is listed, and only if it saves something."""
    tried = {variant for row in rows if row.replayed for variant in row.replayed}
    if any(row.predicted for row in rows):
        tried.add(WARMPROMPT)
    costs = {AS_LOGGED: cost_under(AS_LOGGED, rows)}
    costs |= {variant: cost_under(variant, rows) for variant in (WARMPROMPT, *LIFETIMES.values()) if variant in tried}
    placements = {variant: cost_under(variant, rows) for variant in PLACEMENTS if variant in tried}
    best = min(placements, key=placements.__getitem__, default=None)
    if best and placements[best].share_of(costs[AS_LOGGED]) <= 1 - LEAST_SAVING:
        costs[best] = placements[best]
    answered = (row for row in rows if row.billed.total)
    return WhatIf(costs, unreplayed=sum(WARMPROMPT not in (row.replayed or ()) for row in answered))
