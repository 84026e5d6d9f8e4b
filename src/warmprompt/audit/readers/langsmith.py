"""LangSmith's runs, whole or as the `post` and `patch` halves that its SDK sends."""

from collections.abc import Iterator
from typing import Any

from ...plain import Json
from ...usage import Usage
from ..entries import LogEntry
from .base import Entries, LogFormat
from .decoding import Records
from .fields import first_count, first_text, object_at, objects_in, set_time
from .traces import Prompts, Span, read_spans, traced_usage

_LISTS = ("runs", "child_runs", "post", "patch")


def _recognises(record: Json) -> bool:
    return any(_runs(record))


def _runs(record: Json) -> Iterator[Json]:
    if "dotted_order" in record or "run_type" in record:
        yield record
    for key in _LISTS:
        for member in objects_in(record.get(key)):
            yield from _runs(member)


def _read(file: str, records: Records) -> Entries:
    return read_spans(file, _whole_runs(records), _convert)


def _whole_runs(records: Records) -> Records:
    halves: dict[str, tuple[int, Json]] = {}
    for line, record in records:
        for run in _runs(record):
            key = first_text(run, "id", "run_id") or f"line {line}"
            first_line, earlier = halves.pop(key, (line, {}))
            merged = earlier | {name: value for name, value in run.items() if value} | {"id": key}
            if "run_type" in merged and "outputs" in merged and "end_time" in merged:
                yield first_line, merged
            else:
                halves[key] = first_line, merged
    yield from halves.values()


def _convert(entry: LogEntry, run: Json, prompts: Prompts) -> Span:
    metadata, options = object_at(run, "extra", "metadata"), object_at(run, "extra", "invocation_params")
    span = Span(
        id=run["id"],
        parent=first_text(run, "parent_run_id"),
        trace=first_text(run, "trace_id") or run["id"],
        conversation=first_text(metadata, "thread_id", "session_id", "conversation_id"),
        is_model_call=run.get("run_type") == "llm",
    )
    if not span.is_model_call:
        return span
    entry.counts, entry.output = _usage(run, metadata)
    if entry.counts is None:
        return span
    inputs = object_at(run, "inputs")
    entry.model = first_text(metadata, "ls_model_name") or first_text(inputs | options, "model", "model_name")
    entry.project = first_text(run, "session_name")
    set_time(entry, run.get("start_time"), run.get("end_time"))
    tools = options.get("tools") or inputs.get("tools")
    messages = _first_batch(inputs.get("messages") or inputs.get("input"))
    prompts.attach(entry, messages, system=inputs.get("system") or inputs.get("instructions"), tools=tools)
    span.entry = entry
    return span


def _first_batch(value: Any) -> Any:
    """LangChain's models take a batch of prompts, and give a list of replies for each."""
    return value[0] if value and isinstance(value, list) and isinstance(value[0], list) else value


def _usage(run: Json, metadata: Json) -> tuple[Usage | None, int | None]:
    outputs = object_at(run, "outputs")
    reply = next(iter(objects_in(_first_batch(outputs.get("generations")))), {})
    holders = (object_at(reply, "message", "kwargs"), object_at(reply, "message"), outputs, metadata)
    usage = (
        next(filter(None, (object_at(holder, "usage_metadata") for holder in holders)), None)
        or object_at(outputs, "llm_output", "token_usage")
        or run
    )
    details = next(filter(None, map(usage.get, ("input_token_details", "prompt_token_details"))), None)
    details = object_at(details) or object_at(usage, "prompt_tokens_details")
    long = first_count(details, "ephemeral_1h_input_tokens")
    by_lifetime = (first_count(details, "ephemeral_5m_input_tokens") or 0) + (long or 0)
    counts = traced_usage(
        first_count(usage, "input_tokens", "prompt_tokens"),
        read=first_count(details, "cache_read", "priority_cache_read", "flex_cache_read", "cached_tokens"),
        written=by_lifetime or first_count(details, "cache_creation"),
        long=long,
    )
    return counts, first_count(usage, "output_tokens", "completion_tokens")


FORMAT = LogFormat(name="LangSmith", keys=("dotted_order", "run_type", *_LISTS), recognises=_recognises, read=_read)
