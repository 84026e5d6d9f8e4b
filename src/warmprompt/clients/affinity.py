"""The hint that some routes need to send a conversation's calls to the same cache."""

from __future__ import annotations

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from ..conversation.setup import Options
from ..profiles import family_of

_KEY = "prompt_cache_key"


class Hint(NamedTuple):
    """Where a route takes its hint."""

    header: str | None  #: If None, in the body's `prompt_cache_key`.
    callers_fields: tuple[str, ...] = ()  #: Other fields of the body by which the caller may have given one.


#: A host, the models that it alone serves, the APIs, and the hint.
_ROUTES: tuple[tuple[str, str | None, tuple[str, ...], Hint], ...] = (
    ("openrouter.ai", None, ("anthropic", "openai-chat", "openai-responses"), Hint("x-session-id", ("session_id",))),
    ("api.x.ai", "grok", ("openai-chat",), Hint("x-grok-conv-id")),
    ("api.x.ai", "grok", ("openai-responses",), Hint(None)),
    (
        "api.fireworks.ai",
        "accounts/fireworks/",
        ("anthropic", "openai-chat", "openai-responses"),
        Hint("x-session-affinity", ("user",)),
    ),
    ("api.mistral.ai", "(mi|mini|magi|dev|code)stral", ("openai-chat",), Hint(None)),
)


def hint_for(host: str, model: str, body: Mapping[str, Any], options: Options) -> Hint | None:
    """Return the hint to send, or None if the route needs none or the caller's body has one."""
    hint = _hint_of_route(host, model, options)
    return None if hint is None or any(body.get(name) for name in (_KEY, *hint.callers_fields)) else hint


def hint_value(source: str) -> str:
    """Return a digest, since an id may say who the user is."""
    return sha256(f"warmprompt affinity {source}".encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _hint_of_route(host: str, model: str, options: Options) -> Hint | None:
    is_direct = options.route == "direct"
    for route_host, models, apis, hint in _ROUTES:
        is_there = f".{host}".endswith(f".{route_host}") or (is_direct and models and re.match(models, model))
        if is_there and options.api in apis:
            return hint
    # From GPT-5.6 on, a key separates caches, and would end the sharing of a head.
    is_older_gpt = family_of(model) == "gpt" and options.profile(model).cache == "prefix"
    return Hint(None) if is_direct and is_older_gpt and options.api.startswith("openai") else None
