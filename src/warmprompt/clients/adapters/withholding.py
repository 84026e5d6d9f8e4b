"""Keeps the credentials in a request's body from the core, and so out of stores and logs. No model reads them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from typing import Any

from ...plain import Json, compact
from ...wire.base import MARKERS, sorted_keys, without

_MASK = "withheld by warmprompt: "
#: Fields of a body that are no part of a prompt: those by which gateways reach a provider, and Anthropic's MCP servers.
_SECRET_FIELD = re.compile(
    r"(api_key|access_key(_id)?|secret|credentials|password|(access|ad|auth|bearer|identity|session)_token)$"
    r"|^(user_config|mcp_servers)$"
)
#: Fields, at any depth, of the tools that a provider runs. Some MCP servers have their key in the URL.
_SECRET_OF_TOOL = frozenset(
    {"authorization", "headers", "server_url", "domain_secrets", "api_key", "apiKey", "authConfig", "mcpServers"}
)
#: What marks a tool as the application's own. Its schema may use any name, and holds no credential.
_SCHEMA_FIELDS = frozenset(
    {"function", "parameters", "input_schema", "tools", "toolSpec", "functionDeclarations", "function_declarations"}
)


@dataclass(frozen=True, kw_only=True)
class Withheld:
    """A body without its credentials, and what it takes to put them back."""

    body: Json
    fields: Json
    tools: dict[str, Json]  #: Those with a credential, by the text of their masked form.

    @classmethod
    def of(cls, written: Json) -> Withheld:
        """Take the credentials out of a copy of a body."""
        fields = {key: value for key, value in written.items() if _is_secret_field(key)}
        body, originals = without(written, *fields), {}
        if isinstance(tools := written.get("tools"), list):
            masked = [_masked(tool) if _is_hosted(tool) else tool for tool in tools]
            pairs = zip(masked, tools, strict=True)
            originals = {_text_of(mask): tool for mask, tool in pairs if mask is not tool and mask != tool}
            if originals:
                body["tools"] = masked
        return cls(body=body, fields=fields, tools=originals)

    def restored(self, prepared: Json) -> Json:
        """Return a body that the core made of this one, with the present request's credentials."""
        body = prepared | self.fields
        if isinstance(tools := body.get("tools"), list):
            body["tools"] = self._unmasked(tools)
        if isinstance(items := body.get("input"), list) and any(map(_adds_tools, items)):
            body["input"] = [restored for item in items if (restored := self._item(item)) is not None]
        return body

    def _item(self, item: Any) -> Any:
        """Unmask the tools that an item of Responses adds. None if none of them is left."""
        if not _adds_tools(item) or (tools := self._unmasked(item["tools"])) == item["tools"]:
            return item
        return item | {"tools": tools} if tools else None

    def _unmasked(self, tools: list[Any]) -> list[Any]:
        """A tool that the application has withdrawn cannot stay declared without its credential, and is left out."""
        kept = []
        for tool in tools:
            if not (_is_hosted(tool) and _has_mask(tool)):
                kept.append(tool)
            elif original := self.tools.get(_text_of(tool)):
                kept.append(tool | without(original, *MARKERS))
        return kept


@lru_cache(maxsize=256)
def _is_secret_field(name: object) -> bool:
    return isinstance(name, str) and bool(_SECRET_FIELD.search(name))


def _is_hosted(tool: Any) -> bool:
    return isinstance(tool, dict) and _SCHEMA_FIELDS.isdisjoint(tool)


def _adds_tools(item: Any) -> bool:
    return type(item) is dict and item.get("type") == "additional_tools" and isinstance(item.get("tools"), list)


def _masked(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: _mask(inner) if inner and key in _SECRET_OF_TOOL else _masked(inner) for key, inner in value.items()}


def _mask(secret: Any) -> str:
    """A new credential must count as a change of its tool, since the server may hold the old definition."""
    return _MASK + sha256(ascii(sorted_keys(secret)).encode()).hexdigest()[:8]


def _has_mask(value: Any) -> bool:
    if isinstance(value, dict):
        return any(map(_has_mask, value.values()))
    return isinstance(value, str) and value.startswith(_MASK)


def _text_of(tool: Json) -> str:
    return compact(sorted_keys(without(tool, *MARKERS)))
