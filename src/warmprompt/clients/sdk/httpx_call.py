"""One request of an httpx or httpx2 client, whoever built that."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...plain import Json
from ...wire.bodies import body_of
from ..adapters.binding import Binding, Caller
from ..adapters.exchange import Exchange, handled, is_refusal, result_of
from ..adapters.http_calls import ModelCall, content_of, is_event_stream, is_signed, model_call_in, readable_endpoint
from ..adapters.identity import credentials_in, source_of
from ..adapters.tap import tap

_VERTEX_PROJECT = re.compile(r"/projects/[^/]+/")
_GOOGLE_TOKEN = "Bearer ya29."


def model_call_for(request: Any) -> ModelCall | None:
    """Read a request, if it is a call to a model whose body may still be changed."""
    if request.method != "POST" or readable_endpoint(request.url.path) is None:
        return None
    if "content-encoding" in request.headers or is_signed(request.headers, request.url.params):
        return None
    try:
        content = request.content
    except RuntimeError:  # the body is a stream, which can be read only once
        return None
    return model_call_in(request.url.path, content)


@dataclass(frozen=True, kw_only=True)
class HttpxCall:
    """Carries an `Exchange` through a client's `send`."""

    client: Any
    send: Callable[..., Any]  #: The class's own.
    request: Any
    options: dict[str, Any]  #: The other arguments of `send`.
    is_async: bool

    def caller(self, found: ModelCall) -> Caller:
        """Describe the caller by the credentials in the request, and by what will add more."""
        url = self.request.url
        credentials = credentials_in([*self.request.headers.items(), *url.params.multi_items()])
        if project := _VERTEX_PROJECT.search(url.path):  # Google's tokens last an hour, and do not say whose they are
            credentials = [pair for pair in credentials if not pair[1].startswith(_GOOGLE_TOKEN)]
        # An `Auth` without attributes only turns the client's own off.
        auths = [self.options.get("auth"), self.client.auth]
        auths = [auth for auth in auths if isinstance(auth, tuple) or callable(auth) or getattr(auth, "__dict__", None)]
        base = project[0] if project else _base_of(url.path)
        identity = url.scheme, url.netloc, url.userinfo, base, source_of([*credentials, *auths])
        return Caller(found.endpoint.api, url.host, self.is_async, identity)

    async def run(self, binding: Binding, found: ModelCall) -> Any:
        """Lay the request out, send it, and return a response that records itself."""
        caller = self.caller(found)
        exchange = await Exchange.begin(
            binding.sessions(caller),
            binding.name(),
            found.endpoint,
            found.body,
            host=caller.host,
            implied=found.implied,
        )
        while True:
            response = await self._send(self._outgoing(exchange), **self.options)
            if not is_refusal(response.status_code):
                break
            error = await response.aread() if self.is_async else response.read()
            if (second := await exchange.refused(response.status_code, error)) is None:
                break
            exchange = second
        if response.is_success:
            await self._record(exchange, response)
        return response

    async def _record(self, exchange: Exchange, response: Any) -> None:
        async def ping(prepared: Json) -> Any:
            request = self._request(exchange, json=exchange.as_body(body_of(prepared)))
            request.headers.pop("idempotency-key", None)
            return (await self._send(request, **self.options | {"stream": False})).raise_for_status().json()

        call, streams = exchange.call, is_event_stream(exchange, response.headers.get("content-type", ""))
        call.accepted()
        call.send_ping = ping
        if response.is_closed:
            call.feed(response.content, streams=streams)
            await call.finish()
        else:
            tap(response, call, streams=streams)

    async def _send(self, request: Any, **options: Any) -> Any:
        with handled():
            return await result_of(self.send(self.client, request, **options), self.is_async)

    def _outgoing(self, exchange: Exchange) -> Any:
        if not exchange.call.is_unchanged:
            return self._request(exchange, content=content_of(exchange))
        has_new_headers = exchange.call.headers(self.request.headers)
        return self._request(exchange, content=self.request.content) if has_new_headers else self.request

    def _request(self, exchange: Exchange, **body: Any) -> Any:
        """A copy of the caller's request with another body."""
        own, headers = self.request, self.request.headers.copy()
        headers.pop("content-length", None)
        headers.update(exchange.call.headers(own.headers))
        return type(own)(own.method, own.url, headers=headers, extensions=own.extensions, **body)


def _base_of(path: str) -> str:
    """What a path has before the API's own part. Gateways put a tenant there."""
    return re.split(r"/(?:messages|chat/completions|responses|models|deployments)\b", path)[0]
