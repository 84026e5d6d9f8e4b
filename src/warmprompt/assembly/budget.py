"""Fit the sections' current values into a number of tokens, the same way from call to call."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ..cache.blocks import TokenCounter
from ..events import Event
from ..section import Section
from ..wording import Wording
from .passages import Passage

#: The passage that tells the model what was left out. No section can have this name.
OMITTED = "(omitted)"
_HEADROOM = 0.1  # so that a little growth elsewhere does not move the cut again
_LEAST_WORTH_KEEPING = 32
_MOST_NAMES = 10
_MOST_TOKENS_A_CHARACTER = 4


class Fitted(NamedTuple):
    """The passages within a budget."""

    passages: list[Passage]
    allowances: dict[str, int]  #: The tokens allowed to each one that was cut; 0 if it was dropped.
    events: list[Event]


@dataclass(frozen=True)
class Budget:
    """A number of tokens for the sections' current values."""

    limit: int
    sections: Mapping[str, Section]
    counter: TokenCounter
    wording: Wording

    def fit(self, passages: Sequence[Passage], before: Mapping[str, int]) -> Fitted:
        """Cut or drop the least important passages. Those that were cut `before` stay so while that is near enough."""
        if not before and sum(len(passage.text) for passage in passages) * _MOST_TOKENS_A_CHARACTER <= self.limit:
            return Fitted(list(passages), {}, [])
        sizes = {passage.name: self.counter.remembered(passage.text) for passage in passages}
        cuttable = self._least_important_first(passages)
        allowed = {each.name: before[each.name] for each in cuttable if each.name in before}
        allowed = {name: tokens for name, tokens in allowed.items() if tokens < sizes[name]}
        if not 0 <= self._spare(passages, sizes, allowed) <= 2 * _HEADROOM * self.limit:
            allowed = self._allowances(passages, sizes, cuttable, sticky=allowed)
        events = [self._event(each, sizes[each.name], allowed[each.name]) for each in passages if each.name in allowed]
        if self.sections and (spare := self._spare(passages, sizes, allowed)) < 0:
            events.append(Event("budget", f"Required text is {-spare} tokens over the budget of {self.limit}."))
        kept = [self._cut(each, allowed[each.name]) if each.name in allowed else each for each in passages]
        return Fitted([passage for passage in kept if passage.text] + self._notice(passages, allowed), allowed, events)

    def _allowances(
        self,
        passages: Sequence[Passage],
        sizes: Mapping[str, int],
        cuttable: Sequence[Passage],
        sticky: Mapping[str, int],
    ) -> dict[str, int]:
        headroom = round(self.limit * _HEADROOM)
        allowed: dict[str, int] = {}
        used = sum(sizes.values())
        for passage in cuttable:
            size = sizes[passage.name]
            # The notice takes a pass over all passages, so it is counted only where it can decide something.
            spare = self._spare(passages, sizes, allowed) if used - size < self.limit else self.limit - used
            # What was cut comes back only with room to spare, or it would come and go with every small change.
            if spare >= (headroom if passage.name in sticky else 0):
                break
            room = size + spare - headroom
            allowed[passage.name] = room if room >= _LEAST_WORTH_KEEPING and self._cut(passage, room).text else 0
            used -= size - allowed[passage.name]
        return allowed

    def _least_important_first(self, passages: Sequence[Passage]) -> list[Passage]:
        position = {name: index for index, name in enumerate(self.sections)}
        cuttable = [
            passage
            for passage in passages
            if passage.section in position and not self.sections[passage.section].required
        ]
        return sorted(
            cuttable, key=lambda passage: (-self.sections[passage.section].priority, -position[passage.section])
        )

    def _spare(self, passages: Sequence[Passage], sizes: Mapping[str, int], allowed: Mapping[str, int]) -> int:
        notice = sum(self.counter.text(passage.text) for passage in self._notice(passages, allowed))
        return self.limit - notice - sum({**sizes, **allowed}.values())

    def _notice(self, passages: Sequence[Passage], allowed: Mapping[str, int]) -> list[Passage]:
        # The name of an untrusted part is untrusted text too.
        dropped = [
            passage.name if passage.trusted else passage.section
            for passage in passages
            if allowed.get(passage.name) == 0
        ]
        names = list(dict.fromkeys(dropped))
        if not names:
            return []
        shown = ", ".join(names[:_MOST_NAMES])
        if len(names) > _MOST_NAMES:
            shown += f" and {len(names) - _MOST_NAMES} more"
        return [Passage(OMITTED, self.wording.omitted.format(names=shown), zone=3, tagged=True, labelled=True)]

    def _cut(self, passage: Passage, tokens: int) -> Passage:
        return passage._replace(text=_beginning(self.counter, passage.text, tokens, self.wording.cut) if tokens else "")

    def _event(self, passage: Passage, size: int, allowed: int) -> Event:
        what = f"cut from {size} to {allowed} tokens" if allowed else f"dropped ({size} tokens)"
        return Event("budget", f"Section {passage.name!r} was {what} to fit the budget of {self.limit}.", passage.name)


@lru_cache(maxsize=32)
def _beginning(counter: TokenCounter, text: str, tokens: int, notice: str) -> str:
    """As much as fits beside the notice, ending with a whole line unless that would lose most of it."""
    length = bisect_right(range(1, len(text)), tokens, key=lambda n: counter.text(f"{text[:n]}\n{notice}"))
    line_end = text.rfind("\n", 0, length + 1)
    kept = text[: line_end if line_end * 2 > length else length].rstrip()
    return f"{kept}\n{notice}" if kept else ""
