"""Bedrock's model invocation logs, from S3 or as CloudWatch events."""

from collections.abc import Iterator
from typing import Any

from ...plain import Json
from ...usage import Usage
from ..entries import LogEntry
from .base import Entries, LogFormat, one_by_one
from .decoding import Records
from .fields import embedded_json, first_count, first_text, object_at, objects_in, set_time
from .responses import set_response

_SCHEMA = "ModelInvocationLog"
_READ = ("cacheReadInputTokenCount", "cacheReadInputTokens", "cache_read_input_tokens")
_WRITTEN = ("cacheWriteInputTokenCount", "cacheWriteInputTokens", "cache_creation_input_tokens")


def _recognises(record: Json) -> bool:
    return any(_invocations(record))


def _invocations(record: Json) -> Iterator[Json]:
    events = objects_in(record.get("events") or record.get("logEvents")) or [record]
    for event in events:
        message: Any = event.get("message") or event.get("@message") or event
        invocation = object_at(embedded_json(message))
        if invocation.get("schemaType") == _SCHEMA:
            yield invocation


def _read(file: str, records: Records) -> Entries:
    return one_by_one(_convert)(file, ((line, each) for line, record in records for each in _invocations(record)))


def _convert(file: str, line: int, record: Json) -> LogEntry | None:
    given, got = object_at(record, "input"), object_at(record, "output")
    model = (first_text(record, "modelId") or "unknown").rpartition("/")[2]
    if "embed" in model or "rerank" in model:
        return None
    entry = LogEntry(file=file, line=line, model=model, id=first_text(record, "requestId"))
    set_response(entry, got.get("outputBodyJson"))
    entry.counts, entry.usage = _counts(given, entry.usage or {}), None
    if not entry.counts.total:
        return None
    entry.output = first_count(got, "outputTokenCount")
    if "application-inference-profile" in str(record.get("modelId")):  # an id that names no model
        entry.model = first_text(object_at(got, "outputBodyJson"), "model") or model
    set_time(entry, record.get("timestamp"))
    _attach_request(entry, object_at(given, "inputBodyJson"), operation=first_text(record, "operation") or "")
    return entry


def _counts(given: Json, reported: Json) -> Usage:
    """Take each count from the log's own counters, or else from the response."""
    both = reported | given
    hourly = [each for each in objects_in(reported.get("cacheDetails")) if each.get("ttl") == "1h"]
    long = first_count(object_at(reported, "cache_creation"), "ephemeral_1h_input_tokens")
    return Usage(
        read=first_count(both, *_READ),
        written=first_count(both, *_WRITTEN),
        uncached=first_count(both, "inputTokenCount", "inputTokens", "input_tokens"),
        written_long=first_count(hourly[0], "inputTokens") if hourly else long,
    )


def _attach_request(entry: LogEntry, body: Json, *, operation: str) -> None:
    if "messages" in body and operation.startswith("Converse"):
        entry.request, entry.api = body | {"modelId": entry.model}, "bedrock"
    elif "messages" in body and "anthropic_version" in body:
        entry.request, entry.api = body | {"model": entry.model}, "anthropic"
    else:  # stored apart for its size, or in another vendor's form
        entry.unknown_parts = frozenset({"parent"})


FORMAT = LogFormat(
    name="Bedrock invocation logs",
    keys=("schemaType", "message", "@message", "events", "logEvents"),
    recognises=_recognises,
    read=_read,
    holds_only_calls=True,
)
