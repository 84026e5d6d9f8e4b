"""Which URL paths are calls to a model, and in which API."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote

from ..profiles import Api

#: A `turn` gets a reply. The others send a conversation's prompt too, but add nothing to its history.
Purpose = Literal["turn", "count", "compact"]


class Endpoint(NamedTuple):
    """What a path is for."""

    api: Api
    purpose: Purpose = "turn"
    #: Bedrock and Vertex serve every vendor's format on this path, so only the body tells whether `api` is right.
    serves_any_vendor: bool = False


_ENDPOINTS: tuple[tuple[str, Endpoint | None], ...] = (
    (r"/threads/[^/]+/messages", None),  # OpenAI's Assistants
    (r"/messages", Endpoint("anthropic")),
    (r"/messages/count_tokens", Endpoint("anthropic", "count")),
    (r"/chat/completions", Endpoint("openai-chat")),
    (r"/responses", Endpoint("openai-responses")),
    (r"/responses/input_tokens", Endpoint("openai-responses", "count")),
    (r"/responses/compact", Endpoint("openai-responses", "compact")),
    (r"/converse(-stream)?", Endpoint("bedrock")),
    (r":(stream)?generateContent", Endpoint("gemini")),
    (r"count-tokens:rawPredict", Endpoint("anthropic", "count", serves_any_vendor=True)),
    (r"/invoke(-with-response-stream)?|:(stream)?rawPredict", Endpoint("anthropic", serves_any_vendor=True)),
)
_MODEL = re.compile(r"/models?/(.+?)(?::\w+|/converse(?:-stream)?|/invoke[\w-]*)/?$")


@lru_cache(maxsize=256)
def endpoint_of(url: str) -> Endpoint | None:
    """Return the endpoint that a URL or a path names, or None if it is no call to a model."""
    path = "/" + unquote(url.partition("?")[0])
    for pattern, endpoint in _ENDPOINTS:
        if re.search(f"(?:{pattern})/?$", path, re.IGNORECASE):
            return endpoint
    return None


def model_in(url: str) -> str | None:
    """Return the model that a URL names, as on Bedrock, Vertex and Gemini."""
    found = _MODEL.search(unquote(url.partition("?")[0]))
    return found[1] if found else None
