"""Streamed responses: server-sent events to their payloads, and events to one response."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable
from typing import Any

from ..plain import Json
from .base import field

#: Most events are bits of text, and are not worth parsing.
_WORTH_PARSING = re.compile(rb'"usage":\s*\{|"(?:signature|data)":\s*"|"(?:content_block_start|message_stop|response)"')
_GEMINI_USAGE = b'"usageMetadata"'
#: The first of these are parsed too, since a later history is checked against the start of the reply.
_REPLY_TEXT = re.compile(rb'"text_delta"|"content":\s*"[^"]|"tool_calls":\s*\[')
_ENOUGH_TEXT_EVENTS = 256
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
#: Anthropic's first event, a Responses event, Bedrock's last event in boto3 and Groq's last chunk nest their usage.
_NESTED = ("message", "response", "metadata", "x_groq")


class EventParser:
    """Splits server-sent events, in chunks of any size, into the payloads of their `data` lines."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the payloads of the lines that this chunk completes."""
        self._rest += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._rest = self._rest.split(b"\n")
        return [bytes(line[5:].strip()) for line in lines if line.startswith(b"data:")]


def usage_and_id(events: Iterable[Any]) -> tuple[Json | None, str | None]:
    """Find the usage and the id in a stream's parsed events, or in a list of one whole response."""
    usage: Json | None = None
    response_id = None
    for event in events:
        if not isinstance(event, dict):
            continue
        for part in (event, *map(event.get, _NESTED)):
            if not isinstance(part, dict):
                continue
            if response_id is None and isinstance(found := part.get("id") or part.get("responseId"), str):
                response_id = found
            if isinstance(counts := part.get("usage") or part.get("usageMetadata"), dict):
                if event.get("type") == "message_delta":
                    counts = (usage or {}) | {name: count for name, count in counts.items() if count is not None}
                usage = counts
    return usage, response_id


class StreamedResponse:
    """Keeps from a stream what `Conversation.record` needs: the id, usage, signatures and the reply's start."""

    def __init__(self) -> None:
        self._parser = EventParser()
        self._events: list[Json] = []
        self._text_events = 0
        self.is_whole = False

    def feed(self, chunk: bytes) -> None:
        """Take the next bytes of the stream."""
        for payload in self._parser.feed(chunk):
            if payload == b"[DONE]":
                self.is_whole = True
            elif not self._events or self._is_worth_parsing(payload):
                with contextlib.suppress(ValueError, AttributeError):  # the client reports what is malformed
                    event = json.loads(payload)
                    self.is_whole |= event.get("type") in _LAST_EVENTS
                    self._events.append(event)

    def response(self) -> Json | None:
        """Return a dict in the shape of the whole response, or None if too little has arrived."""
        if not self._events:
            return None
        if "response" in self._events[0]:  # Responses repeats it all at the end; only then is it surely held
            return self._events[-1].get("response") if self.is_whole else None
        usage, response_id = usage_and_id(self._events)
        if "usageMetadata" in self._events[-1]:
            return {"responseId": response_id, "usageMetadata": usage}
        return {
            "id": response_id,
            "usage": usage,
            "streamed": True,
            "content": _content_blocks(self._events),
            "choices": _choices(self._events),
        }

    def _is_worth_parsing(self, payload: bytes) -> bool:
        if self._text_events < _ENOUGH_TEXT_EVENTS and _REPLY_TEXT.search(payload):
            self._text_events += 1
            return True
        return bool(_WORTH_PARSING.search(payload)) or _GEMINI_USAGE in payload


def _content_blocks(events: Iterable[Json]) -> list[Json]:
    """The content of a reply on Messages."""
    blocks: dict[int, Json] = {}
    for event in events:
        if "content_block" in event:
            blocks[event["index"]] = dict(event["content_block"])
        elif signature := field(event, "delta", "signature"):
            blocks[event["index"]]["signature"] = signature
        elif text := field(event, "delta", "text"):
            blocks[event["index"]]["text"] = blocks[event["index"]].get("text", "") + text
    return list(blocks.values())


def _choices(events: Iterable[Json]) -> list[Json]:
    """The choices of a reply on Chat Completions."""
    messages: dict[int, Json] = {}
    for choice in (choice for event in events for choice in event.get("choices") or ()):
        message = messages.setdefault(
            choice.get("index", 0), {"content": "", "tool_calls": [], "reasoning_details": []}
        )
        delta = choice.get("delta") or {}
        thinking = delta.get("reasoning_details") or delta.get("thinking_blocks") or ()
        message["reasoning_details"] += [part for part in thinking if part.get("signature") or part.get("data")]
        message["tool_calls"] += [call for call in delta.get("tool_calls") or () if call.get("id")]
        if isinstance(delta.get("content"), str):
            message["content"] += delta["content"]
    return [{"message": message} for message in messages.values()]
