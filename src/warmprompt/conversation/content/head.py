"""The head: the system prompt as it was first written."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from ...assembly.order import USER_TURN
from ...assembly.passages import Passage
from ...wording import Wording


@dataclass(frozen=True)
class Head:
    """What is written once. It keeps its wording, so that a later release sends the same bytes."""

    passages: tuple[Passage, ...]
    wording: Wording
    explains_notes: bool = True
    #: It was sent among the messages, so a server that holds them has it.
    among_messages: bool = False

    @cached_property
    def zones(self) -> dict[int, str]:
        """The text of each zone that has any, and of the opening of the first user turn."""
        preamble = [Passage("", self.wording.preamble, 1)] if self.explains_notes and self.wording.preamble else []
        zones = {}
        for zone, grouped in groupby(sorted([*self.passages, *preamble], key=attrgetter("zone")), attrgetter("zone")):
            first, *rest = grouped
            zones[zone] = first.shown(self.wording) + "".join(each.gap + each.shown(self.wording) for each in rest)
        return zones

    @property
    def system_zones(self) -> dict[int, str]:
        return {zone: text for zone, text in self.zones.items() if zone != USER_TURN}
