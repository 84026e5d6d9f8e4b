"""What a request should cost, what a conversation has cost, and which sections were to blame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...cache.causes import SHORTFALL, TITLES, Cause
from ...prices import dollars
from ...profiles import Profile
from ...usage import Usage
from ..setup import Setup
from ..stages.finish import Prepared
from ..state.branches import Branch
from ..state.ledger import Ledger, SectionCost

_CALLS_BEFORE_ADVICE, _EDITS_BEFORE_ADVICE = 5, 3
_EDIT_ADVICE = {
    "front": "The start of the history, the tools or an option changed in {count} of {total} requests, as with a "
    "sliding window, so none of the history was read from the cache. Drop many messages at once, and seldom.",
    "turns": "Earlier turns were edited in {count} of {total} requests, as by pruning on every call, so all that "
    "followed was billed again. Prune many results at once and seldom, or leave it to keep_results=.",
}


@dataclass(frozen=True)
class Forecast:
    """What a request should read, write and cost, by the model of the cache."""

    read: int
    written: int
    uncached: int
    base_tokens: float  #: The cost in uncached input tokens.
    cause: Cause | None  #: Why it will miss, if it will.
    explanation: str | None
    model: str
    _usage: Usage = field(repr=False)
    _profile: Profile = field(repr=False)

    @property
    def dollars(self) -> float | None:
        """The input's cost at list prices, or None for a model without one."""
        return dollars(self._usage, self.model, self._profile)


class Bill(NamedTuple):
    """The calls to one model within one price tier."""

    calls: int
    usage: Usage
    model: str
    profile: Profile


@dataclass(frozen=True)
class Totals:
    """The recorded calls of a conversation."""

    calls: int
    usage: Usage
    base_tokens: float
    misses: Mapping[str, int]  #: By cause. `provider` is a miss that nothing in the requests explains.
    sections: Mapping[str, SectionCost]
    advice: tuple[str, ...]
    as_written: float  #: The modelled cost of the application's own requests, in base tokens.
    laid_out: float  #: That of ours, by the same model.
    _bills: tuple[Bill, ...] = field(repr=False)

    @property
    def dollars(self) -> float | None:
        """The input's cost at list prices, or None if a model has none."""
        total = 0.0
        for calls, usage, model, profile in self._bills:
            counts = (usage.read, usage.written, usage.uncached, usage.written_long)
            mean = Usage(*((count or 0) // calls for count in counts))
            price = dollars(mean, model, profile)
            if price is None:
                return None
            total += price * usage.base_tokens(profile) / (mean.base_tokens(profile) or 1)
        return total


def forecast_of(prepared: Prepared) -> Forecast:
    """Estimate what a prepared request will read, write and cost."""
    usage, cause, profile = prepared.prediction.usage, prepared.prediction.cause, prepared.request.profile
    explanation = None
    if cause:
        details = [event.message for event in prepared.events if event.kind in ("rebuild", "thinking", "tools")]
        explanation = " ".join([f"{TITLES[cause]}.", *details])
    return Forecast(
        read=usage.read or 0,
        written=usage.written or 0,
        uncached=usage.uncached or 0,
        base_tokens=usage.base_tokens(profile),
        cause=cause,
        explanation=explanation,
        model=prepared.request.parts.model,
        _usage=usage,
        _profile=profile,
    )


def miss_of(prepared: Prepared, usage: Usage) -> Cause | None:
    """Say why a call read less than it could have: for a cause that was foreseen, or else through the provider."""
    prediction = prepared.prediction
    if usage.read is None:
        return prediction.cause
    expected = prediction.usage.read or 0
    if usage.read < expected * SHORTFALL - prepared.request.profile.step:
        return "provider"
    # Lifetimes are soft, and another conversation may have stored the same prefix.
    was_read_anyway = usage.read > expected + (prediction.usage.total - expected) * SHORTFALL
    return None if was_read_anyway else prediction.cause


def charge_sections(ledger: Ledger, prepared: Prepared, newest: Branch | None) -> None:
    """Count a request, and charge the tokens of its note, or of its rebuild, to the sections that changed."""
    match, update, marks = prepared.match, prepared.update, prepared.markers.marks
    ledger.requests += 1
    if prepared.observed.is_follow_up and (edit := prepared.trace.edit):
        ledger.edits["turn" if edit == ("turns", 0) else edit.kind] += 1
    earlier = match.branch or newest
    if earlier is None:
        return
    before, now = earlier.values, prepared.values.by_section
    changed = {name for name in before.keys() & now.keys() if before[name].content != now[name].content}
    is_retry = match.unanswered is prepared.branch.sent[-1]
    if is_retry and not changed:
        return
    write_price = prepared.request.profile.lifetime(marks[max(marks)]).write_price if marks else 1.0
    for change in (*update.note, *update.latest, *update.turn_scoped):
        tokens = prepared.request.counter.text(change.shown(update.head.wording))
        ledger.charge(change.passage.section, tokens, 1.0 if change.kind == "latest" else write_price)
    if match.branch and not (update.keeps_head or match.expired):
        passages = (*match.visible.values(), *prepared.values.passages)
        to_blame = sorted(changed & {passage.section for passage in passages if passage.delivery == "rewrite"})
        for name in to_blame:
            usage = prepared.prediction.usage
            ledger.charge(name, (usage.total - (usage.read or 0)) // len(to_blame), write_price)
    for name in sorted(changed | {change.passage.section for change in update.note}):
        ledger.count_change(name)


def totals_of(ledger: Ledger, setup: Setup) -> Totals:
    """Price a ledger, and add advice."""
    bills = tuple(
        Bill(sums.calls, sums.usage, account.model, setup.options.profile(account.model))
        for account, sums in ledger.sums.items()
        if sums.calls
    )
    sections = dict.fromkeys(setup.definition.by_name, SectionCost()) | ledger.sections
    advice = tuple(
        f"Section {section.name!r} declares no scope and never changed in {ledger.requests} requests: "
        "give it a scope, so that conversations can share it."
        for section in setup.definition.sections
        if section.scope is None and not sections[section.name].changes and ledger.requests >= _CALLS_BEFORE_ADVICE
    )
    return Totals(
        calls=sum(bill.calls for bill in bills),
        usage=sum((bill.usage for bill in bills), Usage()),
        base_tokens=sum(bill.usage.base_tokens(bill.profile) for bill in bills),
        misses=dict(ledger.misses),
        sections=sections,
        advice=(*advice, *_advice_on_history(ledger)),
        as_written=sum(sums.as_written for sums in ledger.sums.values()),
        laid_out=sum(sums.laid_out for sums in ledger.sums.values()),
        _bills=bills,
    )


def _advice_on_history(ledger: Ledger) -> Iterator[str]:
    """What only the application can mend."""
    for kind, advice in _EDIT_ADVICE.items():
        if ledger.edits[kind] >= max(_EDITS_BEFORE_ADVICE, ledger.edits.total() / 3):
            yield advice.format(count=ledger.edits[kind], total=ledger.edits.total())
