"""The hooks for Anthropic's and OpenAI's clients: middleware where the SDK has it, else in front of `request`."""

from __future__ import annotations

import copy
import inspect
from abc import abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any

from ...profiles import Api
from ...sync import run_now
from ...wire.base import field, given
from ..adapters.binding import Binding, Caller
from ..adapters.exchange import Exchange, Refusal, handled, is_refusal, result_of
from .credentials import settings_of, sources_of
from .hook import Hook
from .sdk_call import NAME_HEADER, SdkCall, headers_of
from .shortcut import unpack_history, with_history_packed

#: The hook, body and exchange of a call that the SDK may try again. Middleware runs once for each attempt.
_UNANSWERED = ContextVar[tuple[object, object, Exchange] | None]("warmprompt_unanswered", default=None)
_PLAIN = ("anthropic.Anthropic", "anthropic.AsyncAnthropic", "openai.OpenAI", "openai.AsyncOpenAI")
_FIRST_API: dict[str, Api] = {"anthropic": "anthropic", "openai": "openai-chat"}
#: Their `stream()` sends its request only when its `with` block is entered.
_STREAMING_RESOURCES = {
    "anthropic": (("messages",), ("beta", "messages")),
    "openai-chat": (("chat", "completions"), ("responses",)),
}


def api_of(client: Any) -> Api | None:
    """Return the API that a client is assumed to use, or None if it is from neither SDK."""
    for kind in type(client).__mro__:
        if (api := _FIRST_API.get(kind.__module__.partition(".")[0])) and hasattr(kind, "request"):
            return api
    return None


def hooked(client: Any, api: Api, binding: Binding | None, /, **options: Any) -> _SdkHook:
    """Make a copy of the client under these options, with this binding in place of any that it has."""
    is_async = any(inspect.iscoroutinefunction(vars(kind).get("request")) for kind in type(client).__mro__)
    hook: _SdkHook
    if hasattr(client, "with_middleware"):
        asked = options.get("middleware", client.middleware)
        chain = client.middleware if asked is not None and not given(asked) else asked or ()
        hook = (_AsyncMiddleware if is_async else _SyncMiddleware)(api, binding, is_async)
        # Ours is outermost, so that middleware which resumes a turn repeats the prepared request.
        options["middleware"] = [hook, *(each for each in chain if not isinstance(each, _Middleware))]
    else:
        hook = _RequestHook(api, binding, is_async)
    hook.install(type(client).copy(client, **options))
    return hook


class _SdkHook(Hook):
    client: Any
    sources: object  #: The client's sources of tokens, as they were before its first call.
    encodes: bool  #: Nothing between this hook and the transport reads the body, so it can go on as bytes.

    def __init__(self, api: Api, binding: Binding | None, is_async: bool) -> None:
        self.api, self.binding, self.is_async = api, binding, is_async

    def install(self, client: Any) -> None:
        self.client, self.sources = client, sources_of(client)
        # Subclasses, and the clients for clouds, read the body to choose a URL.
        self.encodes = f"{type(client).__module__}.{type(client).__name__}" in _PLAIN and not self._has_readers()
        self.attach(client)
        client.copy = client.with_options = self.copy
        if self.binding and not isinstance(self.binding.conversation, str):
            for path in _STREAMING_RESOURCES[self.api]:
                if hasattr(resource := field(client, *path), "stream"):
                    resource.stream = _named_at_once(resource.stream, self.binding)

    def caller(self, options: Any = None) -> Caller:
        identity = self.sources, settings_of(self.client, headers_of(options))
        return Caller(self.api, self.client.base_url.host, self.is_async, identity)

    def copy(self, **options: Any) -> Any:
        return self.rebound(self.binding, **options)

    def rebound(self, binding: Binding | None, /, **options: Any) -> Any:
        hook = hooked(self.client, self.api, binding, **options)
        if hook.sources == sources_of(self.client):
            hook.sources = self.sources
        return hook.client

    @abstractmethod
    def _has_readers(self) -> bool: ...

    def _sdk_call(self, options: Any) -> SdkCall:
        return SdkCall(self.client, options, as_bytes=self.encodes)

    async def _begin(self, sdk_call: SdkCall) -> Exchange | None:
        return await sdk_call.begin(self.binding, self.caller(sdk_call.options)) if self.binding else None


