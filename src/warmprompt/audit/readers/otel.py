"""OpenTelemetry spans with GenAI or OpenInference attributes: from OTLP, Tempo, Jaeger or Zipkin, or flat."""

import re
from collections.abc import Iterator
from typing import Any

from ...plain import Json
from ...usage import Usage
from ..entries import LogEntry
from . import langfuse
from .base import Entries, LogFormat
from .decoding import Records
from .fields import embedded_json, first_count, first_text, object_at, objects_in, set_time, unix_time
from .traces import Prompts, Span, read_spans, traced_usage

_ENVELOPES = (
    "resourceSpans",
    "resource_spans",
    "batches",
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "spans",
    "data",
)
_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.cache_read_tokens",
    "gen_ai.usage.input_tokens.cached",
    "gen_ai.usage.cached_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "gen_ai.usage.details.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
)
_WRITTEN = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.cache_write_tokens",
    "gen_ai.usage.input_tokens.cache_write",
    "gen_ai.usage.details.cache_write_tokens",
    "gen_ai.usage.details.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
    "ai.usage.inputTokenDetails.cacheWriteTokens",
)
_LONG = ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens", "gen_ai.usage.ephemeral_1h_input_tokens")
_TOTAL = ("gen_ai.usage.total_tokens", "llm.token_count.total", "llm.usage.total_tokens")
_PRINTED = re.compile(r"'(\w+_tokens)': (\d+)")
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "langfuse.observation.model.name")
_KIND = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type", "langfuse.observation.type")
_MODEL_CALLS = ("chat", "generate_content", "text_completion", "completion", "acompletion", "llm", "generation")
_INDEXED = re.compile(r"(\d+)\.(.+)")


def _recognises(record: Json) -> bool:
    return any(_is_span(span) for span, _ in _spans(record, None))


def _is_span(record: Json) -> bool:
    if "attributes" not in record and "operationName" not in record and not object_at(record, "tags"):
        return False
    return _span_id(record) is not None or any("token" in key for key in _attributes(record))


def _read(file: str, records: Records) -> Entries:
    spans = ((line, span | {"service": service}) for line, record in records for span, service in _spans(record, None))
    return read_spans(file, spans, _convert)


def _spans(record: Json, service: str | None) -> Iterator[tuple[Json, str | None]]:
    """Yield the spans in any envelope, each with the name of its service."""
    service = first_text(_attributes(object_at(record, "resource")), "service.name") or service
    envelopes = [key for key in _ENVELOPES if isinstance(record.get(key), list)]
    if not envelopes:
        yield record, service
    for key in envelopes:
        for member in objects_in(record[key]):
            yield from _spans(member, service)


def _convert(entry: LogEntry, record: Json, prompts: Prompts) -> Span:
    attributes = _attributes(record)
    kind = (first_text(attributes, *_KIND) or "").lower()
    context = object_at(record, "context") or object_at(record, "spanContext")
    span = Span(
        id=_span_id(record) or f"{entry.file}:{entry.line}:{_times(record)}",
        parent=_parent_id(record),
        trace=first_text(record | context, "traceId", "traceID", "trace_id") or entry.file,
        name=first_text(record, "name", "operationName"),
        conversation=first_text(attributes, "gen_ai.conversation.id", "session.id"),
        is_model_call=kind in _MODEL_CALLS,
    )
    entry.counts, entry.output = _usage(attributes)
    if entry.counts is None or kind.startswith(("embed", "rerank")):
        return span
    entry.model = first_text(attributes, *_MODEL)
    entry.project = record["service"]
    if response_id := first_text(attributes, "gen_ai.response.id"):  # two instrumentations may report one call
        entry.id = f"{response_id} {entry.counts.total} {entry.output}"
    set_time(entry, *_times(record))
    _attach_prompt(entry, attributes, prompts)
    span.entry = entry
    return span


def _usage(attributes: Json) -> tuple[Usage | None, int | None]:
    """Return the input's counts and the output."""
    if details := object_at(embedded_json(attributes.get("langfuse.observation.usage_details"))):
        return langfuse.usage_of(details)
    if printed := first_text(attributes, "metadata.usage_object"):  # LiteLLM's, as Python prints a dict
        attributes = {f"gen_ai.usage.{name}": count for name, count in _PRINTED.findall(printed)} | attributes
    tokens, output = first_count(attributes, *_INPUT), first_count(attributes, *_OUTPUT)
    read, written = first_count(attributes, *_READ), first_count(attributes, *_WRITTEN)
    with_cached = (tokens or 0) + (read or 0) + (written or 0)
    if first_count(attributes, *_TOTAL) == with_cached + (output or 0):  # the input leaves the cached tokens out
        tokens = with_cached
    return traced_usage(tokens, read=read, written=written, long=first_count(attributes, *_LONG)), output


