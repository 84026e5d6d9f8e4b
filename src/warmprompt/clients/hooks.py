"""How a binding gets into a copy of a client: as Anthropic's middleware, or in front of OpenAI's `request` method."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..conversation.values import run_now
from .binding import Binding
from .exchange import Exchange

#: The body and exchange of a call that the SDK may try again. Middleware runs once for each attempt.
_UNANSWERED = ContextVar[tuple[object, Exchange] | None]("warmprompt_unanswered", default=None)


def hooked(client: Any, binding: Binding | None) -> Any:
    """A copy of the client with this binding, or none, in place of any that it has."""
    if hasattr(client, "with_middleware"):
        others = [each for each in client.middleware if not isinstance(each, _Middleware)]
        # Ours is outermost, so that middleware which resumes a turn repeats the prepared request.
        ours = [_Middleware.of(binding, encodes=_is_plain(client) and not others)] if binding else []
        fresh = type(client).copy(client, middleware=[*ours, *others])
        if binding:
            fresh.copy = fresh.with_options = partial(_copied, fresh)
        return fresh
    fresh = type(client).copy(client)
    return _RequestHook(binding, _is_plain(client), fresh).installed() if binding else fresh


def _copied(client: Any, **options: Any) -> Any:
    """A copy may gain middleware, which has to be able to read the body."""
    fresh = type(client).copy(client, **options)
    return hooked(fresh, binding) if (binding := binding_of(fresh)) else fresh


def _is_plain(client: Any) -> bool:
    """Subclasses, and the clients for clouds, read the body to choose a URL."""
    return type(client).__module__ in ("anthropic", "openai") and type(client).__name__.removeprefix("Async") in (
        "Anthropic",
        "OpenAI",
    )


def binding_of(client: Any) -> Binding | None:
    hooks = [*getattr(client, "middleware", ()), getattr(getattr(client, "request", None), "__self__", None)]
    return next((hook.binding for hook in hooks if isinstance(hook, _Hook)), None)


@dataclass(frozen=True, repr=False, eq=False)
class _Hook:
    binding: Binding
    encodes: bool

    async def _result(self, sent: Any) -> Any:
        return await sent if self.binding.is_async else sent


class _Middleware(_Hook):
    @staticmethod
    def of(binding: Binding, *, encodes: bool) -> _Middleware:
        return (_AsyncMiddleware if binding.is_async else _SyncMiddleware)(binding, encodes)

    async def handle(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        def send(options: Any, **changes: Any) -> Any:
            changed = copy.copy(request)
            vars(changed).update(changes, options=options)
            return self._result(call_next(changed))

        async def resend(options: Any) -> Any:
            response = await send(options, cast_to=object, stream=False, stream_cls=None, retries_taken=0)
            return response.http_response.raise_for_status().json()

        earlier = _UNANSWERED.get() if request.retries_taken else None
        if earlier and earlier[0] == request.json:
            exchange = replace(earlier[1], options=request.options)
        else:
            exchange = await Exchange.begin(self.binding, request.options)
        _UNANSWERED.set((request.json, exchange))
        result = await send(exchange.outgoing(encoded=self.encodes))
        if not hasattr(result, "http_response") or result.http_response.is_success:
            _UNANSWERED.set(None)
            await exchange.finish(result, resend, streams=request.stream)
        return result


class _SyncMiddleware(_Middleware):
    def __call__(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        return run_now(self.handle(request, call_next))


class _AsyncMiddleware(_Middleware):
    async def __call__(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        return await self.handle(request, call_next)


@dataclass(frozen=True, repr=False, eq=False)
class _RequestHook(_Hook):
    """Every call passes `request` with its body not yet serialised, and the SDK's retries happen inside it."""

    client: Any

    def installed(self) -> Any:
        self.client.request = self.handle if self.binding.is_async else self.handle_now
        self.client.copy = self.client.with_options = self.copy
        return self.client

    def copy(self, **options: Any) -> Any:
        return _RequestHook(self.binding, self.encodes, type(self.client).copy(self.client, **options)).installed()

    def handle_now(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        return run_now(self.handle(cast_to, options, **streaming))

    async def handle(self, cast_to: Any, options: Any, **streaming: Any) -> Any:
        def send(cast_to: Any, options: Any, **streaming: Any) -> Any:
            return self._result(type(self.client).request(self.client, cast_to, options, **streaming))

        exchange = await Exchange.begin(self.binding, options)
        result = await send(cast_to, exchange.outgoing(encoded=self.encodes), **streaming)
        await exchange.finish(result, lambda ping: send(object, ping), streams=bool(streaming.get("stream")))
        return result
