"""Amazon Bedrock Converse, as boto3's keyword arguments.

A `cachePoint` is a list element of its own. It is read as the marker of the element before it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from ..cache.blocks import Block, Kind, Role
from ..cache.rows import Settings
from ..errors import RequestError
from ..plain import Json, compact, digest
from ..profiles import Profile
from ..usage import Usage
from .anthropic import NO_THINKING, has_inline_tools
from .base import (
    Parts,
    Reply,
    ToolChange,
    Wire,
    count,
    field,
    listed,
    model_of,
    settings_block,
    sorted_keys,
    without,
    words_of,
)

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_MEDIA = ("image", "document", "video", "audio")
_POINT = "cachePoint"
_THINKING = ("thinking", "reasoning_config", "reasoningConfig")  # Claude takes the first two, Nova the last
_UNMARKABLE = {"guardContent", "toolAddition", "toolRemoval"}
_TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"


class Bedrock(Wire):
    user_may_follow_system = False

    def parse(self, request: Mapping[str, Any]) -> Parts:
        model, tools = model_of(request, "modelId"), list[Any]()
        for tool in listed(request.get("toolConfig") or {}, "tools"):
            if _POINT not in tool:
                tools.append(tool)
            elif tools:
                tools[-1] = {**tools[-1], **tool}  # so that it travels with its tool; `assemble` parts them again
        system = listed(request, "system")
        return Parts(
            model=model,
            tools=tools,
            system=system,
            messages=listed(request, "messages", required=True),
            system_messages=[self.message("system", system)] if system else [],
        )

    def settings(self, request: Mapping[str, Any], model: str) -> Settings:
        extra = request.get("additionalModelRequestFields")
        options = {key: field(extra, key) for key in (*_THINKING, "output_config")}
        options |= {
            "toolChoice": field(request, "toolConfig", "toolChoice"),
            "outputConfig": request.get("outputConfig"),
        }
        settings = super().settings(request, model)
        if "nova" in model:  # where a change of toolChoice loses the system prompt too
            return settings._replace(before_system=settings_block(options))
        return settings._replace(before_messages=settings_block(options))

    def role(self, message: Json) -> Role:
        if message.get("role") not in _ROLES:
            raise RequestError(f"its role is {message.get('role')!r}; use user or assistant")
        return _ROLES[message["role"]]

    def blocks(self, message: Json) -> list[Block]:
        role, content, blocks = self.role(message), message["content"], list[Block]()
        if isinstance(content, str):
            raise RequestError("its content is text; Converse takes a list, such as [{'text': ...}]")
        for index, part in enumerate(content):
            if _POINT not in part:
                blocks.append(_block(role, part, index))
                blocks[-1].markable |= _pads_document(content, index)
            elif blocks:
                blocks[-1].ttl = _ttl(part)
            else:  # nothing precedes it here, so it is moved back, unless that would empty the message
                blocks.append(Block(role, "other", "", part=index, markable=len(content) == 1, ttl=_ttl(part)))
        return blocks

    def tool_block(self, tool: Json) -> Block:
        name = (tool.get("systemTool") or tool["toolSpec"])["name"]
        return Block("tools", "tool", compact(without(tool, _POINT)), markable=True, ttl=_ttl(tool), ref=name)

    def marker_of(self, part: Json) -> str | None:
        return _ttl(part)

    def is_marker(self, part: Json) -> bool:
        return _POINT in part

    def repaired(self, message: Json) -> tuple[Json, str | None]:
        content = message["content"]
        if isinstance(content, str) or len(content) < 2:
            return message, None
        if any("reasoningContent" in part for part in content[1:]):  # it is bound to the blocks before it
            return message, None
        groups = _with_their_points(content)
        kept = [part for at, part in enumerate(content) if part.get("text", ".").strip() or _pads_document(content, at)]
        if len(kept) < len(content) and any(_POINT not in part for part in kept):
            groups, fault = _with_their_points(kept), "has an empty text block"
        else:
            fault = "has content before its tool results"
        if message["role"] == "user":
            groups.sort(key=lambda group: "toolResult" not in group[0])
        ordered = [part for group in groups for part in group]
        return (message, None) if ordered == content else (self.with_parts(message, ordered), fault)

    def violations(self, messages: Sequence[Json], profile: Profile) -> Iterator[str]:
        for before, message in pairwise(messages):
            if before["role"] == message["role"] != "system":
                yield f"two {message['role']} messages follow each other, but roles must alternate; join them"

    def text(self, text: str) -> Json:
        return {"text": text}

    def without_thinking(self, message: Json) -> Json:
        parts = [part for part in message["content"] if "reasoningContent" not in part]
        has_content = any(_POINT not in part for part in parts)
        return self.with_parts(message, parts if has_content else [self.text(NO_THINKING), *parts])

    def with_results_cleared(self, message: Json, placeholder: str) -> Json:
        return self._with_each(message, "toolResult", lambda result: {"content": [self.text(placeholder)]})

    def with_sorted_arguments(self, message: Json) -> Json:
        return self._with_each(message, "toolUse", lambda call: {"input": sorted_keys(call["input"])})

    def _with_each(self, message: Json, key: str, changes: Callable[[Json], Json]) -> Json:
        parts = [part | {key: part[key] | changes(part[key])} if key in part else part for part in message["content"]]
        return self.with_parts(message, parts)

    def with_markers(self, message: Json, marks: Mapping[int, str | None]) -> Json:
        parts, index = list[Json](), 0
        for group in _with_their_points(message["content"]):
            if index not in marks:
                parts += group[:2]
            else:
                parts += [part for part in group if _POINT not in part]
                parts += [_point(ttl)] if (ttl := marks[index]) else []
            index += len(group)
        return self.with_parts(message, parts)

    def tool_with_marker(self, tool: Json, ttl: str | None) -> Json:
        return without(tool, _POINT) | (_point(ttl) if ttl else {})

    def assemble(
        self, request: Mapping[str, Any], tools: list[Json], system: list[Json], messages: list[Json], profile: Profile
    ) -> Json:
        prepared = without(request, "system") | {"messages": messages}
        if tools:
            apart = [[without(tool, _POINT), {_POINT: tool[_POINT]}] if _POINT in tool else [tool] for tool in tools]
            prepared["toolConfig"] = {**request["toolConfig"], "tools": [each for pair in apart for each in pair]}
        if system:
            prepared["system"] = self.system_parts(system)
        if has_inline_tools(profile):
            extra = request.get("additionalModelRequestFields") or {}
            betas = list(dict.fromkeys([*extra.get("anthropic_beta", ()), _TOOL_CHANGES_BETA]))
            prepared["additionalModelRequestFields"] = {**extra, "anthropic_beta": betas}
        return prepared

    def ping(self, prepared: Json, profile: Profile) -> Json | None:
        # A thinking budget forbids a tiny limit, and a changed one loses the cache.
        if any(field(prepared, "additionalModelRequestFields", key, "type") == "enabled" for key in _THINKING):
            return None
        return prepared | {"inferenceConfig": {**(prepared.get("inferenceConfig") or {}), "maxTokens": 1}}

    def can_change_tools(self, request: Mapping[str, Any], change: ToolChange, profile: Profile) -> bool:
        return has_inline_tools(profile) and not change.added  # Converse can only name a declared tool

    def tool_messages(self, change: ToolChange) -> list[Json]:
        names = {"toolRemoval": change.removed, "toolAddition": change.restored}
        return [self.message("system", [{key: {"tool": {"name": name}}} for key in names for name in names[key]])]

    def usage(self, usage: Mapping[str, Any]) -> Usage | None:
        details = usage.get("cacheDetails")
        long = sum(count(each, "inputTokens") or 0 for each in details if each.get("ttl") == "1h") if details else None
        read, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
        found = Usage(read, written, count(usage, "inputTokens"), long)
        return None if found == Usage() else found

    def raw_usage(self, response: Any) -> Any:
        return field(field(response, "metadata") or response, "usage")  # a stream's last event, or a response

    def reply(self, response: Any) -> Reply:
        content = field(response, "output", "message", "content") or ()
        signatures = tuple(_signature(part["reasoningContent"]) for part in content if "reasoningContent" in part)
        return Reply(
            usage=super().reply(response).usage,
            id=field(response, "ResponseMetadata", "RequestId"),
            signatures=signatures,
            words=words_of(content),
            call_ids=tuple(field(part, "toolUse", "toolUseId") or "" for part in content if "toolUse" in part),
            before_thinking=((),) if content and "reasoningContent" in content[0] else (),
        )


def _point(ttl: str) -> Json:
    return {_POINT: {"type": "default"} | ({} if ttl == "5m" else {"ttl": ttl})}


def _ttl(part: Json) -> str | None:
    return (part[_POINT].get("ttl") or "5m") if _POINT in part else None


def _pads_document(parts: Sequence[Json], index: int) -> bool:
    """White space after a document is accepted, and gives a cachePoint a legal place there."""
    return index > 0 and "document" in parts[index - 1] and bool(parts[index].get("text"))


def _with_their_points(parts: Sequence[Json]) -> list[list[Json]]:
    groups: list[list[Json]] = []
    for part in parts:
        if _POINT in part and groups:
            groups[-1].append(part)
        else:
            groups.append([part])
    return groups


def _signature(reasoning: Json) -> str:
    redacted = reasoning.get("redactedContent")
    return compact(redacted) if redacted else field(reasoning, "reasoningText", "signature") or ""


def _block(role: Role, part: Json, index: int) -> Block:
    if "text" in part:
        return Block(role, "text", part["text"], part=index, markable=bool(part["text"].strip()))
    if call := part.get("toolUse"):
        kind: Kind = "other" if call.get("type") == "server_tool_use" else "call"
        text = f"{call['name']} {compact(call['input'])}"
        return Block(role, kind, text, part=index, markable=True, ref=call["toolUseId"])
    if result := part.get("toolResult"):
        inner = [_block(role, each, 0) for each in result["content"]]
        text = "\n".join(block.text for block in inner)
        if result.get("status") == "error":
            text = f"error: {text}"
        markable = not inner or inner[-1].kind != "media" or inner[-1].markable
        return Block(
            role,
            "result",
            text,
            part=index,
            markable=markable,
            ref=result["toolUseId"],
            media=sum(b.media for b in inner),
        )
    if reasoning := part.get("reasoningContent"):
        return Block(
            role, "thinking", field(reasoning, "reasoningText", "text") or "", part=index, ref=_signature(reasoning)
        )
    if medium := next((key for key in _MEDIA if key in part), None):
        # A point right after a video, or any document but a PDF, can be refused.
        markable = medium in ("image", "audio") or part[medium].get("format") == "pdf"
        return Block(role, "media", f"[{medium} {digest(compact(part))}]", part=index, markable=markable, media=1)
    return Block(role, "other", compact(part.get("json", part)), part=index, markable=_UNMARKABLE.isdisjoint(part))
