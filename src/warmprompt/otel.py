"""An observer for `on_call` that reports to OpenTelemetry, by its conventions for generative AI."""

from __future__ import annotations

from .clients.report import CallReport
from .profiles import Api

try:
    from opentelemetry import metrics, trace
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("warmprompt.otel needs the extra 'otel': install warmprompt[otel].") from error

#: The conventions name a provider by the API that it speaks, as far as a client can tell.
_PROVIDERS: dict[Api, str] = {
    "anthropic": "anthropic",
    "openai-chat": "openai",
    "openai-responses": "openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gen_ai",
}
_TOKEN_COUNTS = ("input_tokens", "cache_read.input_tokens", "cache_write.input_tokens")


class OpenTelemetryObserver:
    """Counts each call's tokens, costs and misses, and adds an event to the current span. It never sees a prompt.

    Args:
        meter_provider: By default the global one.
        provider_name: For `gen_ai.provider.name`. By default the maker of the call's API.
    """

    def __init__(
        self, meter_provider: metrics.MeterProvider | None = None, *, provider_name: str | None = None
    ) -> None:
        meter, self._provider_name = metrics.get_meter("warmprompt", meter_provider=meter_provider), provider_name
        self._tokens = {
            name: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}") for name in _TOKEN_COUNTS
        }
        self._calls = meter.create_counter("warmprompt.calls", "{call}", "Answered calls, by the cause of their miss.")
        self._costs = {
            name: meter.create_counter(f"warmprompt.cost.{name}", "{token}", "Modelled input cost, in base tokens.")
            for name in ("as_written", "laid_out")
        }

    def __call__(self, report: CallReport) -> None:
        common = {
            "gen_ai.operation.name": "generate_content" if report.api == "gemini" else "chat",
            "gen_ai.provider.name": self._provider_name or _PROVIDERS[report.api],
            "gen_ai.request.model": report.model,
            "warmprompt.mode": report.mode,
        }
        miss = {"warmprompt.miss.cause": report.cause} if report.cause else {}
        tokens, costs = _tokens_of(report), {"as_written": report.as_written, "laid_out": report.laid_out}
        self._calls.add(1, common | miss)
        for name, count in tokens.items():
            self._tokens[name].add(count, common | {"gen_ai.token.modality": "unknown"})
        for name, cost in costs.items():
            self._costs[name].add(cost, common)

        event: dict[str, str | float] = {**common, **miss}
        event |= {f"gen_ai.usage.{name}": count for name, count in tokens.items()}
        event |= {f"warmprompt.cost.{name}": cost for name, cost in costs.items()}
        if report.conversation is not None:  # ids are too many to label a metric
            event["gen_ai.conversation.id"] = report.conversation
        trace.get_current_span().add_event("warmprompt.call", event)


def _tokens_of(report: CallReport) -> dict[str, int]:
    """The counts that the provider gave. Here `input_tokens` includes those read from the cache or written to it."""
    if (usage := report.usage) is None:
        return {}
    counts = zip(_TOKEN_COUNTS, (usage.total, usage.read, usage.written), strict=True)
    return {name: count for name, count in counts if count is not None}
