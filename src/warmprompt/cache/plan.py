"""Where the breakpoints go, and with which lifetimes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..profiles import Profile
from .blocks import Chain

#: Counts are estimates, and a marker under the minimum is only ignored, so near misses are marked too.
_ESTIMATE_MARGIN = 0.8


@dataclass(frozen=True)
class Landmarks:
    """The positions in a request at which a breakpoint could pay."""

    last_tool: int | None
    zone_ends: Mapping[int, int]
    previous: tuple[int, ...]  #: Where earlier requests ended, the longest prefix first.
    tail: int | None  #: The last block that the next request will repeat.


def plan(
    chain: Chain, landmarks: Landmarks, callers: Mapping[int, str], head_ttl: str, tail_ttl: str, profile: Profile
) -> dict[int, str]:
    """Lifetimes by position: the caller's markers, made legal, and ours in the slots that remain."""
    # An exact cache allows any number of old markers and writes at the last few.
    limited = profile.cache == "breakpoints"
    theirs = _legal(chain, callers, profile) if limited else dict(callers)
    marks = dict(theirs)
    for position, ttl in _wishes(chain, landmarks, theirs, head_ttl, tail_ttl, profile):
        if len(marks) - (0 if limited else len(theirs)) < profile.max_markers:
            marks.setdefault(position, ttl)
    return _in_legal_order(marks, theirs, profile) if limited else dict(sorted(marks.items()))


def marker_place(chain: Chain, position: int | None, profile: Profile) -> int | None:
    """The last block up to `position` on which this model takes a marker."""
    at = None if position is None else chain.markable_up_to(position)
    while at is not None and not profile.marks_tool_use and chain.blocks[at].kind in ("call", "result"):
        at = chain.markable_up_to(at - 1)
    return at


def on_thread(marks: Mapping[int, str], messages_start: int, profile: Profile, *, continues: bool) -> dict[int, str]:
    """A thread counts the head's markers again on each continuation, so the head leaves one slot, for the last."""
    in_head = [at for at in marks if at < messages_start]
    in_messages = [at for at in marks if at >= messages_start]
    kept = in_messages[-1:] if continues else [*in_head[::-1][: profile.max_markers - 1], *in_messages]
    return {at: ttl for at, ttl in marks.items() if at in kept}


def _wishes(
    chain: Chain, landmarks: Landmarks, theirs: Mapping[int, str], head_ttl: str, tail_ttl: str, profile: Profile
) -> Iterator[tuple[int, str]]:
    """Our breakpoints, the most valuable first."""

    def worthwhile(position: int | None) -> Iterator[int]:
        at = marker_place(chain, position, profile)
        if at is not None and chain.reaches(at, profile.minimum * _ESTIMATE_MARGIN):
            yield at

    tail = marker_place(chain, landmarks.tail, profile)
    if tail is not None:
        yield tail, tail_ttl
        # Blocks are counted one by one, the stricter of the ways in which platforms count.
        probing = [tail, *theirs]
        for previous in (at for end in landmarks.previous for at in worthwhile(end)):
            if previous < tail and not any(0 <= at - previous < profile.lookback for at in probing):
                probing.append(previous)
                yield previous, tail_ttl
    for zone in (2, 1):
        yield from ((at, head_ttl) for at in worthwhile(landmarks.zone_ends.get(zone)))
    # A large third zone is worth keeping through a compaction or a side call.
    # A small one is marked only to pre-warm it, and only if the real request can find it by looking back.
    for at in worthwhile(landmarks.zone_ends.get(3)):
        if (tail is None and profile.lookback > 1) or chain.size(at) >= profile.minimum:
            yield at, tail_ttl
    if profile.marks_tools:
        yield from ((at, head_ttl) for at in worthwhile(landmarks.last_tool))


def _legal(chain: Chain, callers: Mapping[int, str], profile: Profile) -> dict[int, str]:
    """Markers step back to a block that takes one. Of too many, the first and the last ones stay."""
    moved = {
        at: callers[position] for position in sorted(callers) if (at := chain.markable_up_to(position)) is not None
    }
    surplus = list(moved)[1 : 1 + max(0, len(moved) - profile.max_markers)]
    return {at: ttl for at, ttl in moved.items() if at not in surplus}


def _in_legal_order(marks: Mapping[int, str], theirs: Mapping[int, str], profile: Profile) -> dict[int, str]:
    """Longer lifetimes must come first. Ours give way to the caller's; among theirs, earlier ones are raised."""

    def seconds(ttl: str) -> float:
        return profile.lifetime(ttl).seconds

    ordered = dict(sorted(marks.items()))
    for at in ordered.keys() - theirs.keys():
        ordered[at] = min([ordered[at], *(ttl for position, ttl in theirs.items() if position < at)], key=seconds)
    return {at: max((ordered[later] for later in ordered if later >= at), key=seconds) for at in ordered}
