"""Recorded HTTP traffic: the entries of a HAR file, and the interactions of a VCR cassette."""

from typing import Any

from ...plain import Json
from ..entries import LogEntry
from .base import LogFormat, one_by_one
from .bodies import http_body, request_body, set_http_response
from .decoding import BadRecord
from .fields import checked_field, duration_of, object_at, set_time, status_of, url_of


def _recognises(record: Json) -> bool:
    request = record.get("request")
    return isinstance(request, dict) and ("uri" in request or "url" in request)


def _convert(file: str, line: int, record: Json) -> LogEntry:
    request = record["request"]
    url = url_of(request.get("uri") or request.get("url"))
    method = (checked_field(request, "method", str) or "POST").strip().upper()
    if method != "POST":
        raise BadRecord(f"not a request to a model: {method[:20]} {(url or '')[:200]}")
    try:
        body = http_body(request)
    except BadRecord as fault:
        raise BadRecord(f"the request body is {fault}") from None
    entry = LogEntry(file=file, line=line, request=request_body(body, url), url=url)

    response = checked_field(record, "response", dict) or {}
    status = response.get("status", response.get("status_code"))
    entry.status = status_of(status.get("code") if isinstance(status, dict) else status)
    _set_timing(entry, record, response)
    set_http_response(entry, response)
    return entry


def _set_timing(entry: LogEntry, record: Json, response: Json) -> None:
    if "startedDateTime" in record and (milliseconds := duration_of(record.get("time"))) is not None:
        entry.duration = milliseconds / 1000
    set_time(entry, record.get("startedDateTime") or record.get("recorded_at") or _date_header(response))


def _date_header(response: Json) -> Any:
    for name, value in object_at(response, "headers").items():
        if str(name).lower() == "date":
            return value[0] if isinstance(value, list) and value else value
    return None


FORMAT = LogFormat(
    name="HAR or VCR", keys=("request",), recognises=_recognises, read=one_by_one(_convert), holds_only_calls=True
)
