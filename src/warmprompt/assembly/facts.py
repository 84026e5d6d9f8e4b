"""The texts that a model is told, and the head that holds their first values."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ..section import Delivery
from ..wording import Wording
from .order import USER_TURN


class Fact(NamedTuple):
    """The text of a section, or of one of its parts, which is then named `section:part`."""

    name: str
    text: str
    zone: int
    trusted: bool = True
    tagged: bool = False  #: The head shows it in an envelope with its name.
    labelled: bool = False  #: The model can tell it by its name, from that envelope or from a heading.
    delivery: Delivery = "auto"
    gap: str = "\n\n"  #: What separates it from the text before.

    @property
    def section(self) -> str:
        return self.name.partition(":")[0]

    def shown(self, wording: Wording) -> str:
        return (
            wording.envelope(wording.section, self.name, self.text, trusted=self.trusted) if self.tagged else self.text
        )


@dataclass(frozen=True)
class Head:
    """What is written once. It keeps its wording, so that a later release sends the same bytes."""

    facts: tuple[Fact, ...]
    wording: Wording
    explains_notes: bool = True
    #: It was sent among the messages, so a server that holds them has it.
    among_messages: bool = False

    @cached_property
    def zones(self) -> dict[int, str]:
        """The text of each zone that has any, and of the opening of the first user turn."""
        preamble = [Fact("", self.wording.preamble, 1)] if self.explains_notes and self.wording.preamble else []
        zones = {}
        for zone, grouped in groupby(sorted([*self.facts, *preamble], key=attrgetter("zone")), attrgetter("zone")):
            first, *rest = grouped
            zones[zone] = first.shown(self.wording) + "".join(fact.gap + fact.shown(self.wording) for fact in rest)
        return zones

    @property
    def system_zones(self) -> dict[int, str]:
        return {zone: text for zone, text in self.zones.items() if zone != USER_TURN}
