"""The hook for boto3's `bedrock-runtime` client. It works on the arguments of Converse, before they are signed."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from ...plain import Json
from ...sync import run_now
from ...wire.base import field
from ...wire.endpoints import Endpoint
from ..adapters.binding import Binding, Caller
from ..adapters.exchange import Exchange, Refusal, handled
from ..adapters.identity import source_of
from ..call import Call
from .hook import Hook

#: Every operation of a botocore client passes this method, with its name and its arguments.
ENTRY = "_make_api_call"
OPERATIONS = ("Converse", "ConverseStream")
Send = Callable[[str, Json], Any]


def is_bedrock(client: Any) -> bool:
    """Say whether this is a sync client of `bedrock-runtime`."""
    entry = getattr(type(client), ENTRY, None)
    if entry is None or inspect.iscoroutinefunction(entry):
        return False
    return bool(client.meta.service_model.service_name == "bedrock-runtime")


def caller_of(client: Any) -> Caller:
    """Describe a client. Credentials that refresh themselves, as those of STS do, count as one."""
    url = client.meta.endpoint_url
    credentials = [field(client, "_request_signer", name) for name in ("_credentials", "_auth_token")]
    if not any(credentials):  # a handler of its events adds them, as Strands does with an API key
        credentials = [client.meta.events]
    return Caller("bedrock", urlsplit(url).hostname or "", False, (url, source_of(credentials)))


class BedrockHook(Hook):
    """Makes a copy of a client that shares its connections and its event handlers."""

    def __init__(self, client: Any, binding: Binding | None) -> None:
        self.binding, self.client = binding, object.__new__(type(client))  # `copy.copy` would recurse in __getattr__
        vars(self.client).update(vars(client) | {ENTRY: self._call})
        self.attach(self.client)

    def caller(self) -> Caller:
        return caller_of(self.client)

    def rebound(self, binding: Binding | None, /) -> Any:
        return BedrockHook(self.client, binding).client

    def _call(self, operation: str, arguments: Json) -> Any:
        send = partial(getattr(type(self.client), ENTRY), self.client)
        if self.binding and operation in OPERATIONS:
            return run_now(converse(self.binding, self.caller(), send, operation, arguments))
        with handled():
            return send(operation, arguments)


async def converse(binding: Binding, caller: Caller, send: Send, operation: str, arguments: Json) -> Any:
    """Lay a call out, send it and record its response. Converse has its betas in the body, so no header is set."""

    async def send_attempt(attempt: Exchange) -> Any:
        return send(operation, attempt.body)

    async def ping(request: Json) -> Any:
        with handled():
            return send("Converse", request)

    sessions = binding.sessions(caller)
    exchange = await Exchange.begin(sessions, binding.name(), Endpoint("bedrock"), arguments, host=caller.host)
    exchange, response = await exchange.sent_by(send_attempt, _refusal_in)
    exchange.call.accepted()
    exchange.call.send_ping = ping
    if "stream" in response:
        response["stream"] = _TappedStream(response["stream"], exchange.call, response.get("ResponseMetadata"))
    else:
        await exchange.call.finish(response)
    return response


def _refusal_in(error: Any) -> Refusal | None:
    status = field(error, "response", "ResponseMetadata", "HTTPStatusCode")
    if not isinstance(status, int):
        return None
    return Refusal(status, json.dumps({"message": field(error, "response", "Error", "Message")}).encode())


class _TappedStream:
    """Stands in for botocore's `EventStream`, and finishes a call just before the last event."""

    def __init__(self, events: Any, call: Call, request_metadata: Json | None) -> None:
        self._events, self._call = events, call
        self._response: Json = {"ResponseMetadata": request_metadata}
        self._blocks: dict[int, _Block] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._events, name)

    def __iter__(self) -> Iterator[Json]:
        try:
            for event in self._events:
                self._note(event)
                if "metadata" in event:
                    self._finish()
                yield event
        except GeneratorExit:
            if "stopReason" in self._response:  # else the caller may go on in another loop
                self._finish()
            raise
        except BaseException:
            self._finish()
            raise
        self._finish()

    def close(self) -> None:
        self._events.close()
        self._finish()

    def _note(self, event: Json) -> None:
        if piece := event.get("contentBlockStart") or event.get("contentBlockDelta"):
            block = self._blocks.setdefault(piece.get("contentBlockIndex", 0), _Block())
            block.add(piece.get("start") or piece.get("delta") or {})
        self._response |= event.get("messageStop") or event.get("metadata") or {}

    def _finish(self) -> None:
        content = [part for _, block in sorted(self._blocks.items()) if (part := block.part())]
        response = self._response | {"output": {"message": {"role": "assistant", "content": content}}}
        run_now(self._call.finish(response if content or "usage" in response else None))


class _Block:
    """One part of a reply, from the pieces in which it is streamed."""

    def __init__(self) -> None:
        self._text: list[str] = []  #: Its words, its thinking, or a tool's input.
        self._tool: Json = {}
        self._reasoning: Json = {}

    def add(self, piece: Json) -> None:
        self._tool |= piece.get("toolUse") or {}
        self._reasoning |= piece.get("reasoningContent") or {}
        text = piece.get("text") or field(piece, "reasoningContent", "text") or field(piece, "toolUse", "input")
        self._text.append(text or "")

    def part(self) -> Json | None:
        text = "".join(self._text)
        if "redactedContent" in self._reasoning:
            return {"reasoningContent": self._reasoning}
        if self._reasoning:
            return {"reasoningContent": {"reasoningText": self._reasoning | {"text": text}}}
        if not self._tool:
            return {"text": text} if text else None
        try:
            return {"toolUse": self._tool | {"input": json.loads(text)}}
        except ValueError:  # it takes no arguments, or was cut off
            return {"toolUse": self._tool | {"input": {}}}
