"""Langfuse's observations: in a trace download, a page of its API, or one to a line."""

from collections.abc import Iterator

from ...plain import Json
from ...usage import Usage
from ..entries import LogEntry
from .base import Entries, LogFormat
from .decoding import Records
from .fields import embedded_json, first_count, first_text, object_at, objects_in, set_time
from .traces import Prompts, Span, read_spans, traced_usage

_INPUT = ("input", "input_tokens", "prompt_tokens", "promptTokens")
_OUTPUT = ("output", "output_tokens", "completion_tokens", "completionTokens")
_READ = (
    "input_cached_tokens",
    "input_cache_read",
    "cache_read_input_tokens",
    "input_cached",
    "cached_tokens",
    "cache_read",
    "cached_content_token_count",
    "prompt_details.cache_read",
)
_WRITTEN = (
    "input_cache_creation",
    "cache_creation_input_tokens",
    "input_cache_write_tokens",
    "input_cache_write",
    "cache_write_tokens",
    "prompt_details.cache_write",
)
_BY_LIFETIME = ("input_cache_creation_5m", "input_cache_creation_1h")


def _recognises(record: Json) -> bool:
    return any(_observations(record, None))


def _is_observation(record: Json) -> bool:
    if "type" not in record or not ("traceId" in record or "trace_id" in record):
        return False
    return str(record["type"]).upper() == "GENERATION" or not record.keys().isdisjoint(("startTime", "start_time"))


def _read(file: str, records: Records) -> Entries:
    observations = ((line, each) for line, record in records for each in _observations(record, None))
    return read_spans(file, observations, _convert)


def _observations(record: Json, session: str | None) -> Iterator[Json]:
    """Yield the observations in a record, however they nest, each with its trace's session."""
    trace = object_at(record, "trace")
    session = first_text(record, "sessionId", "session_id") or first_text(trace, "sessionId") or session
    if _is_observation(record):
        yield record | {"sessionId": session}
    # The observations under `trace` lack their input, so the full ones come later and replace them.
    for members in (trace.get("observations"), *map(record.get, ("observations", "data", "children"))):
        for member in objects_in(members):
            yield from _observations(member, session)


def _convert(entry: LogEntry, record: Json, prompts: Prompts) -> Span:
    kind = str(record["type"]).upper()
    span = Span(
        id=first_text(record, "id") or f"{entry.file}:{entry.line}",
        parent=first_text(record, "parentObservationId", "parent_observation_id"),
        trace=first_text(record, "traceId", "trace_id") or entry.file,
        conversation=record["sessionId"],
        is_model_call=kind == "GENERATION",
    )
    if not span.is_model_call:
        return span
    details = (embedded_json(record.get(key)) for key in ("usageDetails", "usage_details", "usage"))
    entry.counts, entry.output = usage_of(next(filter(None, map(object_at, details)), {}))
    if entry.counts is None:
        return span
    entry.model = first_text(record, "model", "providedModelName", "provided_model_name")
    set_time(
        entry, record.get("startTime") or record.get("start_time"), record.get("endTime") or record.get("end_time")
    )
    prompt = embedded_json(record.get("input"))
    if isinstance(prompt, dict):
        prompts.attach(entry, prompt.get("messages"), system=prompt.get("system"), tools=prompt.get("tools"))
    else:
        prompts.attach(entry, prompt)
    span.entry = entry
    return span


def usage_of(details: Json) -> tuple[Usage | None, int]:
    """Return the input's counts and the output. Langfuse subtracts details from both, unless the total says not."""
    nested = object_at(details, "prompt_tokens_details") or object_at(details, "input_tokens_details")  # OpenAI's own
    details = nested | details
    plain_input, plain_output = first_count(details, *_INPUT) or 0, first_count(details, *_OUTPUT) or 0
    read, (written, long) = first_count(details, *_READ), _writes(details)
    other_input = _details(details, "input_", known=(*_INPUT, *_READ, *_WRITTEN, *_BY_LIFETIME))
    other_output = _details(details, "output_", known=_OUTPUT)
    cached = (read or 0) + (written or 0)
    total = first_count(details, "total", "total_tokens", "totalTokens")

    is_raw = "prompt_details.cache_read" in details and total != plain_input + cached + plain_output
    if nested or total == plain_input + plain_output:
        return traced_usage(plain_input, read=read, written=written, long=long), plain_output
    if is_raw or total == plain_input + plain_output + other_output:
        return traced_usage(plain_input, read=read, written=written, long=long), plain_output + other_output
    counts = traced_usage(plain_input + other_input + cached, read=read, written=written, long=long)
    if counts and total == counts.total + plain_output:
        return counts, plain_output
    return counts, plain_output + other_output


def _writes(details: Json) -> tuple[int | None, int | None]:
    """Return all writes, and those of the long lifetime. The plain count is either the rest or the sum."""
    plain = first_count(details, *_WRITTEN)
    short, long = (first_count(details, key) for key in _BY_LIFETIME)
    split = (short or 0) + (long or 0)
    if split and plain != split:
        return (plain or 0) + split, long
    return plain, long


def _details(details: Json, prefix: str, *, known: tuple[str, ...]) -> int:
    names = [name for name, value in details.items() if name.startswith(prefix) and not isinstance(value, dict)]
    return sum(first_count(details, name) or 0 for name in names if name not in known)


FORMAT = LogFormat(
    name="Langfuse", keys=("traceId", "trace_id", "trace", "observations", "data"), recognises=_recognises, read=_read
)
