"""Fit the sections' current values into a number of tokens, the same way from call to call."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ..assembly.facts import Fact
from ..cache.blocks import TokenCounter
from ..events import Event
from ..section import Section
from ..wording import Wording

#: The fact that tells the model what was left out. No section can have this name.
OMITTED = "(omitted)"
_HEADROOM = 0.1  # so that a little growth elsewhere does not move the cut again
_LEAST_WORTH_KEEPING = 32
_MOST_NAMES = 10
_MOST_TOKENS_A_CHARACTER = 4


@dataclass(frozen=True)
class Budget:
    limit: int
    sections: Mapping[str, Section]
    counter: TokenCounter
    wording: Wording

    def fit(self, facts: Sequence[Fact], before: Mapping[str, int]) -> tuple[list[Fact], dict[str, int], list[Event]]:
        """The facts that fit, the tokens allowed to each one that was cut (0 if dropped), and what to report."""
        if not before and sum(len(fact.text) for fact in facts) * _MOST_TOKENS_A_CHARACTER <= self.limit:
            return list(facts), {}, []
        sizes = {fact.name: _tokens(self.counter, fact.text) for fact in facts}
        cuttable = self._least_important_first(facts)
        allowed = {fact.name: before[fact.name] for fact in cuttable if fact.name in before}
        allowed = {name: tokens for name, tokens in allowed.items() if tokens < sizes[name]}
        if not 0 <= self._spare(facts, sizes, allowed) <= 2 * _HEADROOM * self.limit:
            allowed = self._allowances(facts, sizes, cuttable, sticky=allowed)
        events = [self._event(fact, sizes[fact.name], allowed[fact.name]) for fact in facts if fact.name in allowed]
        if self.sections and (spare := self._spare(facts, sizes, allowed)) < 0:
            events.append(Event("budget", f"Required text is {-spare} tokens over the budget of {self.limit}."))
        kept = [self._cut(fact, allowed[fact.name]) if fact.name in allowed else fact for fact in facts]
        return [fact for fact in kept if fact.text] + self._notice(facts, allowed), allowed, events

    def _allowances(
        self, facts: Sequence[Fact], sizes: Mapping[str, int], cuttable: Sequence[Fact], sticky: Mapping[str, int]
    ) -> dict[str, int]:
        headroom = round(self.limit * _HEADROOM)
        allowed: dict[str, int] = {}
        for fact in cuttable:
            spare = self._spare(facts, sizes, allowed)
            # What was cut comes back only with room to spare, or it would come and go with every small change.
            if spare >= (headroom if fact.name in sticky else 0):
                break
            room = sizes[fact.name] + spare - headroom
            allowed[fact.name] = room if room >= _LEAST_WORTH_KEEPING and self._cut(fact, room).text else 0
        return allowed

    def _least_important_first(self, facts: Sequence[Fact]) -> list[Fact]:
        position = {name: index for index, name in enumerate(self.sections)}
        cuttable = [fact for fact in facts if fact.section in position and not self.sections[fact.section].required]
        return sorted(cuttable, key=lambda fact: (-self.sections[fact.section].priority, -position[fact.section]))

    def _spare(self, facts: Sequence[Fact], sizes: Mapping[str, int], allowed: Mapping[str, int]) -> int:
        notice = sum(self.counter.text(fact.text) for fact in self._notice(facts, allowed))
        return self.limit - notice - sum({**sizes, **allowed}.values())

    def _notice(self, facts: Sequence[Fact], allowed: Mapping[str, int]) -> list[Fact]:
        # The name of an untrusted part is untrusted text too.
        dropped = [fact.name if fact.trusted else fact.section for fact in facts if allowed.get(fact.name) == 0]
        names = list(dict.fromkeys(dropped))
        shown = ", ".join(names[:_MOST_NAMES]) + (f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES))
        return [Fact(OMITTED, self.wording.omitted.format(names=shown), 3, True, True, True)] if names else []

    def _cut(self, fact: Fact, tokens: int) -> Fact:
        return fact._replace(text=_beginning(self.counter, fact.text, tokens, self.wording.cut) if tokens else "")

    def _event(self, fact: Fact, size: int, allowed: int) -> Event:
        what = f"cut from {size} to {allowed} tokens" if allowed else f"dropped ({size} tokens)"
        return Event("budget", f"Section {fact.name!r} was {what} to fit the budget of {self.limit}.", fact.name)


@lru_cache(maxsize=1024)
def _tokens(counter: TokenCounter, text: str) -> int:
    return counter.text(text)


@lru_cache(maxsize=32)
def _beginning(counter: TokenCounter, text: str, tokens: int, notice: str) -> str:
    """As much as fits beside the notice, ending with a whole line unless that would lose most of it."""
    length = bisect_right(range(1, len(text)), tokens, key=lambda n: counter.text(f"{text[:n]}\n{notice}"))
    line_end = text.rfind("\n", 0, length + 1)
    kept = text[: line_end if line_end * 2 > length else length].rstrip()
    return f"{kept}\n{notice}" if kept else ""
