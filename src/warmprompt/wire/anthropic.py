"""Anthropic Messages."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import Any

from ..cache.blocks import Block, Kind, Role
from ..errors import RequestError
from ..plain import Json, compact, digest
from ..profiles import Profile
from ..usage import Usage
from .base import (
    Parts,
    Pass,
    Reply,
    ToolChange,
    Wire,
    count,
    field,
    given,
    listed,
    model_of,
    sorted_keys,
    without,
    words_of,
)
from .betas import BETA_HEADER, with_betas
from .history_modes import Inline, InThread

_KINDS: dict[str, Kind] = {
    "image": "media",
    "document": "media",
    "tool_use": "call",
    "tool_result": "result",
    "thinking": "thinking",
    "redacted_thinking": "thinking",
    "compaction": "compaction",
}
_UNMARKABLE = {"thinking", "redacted_thinking", "fallback", "mcp_tool_listing"}
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_SERVER_CALLS = ("server_tool_use", "mcp_tool_use")
_HOLD_BLOCKS = ("tool_result", "mcp_tool_result", "search_result")
_TOOLSET = "mcp:"
_INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
_CLEAR_AT_BETA = "mid-conversation-system-clear-at-2026-08-21"
_CLEARING_BETA = "context-management-2025-06-27"
_SCOPE_BETA = "prompt-caching-scope-2026-01-05"
#: The kinds of `usage.iterations` that the usage itself leaves out.
BILLED_APART = ("advisor_message", "compaction")
#: Stands in a message that held nothing but thinking, since an empty one is refused.
NO_THINKING = "(thinking omitted)"


def cache_control(ttl: str) -> Json:
    return {"type": "ephemeral"} if ttl == "5m" else {"type": "ephemeral", "ttl": ttl}


def ttl_of(holder: Mapping[str, Any]) -> str | None:
    marker = holder.get("cache_control")
    return (marker.get("ttl") or "5m") if marker else None


def top_level_ttl(request: Mapping[str, Any]) -> str | None:
    return ttl_of(request.get("extra_body") or {}) or ttl_of(request)


def without_top_level_marker(request: Mapping[str, Any]) -> Json:
    bare = without(request, "cache_control")
    if field(bare, "extra_body", "cache_control"):
        bare["extra_body"] = without(bare["extra_body"], "cache_control")
    return bare


class Anthropic(Wire):
    user_may_follow_system = False
    settings_keys = ((), ("speed",), ("tool_choice", "thinking", "output_config"))

    def parse(self, request: Mapping[str, Any]) -> Parts:
        system, thread = request.get("system"), request.get("thread")
        previous = field(thread, "previous_message_id")
        holder = {"role": "system", "content": system if isinstance(system, str) else listed(request, "system")}
        return Parts(
            model=model_of(request),
            tools=listed(request, "tools"),
            system=self.parts(holder),
            messages=listed(request, "messages", required=True),
            system_messages=[holder] if holder["content"] else [],
            repeats=_repeats(request) or _repeats(request.get("extra_body") or {}),
            automatic=top_level_ttl(request),
            history=InThread(previous) if previous else Inline(stored=bool(thread)),
        )

    def role(self, message: Json) -> Role:
        if message.get("role") not in _ROLES:
            raise RequestError(f"its role is {message.get('role')!r}; use user, assistant or system")
        return _ROLES[message["role"]]

    def blocks(self, message: Json) -> list[Block]:
        role = self.role(message)
        if role == "system" and message.get("content") is None:  # it only sets options, such as the effort
            return [Block(role, "other", compact(message))]
        content = message["content"]
        lasting = message.get("clear_at") in (None, "never")
        if isinstance(content, str):
            return [Block(role, "text", content, markable=lasting and bool(content.strip()))]
        return [_block(role, part, index, lasting) for index, part in enumerate(content)]

    def tool_block(self, tool: Json) -> Block:
        server = tool.get("mcp_server_name")
        name = _TOOLSET + server if server else tool.get("name") or tool["type"]
        text = compact(without(tool, "cache_control"))
        deferred = bool(tool.get("defer_loading"))
        return Block(
            "tools", "deferred" if deferred else "tool", text, markable=not deferred, ttl=ttl_of(tool), ref=name
        )

    def repaired(self, message: Json) -> tuple[Json, str | None]:
        content = message.get("content") or ""
        if isinstance(content, str) or len(content) < 2:
            return message, None
        if message["role"] == "assistant":  # a reply goes back block for block, but for text that is no text at all
            is_signed = any(_KINDS.get(part["type"]) == "thinking" for part in content[1:])
            kept = [part for part in content if is_signed or part.get("text") != ""] or content
            return (message, None) if kept == content else (self.with_parts(message, kept), "has an empty text block")
        kept = [part for part in content if part["type"] != "text" or part["text"].strip()] or content
        ordered = sorted(kept, key=lambda part: part["type"] != "tool_result")
        if ordered == content:
            return message, None
        fault = "has an empty text block" if len(kept) < len(content) else "has content before its tool results"
        return self.with_parts(message, ordered), fault

    def violations(self, messages: Sequence[Json], profile: Profile) -> Iterator[str]:
        for before, message in pairwise(messages) if profile.cache == "breakpoints" else ():
            if before["role"] == "system" and before.get("content") and message["role"] == "user":
                yield "a system message is followed by a user message; put it after the user turn"

    def summary_in(self, message: Json) -> str | None:
        return _summary(self.parts(message))

    def tools_referred_to(self, message: Json) -> list[str]:
        return re.findall(r'"tool_name":"([^"]*)"', compact(message))

    def awaits_server(self, reply: Sequence[Json]) -> bool:
        parts = [part for message in reply for part in self.parts(message)]
        answered = {part.get("tool_use_id") for part in parts}
        return any(part["type"] in _SERVER_CALLS and part["id"] not in answered for part in parts)

    def takes_text(self, message: Json, profile: Profile) -> bool:
        # Servers that only imitate this API may render text before the tool results of the same message.
        has_results = any(part["type"] == "tool_result" for part in self.parts(message))
        return message["role"] == "user" and (profile.markers or not has_results)

    def without_thinking(self, message: Json) -> Json:
        parts = [part for part in self.parts(message) if _KINDS.get(part["type"]) != "thinking"]
        return self.with_parts(message, parts or [self.text(NO_THINKING)])

    def with_results_cleared(self, message: Json, placeholder: str) -> Json:
        parts = [
            part | {"content": placeholder} if part["type"] == "tool_result" else part for part in self.parts(message)
        ]
        return self.with_parts(message, parts)

    def can_clear_on_server(self, request: Mapping[str, Any]) -> bool:
        edits = field(request, "context_management", "edits") or ()
        has_own = any(field(edit, "type").startswith("clear_tool_uses") for edit in edits)
        return not (has_own or request.get("thread") or request.get("compaction"))

    def with_server_clearing(self, prepared: Json, keep: int | None) -> Json:
        prepared = _with_betas(prepared, [_CLEARING_BETA])
        if keep is None:
            return prepared
        edit = {
            "type": "clear_tool_uses_20250919",
            "trigger": {"type": "tool_uses", "value": 1},
            "keep": {"type": "tool_uses", "value": keep},
        }
        own = prepared.get("context_management") or {}
        return prepared | {"context_management": {**own, "edits": [*own.get("edits", ()), edit]}}

    def with_sorted_arguments(self, message: Json) -> Json:
        if isinstance(message["content"], str):
            return message
        parts = [
            each | {"input": sorted_keys(each["input"])} if each["type"] == "tool_use" else each
            for each in message["content"]
        ]
        return self.with_parts(message, parts)

    def with_markers(self, message: Json, marks: Mapping[int, str | None]) -> Json:
        parts = self.parts(message)
        for index, ttl in marks.items():
            parts[index] = self.tool_with_marker(_unmarked_inside(parts[index]), ttl)
        return self.with_parts(message, parts)

    def tool_with_marker(self, tool: Json, ttl: str | None) -> Json:
        return {**tool, "cache_control": cache_control(ttl)} if ttl else without(tool, "cache_control")

    def assemble(
        self, request: Mapping[str, Any], tools: list[Json], system: list[Json], messages: list[Json], profile: Profile
    ) -> Json:
        prepared = without_top_level_marker(request) if profile.markers or profile.refuses_markers else dict(request)
        prepared["messages"] = messages
        if tools and not field(request, "thread", "previous_message_id"):
            prepared["tools"] = tools
        if not system:
            prepared.pop("system", None)
        elif len(system) == 1 and not profile.global_scope:
            prepared["system"] = system[0]["content"]
        else:
            first, *rest = self.system_parts(system)
            if profile.global_scope and "cache_control" in first:
                first = {**first, "cache_control": {**first["cache_control"], "scope": "global"}}
            prepared["system"] = [first, *rest]
        # The set of betas is part of the cached prompt, so they are sent from the first request on.
        betas = [_INLINE_TOOLS_BETA] if has_inline_tools(profile) else []
        if profile.clear_at and profile.system_notes:
            betas.append(_CLEAR_AT_BETA)
        if profile.global_scope:
            betas.append(_SCOPE_BETA)
        return _with_betas(prepared, betas) if betas else prepared

    def ping(self, prepared: Json, profile: Profile) -> Json | None:
        # A thinking budget forbids a tiny max_tokens, and a changed one loses the cache.
        if field(prepared, "thinking", "type") == "enabled" or prepared.get("thread"):
            return None
        # A compaction request forbids a limit of zero, and a token is tied to the one request that redeems it.
        if _repeats(prepared):
            return None
        must_answer = field(prepared, "tool_choice", "type") in ("any", "tool")
        must_answer |= bool(field(prepared, "output_config", "format") or prepared.get("output_format"))
        return without(prepared, "stream") | {"max_tokens": int(must_answer)}

    def can_change_tools(self, request: Mapping[str, Any], change: ToolChange, profile: Profile) -> bool:
        # Defining an MCP toolset inline would take one more beta.
        return has_inline_tools(profile) and not any("mcp_server_name" in tool for tool in change.definitions())

    def tool_messages(self, change: ToolChange) -> list[Json]:
        removed, restored = [*map(_reference, change.removed)], [*map(_reference, change.restored)]
        added = [{"type": "tool_definition", "definition": tool} for tool in change.definitions()]
        parts = [{"type": "tool_removal", "tool": tool} for tool in removed]
        return [self.message("system", parts + [{"type": "tool_addition", "tool": tool} for tool in restored + added])]

    def usage(self, usage: Mapping[str, Any]) -> Usage | None:
        read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        found = Usage(
            read, written, count(usage, "input_tokens"), count(usage, "cache_creation", "ephemeral_1h_input_tokens")
        )
        return None if found == Usage() else found

    def raw_usage(self, response: Any) -> Any:
        return field(field(response, "message") or response, "usage")

    def reply(self, response: Any) -> Reply:
        partial = field(response, "type") == "message_start"
        response = field(response, "message") or response
        content = field(response, "content") or ()
        kinds = [field(part, "type") for part in content]
        thinking = [at for at, kind in enumerate(kinds) if _KINDS.get(kind) == "thinking"]
        return replace(
            super().reply(response),
            signatures=tuple(field(content[at], "signature") or field(content[at], "data") or "" for at in thinking),
            compacted="compaction" in kinds and not _summary(content),
            partial=partial,
            words=words_of(content),
            call_ids=tuple(field(part, "id") or "" for part in content if field(part, "type") == "tool_use"),
            before_thinking=self._before_thinking(content, thinking, is_streamed=bool(field(response, "streamed"))),
            summary=_summary(content),
            passes=self._passes(field(response, "usage", "iterations") or ()),
        )

    def _passes(self, iterations: Sequence[Any]) -> tuple[Pass, ...]:
        apart = [self.mapping(each) for each in iterations if field(each, "type") in BILLED_APART]
        return tuple(Pass(each.get("model"), usage) for each in apart if (usage := self.usage(each)))

    def bound_digest(self, block: Block) -> int:
        if block.role != "assistant" or block.kind not in ("compaction", "other"):
            return block.digest
        return digest(compact(json.loads(block.text, object_pairs_hook=_however_stored)))

    def _before_thinking(
        self, content: Sequence[Any], thinking: Sequence[int], *, is_streamed: bool
    ) -> tuple[tuple[int, ...], ...]:
        """See `Reply.before_thinking`. `thinking` holds the indexes of the thinking blocks."""
        found: list[tuple[int, ...]] = []
        digests: list[int] = []
        for at, part in enumerate(content[: thinking[-1] + 1] if thinking else ()):
            if at in thinking:
                found.append(tuple(digests))
            elif is_streamed or field(part, "type") == "tool_use":
                break  # of a stream we keep only a little, and a call may come back with its arguments reordered
            else:
                blocks = self.blocks(self.message("assistant", [dict(self.mapping(part))]))
                digests += map(self.bound_digest, blocks)
        return tuple(found)


def _however_stored(pairs: list[tuple[str, Any]]) -> Json:
    """Applications store the server's own blocks with keys in another order, with null fields, or with no `caller`."""
    return {key: value for key, value in sorted(pairs, key=itemgetter(0)) if value is not None and key != "caller"}


