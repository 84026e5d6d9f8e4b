"""Modelled providers: how an application writes its calls for each, and what each bills."""

import json
from bisect import bisect
from collections.abc import Sequence
from typing import NamedTuple

import anthropic
import httpx2
import openai
from openai.types.chat import ChatCompletion

from warmprompt import Usage
from warmprompt.audit.entries import LogEntry
from warmprompt.audit.requests import RequestReader, parse_entry
from warmprompt.audit.serving import Moment, Server
from warmprompt.plain import common_length
from warmprompt.profiles import profile_for

from .applications import Call, Message
from .filler import count


class Setting(NamedTuple):
    """The markers that an application places by itself, as lifetimes."""

    system: str | None = None  # on each steady block of the system prompt
    history: str | None = None  # on the last message, before a passing reminder
    explicit: bool = False  # OpenAI's automatic marker is turned off

    def __str__(self) -> str:
        parts = [f"{name} {ttl}" for name, ttl in (("system", self.system), ("history", self.history)) if ttl]
        return ", ".join([*parts, "explicit"] if self.explicit else parts) or "no markers"


class Provider:
    """One cache, which starts empty, and the bill so far in base tokens."""

    api: str
    route = "direct"
    settings: Sequence[Setting]

    def __init__(self, model: str) -> None:
        self.model, self.cost = model, 0.0
        self._reader, self._server = RequestReader(), Server()

    def bill(self, body: dict, now: float) -> Usage:
        usage = self._usage(body, now)
        self.cost += usage.base_tokens(profile_for(self.model, self.api, self.route))
        return usage

    def _usage(self, body: dict, now: float) -> Usage:
        entry = LogEntry(file="benchmark", line=0, request=body, api=self.api, route=self.route)
        return self._server.serve(self._reader.read(parse_entry(entry)), None, Moment(now, now)).usage(1.0)


def _text(text: str, marker: dict | None = None) -> dict:
    return {"type": "text", "text": text, **(marker or {})}


def _system(call: Call, marker: dict) -> list[dict]:
    blocks = [_text(text, marker) for text in call.steady]
    return [*blocks, _text(call.changing)] if call.changing else blocks


class Claude(Provider):
    api = "anthropic"
    settings = tuple(
        Setting(system, history)
        for system in (None, "5m", "1h")
        for history in (None, "5m", "1h")
        if (system, history) != ("5m", "1h")  # the longer lifetime must come first
    )

    def request(self, call: Call, setting: Setting) -> dict:
        messages = [self._message(message) for message in call.messages]
        messages[-1]["content"][-1] |= self._marker(setting.history)
        if call.reminder:
            messages[-1]["content"].append(_text(call.reminder))
        body = {"model": self.model, "max_tokens": 1024, "system": _system(call, self._marker(setting.system))}
        return body | {"messages": messages} | ({"tools": list(call.tools)} if call.tools else {})

    def response(self, reply: Message, usage: Usage) -> dict:
        long = usage.written_long
        counts = {
            "input_tokens": usage.uncached,
            "cache_read_input_tokens": usage.read,
            "cache_creation_input_tokens": usage.written,
            "cache_creation": {"ephemeral_1h_input_tokens": long, "ephemeral_5m_input_tokens": usage.written - long},
            "output_tokens": count(reply.text),
        }
        stop_reason = "tool_use" if reply.call_id else "end_turn"
        return {"type": "message", **self._message(reply), "stop_reason": stop_reason, "usage": counts}

    def client(self, http_client: httpx2.Client) -> anthropic.Anthropic:
        return anthropic.Anthropic(base_url="http://127.0.0.1:1", api_key="none", http_client=http_client)

    def send(self, client: anthropic.Anthropic, body: dict) -> None:
        client.messages.create(**body)

    def _marker(self, ttl: str | None) -> dict:
        return {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}

    def _message(self, message: Message) -> dict:
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
            return {"role": "user", "content": [result]}
        content = [_text(message.text)]
        if message.call_id:
            content.append({"type": "tool_use", "id": message.call_id, "name": "tool_0", "input": {}})
        return {"role": message.role, "content": content}


