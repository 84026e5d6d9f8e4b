"""A call as one record of the request log, without secrets."""

from __future__ import annotations

from typing import Any

from ..plain import Json
from ..request_log import LOG_VERSION
from ..wire.base import Reply, field, given
from ..wire.copying import Copier
from .draft import Draft
from .options import Options

#: Arguments of the SDKs and of LiteLLM that are no part of the request's body, and may hold secrets.
_NOT_LOGGED = ("header", "api_key", "api_base", "base_url", "extra_query", "timeout", "authorization", "http_options")
_OPENING = 80  # characters by which the audit finds a section


def is_whole(response: Any) -> bool:
    """Whether this is a complete response, and no chunk of a stream."""
    said = [field(choice, "message") for choice in field(response, "choices") or ()]
    return any(part is not None for part in (field(response, "content"), field(response, "output"), *said))


def log_record(draft: Draft, options: Options, reply: Reply, response: Any) -> Json:
    wire, head = draft.reading.wire, draft.telling.head
    sent = {**draft.prepared, **(draft.prepared.get("extra_body") or {}), "extra_body": None}
    return {
        "warmprompt_log": LOG_VERSION,
        "time": draft.now,
        "api": options.api,
        "route": options.route,
        "request": _without_secrets(Copier(wire).copy({key: value for key, value in sent.items() if given(value)})),
        "usage": Copier(wire).copy(wire.raw_usage(response)),
        "response_id": reply.id,
        "sections": {fact.name: fact.shown(head.wording)[:_OPENING] for fact in head.facts},
    }


def _without_secrets(request: Json) -> Json:
    kept = {key: value for key, value in request.items() if not any(word in key.lower() for word in _NOT_LOGGED)}
    if isinstance(kept.get("config"), dict):
        kept["config"] = _without_secrets(kept["config"])
    if isinstance(kept.get("mcp_servers"), list):
        kept["mcp_servers"] = [_without_secrets(server) for server in kept["mcp_servers"]]
    if isinstance(kept.get("tools"), list):
        kept["tools"] = [_without_secrets(tool) if tool.get("type") == "mcp" else tool for tool in kept["tools"]]
    return kept
