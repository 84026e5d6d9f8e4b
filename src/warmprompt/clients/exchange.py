"""One request of an SDK, from its options to its result. Both SDKs describe a request in the same way."""

from __future__ import annotations

import copy
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from ..events import logger
from ..plain import Json
from ..wire.base import field, given, without
from .binding import Binding, Call
from .keepalive import keep_warm
from .replies import tap

#: The API of each path, and whether a call to it is a turn of the conversation.
ENDPOINTS = {
    "/v1/messages": ("anthropic", True),
    "/v1/messages/count_tokens": ("anthropic", False),
    "/chat/completions": ("openai-chat", True),
    "/responses": ("openai-responses", True),
    "/responses/input_tokens": ("openai-responses", False),
}
_BETAS = "anthropic-beta"
_NOT_FOR_PINGS = ("x-stainless-raw-response", "idempotency-key")


@dataclass(frozen=True)
class Exchange:
    client: Any
    options: Any  #: The caller's.
    prepared: Json | None = None
    call: Call | None = None

    @classmethod
    async def begin(cls, binding: Binding, client: Any, options: Any) -> Exchange:
        endpoint = ENDPOINTS.get(options.url.partition("?")[0])
        if endpoint is None or options.method.lower() != "post" or not isinstance(options.json_data, dict):
            return cls(client, options)
        api, commit = endpoint
        merged = {**options.json_data, **(options.extra_json or {})}
        body = {key: value for key, value in merged.items() if value is None or given(value)}
        prepared, call = await binding.begin(api, body, commit=commit)
        if not commit and "prompt_cache_options" not in body:  # the counting endpoint does not take it
            prepared = without(prepared, "prompt_cache_options")
        return cls(client, options, prepared, call)

    def outgoing(self, *, encoded: bool) -> Any:
        """The options to send. With `encoded`, nothing on their way needs to read the body."""
        if self.prepared is None:
            return self.options
        options = self._carrying(self.prepared)
        takes_bytes = hasattr(options, "content")  # older SDKs would send an empty body
        if encoded and takes_bytes and self.call and (content := self.call.slot.encoder.encode(options.json_data)):
            vars(options).update(json_data=None, content=content)
        return options

    async def finish(self, result: Any, resend: Callable[[Any], Awaitable[Any]], *, streams: bool) -> None:
        """Record `result`, which is a parsed reply, a stream or a raw response. `resend` sends other options."""
        if (call := self.call) is None:
            return
        call.chat._set_unanswered(call.prepared, False)

        async def ping(request: Json) -> Any:
            options = self._carrying(request, max_retries=0, idempotency_key=None, post_parser=lambda x: x)
            headers = options.headers if given(options.headers) else {}
            options.headers = {name: value for name, value in headers.items() if name.lower() not in _NOT_FOR_PINGS}
            return await resend(options)

        async def record(read: Callable[[], Any]) -> None:
            try:
                if (reply := read()) is not None and field(reply, "status") != "failed":
                    await call.finish(reply)
                    if call.binding.ping_budget:
                        keep_warm(call, ping)
            except Exception:  # the reply is paid for, and must reach the caller
                logger.exception("A reply in conversation %r was not recorded.", call.slot.name)

        response: Any = getattr(result, "http_response", None) or getattr(result, "response", None)
        if not hasattr(response, "iter_bytes"):
            await record(lambda: result)
        elif response.is_closed and not streams:
            await record(lambda: json.loads(response.content))
        else:
            tap(response, record, streams=streams)

    def _carrying(self, prepared: Json, **changes: Any) -> Any:
        """A copy of the SDK's options with this body."""
        body = without(prepared, "extra_headers", "extra_body") | (prepared.get("extra_body") or {})
        changes |= {"json_data": body, "extra_json": None}
        if added := field(prepared, "extra_headers", _BETAS):
            changes["headers"] = self._headers_with(added)
        changed = copy.copy(self.options)
        vars(changed).update(changes)
        return changed

    def _headers_with(self, added: str) -> Json:
        """Betas that `prepare` asked for join the call's own, or else the client's, which the header replaces."""
        headers = dict(self.options.headers) if given(self.options.headers) else {}
        own = _betas_in(headers) or _betas_in(self.client.default_headers)
        betas = [beta.strip() for text in (*own.values(), added) if given(text) for beta in text.split(",")]
        return without(headers, *own) | {next(iter(own), _BETAS): ",".join(dict.fromkeys(betas))}


def _betas_in(headers: Json) -> Json:
    return {name: value for name, value in headers.items() if name.lower() == _BETAS}