def _summary(parts: Sequence[Any]) -> str | None:
    """A summary that was asked for is the whole reply, and is signed."""
    is_summary = len(parts) == 1 and field(parts[0], "type") == "compaction"
    return field(parts[0], "signature") if is_summary else None


def _repeats(request: Mapping[str, Any]) -> bool:
    return bool(
        request.get("compaction") or request.get("fallback_credit_token") or field(request, "resumption", "token")
    )


def _block(role: Role, part: Json, index: int, lasting: bool) -> Block:
    kind, ttl = part["type"], ttl_of(part) if "cache_control" in part else None
    if kind == "text":
        return Block(role, "text", part["text"], part=index, markable=lasting and bool(part["text"].strip()), ttl=ttl)
    if kind == "tool_use":
        return Block(
            role, "call", f"{part['name']} {compact(part['input'])}", part=index, markable=True, ttl=ttl, ref=part["id"]
        )
    if kind == "tool_result":
        text, media = part.get("content") or "", 0
        if not isinstance(text, str):
            inner = [_block(role, each, 0, True) for each in text]
            text, media = "\n".join(block.text for block in inner), sum(block.media for block in inner)
            ttl = ttl or next((block.ttl for block in inner if block.ttl), None)
        text = f"error: {text}" if part.get("is_error") else text
        return Block(role, "result", text, part=index, markable=True, ttl=ttl, ref=part["tool_use_id"], media=media)
    if _KINDS.get(kind) == "thinking":
        signature = part.get("signature") or part.get("data") or ""
        return Block(role, "thinking", part.get("thinking") or "", part=index, markable=False, ttl=ttl, ref=signature)
    text = compact(without(_unmarked_inside(part), "cache_control"))
    ttl = ttl or next(filter(None, map(ttl_of, _inner(part))), None)
    if _KINDS.get(kind) == "media" and field(part, "source", "type") not in ("text", "content"):
        return Block(role, "media", f"[{kind} {digest(text)}]", part=index, markable=True, ttl=ttl, media=1)
    if kind == "compaction" and part.get("content", "") is None:  # it failed, and the server passes over it
        return Block(role, "other", text, part=index, markable=True, ttl=ttl)
    return Block(
        role, _KINDS.get(kind, "other"), text, part=index, markable=lasting and kind not in _UNMARKABLE, ttl=ttl
    )


