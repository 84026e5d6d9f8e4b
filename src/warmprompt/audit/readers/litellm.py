"""LiteLLM's `standard_logging_object`."""

from typing import Any

from ...plain import Json, compact
from ...usage import Usage
from ...wire import wire_for
from ..entries import LogEntry
from .base import Entries, LogFormat, one_by_one
from .decoding import Records
from .fields import embedded_json, first_count, first_text, object_at, objects_in, set_time
from .traces import Prompts

_WRAPPER = "standard_logging_object"
_CHAT_CALLS = ("completion", "acompletion")
_OTHER_CALLS = ("anthropic_messages", "responses", "generate_content", "text_completion", "pass_through", "passthrough")
_LEFT_OUT = ("redacted-by-litellm", "litellm_truncated", "truncated by litellm")


def _recognises(record: Json) -> bool:
    return _WRAPPER in record or "startTime" in record


def _read(file: str, records: Records) -> Entries:
    prompts = Prompts()
    return one_by_one(lambda file, line, record: _convert(file, line, record, prompts))(file, records)


def _convert(file: str, line: int, record: Json, prompts: Prompts) -> LogEntry | None:
    record = object_at(record, _WRAPPER) or record
    kind = first_text(record, "call_type") or ""
    is_chat = kind in _CHAT_CALLS
    if not (is_chat or any(other in kind for other in _OTHER_CALLS)):
        return None
    if record.get("status") == "failure" or str(record.get("cache_hit")) == "True":  # from LiteLLM's own cache
        return None
    counts = _counts(record)
    if counts is None or not counts.total:
        return None
    entry = LogEntry(
        file=file,
        line=line,
        model=first_text(record, "model"),
        counts=counts,
        output=first_count(record, "completion_tokens"),
        id=f"{record.get('id')} {record.get('startTime')} {counts.total}",
        conversation=first_text(record, "session_id"),
    )
    set_time(entry, record.get("startTime"), record.get("endTime"))
    _attach_request(entry, record, prompts, is_chat=is_chat)
    return entry


def _counts(record: Json) -> Usage | None:
    response = object_at(embedded_json(record.get("response")))
    for usage in (object_at(response, "usage"), object_at(record, "metadata", "usage_object")):
        if first_count(usage, "prompt_tokens"):
            return _checked(usage, "openai-chat")
        if first_count(usage, "input_tokens") is not None:
            return _checked(usage, "openai-responses" if "input_tokens_details" in usage else "anthropic")
    return Usage(uncached=first_count(record, "prompt_tokens"))


def _checked(usage: Json, api: str) -> Usage | None:
    for counts in (usage, object_at(usage, "prompt_tokens_details"), object_at(usage, "input_tokens_details")):
        for name in ("cached_tokens", "cache_write_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"):
            if name in counts:
                counts[name] = first_count(counts, name)
    return wire_for(api).usage(usage | {name: first_count(usage, name) for name in ("prompt_tokens", "input_tokens")})


def _attach_request(entry: LogEntry, record: Json, prompts: Prompts, *, is_chat: bool) -> None:
    """Give an entry the request as it was sent if the record has that, and else as much of it as can be compared."""
    messages: Any = objects_in(embedded_json(record.get("messages")))
    options = object_at(record, "model_parameters")
    text = compact([messages, options])
    if any(mark in text for mark in _LEFT_OUT):
        messages = None
    # LiteLLM can add markers of its own, which the logged messages do not show.
    hides_markers = bool(entry.counts and entry.counts.written) and "cache_control" not in text
    if messages and is_chat and not hides_markers:
        entry.request = options | {"model": entry.model or "unknown", "messages": messages}
        entry.api = "openai-chat"
    else:
        prompts.attach(entry, messages, system=options.get("system"), tools=options.get("tools"))


FORMAT = LogFormat(
    name="LiteLLM", keys=(_WRAPPER, "call_type"), recognises=_recognises, read=_read, holds_only_calls=True
)
