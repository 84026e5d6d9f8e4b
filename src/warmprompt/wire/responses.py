"""OpenAI Responses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from ..cache.blocks import Block, Kind, Role
from ..cache.rows import Settings
from ..errors import RequestError
from ..plain import Json, compact, digest
from ..profiles import Profile
from ..usage import Usage
from .anthropic import NO_THINKING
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
from .chat import choice_mode, in_explicit_mode, in_implicit_mode, keeps_implicit, marker, marker_ttl, opening
from .history_modes import AfterResponse, HistoryMode, InConversation, Inline

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_MEDIA = ("input_image", "input_file", "input_audio", "input_video", "computer_screenshot")
#: Calls that the application answers, each with an item of the same type and `_output`.
_CALLS = ("function_call", "custom_tool_call", "computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_OUTPUTS_WITH_PARTS = ("function_call_output", "custom_tool_call_output")
_DIRECTIVES = ("configuration_update", "compaction_trigger", "reasoning_deadline", "current_time_reminder")
#: Fields that clients keep or drop as they like, and that the model does not read.
_BOOKKEEPING = ("id", "status")
#: Stands for the field `instructions` among the system messages.
_INSTRUCTIONS = {"role": "system", "field": "instructions"}


class Responses(Wire):
    settings_keys = (("prompt_cache_key", "parallel_tool_calls", "text", "reasoning", "service_tier"), (), ())

    def parse(self, request: Mapping[str, Any]) -> Parts:
        for key in ("system", "messages"):
            if given(request.get(key)):
                raise RequestError(f"Responses takes 'instructions' and 'input', not {key!r}. Is it for another api?")
        instructions, items, history = request.get("instructions"), request.get("input"), _history_mode(request)
        continues = not isinstance(history, Inline)
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        else:
            items = listed(request, "input", required=not (continues or request.get("prompt")))
        if given(instructions) and not isinstance(instructions, str):
            raise RequestError(f"The request's 'instructions' must be text, not {type(instructions).__name__}.")
        # A continuation repeats the instructions but not the messages, so only one of the two can be the prompt.
        first = [] if continues or (history.stored and instructions) else opening(items)
        first = list(takewhile(lambda item: _type(item) in ("message", "additional_tools"), first))
        system_messages = (
            [_INSTRUCTIONS | {"content": instructions}, *first] if given(instructions) and instructions else first
        )
        system = [part for item in system_messages for part in self.parts(dict(item)) or [item]]
        options = request.get("prompt_cache_options")
        automatic = None if field(options, "mode") == "explicit" else field(options, "ttl") or "30m"
        return Parts(
            model=model_of(request),
            tools=listed(request, "tools"),
            system=system,
            messages=items[len(first) :],
            system_messages=system_messages,
            automatic=automatic,
            history=history,
            inherited_ttl="12h" if field(options, "ttl") == "12h" else None,
            keeps_implicit=keeps_implicit(request),
        )

    def settings(self, request: Mapping[str, Any], model: str) -> Settings:
        return super().settings({**request, "reasoning": field(request, "reasoning", "effort")}, model)  # not `summary`

    def role(self, message: Json) -> Role:
        kind = _type(message)
        if kind == "message" or message.get("role"):
            if message.get("role") not in _ROLES:
                raise RequestError(f"its role is {message.get('role')!r}; use one of {', '.join(_ROLES)}")
            return _ROLES[message["role"]]
        if kind in _DIRECTIVES:
            return "system"
        from_server = kind in ("program_output", "clock_call_output") or message.get("execution") == "server"
        is_answer = kind.endswith("_output") or kind == "mcp_approval_response"
        return "user" if is_answer and not from_server else "assistant"

    def blocks(self, message: Json) -> list[Block]:
        role, kind, ref = self.role(message), _type(message), message.get("call_id") or ""
        if kind == "message":
            content = message["content"]
            if "field" in message:
                return [Block(role, "text", part["text"], part=at) for at, part in enumerate(self.parts(message))]
            if isinstance(content, str):
                return [Block(role, "text", content, markable=role != "assistant" and bool(content.strip()))]
            return [_block(role, part, index) for index, part in enumerate(content)]
        if kind == "reasoning":
            summary = "\n".join(part["text"] for part in message.get("content") or message.get("summary") or ())
            return [Block(role, "thinking", summary, ref=_signature(message))]
        if kind == "function_call":
            return [Block(role, "call", f"{message['name']} {message['arguments']}", ref=ref)]
        if kind in _OUTPUTS_WITH_PARTS:
            inner = [_block(role, part, 0) for part in self.parts({"content": message["output"]})]
            text, media = "\n".join(block.text for block in inner), sum(block.media for block in inner)
            ttl = next((block.ttl for block in inner if block.ttl), None)
            return [
                Block(role, "result", text, markable=bool(inner) and inner[-1].markable, ttl=ttl, ref=ref, media=media)
            ]
        text = compact(message if kind == "item_reference" else without(message, *_BOOKKEEPING))
        if kind == "computer_call_output":
            return [Block(role, "result", f"[{kind} {digest(text)}]", ref=ref, media=1)]
        if kind == "image_generation_call":
            return [Block(role, "media", f"[{kind} {digest(text)}]", media=1)]
        if kind == "compaction":
            return [Block(role, "compaction", text)]
        what: Kind = "call" if kind in _CALLS else "result" if role == "user" else "other"
        return [
            Block(role, what, text, ref=ref or (message.get("id", "") if kind == "local_shell_call_output" else ""))
        ]

    def tool_block(self, tool: Json) -> Block:
        name = tool.get("name") or tool.get("server_label") or tool["type"]
        return Block("tools", "deferred" if tool.get("defer_loading") else "tool", compact(tool), ref=name)

    def text(self, text: str) -> Json:
        return {"type": "input_text", "text": text}

    def message(self, role: Role, parts: Sequence[Json]) -> Json:
        return {"role": "developer" if role == "system" else role, "content": list(parts)}

    def takes_text(self, message: Json, profile: Profile) -> bool:
        return message.get("role") == "user" and _type(message) == "message"

    def without_thinking(self, message: Json) -> Json:
        return {"type": "message", "role": "assistant", "content": NO_THINKING}

    def with_results_cleared(self, message: Json, placeholder: str) -> Json:
        return message | {"output": placeholder} if _type(message) in _OUTPUTS_WITH_PARTS else message

    def with_sorted_arguments(self, message: Json) -> Json:
        return (
            message | {"arguments": sorted_json(message["arguments"])} if _type(message) == "function_call" else message
        )

    def with_markers(self, message: Json, marks: Mapping[int, str | None]) -> Json:
        if _type(message) in _OUTPUTS_WITH_PARTS:
            parts = [without(part, *MARKERS) for part in self.parts({"content": message["output"]})]
            return {**message, "output": _marked(parts, {len(parts) - 1: marks[0]})}
        return self.with_parts(message, _marked(self.parts(message), marks))

    def system_message(self, own: Json | None, *, among_messages: bool) -> Json:
        return {"role": "developer"} if among_messages else dict(_INSTRUCTIONS)

    def head_belongs_among_messages(self, profile: Profile) -> bool:
        # `instructions` is bare text, with no place for a marker, and newer models read it after the input.
        return profile.markers or not profile.caches_instructions

    def is_among_messages(self, system_message: Json) -> bool:
        return "field" not in system_message

    def _instructions(self, message: Json) -> str:
        return "\n\n".join(part["text"] for part in self.parts(message))

    def leaves_head_uncached(self, prepared: Json, profile: Profile) -> bool:
        return "instructions" in prepared and not profile.caches_instructions

    def assemble(
        self, request: Mapping[str, Any], tools: list[Json], system: list[Json], messages: list[Json], profile: Profile
    ) -> Json:
        prepared = without(request, "instructions")
        if not profile.holds_history:  # llama-server tells an assistant's item by its type
            messages = [{"type": "message"} | item if item.get("role") == "assistant" else item for item in messages]
        if instructions := [self._instructions(each) for each in system if "field" in each]:
            prepared["instructions"] = "\n\n".join(instructions)
        messages = [*(each for each in system if "field" not in each), *messages]
        if tools:
            prepared["tools"] = tools
        if profile.markers and profile.cache == "exact":
            prepared = in_explicit_mode(prepared)
        return prepared | {"input": messages} if messages else prepared

    def with_text_as_given(self, prepared: Json, request: Mapping[str, Any]) -> Json:
        text = request.get("input")
        is_same = isinstance(text, str) and prepared.get("input") == [{"role": "user", "content": text}]
        return prepared | {"input": text} if is_same else prepared

    def with_automatic_marker(self, prepared: Json) -> Json:
        return in_implicit_mode(prepared)

    def ping(self, prepared: Json, profile: Profile) -> Json | None:
        if profile.cache != "exact" or _conversation(prepared):  # a conversation would keep the ping's input
            return None
        options = {**(prepared.get("prompt_cache_options") or {}), "prewarm": True}
        bare = without(prepared, "stream", "stream_options", "background", "background_options")
        return None if given(prepared.get("prompt_cache_retention")) else bare | {"prompt_cache_options": options}

    def can_change_tools(self, request: Mapping[str, Any], change: ToolChange, profile: Profile) -> bool:
        return profile.allowed_tools and (profile.cache == "exact" or not change.added)

    def tool_messages(self, change: ToolChange) -> list[Json]:
        return [{"type": "additional_tools", "role": "developer", "tools": change.definitions()}]

    def restricted(self, prepared: Json, allowed: Sequence[Json]) -> Json:
        if (mode := choice_mode(prepared)) is None:
            return prepared
        tools = [{key: tool[key] for key in ("type", "name", "server_label") if key in tool} for tool in allowed]
        return prepared | {"tool_choice": {"type": "allowed_tools", "mode": mode, "tools": tools}}

    def usage(self, usage: Mapping[str, Any]) -> Usage | None:
        details = usage.get("input_tokens_details")
        return inclusive_usage(
            count(usage, "input_tokens"),
            count(details, "cached_tokens"),
            count(details, "cache_write_tokens"),
            count(details, "cache_write_tokens_details", "ttl_12h_tokens"),
        )

    def raw_usage(self, response: Any) -> Any:
        return field(field(response, "response") or response, "usage")

    def reply(self, response: Any) -> Reply:
        response = field(response, "response") or response  # a stream's event
        output = field(response, "output") or ()
        return replace(
            super().reply(response),
            signatures=tuple(_signature(item) for item in output if _type(item) == "reasoning"),
            compacted=any(_type(item) == "compaction" for item in output),
            words=words_of(
                part
                for item in output
                if _type(item) == "message"
                for part in self.parts({"content": field(item, "content")})
            ),
            call_ids=tuple(field(item, "call_id") or "" for item in output if _type(item) in _CALLS),
            before_thinking=((),) if output and _type(output[0]) == "reasoning" else (),
        )


def _type(item: Any) -> str:
    return str(
        field(item, "type") or ("item_reference" if field(item, "id") and not field(item, "role") else "message")
    )


def _conversation(request: Mapping[str, Any]) -> str | None:
    conversation = request.get("conversation")
    return conversation if isinstance(conversation, str) else field(conversation, "id")


def _history_mode(request: Mapping[str, Any]) -> HistoryMode:
    if conversation := _conversation(request):
        return InConversation(conversation)
    stored, previous = request.get("store") is not False, request.get("previous_response_id")
    return AfterResponse(previous, stored) if previous else Inline(stored)


def _signature(item: Any) -> str:
    return str(field(item, "signature") or field(item, "id") or field(item, "encrypted_content") or "")


def _marked(parts: list[Json], marks: Mapping[int, str | None]) -> list[Json]:
    for index, ttl in marks.items():
        parts[index] = without(parts[index], *MARKERS) | (marker(ttl) if ttl else {})
    return parts


def _block(role: Role, part: Json, index: int) -> Block:
    kind, ttl = part["type"], marker_ttl(part)
    if kind in ("input_text", "output_text", "text"):
        return Block(
            role, "text", part["text"], part=index, markable=role != "assistant" and bool(part["text"].strip()), ttl=ttl
        )
    text = compact(without(part, *MARKERS))
    if kind in _MEDIA:
        return Block(
            role, "media", f"[{kind} {digest(text)}]", part=index, markable=kind in _MEDIA[:3], ttl=ttl, media=1
        )
    return Block(role, "other", text, part=index, markable=False, ttl=ttl)
