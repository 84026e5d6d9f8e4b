"""Calls to a model as they look in plain HTTP: a URL and bytes."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, NoReturn

import msgspec

from ...plain import Json
from ...profiles import Api
from ...wire.endpoints import Endpoint, endpoint_of, model_in
from .exchange import Exchange

#: A body has one of these beside its model. Other services have paths that end in `/messages` too.
_PROMPT_FIELDS: dict[Api, tuple[str, ...]] = {
    "anthropic": ("messages",),
    "openai-chat": ("messages",),
    "openai-responses": ("input", "previous_response_id", "conversation"),
    "gemini": ("contents",),
}
#: Headers and query parameters that vouch for the body's bytes.
_DIGESTS = ("content-digest", "content-md5", "digest", "repr-digest", "x-amz-content-sha256")
_SIGNED = re.compile(r"^\w*(AWS4|Signature|HMAC)|Signature=", re.IGNORECASE)


class ModelCall(NamedTuple):
    """A request that the core can read."""

    endpoint: Endpoint
    body: Json
    implied: Json  #: As in `Exchange`.


def model_call_in(path: str, content: bytes) -> ModelCall | None:
    """Read a POST request. None if it is no call to a model, or no JSON."""
    if (endpoint := readable_endpoint(path)) is None:
        return None
    try:
        body = _parsed(content)
    except (ValueError, RecursionError):
        return None
    return model_call_of(endpoint, path, body)


def model_call_of(endpoint: Endpoint, path: str, body: object) -> ModelCall | None:
    """Check that a parsed body is what its endpoint takes."""
    if not isinstance(body, dict) or body.keys().isdisjoint(_PROMPT_FIELDS[endpoint.api]):
        return None
    implied: Json = {}
    if endpoint.api == "gemini":  # without any option, the body would be taken for the SDK's arguments
        implied = {"model": model_in(f"/{path}"), "generationConfig": {}}
    elif endpoint.serves_any_vendor:
        if "anthropic_version" not in body:
            return None
        implied = {"model": model_in(path)}
    return ModelCall(endpoint, body, implied) if isinstance((implied | body).get("model"), str) else None


def readable_endpoint(path: str) -> Endpoint | None:
    """Return the endpoint of a path, unless it is one of Bedrock's own, which stream in a binary framing."""
    endpoint = endpoint_of(path)
    if endpoint is None or endpoint.api == "bedrock" or (endpoint.serves_any_vendor and "/invoke" in path):
        return None
    return endpoint


def is_signed(headers: Mapping[str, str], parameters: Iterable[str]) -> bool:
    """Say whether a request would be refused if its body changed."""
    names = [name.lower() for name in (*headers, *parameters)]
    has_seal = any(name in _DIGESTS or "signature" in name for name in names)
    return has_seal or bool(_SIGNED.search(headers.get("authorization", "")))


def content_of(exchange: Exchange) -> bytes:
    """Return the body to send as bytes. Half of a surrogate pair, which JSON can hold, stays an escape."""
    return exchange.encoded() or json.dumps(exchange.body, separators=(",", ":")).encode()


def is_event_stream(exchange: Exchange, content_type: str) -> bool:
    """Say whether a response is server-sent events. Some servers name no type for them."""
    return "event-stream" in content_type or (bool(exchange.written.get("stream")) and "json" not in content_type)


def _parsed(content: bytes) -> object:
    try:
        return msgspec.json.decode(content)
    except msgspec.ValidationError:  # a number is out of range
        return None
    except msgspec.DecodeError:  # it is much faster, but refuses the half of an emoji that a cut can leave
        return json.loads(content, parse_constant=_refuse)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