def _span_id(record: Json) -> str | None:
    context = object_at(record, "context") or object_at(record, "spanContext")
    return first_text(record | context, "spanId", "spanID", "span_id") or (
        first_text(record, "id") if "traceId" in record else None
    )


def _parent_id(record: Json) -> str | None:
    references = [*objects_in(record.get("references")), object_at(record, "parentSpanContext")]
    own = first_text(record, "parentSpanId", "parent_span_id", "parent_id", "parentId")
    return own or first_text(references[0], "spanID", "spanId")


def _times(record: Json) -> tuple[Any, Any]:
    """Return a span's start and end."""
    start = next(filter(None, map(record.get, ("startTimeUnixNano", "start_time_unix_nano", "start_time"))), None)
    end = next(filter(None, map(record.get, ("endTimeUnixNano", "end_time_unix_nano", "end_time"))), None)
    if start is None:
        start, end = record.get("startTime") or record.get("timestamp"), record.get("endTime")
    if isinstance(start, list) and start:  # the JavaScript SDK's seconds and nanoseconds
        return start[0], None
    if end is None and isinstance(record.get("duration"), int) and (seconds := unix_time(start)):
        return start, seconds + min(record["duration"], 10**12) / 1e6  # Jaeger's microseconds
    return start, end


def _attributes(record: Json) -> Json:
    """Return a span's attributes as plain values under dotted names."""
    attributes = record.get("attributes") or record.get("tags")
    if isinstance(attributes, dict):
        return dict(_flattened(attributes, ""))
    return {str(pair.get("key")): _unwrapped(pair.get("value")) for pair in objects_in(attributes)}


def _flattened(attributes: Json, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in attributes.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _unwrapped(value: Any) -> Any:
    """Take a value out of OTLP's wrapper, such as {"intValue": "7"}."""
    if not isinstance(value, dict):
        return value
    inner = next(iter(value.values()), None)
    if not isinstance(inner, dict):
        return inner
    members = objects_in(inner.get("values"))
    if "arrayValue" in value or "array_value" in value:
        return [_unwrapped(member) for member in members]
    return {str(pair.get("key")): _unwrapped(pair.get("value")) for pair in members}


def _attach_prompt(entry: LogEntry, attributes: Json, prompts: Prompts) -> None:
    request = object_at(embedded_json(attributes.get("input.value")))
    messages = (
        embedded_json(attributes.get("gen_ai.input.messages"))
        or _indexed_messages(attributes, "gen_ai.prompt.")
        or _indexed_messages(attributes, "llm.input_messages.")
        or request.get("messages")
        or embedded_json(attributes.get("langfuse.observation.input"))
    )
    tools = (
        embedded_json(attributes.get("gen_ai.tool.definitions"))
        or request.get("tools")
        or _indexed(attributes, "llm.request.functions.")
        or [embedded_json(tool.get("tool.json_schema")) for tool in _indexed(attributes, "llm.tools.")]
    )
    prompts.attach(entry, messages, system=embedded_json(attributes.get("gen_ai.system_instructions")), tools=tools)


def _indexed(attributes: Json, prefix: str) -> list[Json]:
    """Gather attributes such as `prefix0.role` into a list of objects. One with gaps was cut short, and is dropped."""
    items: dict[str, Json] = {}
    for key, value in attributes.items():
        if key.startswith(prefix) and (found := _INDEXED.fullmatch(key, len(prefix))):
            items.setdefault(found[1], {})[found[2].removeprefix("message.")] = value
    indexes = [str(index) for index in range(len(items))]
    return [dict(sorted(items[index].items())) for index in indexes] if items.keys() == set(indexes) else []


def _indexed_messages(attributes: Json, prefix: str) -> list[Json]:
    return [
        {
            "role": message.get("role"),
            "content": [embedded_json(value) for key, value in message.items() if not key.endswith(("role", "type"))],
        }
        for message in _indexed(attributes, prefix)
    ]


FORMAT = LogFormat(
    name="OpenTelemetry", keys=(*_ENVELOPES, "attributes", "operationName", "tags"), recognises=_recognises, read=_read
)