class Gpt(Provider):
    api = "openai-chat"
    settings = tuple(
        Setting(system, history, explicit)
        for explicit in (False, True)
        for system in (None, "30m")
        for history in (None, "30m")
    )

    def request(self, call: Call, setting: Setting) -> dict:
        messages = [self._message(message) for message in call.messages]
        inputs = [message for message in messages if message["role"] != "assistant"]
        for message in inputs:
            message["content"] = [_text(message["content"])]
        for message in inputs[-2:]:  # an entry is found only at a marker, so the previous call's is sent again
            message["content"][-1] |= self._marker(setting.history)
        if call.reminder:
            messages[-1]["content"].append(_text(call.reminder))
        system = {"role": "system", "content": _system(call, self._marker(setting.system))}
        body = {"model": self.model, "messages": [system, *messages]}
        if call.tools:
            body["tools"] = [self._tool(**tool) for tool in call.tools]
        return body | ({"prompt_cache_options": {"mode": "explicit"}} if setting.explicit else {})

    def response(self, reply: Message, usage: Usage) -> dict:
        details = {"cached_tokens": usage.read, "cache_write_tokens": usage.written}
        counts = {
            "prompt_tokens": usage.total,
            "prompt_tokens_details": details,
            "completion_tokens": count(reply.text),
        }
        choice = {"index": 0, "finish_reason": "tool_calls" if reply.call_id else "stop"}
        return {"choices": [choice | {"message": self._message(reply)}], "usage": counts}

    def client(self, http_client: httpx2.Client) -> openai.OpenAI:
        return openai.OpenAI(base_url="http://127.0.0.1:1/v1", api_key="none", http_client=http_client)

    def send(self, client: openai.OpenAI, body: dict) -> None:
        # `create` would spend most of the benchmark's time in checking the body's types.
        client.post("/chat/completions", body=body, cast_to=ChatCompletion)

    def _marker(self, ttl: str | None) -> dict:
        return {"prompt_cache_breakpoint": {"mode": "explicit"}} if ttl else {}

    def _tool(self, name: str, description: str, input_schema: dict) -> dict:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": input_schema}}

    def _message(self, message: Message) -> dict:
        plain = {"role": message.role, "content": message.text}
        if message.role == "tool":
            return plain | {"tool_call_id": message.call_id}
        call = {"id": message.call_id, "type": "function", "function": {"name": "tool_0", "arguments": "{}"}}
        return plain | {"tool_calls": [call]} if message.call_id else plain


class PrefixCache(Gpt):
    """It takes no markers, forgets nothing, and reads the longest beginning that any earlier request had."""

    route = "gateway"
    settings = (Setting(),)

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._seen: list[str] = []  # sorted, so that a text's best match is one of its neighbours

    def _usage(self, body: dict, now: float) -> Usage:
        text = json.dumps(body.get("tools", [])) + "".join(map(_rendered, body["messages"]))
        at = bisect(self._seen, text)
        neighbours = self._seen[max(0, at - 1) : at + 1]
        shared = text[: max((common_length(text, other) for other in neighbours), default=0)]
        self._seen.insert(at, text)
        return Usage(read=count(shared), written=0, uncached=count(text) - count(shared), written_long=0)


def _rendered(message: dict) -> str:
    content = message["content"]
    text = content if isinstance(content, str) else "\n\n".join(part["text"] for part in content)
    return f"<{message['role']}>{text}{message.get('tool_calls', '')}<end>"


#: By the name in the table: the kind of model, its provider and its id.
MODELS: dict[str, tuple[str, type[Claude | Gpt], str]] = {
    "Sonnet 4.6": ("Claude", Claude, "claude-sonnet-4-6"),
    "Opus 5.5": ("Claude", Claude, "claude-opus-5-5"),
    "GPT-5.6": ("GPT", Gpt, "gpt-5.6"),
    "Prefix cache": ("A plain prefix cache", PrefixCache, "open-model"),
}