def _inner(part: Json) -> list[Json]:
    """The blocks inside a block, which can carry markers too."""
    holder = part.get("source") if part["type"] == "document" else part if part["type"] in _HOLD_BLOCKS else None
    return content if isinstance(content := field(holder, "content"), list) else []


def _unmarked_inside(part: Json) -> Json:
    if not (inner := [without(_unmarked_inside(each), "cache_control") for each in _inner(part)]):
        return part
    return part | (
        {"source": part["source"] | {"content": inner}} if part["type"] == "document" else {"content": inner}
    )


def _reference(name: str) -> Json:
    if name.startswith(_TOOLSET):
        return {"type": "mcp_toolset_reference", "server_name": name.removeprefix(_TOOLSET)}
    return {"type": "tool_reference", "name": name}


def has_inline_tools(profile: Profile) -> bool:
    return profile.inline_tools and profile.system_notes


def _with_betas(prepared: Json, betas: list[str]) -> Json:
    """`extra_headers` works on every method of the SDK, but would hide a `betas` argument."""
    headers = dict(prepared.get("extra_headers") or {})
    has_header = any(name.lower() == BETA_HEADER for name in headers)
    if not has_header and given(prepared.get("betas")):
        return prepared | {"betas": list(dict.fromkeys([*prepared["betas"], *betas]))}
    return prepared | {"extra_headers": headers | with_betas(headers, betas)}
