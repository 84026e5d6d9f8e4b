"""One record of a log, in any recorder's shape, as an Exchange."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from ..errors import LogError
from ..request_log import LOG_VERSION
from ..wire.endpoints import endpoint_of
from .decoding import BadRecord, parse_json
from .responses import from_base64, inflate, usage_and_id

# Embeddings, moderation and speech also take a `model` and an `input`.
_OTHER_INPUT_MODEL = re.compile("embed|moderation|tts")
_URL_SECRETS = re.compile(r"(?<=://)[^/?#]*@|[?#].*", re.DOTALL)
# The mail parser also takes looser forms, and would drop their "PM".
_HTTP_DATE = re.compile(r"\w{3}, \d\d? \w{3} \d{4} [\d:]{8} (?:GMT|UTC|[+-]\d{4})")
_LAST_SECOND = 1e11  # the year 5138; a larger time counts milliseconds or less


@dataclass(slots=True)
class Exchange:
    """A logged request and what is known of its response. Times are in seconds."""

    file: str
    line: int
    request: dict[str, Any]
    url: str | None = None  # without query and user, where keys travel
    time: float | None = None
    duration: float | None = None
    status: int | None = None
    usage: dict[str, Any] | None = None
    response_id: str | None = None
    warning: str | None = None  # why a time or a response that the log has could not be read
    # Only warmprompt's own log has the rest.
    api: str | None = None
    conversation: str | None = None
    route: str | None = None
    sections: dict[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Skipped:
    """A part of a log that is not audited."""

    file: str
    line: int
    reason: str


def to_exchange(file: str, line: int, record: Any) -> Exchange:
    """Raises BadRecord for a record that is malformed, or no request to a model."""
    if not isinstance(record, dict):
        raise BadRecord("not a JSON object")
    if "warmprompt_log" in record:
        return _from_own_log(file, line, record)
    request = record.get("request")
    if request is None:
        _check_model_request(record, None)
        return Exchange(file, line, record)
    if isinstance(request, dict) and ("uri" in request or "url" in request):
        return _from_http(file, line, record, request)
    url = _url(record.get("url"))
    exchange = Exchange(file, line, _request_body(request, url), url)
    _fill(exchange, record)
    return exchange


def _from_own_log(file: str, line: int, record: dict[str, Any]) -> Exchange:
    version = record["warmprompt_log"]
    if not isinstance(version, int | float) or not version >= 1:
        raise BadRecord('"warmprompt_log" is not a version number')
    if version > LOG_VERSION:
        raise LogError(
            f"{file}, line {line}: the log has format {version}, and this release reads format {LOG_VERSION}. "
            "Upgrade warmprompt."
        )
    if not isinstance(record.get("request"), dict):
        raise BadRecord('"request" is not a JSON object')
    sections = _field(record, "sections", dict)
    if sections and not all(isinstance(text, str) for text in sections.values()):
        raise BadRecord('"sections" holds something other than text')
    exchange = Exchange(
        file,
        line,
        record["request"],
        api=_field(record, "api", str),
        conversation=_field(record, "conversation", str),
        route=_field(record, "route", str),
        sections=sections,
    )
    _fill(exchange, record)
    if exchange.usage is None and "usage" in record:  # only answered calls are logged
        exchange.status = exchange.status or 200
    return exchange


def _from_http(file: str, line: int, record: dict[str, Any], request: dict[str, Any]) -> Exchange:
    """A HAR entry or a cassette's interaction."""
    url = _url(request.get("uri") or request.get("url"))
    method = (_field(request, "method", str) or "POST").strip().upper()
    if method != "POST":
        raise BadRecord(f"not a request to a model: {method[:20]} {(url or '')[:200]}")
    exchange = Exchange(file, line, _request_body(request, url, http=True), url)
    response = _field(record, "response", dict) or {}
    status = response.get("status", response.get("status_code"))
    exchange.status = _status(status.get("code") if isinstance(status, dict) else status)
    if "startedDateTime" in record and (milliseconds := _duration(record.get("time"))) is not None:
        exchange.duration = milliseconds / 1000
    _set_time(exchange, record.get("startedDateTime") or record.get("recorded_at") or _date_header(response))
    _set_response(exchange, response, http=True)
    return exchange


