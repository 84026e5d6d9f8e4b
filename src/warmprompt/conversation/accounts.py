"""A request in figures: its forecast, its sections' cost and the cause of a miss."""

from __future__ import annotations

from ..cache.causes import SHORTFALL, Cause
from ..usage import Usage
from .draft import Draft
from .journal import Line
from .ledger import Forecast, Ledger

_EXPLANATIONS: dict[Cause, str] = {
    "model_changed": "The model changed, and each model has its own cache.",
    "tools_changed": "The tools changed, and they come before everything else.",
    "system_changed": "The system prompt changed.",
    "messages_changed": "The history differs from what was sent before.",
    "settings_changed": "An option that the cache depends on changed.",
    "expired": "The pause was longer than the cache's lifetime.",
    "below_minimum": "The prompt is shorter than the least that this model caches.",
    "no_breakpoint": "No block can carry a cache marker.",
    "beyond_lookback": "The last entry is too far behind the breakpoints, and none is left for it.",
}


def forecast_of(draft: Draft) -> Forecast:
    usage, profile, explanation = draft.predicted, draft.reading.profile, None
    if draft.cause:
        details = [event.message for event in draft.events if event.kind in ("rebuild", "thinking", "tools")]
        explanation = " ".join([_EXPLANATIONS.get(draft.cause, draft.cause), *details])
    counts = (usage.read or 0, usage.written or 0, usage.uncached or 0)
    model = draft.reading.parts.model
    return Forecast(*counts, usage.base_tokens(profile), draft.cause, explanation, model, usage, profile)


def miss_of(draft: Draft, usage: Usage) -> Cause | None:
    """Why a call read less than it could have: a cause that was foreseen, or else the provider's."""
    if usage.read is None:
        return draft.cause
    expected = draft.predicted.read or 0
    if usage.read < expected * SHORTFALL - draft.reading.profile.step:
        return "provider"
    # Lifetimes are soft, and another conversation may have stored the same prefix.
    return None if usage.read > expected + (draft.predicted.total - expected) * SHORTFALL else draft.cause


def charge_sections(ledger: Ledger, draft: Draft, newest: Line | None) -> None:
    telling, profile = draft.telling, draft.reading.profile
    ledger.requests += 1
    if (earlier := telling.match.line if telling.match else newest) is None:
        return
    before, now = earlier.values, telling.current.values
    changed = {name for name in before.keys() & now.keys() if before[name].content != now[name].content}
    if telling.match and telling.match.unanswered is draft.line.steps[-1] and not changed:  # a retry
        return
    write_price = profile.lifetime(draft.marks[max(draft.marks)]).write_price if draft.marks else 1.0
    for change in (*telling.note, *telling.latest):
        tokens = draft.chain.counter.text(change.shown(telling.head.wording))
        ledger.charge(change.fact.section, tokens, 1.0 if change.kind == "latest" else write_price)
    if telling.match and not (telling.keeps_head or telling.expired):
        facts = (*telling.match.told.values(), *telling.current.facts)
        to_blame = sorted(changed & {fact.section for fact in facts if fact.delivery == "rewrite"})
        for name in to_blame:
            ledger.charge(name, (draft.predicted.total - (draft.predicted.read or 0)) // len(to_blame), write_price)
    for name in sorted(changed | {change.fact.section for change in telling.note}):
        ledger.count_change(name)
