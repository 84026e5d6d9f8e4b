"""One request of Anthropic's or OpenAI's SDK, from its options to its result. Both describe it in the same way."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ...plain import Json
from ...wire.base import given, without
from ...wire.bodies import body_of
from ...wire.endpoints import endpoint_of
from ..adapters.binding import Binding, Caller
from ..adapters.exchange import Exchange
from ..adapters.tap import tap

#: Carries a conversation's id from `stream()` to the hook, or "" for no id. It is never sent.
NAME_HEADER = "x-warmprompt-stream-of"
_NOT_FOR_PINGS = ("x-stainless-raw-response", "idempotency-key")
_SDK_APIS = ("anthropic", "openai-chat", "openai-responses")


@dataclass(frozen=True)
class SdkCall:
    """Carries an `Exchange` through an SDK."""

    client: Any
    options: Any  #: The caller's.
    as_bytes: bool  #: Nothing on the request's way needs to read its body.

    async def begin(self, binding: Binding, caller: Caller) -> Exchange | None:
        """Lay out the request that the options describe. None if it is no call to a model."""
        options, endpoint = self.options, endpoint_of(self.options.url)
        if endpoint is None or endpoint.api not in _SDK_APIS or endpoint.serves_any_vendor:
            return None
        if options.method.lower() != "post" or not isinstance(options.json_data, dict):
            return None
        merged = {**options.json_data, **(options.extra_json or {})}
        body = {key: value for key, value in merged.items() if value is None or given(value)}
        headers = headers_of(options)
        name = (headers[NAME_HEADER] or None) if NAME_HEADER in headers else binding.name()
        return await Exchange.begin(binding.sessions(caller), name, endpoint, body, host=caller.host)

    def as_written(self) -> Any:
        """Return the options to send for what is no call to a model, such as a stream that resumes a response."""
        headers = headers_of(self.options)
        return self._with(headers=without(headers, NAME_HEADER)) if NAME_HEADER in headers else self.options

    def outgoing(self, exchange: Exchange) -> Any:
        """Return the options to send."""
        headers = self._headers(exchange)
        if exchange.call.is_unchanged:
            return self._with(headers=headers)
        takes_bytes = hasattr(self.options, "content")  # older SDKs would send an empty body
        if self.as_bytes and takes_bytes and (content := exchange.encoded()):
            return self._with(headers=headers, json_data=None, extra_json=None, content=content)
        return self._with(headers=headers, json_data=exchange.body, extra_json=None)

    async def finish(
        self, exchange: Exchange, result: Any, resend: Callable[[Any], Awaitable[Any]], *, streams: bool
    ) -> None:
        """Record `result`, which is a parsed reply, a stream or a raw response. `resend` sends other options."""

        async def ping(request: Json) -> Any:
            headers = self._headers(exchange)
            options = self._with(
                headers={name: value for name, value in headers.items() if name.lower() not in _NOT_FOR_PINGS},
                json_data=exchange.as_body(body_of(request)),
                extra_json=None,
                max_retries=0,
                idempotency_key=None,
                post_parser=lambda reply: reply,
            )
            return await resend(options)

        call = exchange.call
        call.accepted()
        call.send_ping = ping
        response: Any = getattr(result, "http_response", None) or getattr(result, "response", None)
        if not hasattr(response, "iter_bytes"):
            await call.finish(result)
        elif response.is_closed and not streams:
            call.feed(response.content, streams=False)
            await call.finish()
        else:
            tap(response, call, streams=streams)

    def _headers(self, exchange: Exchange) -> dict[str, Any]:
        """The request's own headers, and those that the call needs beside the client's."""
        own = without(headers_of(self.options), NAME_HEADER)
        overridden = {name.lower() for name in own}
        defaults = {
            name: value for name, value in self.client.default_headers.items() if name.lower() not in overridden
        }
        return own | exchange.call.headers(defaults | own)

    def _with(self, **changes: Any) -> Any:
        changed = copy.copy(self.options)
        vars(changed).update(changes)
        return changed


def headers_of(options: Any) -> dict[str, Any]:
    """Return the headers that were given for one request."""
    return dict(options.headers) if options is not None and given(options.headers) else {}
