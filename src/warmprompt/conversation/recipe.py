"""What a conversation needs of its prompt."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ..assembly.facts import Fact
from ..assembly.order import Placed, arrange
from ..errors import PromptError
from ..section import CALLERS_SYSTEM, DEFAULT_PRIORITY, Precedence, Section

if TYPE_CHECKING:
    from .values import Known, SharedValues


@dataclass(frozen=True)
class Recipe:
    placed: tuple[Placed, ...]
    budget: float
    tokenizer: Callable[[str], int] | None
    strict: bool
    boundary: str
    precedence: Precedence | None
    shared: SharedValues

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        return tuple(placed.section for placed in self.placed)

    @cached_property
    def by_name(self) -> dict[str, Section]:
        return {section.name: section for section in self.sections}

    def section(self, name: str) -> Section:
        if name not in self.by_name:
            raise PromptError(f"There is no section {name!r}; the prompt has {', '.join(self.by_name) or 'none'}.")
        return self.by_name[name]

    def having(self, sections: Sequence[Section]) -> Recipe:
        return replace(self, placed=arrange(sections))

    def with_sections(self, sections: Iterable[Section]) -> Recipe:
        return self.having(list((self.by_name | {each.name: each for each in checked_sections(sections)}).values()))

    def facts(self, values: Mapping[str, Known], callers: Sequence[Fact] = ()) -> list[Fact]:
        """Every text that is present now, in order. The caller's own system prompt has the default priority."""
        waiting, facts = list(callers), []
        for placed in self.placed:
            while waiting and (waiting[0].zone, DEFAULT_PRIORITY) < (placed.zone, placed.section.priority):
                facts.append(waiting.pop(0))
            facts += self._facts_of(placed, values[placed.section.name])
        return facts + waiting

    def _facts_of(self, placed: Placed, known: Known) -> Iterator[Fact]:
        section, content = placed.section, known.content
        parts = (
            {f"{section.name}:{key}": text for key, text in content.items()} if isinstance(content, Mapping) else None
        )
        # Literal text seldom changes, so it is spared an envelope.
        tagged = not (isinstance(section.content, str) and section.trusted and section.delivery != "latest")
        for name, text in ({section.name: content} if parts is None else parts).items():
            if isinstance(text, str) and (text := text.replace(self.boundary, "")).strip():
                yield Fact(name, text, placed.zone, section.trusted, tagged, tagged, section.delivery)


def checked_sections(sections: Iterable[Section]) -> list[Section]:
    if not isinstance(sections, Iterable):
        raise PromptError(f"A prompt is made of a list of sections, not of one {type(sections).__name__}.")
    listed = list(sections)
    for section in listed:
        if not isinstance(section, Section):
            raise PromptError(f"A prompt is made of Section objects, not {type(section).__name__}.")
        if section.name == CALLERS_SYSTEM:
            raise PromptError(f"The name {CALLERS_SYSTEM!r} is kept for a request's own system prompt; choose another.")
    for name, times in Counter(section.name for section in listed).items():
        if times > 1:
            raise PromptError(f"{times} sections are named {name!r}; rename one, or replace it with with_sections().")
    return listed
