"""All bets on a request, in the order in which they get the model's few markers."""

from __future__ import annotations

from ....cache.plan import Candidate
from .history import HistoryBets
from .shared import SharedBets
from .situation import Situation


def ranked_candidates(situation: Situation, history: HistoryBets, shared: SharedBets, cleared: int) -> list[Candidate]:
    """Return every place for a marker, the most valuable first. Results are cleared in `cleared` messages."""
    ends = [] if situation.request.head_only else sorted(history.ends(), key=lambda each: not each.pays)
    writes_history = any(each.pays for each in ends)
    in_shared_head, in_own_head = shared.in_head(writes_history=writes_history)
    repeated = list(shared.repeated())
    stored = list(history.stored(writes_history=writes_history))
    if not any(each.position in situation.live for each in stored):  # then the longest entry is in the head
        longest = [each for each in (*in_shared_head, *in_own_head) if each.position in situation.live[:1]]
        stored = [*(each._replace(is_stored=True) for each in longest), *stored]
    return [
        *ends[:1],
        *stored,
        *ends[1:2],
        *repeated[:1],
        *history.at_clearing(cleared),
        *in_shared_head,
        *ends[2:],
        *repeated[1:],
        *in_own_head,
    ]
