"""A call as one record of the request log, without secrets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...plain import Json
from ...request_log import LOG_VERSION
from ...wire.base import Reply, field, given
from ...wire.bodies import body_of
from ...wire.copying import Copier
from ..setup import Options
from ..stages.finish import Prepared

#: Arguments of the SDKs and of LiteLLM that are no part of the request's body, and may hold secrets.
_NOT_LOGGED = ("header", "api_key", "api_base", "base_url", "extra_query", "timeout", "authorization", "http_options")
_OPENING = 80  # characters by which the audit finds a section


def is_whole(response: Any) -> bool:
    """Whether this is a complete response, and no chunk of a stream."""
    said = [field(choice, "message") for choice in field(response, "choices") or ()]
    return any(part is not None for part in (field(response, "content"), field(response, "output"), *said))


def log_record(
    prepared: Prepared, options: Options, reply: Reply, response: Any, sent_instead: Mapping[str, Any] | None
) -> Json:
    """Return the record of a call. `sent_instead` is the body that went out in shadow mode."""
    wire, head = prepared.request.wire, prepared.update.head
    sent = body_of(sent_instead or prepared.body)
    passages = () if sent_instead else head.passages
    return {
        "warmprompt_log": LOG_VERSION,
        "time": prepared.request.now,
        "api": options.api,
        **({"as_written": True} if sent_instead else {}),
        "route": options.route,
        "request": _without_secrets(Copier(wire).copy({key: value for key, value in sent.items() if given(value)})),
        "usage": Copier(wire).copy(wire.raw_usage(response)),
        "response_id": reply.id,
        "sections": {passage.name: passage.shown(head.wording)[:_OPENING] for passage in passages},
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
