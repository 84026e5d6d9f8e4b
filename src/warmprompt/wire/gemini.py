"""Gemini: the keyword arguments of google-genai's `generate_content`, or the REST body with "model" added.

The SDK and the API both take a field's name in camel case or in snake case, so both are read.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from itertools import groupby
from typing import Any

from ..cache.blocks import Block, Role
from ..cache.rows import Settings
from ..errors import RequestError
from ..plain import Json, compact, digest
from ..profiles import Profile
from ..usage import Usage
from .base import (
    Parts,
    Reply,
    Wire,
    count,
    field,
    inclusive_usage,
    model_of,
    settings_block,
    sorted_keys,
    without,
    words_of,
)
from .copying import Copier

_ROLES: dict[str | None, Role] = {
    None: "user",
    "": "user",
    "user": "user",
    "function": "user",
    "tool": "user",
    "model": "assistant",
    "system": "system",
}
_REST_ONLY = ("systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings", "cachedContent")
#: The key of a stand-in for a Python function or an MCP session, which the SDK itself declares and calls.
_LIVE = "python"


class Gemini(Wire):
    content_key = "parts"

    def parse(self, request: Mapping[str, Any]) -> Parts:
        if request.get("contents") is None:
            raise RequestError("The request has no 'contents'. Is it meant for another api?")
        options = _options(request)
        instruction = _get(options, "systemInstruction")
        system = [part for each in self._contents(instruction or []) for part in _several(field(each, "parts"))]
        return Parts(
            model=model_of(request),
            tools=self._tools(options),
            system=system,
            messages=self._contents(request["contents"]),
            system_messages=[self.message("system", system)] if system else [],
        )

    def _tools(self, options: Mapping[str, Any]) -> list[Json]:
        return [each for name, tool in _named_tools(options) for each in self._declarations(name, tool)]

    def _contents(self, contents: Any) -> list[Any]:
        """Loose parts become contents, as the SDK would group them."""
        found: list[Any] = []
        for loose, items in groupby(_several(contents), _is_part):
            if not loose:
                found += [self.message("user", [*map(self._part, it)]) if isinstance(it, list) else it for it in items]
                continue
            for is_call, parts in groupby(map(self._part, items), lambda part: bool(_get(part, "functionCall"))):
                found.append(self.message("assistant" if is_call else "user", list(parts)))
        return found

    def _part(self, part: Any) -> Any:
        if isinstance(part, str):
            return self.text(part)
        if isinstance(part, Mapping):
            return {"file_data": part} if _get(part, "fileUri") else part
        if hasattr(part, "function_call"):
            return part
        if not (hasattr(part, "uri") or hasattr(part, "getpixel")):
            raise RequestError(f"Gemini takes text, parts, files and images as contents, not {type(part).__name__}.")
        return import_module("google.genai.types").Part(part)  # an uploaded file, or a PIL image

    def _declarations(self, live_name: str | None, tool: Any) -> list[Json]:
        """One tool for each function, so that each has a name and a place in the order."""
        if live_name:
            about = f"{inspect.signature(tool)} {inspect.getdoc(tool) or ''}" if inspect.isroutine(tool) else ""
            return [{_LIVE: live_name, "about": re.sub(r" at 0x\w+", "", about)}]
        tool = self.mapping(tool)
        rest = {key: value for key, value in _except(tool, "functionDeclarations").items() if value is not None}
        functions = _several(_get(tool, "functionDeclarations"))
        declared = [{"functionDeclarations": [function]} for function in functions]
        return [*declared, rest] if rest else declared

    def settings(self, request: Mapping[str, Any], model: str) -> Settings:
        cached = settings_block({"cachedContent": _get(_options(request), "cachedContent")})
        return super().settings(request, model)._replace(before_tools=cached)

    def role(self, message: Json) -> Role:
        if message.get("role") not in _ROLES:
            raise RequestError(f"its role is {message['role']!r}; use user or model")
        return _ROLES[message.get("role")]

    def blocks(self, message: Json) -> list[Block]:
        role = self.role(message)
        if "content" in message:
            raise RequestError("it has 'content' and no 'parts', as in another api")
        return [_block(role, part, index) for index, part in enumerate(self.parts(message))]

    def tool_block(self, tool: Json) -> Block:
        functions = _get(tool, "functionDeclarations")
        name = functions[0]["name"] if functions else tool.get(_LIVE) or next(iter(tool))
        return Block("tools", "tool", compact(tool), ref=name)

    def dump(self, model: Any) -> Any:
        return model.model_dump(exclude_none=True, warnings=False)  # bytes stay bytes, which the SDK encodes

    def text(self, text: str) -> Json:
        return {"text": text}

    def message(self, role: Role, parts: Sequence[Json]) -> Json:
        return {"role": "model" if role == "assistant" else role, "parts": list(parts)}

    def parts(self, message: Json) -> list[Json]:
        return _several(message.get("parts"))

    def takes_text(self, message: Json, profile: Profile) -> bool:
        # A turn that answers function calls may hold nothing else.
        return self.role(message) == "user" and not any(_get(part, "functionResponse") for part in self.parts(message))

    def with_results_cleared(self, message: Json, placeholder: str) -> Json:
        return self._with_each(
            message, "functionResponse", lambda result: without(result, "parts") | {"response": {"output": placeholder}}
        )

    def with_sorted_arguments(self, message: Json) -> Json:
        return self._with_each(message, "functionCall", sorted_keys)

    def _with_each(self, message: Json, name: str, changed: Callable[[Json], Json]) -> Json:
        keys = (name, _snake(name))
        parts = [
            {key: changed(value) if key in keys and value else value for key, value in part.items()}
            for part in self.parts(message)
        ]
        return self.with_parts(message, parts)

    def with_markers(self, message: Json, marks: Mapping[int, str | None]) -> Json:
        return message

    def assemble(
        self, request: Mapping[str, Any], tools: list[Json], system: list[Json], messages: list[Json], profile: Profile
    ) -> Json:
        is_rest, own, copier = _is_rest(request), self.parse(request), Copier(self)
        options, parts = dict(_options(request)), self.system_parts(system)
        if parts != copier.copy(own.system):  # else it keeps the form that the caller gave it
            options = _except(options, "systemInstruction")
            if parts and _get(options, "cachedContent"):  # an explicit cache forbids a system instruction beside it
                messages = [self.message("user", parts), *messages]
            elif parts:
                options["systemInstruction" if is_rest else "system_instruction"] = {"parts": parts}
        if compact(tools) != compact(copier.copy(own.tools)):
            live = dict(_named_tools(options))
            functions = [function for tool in tools for function in tool.get("functionDeclarations", ())]
            key = "functionDeclarations" if is_rest else "function_declarations"
            others = [tool for tool in tools if "functionDeclarations" not in tool]
            options["tools"] = [{key: functions}] if functions else []
            options["tools"] += [live[tool[_LIVE]] if _LIVE in tool else tool for tool in others]
        has_config = options or request.get("config")
        prepared = options if is_rest else dict(request) | ({"config": options} if has_config else {})
        return prepared | {"contents": messages}

    def with_text_as_given(self, prepared: Json, request: Mapping[str, Any]) -> Json:
        text = request["contents"]
        is_same = isinstance(text, str) and prepared["contents"] == self._contents(text)
        return prepared | {"contents": text} if is_same else prepared

    def usage(self, usage: Mapping[str, Any]) -> Usage | None:
        counts = {_camel(key): value for key, value in usage.items()}
        if "totalInputTokens" in counts:  # the Interactions API
            return inclusive_usage(count(counts, "totalInputTokens"), count(counts, "totalCachedTokens"), None, None)
        return inclusive_usage(count(counts, "promptTokenCount"), count(counts, "cachedContentTokenCount"), None, None)

    def raw_usage(self, response: Any) -> Any:
        return _get(response, "usageMetadata") or field(response, "usage")

    def reply(self, response: Any) -> Reply:
        reply = Reply(super().reply(response).usage, _get(response, "responseId"))
        candidates = list(field(response, "candidates") or ())
        # A chunk of a stream looks like a whole response, so only an adapter can say that the text is all there.
        if not field(response, "is_whole") or len(candidates) != 1:
            return reply
        parts = [part for part in field(candidates[0], "content", "parts") or () if not part.get("thought")]
        calls = (call["name"] for part in parts if (call := _get(part, "functionCall")))
        return replace(reply, words=words_of(parts), call_ids=tuple(calls))


@lru_cache(maxsize=256)
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _camel(name: str) -> str:
    return re.sub("_([a-z])", lambda letter: letter[1].upper(), name)


def _get(holder: Any, name: str) -> Any:
    value = field(holder, name)
    return field(holder, _snake(name)) if value is None else value


def _except(holder: Mapping[str, Any], name: str) -> Json:
    return without(holder, name, _snake(name))


def _several(value: Any) -> list[Any]:
    """Wherever Gemini takes a list, it takes a single item too."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _is_rest(request: Mapping[str, Any]) -> bool:
    return "config" not in request and any(_get(request, name) is not None for name in _REST_ONLY)


