"""The order of sections: by zone, priority and name, unless `after=` says otherwise."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from ..errors import PromptError
from ..section import ZONES, Section

#: The "zone" of text that opens the first user turn and is not in the system prompt at all.
USER_TURN = 4


class Placed(NamedTuple):
    section: Section
    zone: int
    moved_by: str | None  #: The section that `after=` made it follow into a later zone.


def arrange(sections: Sequence[Section]) -> tuple[Placed, ...]:
    by_name = {section.name: section for section in sections}
    follows = {name: [other for other in section.after if other in by_name] for name, section in by_name.items()}
    sorter = TopologicalSorter(follows)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " after ".join(reversed(error.args[1]))
        raise PromptError(f"after= forms a cycle: {cycle}. Remove one of these links.") from None
    placed: dict[str, Placed] = {}
    ready: list[tuple[int, int, str, str | None]] = []
    while sorter.is_active():
        for name in sorter.get_ready():
            section = by_name[name]
            own = ZONES[section.effective_scope] if section.trusted else USER_TURN
            latest = max(follows[name], key=lambda other: placed[other].zone, default=None)
            zone = max(own, placed[latest].zone) if latest else own
            heapq.heappush(ready, (zone, section.priority, name, latest if zone > own else None))
        zone, _, name, moved_by = heapq.heappop(ready)
        placed[name] = Placed(by_name[name], zone, moved_by)
        sorter.done(name)
    return tuple(placed.values())
