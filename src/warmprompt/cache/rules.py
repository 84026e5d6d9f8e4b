"""What a provider would refuse."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from operator import attrgetter

from ..profiles import Profile
from .blocks import Block, Chain


def marker_violations(
    chain: Chain, markers: Mapping[int, str], automatic: str | None, profile: Profile
) -> Iterator[str]:
    """Faults in a request's own markers. `automatic` is the lifetime of its top-level one."""
    if profile.cache != "breakpoints":
        return
    marks = dict(markers)
    for at in marks:
        if not chain.blocks[at].markable:
            block = f"{chain.blocks[at].kind} block".removeprefix("other ")
            yield f"a cache marker is on a {block} that takes none; move it to the block before"
    last = chain.markable_up_to(len(chain.blocks) - 1)
    if automatic and last is not None and marks.setdefault(last, automatic) != automatic:
        yield "the top-level cache_control and the last block's marker have different lifetimes; make them equal"
    if len(marks) > profile.max_markers:
        yield f"{len(marks)} cache markers, counting a top-level one, where {profile.max_markers} are allowed"
    seconds = [profile.lifetime(marks[at]).seconds for at in sorted(marks)]
    if any(earlier < later for earlier, later in pairwise(seconds)):
        yield "a 1h cache marker follows a 5m one; longer lifetimes must come first"


def unanswered_calls(blocks: Sequence[Block]) -> list[str]:
    """The ids of tool calls whose results are not in the turn that follows them."""
    missing: list[str] = []
    owed: list[str] = []
    for role, grouped in groupby(blocks, attrgetter("role")):
        turn = list(grouped)
        answered = {block.ref for block in turn if block.kind == "result"}
        missing += [ref for ref in owed if ref not in answered]
        owed = [block.ref for block in turn if block.kind == "call" and role == "assistant"]
    return missing + owed
