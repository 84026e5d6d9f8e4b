"""OpenAI Chat Completions, and the many servers and gateways that speak it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

from ..cache.blocks import Block, Role
from ..errors import RequestError
from ..plain import Json, compact, digest
from ..profiles import Profile
from ..usage import Usage
from .anthropic import NO_THINKING, cache_control, top_level_ttl, ttl_of, without_top_level_marker
from .base import (
    MARKERS,
    Parts,
    Reply,
    ToolChange,
    Wire,
    count,
    field,
    given,
    inclusive_usage,
    listed,
    model_of,
    sorted_json,
    without,
    words_of,
)

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "tool": "user",
    "function": "user",
    "assistant": "assistant",
}
_MEDIA = ("image_url", "input_audio", "file")
#: Where OpenRouter and LiteLLM carry Claude's signed thinking, and the readable copies that go with it.
_SIGNED_THINKING = ("reasoning_details", "thinking_blocks")
_THINKING = (*_SIGNED_THINKING, "reasoning", "reasoning_content")


class Chat(Wire):
    prefers_strings = True
    settings_keys = (
        ("prompt_cache_key", "parallel_tool_calls", "response_format", "reasoning_effort", "verbosity", "service_tier"),
        (),
        (),
    )

    def parse(self, request: Mapping[str, Any]) -> Parts:
        if given(request.get("system")):
            raise RequestError(
                "Chat Completions has no 'system' field: make it the first message, or use api='anthropic'."
            )
        messages = listed(request, "messages", required=True)
        first = opening(messages)
        system = [part for message in first for part in self._system_parts(message)]
        implicit = "30m" if field(request, "prompt_cache_options", "mode") != "explicit" else None
        automatic = top_level_ttl(request) or implicit
        return Parts(
            model=model_of(request),
            tools=listed(request, "tools"),
            system=system,
            messages=messages[len(first) :],
            system_messages=first,
            automatic=automatic,
            keeps_implicit=keeps_implicit(request),
        )

    def _system_parts(self, message: Any) -> list[Json]:
        parts = self.parts(dict(message))
        if parts and (marker := field(message, "cache_control")):  # LiteLLM takes one on the message
            parts[-1] = {**parts[-1], "cache_control": marker}
        return parts

    def role(self, message: Json) -> Role:
        if message.get("role") not in _ROLES:
            raise RequestError(f"its role is {message.get('role')!r}; use one of {', '.join(_ROLES)}")
        return _ROLES[message["role"]]

    def blocks(self, message: Json) -> list[Block]:
        role, content = self.role(message), message.get("content")
        is_result = message["role"] == "tool"
        if not isinstance(content, str):
            blocks = [_block(role, part, index) for index, part in enumerate(content or ())]
        elif is_result:
            blocks = [Block(role, "result", content, markable=bool(content.strip()), ref=message["tool_call_id"])]
        else:
            blocks = [Block(role, "text", content, markable=bool(content.strip()))] if content else []
        if is_result and not isinstance(content, str):
            text, ttl = "\n".join(block.text for block in blocks), next((b.ttl for b in blocks if b.ttl), None)
            markable = bool(blocks) and blocks[-1].markable
            blocks = [
                Block(
                    role,
                    "result",
                    text,
                    part=max(0, len(blocks) - 1),
                    markable=markable,
                    ttl=ttl,
                    ref=message["tool_call_id"],
                )
            ]
        if blocks and message.get("cache_control"):
            blocks[-1].ttl = ttl_of(message)
        if role != "assistant":
            return blocks
        for call in message.get("tool_calls") or ():
            blocks.append(Block(role, "call", _call_text(call), part=len(blocks), ref=call.get("id") or ""))
        if message.keys().isdisjoint(_SIGNED_THINKING):
            return blocks
        thinking = [
            Block(role, "thinking", field(part, "text") or field(part, "thinking") or "", part=-1, ref=_signature(part))
            for key in _SIGNED_THINKING
            for part in message.get(key) or ()
        ]
        return thinking + blocks

    def tool_block(self, tool: Json) -> Block:
        name = field(tool, tool.get("type", "function"), "name") or tool["type"]
        return Block(
            "tools", "tool", compact(without(tool, "cache_control")), markable=True, ttl=ttl_of(tool), ref=name
        )

    def violations(self, messages: Sequence[Json], profile: Profile) -> Iterator[str]:
        for before, message in pairwise(messages):
            if message["role"] == "tool" and before["role"] not in ("tool", "assistant"):
                yield "a tool message does not directly follow its call; move other messages after the results"

    def has_reasoning(self, message: Json) -> bool:
        return any(map(message.get, _THINKING)) or "<think>" in words_of(self.parts(message))

    def with_lead(self, message: Json, text: str, profile: Profile) -> Json:
        led = super().with_lead(message, text, profile)
        return led if profile.markers or not isinstance(message["content"], str) else _as_string(led)

    def with_notes(self, message: Json, user: Sequence[str], system: Sequence[str], profile: Profile) -> list[Json]:
        first, *added = super().with_notes(message, user, system, profile)
        if system:
            added[-1]["role"] = profile.note_role
        if profile.markers:
            return [first, *added]
        # Some servers take only strings.
        return [_as_string(first) if isinstance(message.get("content"), str) else first, *map(_as_string, added)]

    def without_thinking(self, message: Json) -> Json:
        bare = without(message, *_THINKING)
        return bare if bare.get("content") or bare.get("tool_calls") else bare | {"content": NO_THINKING}

    def with_results_cleared(self, message: Json, placeholder: str) -> Json:
        return message | {"content": placeholder}

    def with_sorted_arguments(self, message: Json) -> Json:
        if not message.get("tool_calls"):
            return message
        calls = [dict(call) for call in message["tool_calls"]]
        for call in calls:
            if field(call, "function", "arguments"):
                call["function"] = call["function"] | {"arguments": sorted_json(call["function"]["arguments"])}
        return message | {"tool_calls": calls}

    def with_markers(self, message: Json, marks: Mapping[int, str | None]) -> Json:
        parts = self.parts(message)
        if message["role"] == "tool":
            parts = [without(part, *MARKERS) for part in parts]
        for index, ttl in marks.items():
            if 0 <= index < len(parts):
                parts[index] = without(parts[index], *MARKERS) | (marker(ttl) if ttl else {})
        moved = max(marks) >= len(parts) - 1
        return self.with_parts(without(message, "cache_control") if moved else message, parts)

    def tool_with_marker(self, tool: Json, ttl: str | None) -> Json:
        return without(tool, "cache_control") | (marker(ttl) if ttl else {})

    def system_message(self, own: Json | None, *, among_messages: bool) -> Json:
        return {"role": own["role"] if own else "system"}

    def assemble(
        self, request: Mapping[str, Any], tools: list[Json], system: list[Json], messages: list[Json], profile: Profile
    ) -> Json:
        prepared = dict(request)
        messages = [*system, *messages]
        if tools:
            prepared["tools"] = tools
        if profile.markers and profile.cache == "exact":
            prepared = in_explicit_mode(prepared)
        elif profile.markers:
            prepared = without_top_level_marker(prepared)
        if not profile.marks_inside_results:
            messages = [_marked_outside(each) if each["role"] == "tool" else each for each in messages]
        return prepared | {"messages": messages}

    def with_automatic_marker(self, prepared: Json) -> Json:
        return in_implicit_mode(prepared)

    def ping(self, prepared: Json, profile: Profile) -> Json | None:
        extra = prepared.get("extra_body") or {}
        thinks = any(prepared.get(key) or extra.get(key) for key in ("reasoning", "reasoning_effort", "thinking"))
        if profile.cache != "breakpoints" or thinks:
            return None
        return without(prepared, "stream", "stream_options", "max_completion_tokens") | {"max_tokens": 1}

    def can_change_tools(self, request: Mapping[str, Any], change: ToolChange, profile: Profile) -> bool:
        return profile.allowed_tools and not change.added

    def restricted(self, prepared: Json, allowed: Sequence[Json]) -> Json:
        if (mode := choice_mode(prepared)) is None:
            return prepared
        tools = [{"type": tool["type"], tool["type"]: {"name": tool[tool["type"]]["name"]}} for tool in allowed]
        return prepared | {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}}

    def usage(self, usage: Mapping[str, Any]) -> Usage | None:
        details = usage.get("prompt_tokens_details")
        reads = (
            count(details, "cached_tokens"),
            count(usage, "prompt_cache_hit_tokens"),
            count(usage, "cached_tokens"),
            count(usage, "cache_read_input_tokens"),
        )
        writes = (
            count(details, "cache_write_tokens"),
            count(details, "cache_creation_tokens"),
            count(details, "cache_creation_input_tokens"),
            count(usage, "cache_creation_input_tokens"),
        )
        read, written = (next((n for n in counts if n is not None), None) for counts in (reads, writes))
        long = count(details, "cache_creation_token_details", "ephemeral_1h_input_tokens")
        return inclusive_usage(count(usage, "prompt_tokens"), read, written, long)

    def reply(self, response: Any) -> Reply:
        messages = [field(choice, "message") for choice in field(response, "choices") or ()]
        parts = [part for message in messages for key in _SIGNED_THINKING for part in field(message, key) or ()]
        only = messages[0] if len(messages) == 1 else None  # of several, the history may go on from any
        words = field(only, "content")
        return replace(
            super().reply(response),
            signatures=tuple(map(_signature, parts)),
            words=words if isinstance(words, str) else words_of(words or ()),
            call_ids=tuple(field(call, "id") or "" for call in field(only, "tool_calls") or ()),
            before_thinking=((),),
        )


def marker(ttl: str) -> Json:
    """The two kinds of marker have no lifetime in common, so the lifetime tells which is meant."""
    if ttl not in ("30m", "12h"):
        return {"cache_control": cache_control(ttl)}
    return {"prompt_cache_breakpoint": {"mode": "explicit"} | ({} if ttl == "30m" else {"ttl": ttl})}


def marker_ttl(part: Json) -> str | None:
    explicit = part.get("prompt_cache_breakpoint")
    return (explicit.get("ttl") or "30m") if explicit else ttl_of(part)


def choice_mode(prepared: Json) -> str | None:
    """The mode for an allow-list. None where `none`, a named tool or the caller's own list is narrower already."""
    mode = prepared.get("tool_choice") or "auto"
    return mode if mode in ("auto", "required") else None


