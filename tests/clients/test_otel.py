from dataclasses import replace

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from warmprompt import CallReport, Usage
from warmprompt.otel import OpenTelemetryObserver

REPORT = CallReport(
    conversation="chat-42",
    api="anthropic",
    model="claude-opus-5-5",
    mode="on",
    usage=Usage(read=2000, written=30, uncached=7),
    cause=None,
    as_written=2037.0,
    laid_out=244.5,
)
USAGE = "gen_ai.client.inference.usage"


def observed(*reports, **options):
    """The data points by metric, and the events of the span that was current."""
    reader = InMemoryMetricReader()
    observer = OpenTelemetryObserver(MeterProvider([reader]), **options)
    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        for report in reports:
            observer(report)
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    return {metric.name: metric.data.data_points for metric in metrics}, span.events


def test_tokens_are_counted_by_the_conventions():
    points, events = observed(REPORT, REPORT)
    assert {name: point.value for name, (point,) in points.items()} == {
        f"{USAGE}.input_tokens": 4074,
        f"{USAGE}.cache_read.input_tokens": 4000,
        f"{USAGE}.cache_write.input_tokens": 60,
        "warmprompt.calls": 2,
        "warmprompt.cost.as_written": 4074,
        "warmprompt.cost.laid_out": 489,
    }
    assert points[f"{USAGE}.input_tokens"][0].attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-opus-5-5",
        "gen_ai.token.modality": "unknown",
        "warmprompt.mode": "on",
    }
    attributes = events[0].attributes
    assert (attributes["gen_ai.conversation.id"], attributes["gen_ai.usage.input_tokens"]) == ("chat-42", 2037)


def test_what_is_unknown_is_left_out():
    report = replace(REPORT, conversation=None, usage=None, cause="tools_changed")
    points, (event,) = observed(report, provider_name="x_ai")
    assert not [name for name in (*points, *event.attributes) if "usage" in name or "conversation" in name]
    attributes = points["warmprompt.calls"][0].attributes
    assert (attributes["warmprompt.miss.cause"], attributes["gen_ai.provider.name"]) == ("tools_changed", "x_ai")