def _options(request: Mapping[str, Any]) -> Mapping[str, Any]:
    """What holds the system instruction and the tools. Its values stay as they are: a schema may be a class."""
    config = request if _is_rest(request) else request.get("config") or {}
    if not (isinstance(config, Mapping) or hasattr(config, "model_dump")):
        raise RequestError(f"The request's 'config' must be a dict or the SDK's object, not {type(config).__name__}.")
    return config if isinstance(config, Mapping) else {key: value for key, value in config if value is not None}


def _named_tools(options: Mapping[str, Any]) -> Iterator[tuple[str | None, Any]]:
    """Each tool, with a name of its own if it is no data."""
    taken: list[str] = []
    for tool in _several(options.get("tools")):
        if isinstance(tool, Mapping) or hasattr(tool, "function_declarations"):
            yield None, tool
        else:
            taken.append(name := getattr(tool, "__name__", None) or getattr(tool, "name", type(tool).__name__))
            yield name + "+" * (taken.count(name) - 1), tool


def _is_part(item: Any) -> bool:
    if isinstance(item, Mapping):
        return bool(item) and "parts" not in item and "role" not in item
    return not isinstance(item, list) and not hasattr(item, "parts")


def _block(role: Role, part: Json, index: int) -> Block:
    if part.get("thought"):
        return Block(role, "thinking", part.get("text") or "", part=index, ref=compact(_get(part, "thoughtSignature")))
    if part.get("text") is not None:
        return Block(role, "text", part["text"], part=index)
    # Ids are optional, so a result is matched to its call by name.
    if call := _get(part, "functionCall"):
        return Block(role, "call", f"{call['name']} {compact(call.get('args') or {})}", part=index, ref=call["name"])
    if result := _get(part, "functionResponse"):
        media = _several(result.get("parts"))
        text = compact(result.get("response")) + "".join(f" [media {digest(compact(each))}]" for each in media)
        return Block(role, "result", text, part=index, ref=result["name"], media=len(media))
    text = compact({_camel(key): value for key, value in part.items() if value is not None})
    if _get(part, "inlineData") or _get(part, "fileData"):
        return Block(role, "media", f"[media {digest(text)}]", part=index, media=1)
    return Block(role, "other", text, part=index)
