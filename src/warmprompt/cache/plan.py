"""From the places where a marker could pay, to the markers that a provider allows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..profiles import Lifetime, Profile
from .blocks import Chain

#: Counts are estimates, and a marker under the minimum is only ignored, so near misses are marked too.
_ESTIMATE_MARGIN = 0.6


class Candidate(NamedTuple):
    """A place for a marker."""

    position: int
    lifetime: Lifetime
    after: str  #: What it follows, for the layout.
    reason: str
    pays: bool = False  #: Writing up to here is expected to save more than it costs.
    #: An entry is stored here. It needs a marker only if no later one finds it by looking back.
    is_stored: bool = False
    chance: float | None = None  #: That the next request reads it, where that is estimated.


def choose_markers(chain: Chain, candidates: Iterable[Candidate], profile: Profile) -> dict[int, Candidate]:
    """Give the model's slots to the candidates, which come with the most valuable first.

    Nothing is written beyond the last candidate that pays. A marker before that one is free.
    """
    placed = []
    for candidate in candidates:
        at = marker_place(chain, candidate.position, profile)
        if at is not None and (candidate.after == "tail" or chain.reaches(at, profile.minimum * _ESTIMATE_MARGIN)):
            placed.append(candidate if at == candidate.position else candidate._replace(position=at))
    wanted = [candidate for candidate in placed if candidate.pays or candidate.is_stored]
    if not wanted:
        return {}
    last = max(wanted, key=lambda candidate: (candidate.position, candidate.pays))
    chosen = {last.position: last}
    for candidate in placed:
        at = candidate.position
        if at > last.position or len(chosen) >= profile.max_markers or _is_idle(candidate, chosen, chain, profile):
            continue
        chosen.setdefault(at, candidate)
    return _longer_lifetimes_first(chosen) if profile.cache == "breakpoints" else dict(sorted(chosen.items()))


def marker_place(chain: Chain, position: int, profile: Profile) -> int | None:
    """Return the last block up to `position` on which this model takes a marker."""
    at = chain.markable_up_to(position)
    while at is not None and not _takes_marker(chain.blocks[at].kind, profile):
        at = chain.markable_up_to(at - 1)
    return at


def on_thread(
    marks: Mapping[int, Candidate], messages_start: int, profile: Profile, *, continues: bool
) -> dict[int, Candidate]:
    """A thread counts the head's markers again on each continuation, so the head leaves one slot, for the last."""
    in_head = [at for at in marks if at < messages_start]
    in_messages = [at for at in marks if at >= messages_start]
    kept = in_messages[-1:] if continues else [*in_head[::-1][: profile.max_markers - 1], *in_messages]
    return {at: candidate for at, candidate in marks.items() if at in kept}


def _takes_marker(kind: str, profile: Profile) -> bool:
    if kind == "tool":
        return profile.marks_tools
    return profile.marks_tool_use or kind not in ("call", "result")


def _is_idle(candidate: Candidate, chosen: Mapping[int, Candidate], chain: Chain, profile: Profile) -> bool:
    """Whether the markers that are chosen already leave nothing for this one to do."""
    at = candidate.position
    # Blocks are counted one by one, the stricter of the ways in which platforms count.
    if candidate.is_stored and any(0 <= other - at < profile.lookback for other in chosen):
        return True
    return profile.one_marker_a_message and any(_message_of(chain, other) == _message_of(chain, at) for other in chosen)


def _message_of(chain: Chain, position: int) -> int:
    block = chain.blocks[position]
    return -1 if block.role == "system" else position - block.part


def _longer_lifetimes_first(chosen: Mapping[int, Candidate]) -> dict[int, Candidate]:
    ordered: dict[int, Candidate] = {}
    longest = None
    for at in sorted(chosen, reverse=True):
        candidate = chosen[at]
        if longest and longest.seconds > candidate.lifetime.seconds:
            candidate = candidate._replace(lifetime=longest)
        ordered[at], longest = candidate, candidate.lifetime
    return dict(sorted(ordered.items()))
