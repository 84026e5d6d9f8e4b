"""Request bodies, bare or in a record with the time and the response."""

import json
import re
from typing import Any

from ...plain import Json
from ...wire.base import without
from ...wire.endpoints import endpoint_of
from ..entries import LogEntry
from .base import LogFormat, one_by_one
from .decoding import BadRecord, parse_json
from .fields import checked_field, duration_of, object_at, set_time, status_of, url_of
from .responses import from_base64, inflate, set_response

NO_REQUEST = 'not a request to a model: it has no "messages", "contents" or "input" of a chat model'
# Embeddings, moderation and speech also take a `model` and an `input`.
_OTHER_INPUT_MODEL = re.compile("embed|moderation|tts")


def _recognises(record: Json) -> bool:
    return record.get("request") is not None or _is_request(record)


def _convert(file: str, line: int, record: Json) -> LogEntry:
    if record.get("request") is None:
        return _from_body(file, line, record)
    url = url_of(record.get("url"))
    entry = LogEntry(file=file, line=line, request=request_body(record["request"], url), url=url)
    set_answer(entry, record)
    return entry


def _from_body(file: str, line: int, record: Json) -> LogEntry:
    """Read a body, to which its logger may have added the time and the response."""
    entry = LogEntry(file=file, line=line, request=record)
    added: Json = {key: record[key] for key in ("time", "timestamp") if key in record}
    if object_at(record, "response"):
        added["response"] = record["response"]
    if any("token" in key.lower() for key in object_at(record, "usage")):  # on OpenRouter it is an option too
        added["usage"] = record["usage"]
    if added:
        entry.request = without(record, *added)
        set_answer(entry, added)
    return entry


def set_answer(entry: LogEntry, record: Json) -> None:
    """Give an entry the time, status and usage that stand beside its request."""
    if "status" in record:
        entry.status = status_of(record["status"])
    if "duration" in record:
        entry.duration = duration_of(record["duration"])
    set_time(entry, record.get("time", record.get("timestamp")))
    response = record.get("response")
    if isinstance(response, dict) and "body" in response:
        set_http_response(entry, response)
    elif response is not None:
        set_response(entry, response)
    entry.usage = checked_field(record, "usage", dict) or entry.usage
    entry.response_id = checked_field(record, "response_id", str) or entry.response_id


def set_http_response(entry: LogEntry, response: Json) -> None:
    try:
        set_response(entry, http_body(response))
    except BadRecord as fault:
        entry.warning = f"the usage is unknown, since the response is {fault}"


def is_model_url(url: str) -> bool:
    """Return whether a request to this URL gets a model's reply."""
    endpoint = endpoint_of(url)
    return endpoint is not None and endpoint.purpose == "turn"


def request_body(body: Any, url: str | None) -> Json:
    """Return a request's body as an object. Raises BadRecord unless it is a request to a model."""
    if url and not is_model_url(url):
        raise BadRecord(f"not a request to a model: {url[:200]}")
    if body and isinstance(body, str | bytes):
        try:
            body = parse_json(inflate(body) if isinstance(body, bytes) else body)
        except BadRecord as fault:
            raise BadRecord(f"the request body is {fault}") from None
    if not isinstance(body, dict):
        raise BadRecord("the request body is not a JSON object" if body else "the request body was not recorded")
    _check_request(body, url)
    return body


def _check_request(body: Json, url: str | None) -> None:
    if url and (endpoint := endpoint_of(url)):
        if endpoint.serves_any_vendor and "anthropic_version" not in body:
            raise BadRecord(f"not an Anthropic request body: {url[:200]}")
        if endpoint.api == "openai-responses":  # a stored prompt needs no input
            return
    if not _is_request(body):
        raise BadRecord(NO_REQUEST)


def _is_request(body: Json) -> bool:
    messages, model = body.get("messages"), body.get("model")
    if isinstance(messages, list):
        # Many tools keep their chats under "messages", in a shape of their own.
        return bool(model) or not (messages and isinstance(messages[0], dict) and "role" not in messages[0])
    if isinstance(body.get("contents"), list | dict | str):
        return True
    return isinstance(body.get("input"), list | str) and isinstance(model, str) and not _OTHER_INPUT_MODEL.search(model)


def http_body(message: Json) -> Any:
    """Return the text or bytes of a recorded request or response."""
    body = next(filter(None, map(message.get, ("parsed_body", "body", "postData", "content"))), None)
    if isinstance(body, dict):
        if "base64_string" in body:
            return from_base64(body["base64_string"])
        if "string" in body:
            body = body["string"]
        elif "mimeType" in body or isinstance(body.get("text"), str):
            text = body.get("text")
            body = from_base64(text) if text and body.get("encoding") == "base64" else text
    if not isinstance(body, dict | list):
        return body
    try:  # YAML can hold what JSON cannot
        return json.dumps(body)
    except (TypeError, ValueError, RecursionError):
        raise BadRecord("not JSON data") from None


FORMAT = LogFormat(
    name="request bodies",
    keys=("request", "messages", "contents", "input"),
    recognises=_recognises,
    read=one_by_one(_convert),
    holds_only_calls=True,
)
