"""A request in figures: its forecast, its sections' cost, the cause of a miss, and its record in a log."""

from __future__ import annotations

from typing import Any

from ..cache.simulate import Cause
from ..plain import Json
from ..usage import Usage
from ..wire.base import Reply, field, given
from .draft import Draft
from .history import Copier
from .journal import Line
from .ledger import Forecast, Ledger
from .options import Options

LOG_VERSION = 1
#: Arguments of the SDKs and of LiteLLM that are no part of the request's body, and may hold secrets.
_NOT_LOGGED = ("header", "api_key", "api_base", "base_url", "extra_query", "timeout", "authorization", "http_options")
_OPENING = 80  # characters by which the audit finds a section
#: A read this far below the forecast is a miss; less is taken for rounding or a wrong estimate.
_SHORTFALL = 0.8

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
    if usage.read < expected * _SHORTFALL - draft.reading.profile.step:
        return "provider"
    # Lifetimes are soft, and another conversation may have stored the same prefix.
    return None if usage.read > expected + (draft.predicted.total - expected) * _SHORTFALL else draft.cause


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


def is_whole(response: Any) -> bool:
    """Whether this is a complete response, and no chunk of a stream."""
    said = [field(choice, "message") for choice in field(response, "choices") or ()]
    return any(part is not None for part in (field(response, "content"), field(response, "output"), *said))


def log_record(draft: Draft, options: Options, reply: Reply, response: Any) -> Json:
    wire, head = draft.reading.wire, draft.telling.head
    sent = {**draft.prepared, **(draft.prepared.get("extra_body") or {}), "extra_body": None}
    return {
        "warmprompt_log": LOG_VERSION,
        "time": draft.now,
        "api": options.api,
        "route": options.route,
        "request": _without_secrets(Copier(wire).copy({key: value for key, value in sent.items() if given(value)})),
        "usage": Copier(wire).copy(wire.raw_usage(response)),
        "response_id": reply.id,
        "sections": {fact.name: fact.shown(head.wording)[:_OPENING] for fact in head.facts},
    }


def _without_secrets(request: Json) -> Json:
    kept = {key: value for key, value in request.items() if not any(word in key.lower() for word in _NOT_LOGGED)}
    if isinstance(kept.get("config"), dict):
        kept["config"] = _without_secrets(kept["config"])
    if isinstance(kept.get("mcp_servers"), list):
        kept["mcp_servers"] = [_without_secrets(server) for server in kept["mcp_servers"]]
    if isinstance(kept.get("tools"), list):
        kept["tools"] = [_without_secrets(tool) if tool.get("type") == "mcp" else tool for tool in kept["tools"]]
    return kept