class _Middleware(_SdkHook):
    def install(self, client: Any) -> None:
        super().install(client)
        if self.encodes and self.binding:
            client.request = self._request

    def _request(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        if not _has_traced_requests(self.client):
            options = with_history_packed(options)
        return type(self.client).request(self.client, cast_to, options, **streaming)

    def _has_readers(self) -> bool:
        return len(self.client.middleware) > 1

    async def handle(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        async def send(options: Any, **changes: Any) -> Any:
            changed = copy.copy(request)
            vars(changed).update(changes, options=options)
            with handled():
                return await result_of(call_next(changed), self.is_async)

        async def resend(options: Any) -> Any:
            response = await send(options, cast_to=object, stream=False, stream_cls=None, retries_taken=0)
            return response.http_response.raise_for_status().json()

        unpack_history(request.options)
        sdk_call = self._sdk_call(request.options)
        earlier = _UNANSWERED.get() if request.retries_taken else None
        exchange = earlier[2] if earlier and earlier[:2] == (self, request.json) else await self._begin(sdk_call)
        if exchange is None:
            return await send(sdk_call.as_written())
        while exchange:
            _UNANSWERED.set((self, request.json, exchange))
            result = await send(sdk_call.outgoing(exchange))
            if not hasattr(result, "http_response") or result.http_response.is_success:
                _UNANSWERED.set(None)
                await sdk_call.finish(exchange, result, resend, streams=request.stream)
                break
            exchange = await self._after_error(exchange, result.http_response)
        return result

    async def _after_error(self, exchange: Exchange, response: Any) -> Exchange | None:
        if not is_refusal(response.status_code):
            return None
        error = await response.aread() if self.is_async else response.read()
        return await exchange.refused(response.status_code, error)


class _SyncMiddleware(_Middleware):
    def __call__(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        return run_now(self.handle(request, call_next))


class _AsyncMiddleware(_Middleware):
    async def __call__(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        return await self.handle(request, call_next)


class _RequestHook(_SdkHook):
    """Every call passes `request` with its body not yet serialised, and the SDK's retries happen inside it."""

    def install(self, client: Any) -> None:
        super().install(client)
        client.request = self.handle if self.is_async else self.handle_now

    def _has_readers(self) -> bool:
        return _has_traced_requests(self.client)

    def handle_now(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        return run_now(self.handle(cast_to, options, **streaming))

    async def handle(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        async def send(cast_to: Any, options: Any, **streaming: Any) -> Any:
            with handled():
                sent = type(self.client).request(self.client, cast_to, options, **streaming)
                return await result_of(sent, self.is_async)

        sdk_call = self._sdk_call(options)
        if (exchange := await self._begin(sdk_call)) is None:
            return await send(cast_to, sdk_call.as_written(), **streaming)
        exchange, result = await exchange.sent_by(
            lambda attempt: send(cast_to, sdk_call.outgoing(attempt), **streaming), _refusal_in
        )
        await sdk_call.finish(exchange, result, lambda ping: send(object, ping), streams=bool(streaming.get("stream")))
        return result


def _has_traced_requests(client: Any) -> bool:
    """Tracing libraries put a function of their own in place of the class's `request`."""
    request = type(client).request
    home = getattr(request, "__globals__", {}).get("__name__", "")
    return hasattr(request, "__wrapped__") or not home.endswith("._base_client")


def _refusal_in(error: Any) -> Refusal | None:
    if not is_refusal(getattr(error, "status_code", None) or 0):
        return None
    try:
        return Refusal(error.status_code, error.response.content)
    except (AttributeError, RuntimeError):  # the SDK closed the response without reading it
        return Refusal(error.status_code, b"")


def _named_at_once(stream: Callable[..., Any], binding: Binding) -> Callable[..., Any]:
    """Have `stream()` take the id of the place where it is called, wherever its result is used."""

    @wraps(stream)
    def named(*arguments: Any, **options: Any) -> Any:
        options["extra_headers"] = {**(options.get("extra_headers") or {}), NAME_HEADER: binding.name() or ""}
        return stream(*arguments, **options)

    return named
