"""A passage: one named text that a model is told."""

from __future__ import annotations

from typing import NamedTuple

from ..section import Delivery
from ..wording import Wording


class Passage(NamedTuple):
    """The text of a section, or of one of its parts, which is then named `section:part`."""

    name: str
    text: str
    zone: int
    trusted: bool = True
    tagged: bool = False  #: The head shows it in an envelope with its name.
    labelled: bool = False  #: The model can tell it by its name, from that envelope or from a heading.
    delivery: Delivery = "auto"

    @property
    def section(self) -> str:
        return self.name.partition(":")[0]

    def shown(self, wording: Wording) -> str:
        """Return the text as it stands in a head."""
        if not self.tagged:
            return wording.escaped(self.text)
        return wording.envelope(wording.section, self.name, self.text, trusted=self.trusted)
