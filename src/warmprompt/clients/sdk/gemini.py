"""The hook for google-genai's client. It works on the REST body, so chats and automatic function calls pass it too."""

from __future__ import annotations

import contextlib
import copy
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar
from urllib.parse import urlsplit

from ...plain import Json
from ...sync import run_now
from ...wire.base import field
from ...wire.endpoints import endpoint_of
from ..adapters.binding import Binding, Caller
from ..adapters.exchange import Exchange, Refusal, handled
from ..adapters.http_calls import model_call_of
from ..adapters.identity import credentials_in, source_of
from ..call import Call
from .hook import Hook

T = TypeVar("T")


def is_gemini(client: Any) -> bool:
    """Say whether this is a `genai.Client`, or the `aio` of one."""
    return any(kind.__module__ == "google.genai.client" for kind in type(client).__mro__) and hasattr(client, "models")


class GeminiHook(Hook):
    """Makes a copy of a client whose `models` reach the connection through this hook."""

    def __init__(self, original: Any, binding: Binding | None, parent: GeminiHook | None = None) -> None:
        self.binding, self.is_async = binding, not hasattr(original, "aio")
        # Both are held, since the first client closes the connections when it is collected.
        self.original, self.parent = original, parent
        self.connection = field(original, "_api_client")
        # A client that was given no login loads the machine's on its first call, so the first answer stays.
        login = [field(self.connection, name) for name in ("_credentials", "project", "location")]
        self.login: object = parent.login if parent else source_of(login)
        self.client = copy.copy(original)
        kind: type = type(original)
        self.client.__class__ = _without_finalizer(kind)
        models = self._models(binding)
        models.generate_content_stream = self._generate_content_stream
        vars(self.client)["_models"] = models
        if not self.is_async:
            vars(self.client)["_aio"] = GeminiHook(original.aio, binding, self).client
        self.attach(self.client)

    def caller(self, call_options: Any = None) -> Caller:
        options = field(self.connection, "_http_options")
        url = field(call_options, "base_url") or options.base_url or ""
        headers = {**(options.headers or {}), **(field(call_options, "headers") or {})}
        identity = url, self.login, source_of(credentials_in(headers.items()))
        return Caller("gemini", urlsplit(url).hostname or "", self.is_async, identity)

    def rebound(self, binding: Binding | None, /) -> Any:
        return GeminiHook(self.original, binding, self.parent or self).client

    def _models(self, binding: Binding | None) -> Any:
        return type(self.original.models)(_Connection(self, binding))

    def _generate_content_stream(self, **arguments: Any) -> Any:
        """The SDK sends the request only when the stream is first read, so the id is taken here."""
        binding = self.binding and self.binding.named(self.binding.name())
        return self._models(binding).generate_content_stream(**arguments)


@cache
def _without_finalizer(kind: type) -> type:
    """A copy must not close the connections that it shares just by being collected."""
    return type(kind.__name__, (kind,), {"__del__": lambda _: None, "__module__": kind.__module__})


class _Connection:
    """Stands in for the SDK's `BaseApiClient`. The layout needs no header on this API."""

    def __init__(self, hook: GeminiHook, binding: Binding | None) -> None:
        self._hook, self._binding, self._inner = hook, binding, hook.connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def request(self, method: str, path: str, body: Json, options: Any = None) -> Any:
        async def send(body: Json) -> Any:
            return self._inner.request(method, path, body, options)

        return run_now(self._answered(path, body, options, send))

    async def async_request(self, method: str, path: str, body: Json, options: Any = None) -> Any:
        send = partial(self._inner.async_request, method, path, http_options=options)
        return await self._answered(path, body, options, send)

    def request_streamed(self, method: str, path: str, body: Json, options: Any = None) -> Iterator[Any]:
        async def send(body: Json) -> Iterator[Any]:
            chunks = self._inner.request_streamed(method, path, body, options)
            return chain(list(islice(chunks, 1)), chunks)  # a refusal is raised in place of the first chunk

        call, chunks = run_now(self._sent(path, body, options, send))
        reply = _StreamedReply(call)
        try:
            yield from map(reply.noted, chunks)
        finally:
            run_now(reply.finish())

    async def async_request_streamed(self, method: str, path: str, body: Json, options: Any = None) -> Any:
        send = partial(self._inner.async_request_streamed, method, path, http_options=options)
        call, chunks = await self._sent(path, body, options, send)
        reply = _StreamedReply(call)

        async def noted_chunks() -> AsyncIterator[Any]:
            try:
                async for chunk in chunks:
                    yield reply.noted(chunk)
            finally:
                await reply.finish()

        return noted_chunks()

    async def _answered(self, path: str, body: Json, options: Any, send: Callable[[Json], Awaitable[Any]]) -> Any:
        call, response = await self._sent(path, body, options, send)
        if call:
            call.feed((response.body or "").encode(), streams=False)
            await call.finish()
        return response

    async def _sent(
        self, path: str, body: Json, options: Any, send: Callable[[Json], Awaitable[T]]
    ) -> tuple[Call | None, T]:
        endpoint, binding = endpoint_of(path), self._binding
        written = {key: value for key, value in body.items() if not key.startswith("_")}  # as the SDK sends it
        found = model_call_of(endpoint, path, written) if endpoint and endpoint.api == "gemini" else None
        if binding is None or found is None:
            with handled():
                return None, await send(body)
        caller = self._hook.caller(options)
        exchange = await Exchange.begin(
            binding.sessions(caller), binding.name(), found.endpoint, written, host=caller.host, implied=found.implied
        )
        exchange, result = await exchange.sent_by(lambda attempt: send(dict(attempt.body)), _refusal_in)
        exchange.call.accepted()
        return exchange.call, result


def _refusal_in(error: Any) -> Refusal | None:
    status = getattr(error, "code", None)
    if not isinstance(status, int):
        return None
    return Refusal(status, json.dumps(getattr(error, "details", None), default=str).encode())


class _StreamedReply:
    """Joins the chunks of a stream into one response."""

    def __init__(self, call: Call | None) -> None:
        self._call = call
        self._response: Json = {}
        self._parts: list[Json] = []

    def noted(self, chunk: Any) -> Any:
        """Take a chunk's part of the reply, and return the chunk."""
        with contextlib.suppress(ValueError, TypeError):  # the SDK reports what is malformed
            event = json.loads(chunk.body)
            self._response |= event
            for candidate in (event.get("candidates") or ())[:1]:
                for part in field(candidate, "content", "parts") or ():
                    self._add(part)
        return chunk

    async def finish(self) -> None:
        """Record what has arrived."""
        if self._call:
            candidate = {"content": {"role": "model", "parts": self._parts}}
            whole = self._response | {"candidates": [candidate], "is_whole": True}
            await self._call.finish(whole if self._response else None)

    def _add(self, part: Json) -> None:
        last = self._parts[-1] if self._parts else {}
        if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
            self._parts[-1] = last | part | {"text": last["text"] + part["text"]}
        else:
            self._parts.append(part)
