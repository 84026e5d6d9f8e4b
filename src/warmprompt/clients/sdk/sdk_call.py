"""One request of an SDK, from its options to its result. Both SDKs describe a request in the same way."""

from __future__ import annotations

import copy
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ...plain import Json
from ...wire.base import given
from ...wire.bodies import body_of
from ...wire.endpoints import endpoint_of
from ..call import Call, begin
from ..sessions import Sessions
from .encoding import Encoder
from .tap import tap

_NOT_FOR_PINGS = ("x-stainless-raw-response", "idempotency-key")
_SDK_APIS = ("anthropic", "openai-chat", "openai-responses")


@dataclass(frozen=True)
class SdkCall:
    """Carries a `Call` through an SDK. Without one, the request is no call to a model, and passes as it is."""

    client: Any
    options: Any  #: The caller's.
    call: Call | None = None

    @classmethod
    async def begin(cls, sessions: Sessions, name: str, client: Any, options: Any) -> SdkCall:
        """Lay out the request that these options describe."""
        endpoint = endpoint_of(options.url)
        if (
            endpoint is None
            or endpoint.api not in _SDK_APIS
            or endpoint.serves_any_vendor
            or endpoint.purpose == "compact"
        ):
            return cls(client, options)
        if options.method.lower() != "post" or not isinstance(options.json_data, dict):
            return cls(client, options)
        merged = {**options.json_data, **(options.extra_json or {})}
        body = {key: value for key, value in merged.items() if value is None or given(value)}
        return cls(client, options, await begin(sessions, name, endpoint, body))

    def outgoing(self, *, encoded: bool) -> Any:
        """Return the options to send. With `encoded`, nothing on their way needs to read the body."""
        if self.call is None:
            return self.options
        options = self._carrying(self.call.body)
        takes_bytes = hasattr(options, "content")  # older SDKs would send an empty body
        if encoded and takes_bytes and self.call.turn:
            session = self.call.turn.session
            session.adapter_cache = encoder = session.adapter_cache or Encoder()
            if content := encoder.encode(options.json_data):
                vars(options).update(json_data=None, content=content)
        return options

    async def finish(self, result: Any, resend: Callable[[Any], Awaitable[Any]], *, streams: bool) -> None:
        """Record `result`, which is a parsed reply, a stream or a raw response. `resend` sends other options."""
        if (call := self.call) is None or call.turn is None:
            return

        async def ping(request: Json) -> Any:
            options = self._carrying(body_of(request), max_retries=0, idempotency_key=None, post_parser=lambda x: x)
            headers = options.headers if given(options.headers) else {}
            options.headers = {name: value for name, value in headers.items() if name.lower() not in _NOT_FOR_PINGS}
            return await resend(options)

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

    def _carrying(self, body: Json, **changes: Any) -> Any:
        """A copy of the SDK's options with this body, and the headers that the call needs."""
        assert self.call
        changes |= {"json_data": body, "extra_json": None}
        if "extra_headers" in self.call.prepared:
            own = dict(self.options.headers) if given(self.options.headers) else {}
            overridden = {name.lower() for name in own}
            defaults = {
                name: value for name, value in self.client.default_headers.items() if name.lower() not in overridden
            }
            changes["headers"] = own | self.call.headers(defaults | own)
        changed = copy.copy(self.options)
        vars(changed).update(changes)
        return changed