def keeps_implicit(request: Mapping[str, Any]) -> bool:
    return field(request, "prompt_cache_options", "mode") == "implicit" or given(request.get("prompt_cache_retention"))


def in_explicit_mode(prepared: Json) -> Json:
    """Only our markers write, unless the caller chose a mode, or the older option that cannot be sent beside one."""
    if given(prepared.get("prompt_cache_retention")):
        return prepared
    return prepared | {"prompt_cache_options": {"mode": "explicit", **(prepared.get("prompt_cache_options") or {})}}


def in_implicit_mode(prepared: Json) -> Json:
    options = prepared.get("prompt_cache_options")
    return prepared | {"prompt_cache_options": {**options, "mode": "implicit"}} if options else prepared


def opening(messages: Sequence[Any]) -> list[Any]:
    return list(takewhile(lambda message: field(message, "role") in ("system", "developer"), messages))


def _marked_outside(result: Json) -> Json:
    """Claude refuses a marker within a tool result, which is where LiteLLM would leave it."""
    parts = result.get("content")
    if not (parts and isinstance(parts, list) and "cache_control" in parts[-1]):
        return result
    content = [*parts[:-1], without(parts[-1], "cache_control")]
    return {**result, "content": content, "cache_control": parts[-1]["cache_control"]}


def _as_string(message: Json) -> Json:
    parts = message["content"]
    if isinstance(parts, str) or any(part.keys() != {"type", "text"} for part in parts):
        return message
    return {**message, "content": "\n\n".join(part["text"] for part in parts)}


def _block(role: Role, part: Json, index: int) -> Block:
    kind, ttl = part["type"], marker_ttl(part)
    if kind == "text":
        return Block(role, "text", part["text"], part=index, markable=bool(part["text"].strip()), ttl=ttl)
    text = compact(without(part, *MARKERS))
    if kind in _MEDIA:
        return Block(role, "media", f"[{kind} {digest(text)}]", part=index, markable=True, ttl=ttl, media=1)
    return Block(role, "other", text, part=index, markable=False, ttl=ttl)


def _call_text(call: Json) -> str:
    function = call.get("function")
    return f"{function['name']} {function.get('arguments', '')}" if function else compact(call)


def _signature(part: Any) -> str:
    return str(field(part, "signature") or field(part, "data") or "")