def _fill(exchange: Exchange, record: dict[str, Any]) -> None:
    exchange.status = _status(record.get("status"))
    exchange.duration = _duration(record.get("duration"))
    _set_time(exchange, record.get("time", record.get("timestamp")))
    if (response := record.get("response")) is not None:
        _set_response(exchange, response, http=isinstance(response, dict) and "body" in response)
    exchange.usage = _field(record, "usage", dict) or exchange.usage
    exchange.response_id = _field(record, "response_id", str) or exchange.response_id


def _field(record: dict[str, Any], name: str, kind: type) -> Any:
    value = record.get(name)
    if value is not None and not isinstance(value, kind):
        expected = "text" if kind is str else "a JSON object"
        raise BadRecord(f'"{name}" is not {expected}')
    return value


def _url(value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise BadRecord("the URL is not text")
    return _URL_SECRETS.sub("", value.strip()) if value else None


def _request_body(source: Any, url: str | None, *, http: bool = False) -> dict[str, Any]:
    endpoint = endpoint_of(url) if url else None
    if url and not (endpoint and endpoint.purpose == "turn"):
        raise BadRecord(f"not a request to a model: {url[:200]}")
    try:
        body = _http_body(source) if http else source
        if isinstance(body, str | bytes) and body:
            body = parse_json(inflate(body) if isinstance(body, bytes) else body)
    except BadRecord as fault:
        raise BadRecord(f"the request body is {fault}") from None
    if not isinstance(body, dict):
        raise BadRecord("the request body is not a JSON object" if body else "the request body was not recorded")
    _check_model_request(body, url)
    return body


def _check_model_request(body: dict[str, Any], url: str | None) -> None:
    if url and (endpoint := endpoint_of(url)) and endpoint.serves_any_vendor and "anthropic_version" not in body:
        raise BadRecord(f"not an Anthropic request body: {url[:200]}")
    if isinstance(body.get("messages"), list) or isinstance(body.get("contents"), list | dict | str):
        return
    if url and url.rstrip("/").endswith("responses"):
        return
    model = body.get("model")
    if isinstance(body.get("input"), list | str) and isinstance(model, str) and not _OTHER_INPUT_MODEL.search(model):
        return
    raise BadRecord('not a request to a model: it has no "messages", "contents" or "input" of a chat model')


def _http_body(message: dict[str, Any]) -> Any:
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


def _set_response(exchange: Exchange, response: Any, *, http: bool) -> None:
    try:
        exchange.usage, exchange.response_id = usage_and_id(_http_body(response) if http else response)
    except BadRecord as fault:
        exchange.warning = f"the usage is unknown, since the response is {fault}"


def _date_header(response: dict[str, Any]) -> Any:
    headers = response.get("headers")
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if str(name).lower() == "date":
            return value[0] if isinstance(value, list) and value else value
    return None


def _status(value: Any) -> int | None:
    """HAR has 0 where no response came."""
    number = _number(value)
    return int(number) if number is not None and 100 <= number < 600 else None


def _duration(value: Any) -> float | None:
    number = _number(value)
    return number if number is not None and 0 <= number < _LAST_SECOND else None


def _number(value: Any) -> float | None:
    try:
        return None if value is None or isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _set_time(exchange: Exchange, value: Any) -> None:
    if value is None or value == "":
        return
    if (number := _number(value)) is not None and 0 <= number < _LAST_SECOND * 1e9:
        while number >= _LAST_SECOND:
            number /= 1000
        exchange.time = number
        return
    text = value.strip() if isinstance(value, str) else ""
    try:
        moment = parsedate_to_datetime(text) if _HTTP_DATE.fullmatch(text) else datetime.fromisoformat(text.upper())
        exchange.time = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        exchange.warning = f"the time {text[:40]!r} is unknown, since it is not ISO 8601, an HTTP date or Unix time"
