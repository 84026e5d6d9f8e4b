"""Stage 3: compute the sections that are due, and fit them to the budget. No other stage awaits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...assembly.budget import Budget
from ...assembly.evaluation import CachedValue, Evaluation
from ...assembly.passages import Passage
from ...events import Event
from ...section import CALLERS_SYSTEM
from ..setup import Setup
from ..state.state import State
from .match.result import Match
from .parse import ParsedRequest


@dataclass(frozen=True, kw_only=True)
class SectionValues:
    """What the prompt says now."""

    by_section: Mapping[str, CachedValue]
    passages: Sequence[Passage]  #: Of the declared sections, within the budget.
    allowances: Mapping[str, int]  #: The tokens left to each passage that was cut.
    events: Sequence[Event]


_NO_VALUES = SectionValues(by_section={}, passages=(), allowances={}, events=())


async def evaluate(
    request: ParsedRequest, match: Match, setup: Setup, state: State, evaluation: Evaluation, *, refresh: bool
) -> SectionValues:
    """Return the sections' values. With `refresh`, snapshots are computed again."""
    definition, profile = setup.definition, request.profile
    if not definition.sections:
        return _NO_VALUES
    earlier = match.branch or (state.branches[-1] if state.branches else None)
    if setup.identity == "id" and not (match.is_continued or request.parts.repeats):
        earlier = None  # it may be another user's, so not even a section that fails falls back on it
    values = await evaluation.values(earlier.values if earlier else {}, refresh=refresh)
    limit = int(definition.budget * profile.window if definition.budget <= 1 else definition.budget)
    budget = Budget(limit, definition.by_name, request.counter, profile.wording)
    # The caller's own system prompt takes up room, but is never cut.
    callers = Passage(CALLERS_SYSTEM, request.system.text, zone=3)
    fitted = budget.fit([*definition.passages(values), callers], earlier.allowances if earlier else {})
    passages = [passage for passage in fitted.passages if passage is not callers]
    return SectionValues(by_section=values, passages=passages, allowances=fitted.allowances, events=fitted.events)
