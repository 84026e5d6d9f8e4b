"""Stage 3: compute the sections that are due, and fit them to the budget. No other stage awaits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ...assembly.budget import Budget
from ...assembly.evaluation import CachedValue, Evaluation
from ...assembly.passages import Passage
from ...events import Event
from ...section import CALLERS_SYSTEM
from ..setup import Setup
from ..state.state import State
from .match import Match
from .parse import ParsedRequest


@dataclass(frozen=True, kw_only=True)
class SectionValues:
    """What the prompt says now."""

    by_section: Mapping[str, CachedValue]
    passages: Sequence[Passage]  #: Within the budget, and with the caller's own system prompt among them.
    allowances: Mapping[str, int]  #: The tokens left to each passage that was cut.
    events: Sequence[Event]


async def evaluate(
    request: ParsedRequest, match: Match, setup: Setup, state: State, evaluation: Evaluation, *, refresh: bool
) -> SectionValues:
    """Return the sections' values. With `refresh`, snapshots are computed again."""
    definition, profile = setup.definition, request.profile
    earlier = match.branch or (state.branches[-1] if state.branches else None)
    values = await evaluation.values(earlier.values if earlier else {}, refresh=refresh)
    limit = int(definition.budget * profile.window if definition.budget <= 1 else definition.budget)
    budget = Budget(limit, definition.by_name, request.counter, profile.wording)
    passages = definition.passages(values, _callers_system(request, match))
    passages, allowances, events = budget.fit(passages, earlier.allowances if earlier else {})
    return SectionValues(by_section=values, passages=passages, allowances=allowances, events=events)


def _callers_system(request: ParsedRequest, match: Match) -> Sequence[Passage]:
    """A continuation that has no system prompt of its own counts on the one that the server holds."""
    if request.is_inline or request.parts.system or not match.branch:
        return request.system
    return [passage for passage in replace(match, unsure=()).visible.values() if passage.section == CALLERS_SYSTEM]
