"""How a binding gets into a copy of a client: as middleware where the SDK has it, else in front of `request`."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NamedTuple

from ...sync import run_now
from ...wire.base import given
from ..sessions import Sessions
from .sdk_call import SdkCall

#: The hook, body and call of a call that the SDK may try again. Middleware runs once for each attempt.
_UNANSWERED = ContextVar[tuple[object, object, SdkCall] | None]("warmprompt_unanswered", default=None)
_PLAIN = ("anthropic.Anthropic", "anthropic.AsyncAnthropic", "openai.OpenAI", "openai.AsyncOpenAI")


class Binding(NamedTuple):
    """What a wrapped client is tied to."""

    sessions: Sessions
    name: str  #: Of its conversation.


def hooked(client: Any, binding: Binding | None, /, **options: Any) -> Any:
    """A copy of the client under these options, with this binding, or none, in place of any that it has."""
    hook: _Hook | None
    if hasattr(client, "with_middleware"):
        asked = options.get("middleware", client.middleware)
        chain = client.middleware if asked is not None and not given(asked) else asked or ()
        others = [each for each in chain if not isinstance(each, _Middleware)]
        hook = (_AsyncMiddleware if binding.sessions.is_async else _SyncMiddleware)(binding) if binding else None
        # Ours is outermost, so that middleware which resumes a turn repeats the prepared request.
        options["middleware"] = [hook, *others] if hook else others
    else:
        hook = _RequestHook(binding) if binding else None
    fresh = type(client).copy(client, **options)
    if hook:
        hook.install(fresh)
    return fresh


def binding_of(client: Any) -> Binding | None:
    hook = getattr(getattr(client, "copy", None), "__self__", None)
    return hook.binding if isinstance(hook, _Hook) else None


class _Hook(ABC):
    client: Any
    encodes: bool  #: Nothing between this hook and the transport reads the body, so it can go on as bytes.

    def __init__(self, binding: Binding) -> None:
        self.binding = binding

    def install(self, client: Any) -> None:
        self.client = client
        # Subclasses, and the clients for clouds, read the body to choose a URL.
        self.encodes = f"{type(client).__module__}.{type(client).__name__}" in _PLAIN and not self._has_readers()
        client.copy = client.with_options = self.copy

    def copy(self, **options: Any) -> Any:
        return hooked(self.client, self.binding, **options)

    @abstractmethod
    def _has_readers(self) -> bool: ...

    async def _result(self, sent: Any) -> Any:
        return await sent if self.binding.sessions.is_async else sent


class _Middleware(_Hook):
    def _has_readers(self) -> bool:
        return len(self.client.middleware) > 1

    async def handle(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        def send(options: Any, **changes: Any) -> Any:
            changed = copy.copy(request)
            vars(changed).update(changes, options=options)
            return self._result(call_next(changed))

        async def resend(options: Any) -> Any:
            response = await send(options, cast_to=object, stream=False, stream_cls=None, retries_taken=0)
            return response.http_response.raise_for_status().json()

        earlier = _UNANSWERED.get() if request.retries_taken else None
        if earlier and earlier[:2] == (self, request.json):
            sdk_call = replace(earlier[2], options=request.options)
        else:
            sdk_call = await SdkCall.begin(self.binding.sessions, self.binding.name, self.client, request.options)
        _UNANSWERED.set((self, request.json, sdk_call))
        result = await send(sdk_call.outgoing(encoded=self.encodes))
        if not hasattr(result, "http_response") or result.http_response.is_success:
            _UNANSWERED.set(None)
            await sdk_call.finish(result, resend, streams=request.stream)
        return result


class _SyncMiddleware(_Middleware):
    def __call__(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        return run_now(self.handle(request, call_next))


class _AsyncMiddleware(_Middleware):
    async def __call__(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        return await self.handle(request, call_next)


class _RequestHook(_Hook):
    """Every call passes `request` with its body not yet serialised, and the SDK's retries happen inside it."""

    def install(self, client: Any) -> None:
        super().install(client)
        client.request = self.handle if self.binding.sessions.is_async else self.handle_now

    def _has_readers(self) -> bool:
        """Tracing libraries put a function of their own in place of the class's `request`."""
        request = type(self.client).request
        home = getattr(request, "__globals__", {}).get("__name__", "")
        return hasattr(request, "__wrapped__") or not home.endswith("._base_client")

    def handle_now(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        return run_now(self.handle(cast_to, options, **streaming))

    async def handle(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        def send(cast_to: Any, options: Any, **streaming: Any) -> Any:
            return self._result(type(self.client).request(self.client, cast_to, options, **streaming))

        sdk_call = await SdkCall.begin(self.binding.sessions, self.binding.name, self.client, options)
        result = await send(cast_to, sdk_call.outgoing(encoded=self.encodes), **streaming)
        await sdk_call.finish(result, lambda ping: send(object, ping), streams=bool(streaming.get("stream")))
        return result
