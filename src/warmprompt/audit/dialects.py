"""Tells a logged request's API and route, and reads its usage."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import chain
from urllib.parse import urlsplit

from ..errors import RequestError
from ..plain import Json
from ..usage import Usage
from ..wire.base import Wire
from ..wire.copying import checked
from ..wire.endpoints import endpoint_of
from .entries import LogEntry
from .readers.fields import MOST_TOKENS

_GATEWAY = re.compile(r"openrouter|gateway|litellm|portkey|helicone|requesty")
_LOCAL = re.compile(r"localhost|::1|(127|10|192\.168|0\.0)\.[\d.]+|.*\.local")
_HOSTED_ONLY = re.compile(r"claude|gpt-\d|gemini|^o\d")
_ANTHROPIC_PARTS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_OUTPUT_COUNTS = (
    "output_tokens",
    "completion_tokens",
    "outputTokens",
    "candidatesTokenCount",
    "candidates_token_count",
)
_BEYOND_BELIEF = "a count of tokens is negative or beyond belief"


def api_of(entry: LogEntry, body: Json) -> str:
    """Tell a request's API from its URL, or else from its shape and that of its usage."""
    usage = entry.usage or {}
    if entry.url and (endpoint := endpoint_of(entry.url)):
        return endpoint.api
    if "messages" not in body:
        return "gemini" if "contents" in body else "openai-responses"
    if "modelId" in body or "inferenceConfig" in body or "toolConfig" in body or "inputTokens" in usage:
        return "bedrock"
    if "prompt_tokens" in usage:
        return "openai-chat"
    return checked("The request", lambda: _api_by_fields(body, usage) or _api_by_messages(body))


def _api_by_fields(body: Json, usage: Json) -> str | None:
    content = body["messages"][0].get("content") if body["messages"] else None
    for part in content if isinstance(content, list) else ():
        if "type" not in part:
            return "bedrock"
    if "system" in body or "anthropic_version" in body or "input_tokens" in usage:
        return "anthropic"
    if tools := body.get("tools"):
        return "openai-chat" if any("function" in tool for tool in tools) else "anthropic"
    return None


def _api_by_messages(body: Json) -> str:
    messages = body["messages"]
    roles = [message.get("role") for message in messages]
    if roles[:1] in (["system"], ["developer"]) or "tool" in roles:
        return "openai-chat"
    lists = (message["content"] for message in messages if isinstance(message.get("content"), list))
    has_anthropic_parts = any(part.get("type") in _ANTHROPIC_PARTS for part in chain.from_iterable(lists))
    is_claude = str(body.get("model")).lower().startswith("claude")
    return "anthropic" if has_anthropic_parts or is_claude else "openai-chat"


@lru_cache(maxsize=256)
def route_of(url: str | None, model: str) -> str:
    """Tell who served a request from its host and its model's name."""
    host = checked("The URL", lambda: urlsplit(url or "").hostname) or ""
    if _GATEWAY.search(host):
        return "gateway"
    return "self-hosted" if _LOCAL.fullmatch(host) and not _HOSTED_ONLY.search(model.lower()) else "direct"


def usage_of(wire: Wire, reported: Json) -> Usage | None:
    """Return a provider's usage as disjoint counts. Raises RequestError if they are unusable."""
    for key, value in reported.items():
        if isinstance(value, str) and "token" in key.lower():
            raise RequestError("a count of tokens is text; write it as a number")
    try:
        usage = wire.usage(reported)
    except OverflowError:
        raise RequestError(_BEYOND_BELIEF) from None
    if usage is None:
        return None
    for tokens in (usage.read, usage.written, usage.uncached, usage.written_long):
        if tokens and not 0 < tokens < MOST_TOKENS:
            raise RequestError(_BEYOND_BELIEF)
    fetched = tool_input_of(reported)
    return usage + Usage(uncached=fetched) if fetched else usage


def tool_input_of(reported: Json) -> int | None:
    """Count the input that Gemini's own tools fetched, which it bills but keeps out of the prompt's count."""
    return _first(reported, ("toolUsePromptTokenCount", "tool_use_prompt_token_count"))


def output_of(reported: Json) -> int | None:
    """Count a response's output, reasoning included."""
    output = _first(reported, _OUTPUT_COUNTS)
    thoughts = _first(reported, ("thoughtsTokenCount", "thoughts_token_count"))  # Gemini counts them apart
    return (output or 0) + thoughts if thoughts else output


def _first(reported: Json, names: tuple[str, ...]) -> int | None:
    for name in names:
        if name in reported and type(reported[name]) in (int, float) and 0 <= reported[name] < MOST_TOKENS:
            return int(reported[name])
    return None
