"""Plain chats through `wrap` on each API's official client, and the text that arrives at the provider."""

import json
from itertools import count
from typing import NamedTuple

import httpx2
import openai
import pytest
from clients.clouds import Bedrock, Gemini
from clients.provider import Provider
from support import GPT, OPUS, SONNET, prose

from warmprompt import in_conversation, wrap


class Target(NamedTuple):
    api: str
    model: str
    route: str = "direct"


TARGETS = {
    "sonnet": Target("anthropic", SONNET),
    "opus": Target("anthropic", OPUS),
    "chat": Target("openai-chat", GPT),
    "llama": Target("openai-chat", "llama-4", "self-hosted"),
    "responses": Target("openai-responses", GPT),
    "bedrock": Target("bedrock", "us.anthropic.claude-sonnet-4-6"),
    "gemini": Target("gemini", "gemini-3.5-flash"),
}
on_each_target = pytest.mark.parametrize("target", TARGETS)
#: Long enough to be worth caching on every model.
WORKSHOP = "You help the customers of a bicycle workshop.\n\n# Rules\n" + prose(1500, 1)
_ROLES = {"developer": "system", "model": "assistant"}


class Sent:
    """A request that has arrived. `texts` has the role and the text of each block, in reading order."""

    def __init__(self, body):
        self.body = body
        head = body.get("system") or body.get("instructions") or body.get("systemInstruction", {}).get("parts")
        self.texts = [("system", text) for text in _texts(head)]
        for message in body.get("messages") or body.get("input") or body.get("contents"):
            role = _ROLES.get(message["role"], message["role"])
            self.texts += [(role, text) for text in _texts(message.get("content") or message.get("parts"))]

    def said(self, *roles):
        return "\n".join(text for role, text in self.texts if not roles or role in roles)

    @property
    def head(self):
        """The system text before the first turn."""
        first_turn = next(index for index, (role, _) in enumerate(self.texts) if role != "system")
        return "\n".join(text for _, text in self.texts[:first_turn])


def _texts(content):
    return [content] if isinstance(content, str) else [part["text"] for part in content or () if "text" in part]


class Service:
    """One wrapped client for all users. The provider numbers its replies, unless it is given a fixed `reply`."""

    def __init__(self, target, **options):
        self.target, self.bodies, self.reply = TARGETS.get(target, target), [], None
        self._numbers, self._gemini_parts = count(1), []
        self.client = wrap(self._bare_client(), route=self.target.route, **options)

    def chat(self, name="chat", history=()):
        return Chat(self, name, list(history))

    def send(self, name, system, history, model=None):
        """Send (role, text) pairs under a system prompt, and return what arrived and the reply."""
        self._answer = self.reply or f"Reply number {next(self._numbers)}."
        with in_conversation(name):
            self._call(system, history, model or self.target.model)
        return Sent(self.bodies[-1]), self._answer

    def _call(self, system, history, model):
        api, messages = self.target.api, [{"role": role, "content": text} for role, text in history]
        if api == "anthropic":
            self.client.messages.create(model=model, max_tokens=64, system=system, messages=messages)
        elif api == "openai-chat":
            self.client.chat.completions.create(
                model=model, messages=[{"role": "system", "content": system}, *messages]
            )
        elif api == "openai-responses":
            self.client.responses.create(model=model, instructions=system, input=messages, store=False)
        elif api == "bedrock":
            messages = [{"role": role, "content": [{"text": text}]} for role, text in history]
            self.client.converse(modelId=model, system=[{"text": system}], messages=messages)
        else:
            turns = [{"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in history]
            self._gemini_parts.append({"text": self._answer})
            self.client.models.generate_content(model=model, contents=turns, config={"system_instruction": system})

    def _bare_client(self):
        if self.target.api == "bedrock":
            provider = Bedrock()
            provider.bodies, provider.response = self.bodies, self._converse_response
            return provider.client()
        if self.target.api == "gemini":
            provider = Gemini()
            provider.bodies, provider.parts = self.bodies, self._gemini_parts
            return provider.client()
        provider = Provider()
        provider.answer = self._http_response
        return provider.client() if self.target.api == "anthropic" else provider.client(openai.OpenAI)

    def _converse_response(self):
        return {"output": {"message": {"role": "assistant", "content": [{"text": self._answer}]}}}

    def _http_response(self, request):
        self.bodies.append(json.loads(request.content))
        message = {"type": "message", "role": "assistant"}
        replies = {
            "anthropic": message | {"content": [{"type": "text", "text": self._answer}]},
            "openai-chat": {"choices": [{"message": {"role": "assistant", "content": self._answer}}]},
            "openai-responses": {"output": [message | {"content": [{"type": "output_text", "text": self._answer}]}]},
        }
        return httpx2.Response(200, json={"id": f"reply-{len(self.bodies)}", **replies[self.target.api]})


class Chat:
    """One user's history."""

    def __init__(self, service, name, history):
        self.service, self.name, self.history = service, name, history

    def ask(self, system, words=None, model=None):
        """Take one turn, and return what arrived at the provider."""
        self.history.append(("user", words or f"Question {len(self.history)} in {self.name}."))
        sent, reply = self.service.send(self.name, system, self.history, model)
        self.history.append(("assistant", reply))
        return sent
