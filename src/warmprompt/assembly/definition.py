"""A prompt's sections in their order, with its options."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ..errors import PromptError
from ..section import CALLERS_SYSTEM, Precedence, Section
from .order import Placed, arrange
from .passages import Passage

if TYPE_CHECKING:
    from .evaluation import CachedValue, SharedValues


@dataclass(frozen=True)
class PromptDefinition:
    """What a conversation needs of its `Prompt`."""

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

    def with_only(self, sections: Sequence[Section]) -> PromptDefinition:
        """Return a copy with these sections in place of its own."""
        return replace(self, placed=arrange(sections))

    def with_sections(self, sections: Iterable[Section]) -> PromptDefinition:
        """Return a copy with these sections too. Each replaces one of the same name."""
        by_name = self.by_name | {each.name: each for each in checked_sections(sections)}
        return self.with_only(list(by_name.values()))

    @cached_property
    def can_change(self) -> bool:
        """Whether a section can change, or is marked as data. Only then does a head explain our tags."""
        return any(callable(each.content) or not each.trusted or each.delivery == "latest" for each in self.sections)

    def passages(self, values: Mapping[str, CachedValue]) -> list[Passage]:
        """Return every text that is present now, in order."""
        return [each for placed in self.placed for each in self._passages_of(placed, values[placed.section.name])]

    def _passages_of(self, placed: Placed, value: CachedValue) -> Iterator[Passage]:
        section, content = placed.section, value.content
        if isinstance(content, Mapping):
            texts = {f"{section.name}:{key}": text for key, text in content.items()}
        else:
            texts = {section.name: content or ""}
        # Literal text seldom changes, so it is spared an envelope.
        is_bare = isinstance(section.content, str) and section.trusted and section.delivery != "latest"
        for name, whole in texts.items():
            text = whole.replace(self.boundary, "")
            if text.strip():
                yield Passage(
                    name,
                    text,
                    placed.zone,
                    trusted=section.trusted,
                    tagged=not is_bare,
                    labelled=not is_bare,
                    delivery=section.delivery,
                )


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
