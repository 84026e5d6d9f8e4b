"""What a logged response says about the cache, whether it is whole or streamed."""

import base64
import contextlib
import struct
import zlib
from collections.abc import Iterator
from typing import Any, cast

from ...cache.causes import Cause
from ...plain import Json
from ...wire import streams
from ..entries import LogEntry
from .decoding import MAX_RECORD_BYTES, BadRecord, parse_json
from .fields import first_text, object_at, objects_in

#: The reasons that name a change. The others say only that no comparison was made.
_REPORTED_CAUSES = ("model_changed", "tools_changed", "system_changed", "messages_changed")
_ZLIB_STARTS = (b"\x1f\x8b", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


def set_response(entry: LogEntry, body: Any) -> None:
    """Give an entry its usage, id and diagnostics, or a warning if the response cannot be read.

    `body` is a parsed response, a list of stream events, or the text or bytes that were received.
    """
    try:
        events = objects_in(_events(body))
    except BadRecord as fault:
        entry.warning = f"the usage is unknown, since the response is {fault}"
        return
    entry.usage, entry.response_id = streams.usage_and_id(events)
    for event in events:
        note_diagnostics(entry, object_at(event, "message") or event)


def note_diagnostics(entry: LogEntry, response: Json) -> None:
    """Give an entry what a Messages response says about its miss, and about what the server did."""
    reason = first_text(object_at(response, "diagnostics", "cache_miss_reason"), "type")
    if reason in _REPORTED_CAUSES:
        entry.reported_cause = cast(Cause, reason)
    if object_at(response, "context_management").get("applied_edits"):
        entry.incidents |= {"cleared"}
    if any(block.get("type") == "server_tool_use" for block in objects_in(response.get("content"))):
        entry.incidents |= {"server_tools"}


def inflate(data: bytes) -> bytes:
    """Decompress a body if it is compressed, as recorders often keep it."""
    if not data.startswith(_ZLIB_STARTS):
        return data
    try:
        data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, MAX_RECORD_BYTES + 1)
    except zlib.error:
        raise BadRecord("damaged compressed data") from None
    if len(data) > MAX_RECORD_BYTES:
        raise BadRecord(f"larger than {MAX_RECORD_BYTES // 2**20} MB when decompressed")
    return data


def _events(body: Any) -> list[Any]:
    if isinstance(body, str):
        body = body.encode("utf-8", "replace")
    if isinstance(body, bytes):
        data = inflate(body)
        if data.startswith(b"\0"):
            return list(_aws_events(data))
        if data.lstrip().startswith((b"{", b"[")):
            body = parse_json(data)
        else:
            body = list(_server_sent_events(data))
            if data.strip() and not body:
                raise BadRecord("neither JSON nor an event stream (of compressed bodies, gzip and deflate are read)")
    return body if isinstance(body, list) else [body]


def _server_sent_events(data: bytes) -> Iterator[Any]:
    for index, payload in enumerate(streams.EventParser().feed(data + b"\n")):
        if index == 0 or b'"usage' in payload:
            with contextlib.suppress(BadRecord):  # a cancelled stream ends in the middle of an event
                yield parse_json(payload)


def _aws_events(data: bytes) -> Iterator[Any]:
    """Parse Bedrock's frames: total length, header length, checksum, headers, payload, checksum."""
    at = 0
    while at + 16 <= len(data):
        length, headers = struct.unpack_from(">II", data, at)
        if length < 16 + headers or (at == 0 and length > len(data)):
            raise BadRecord("a damaged event stream")
        if at + length > len(data):
            return
        event = parse_json(data[at + 12 + headers : at + length - 4] or b"{}")
        if isinstance(event, dict) and "bytes" in event:  # InvokeModel wraps the model's own events
            event = parse_json(from_base64(event["bytes"]))
        yield event
        at += length


def from_base64(text: Any) -> bytes:
    try:
        return base64.b64decode(text)
    except (TypeError, ValueError):
        raise BadRecord("not valid base64") from None
