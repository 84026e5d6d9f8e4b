"""The proxy as an ASGI application: a request in, laid out if it is a call to a model, and the response back."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

import anyio
import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from ...events import logger
from ..adapters.binding import Binding, Caller
from ..adapters.exchange import Exchange, is_refusal
from ..adapters.http_calls import content_of, is_event_stream, is_signed, model_call_in, readable_endpoint
from ..adapters.identity import credentials_in
from .errors import error_response
from .incoming import MAX_BODY, NAME_HEADER, Target, TooLargeError, body_of, decompressed, target_of
from .upstream import Upstream, end_to_end

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


@dataclass(frozen=True, kw_only=True)
class Proxy:
    """Passes every request on to one upstream."""

    upstream: Upstream
    binding: Binding
    one_user: bool  #: All credentials are one user's, so they share their conversations.
    #: Told the target, the status and a remark, for each request that `on_call` does not report.
    on_other: Callable[[Target, int, str], object]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        await _Relay(self, request, target_of(request), send).run()


@dataclass
class _Relay:
    """One request, from its first byte to the last of its response."""

    proxy: Proxy
    request: Request
    target: Target
    send: Send
    body_is_read: asyncio.Event = field(default_factory=asyncio.Event)
    is_answered: bool = False  #: The client has got a status.

    async def run(self) -> None:
        if "websocket" in self.request.headers.get("upgrade", "").lower():
            return await self._fail(426, "this proxy takes no WebSockets; use HTTP.")
        if not self.target.is_plain:
            return await self._fail(400, "a path must start with a slash, and hold no '..'.")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._cancel_on_hang_up, tasks.cancel_scope)
            await self._forward_or_fail()
            tasks.cancel_scope.cancel()
        return None

    async def _cancel_on_hang_up(self, scope: anyio.CancelScope) -> None:
        await self.body_is_read.wait()
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        scope.cancel()

    async def _forward_or_fail(self) -> None:
        try:
            if self.request.method == "POST" and readable_endpoint(self.target.path):
                await self._forward_call()
            else:
                await self._forward_as_it_is()
        except ClientDisconnect:
            pass
        except TooLargeError:
            await self._fail(413, f"the request is larger than {MAX_BODY // 2**20} MiB.")
        except httpx2.TransportError as error:
            # Its text can quote a header. A response that is left unfinished cuts the client's connection too.
            fault = "broke off" if self.is_answered else "did not answer"
            await self._fail(502, f"the upstream {fault} ({type(error).__name__}).")

    async def _fail(self, status: int, reason: str) -> None:
        self.proxy.on_other(self.target, status, reason)
        if not self.is_answered:
            await error_response(self.request, status, reason)(self.request.scope, self.request.receive, self.send)

    async def _forward_as_it_is(self) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            async for chunk in self.request.stream():
                yield chunk
            self.body_is_read.set()

        has_body = "content-length" in self.request.headers or "transfer-encoding" in self.request.headers
        if not has_body:
            self.body_is_read.set()
        content = chunks() if has_body else b""
        await self._pass_back(
            await self.proxy.upstream.send(self.request.method, self.target, self._headers(), content)
        )

    async def _forward_call(self) -> None:
        content = await body_of(self.request)
        self.body_is_read.set()
        exchange = await self._begin(content)
        if exchange is None:
            return await self._pass_back(await self.proxy.upstream.send("POST", self.target, self._headers(), content))
        while True:
            response = await self._send_call(exchange, content)
            if not is_refusal(response.status_code):
                return await self._pass_back(response, exchange if response.is_success else None)
            try:
                error = b"".join([chunk async for chunk in response.aiter_raw()])
            finally:
                await _close(response)
            second = await exchange.refused(response.status_code, _decoder_for(response)(error))
            if second is None:
                stream = httpx2.ByteStream(error)
                return await self._pass_back(
                    httpx2.Response(response.status_code, headers=response.headers, stream=stream)
                )
            exchange = second

    async def _begin(self, content: bytes) -> Exchange | None:
        """Lay the request out. None if it is signed, or cannot be read."""
        parameters = parse_qsl(self.target.query)
        if is_signed(self.request.headers, dict(parameters)):
            return None
        plain: bytes | None = content
        if encoding := self.request.headers.get("content-encoding"):
            plain = await asyncio.to_thread(decompressed, content, encoding)
        if plain is None or (found := model_call_in(self.target.path, plain)) is None:
            return None
        url = self.proxy.upstream.url
        credentials = credentials_in([*self.request.headers.items(), *parameters])
        identity = str(url), None if self.proxy.one_user else credentials
        caller = Caller(found.endpoint.api, url.host, is_async=True, identity=identity)
        try:
            sessions, name = self.proxy.binding.sessions(caller), self.target.conversation
            return await Exchange.begin(
                sessions, name, found.endpoint, found.body, host=url.host, implied=found.implied
            )
        except Exception:
            logger.exception("A call could not be laid out, and goes as it is.")
            return None

    async def _send_call(self, exchange: Exchange, content: bytes) -> httpx2.Response:
        headers = self._headers()
        # The reply is passed on as it comes, and must also be readable here.
        headers["accept-encoding"] = "gzip" if "gzip" in headers.get("accept-encoding", "") else "identity"
        if not exchange.call.is_unchanged:
            content = content_of(exchange)
            headers.pop("content-length", None)
            headers.pop("content-encoding", None)
        headers.update(exchange.call.headers(headers))
        return await self.proxy.upstream.send("POST", self.target, headers, content)

    def _headers(self) -> httpx2.Headers:
        headers = httpx2.Headers(end_to_end(self.request.headers.raw))
        headers.pop(NAME_HEADER, None)
        return headers

    async def _pass_back(self, response: httpx2.Response, exchange: Exchange | None = None) -> None:
        """Give the client the response as it arrives, and the call a copy."""
        chunks: AsyncIterator[bytes] = response.aiter_raw()
        if exchange:
            exchange.call.accepted()
            chunks = _recorded(response, exchange)
        if exchange is None or exchange.call.turn is None:
            self.proxy.on_other(self.target, response.status_code, "")
        try:
            self.is_answered = True
            headers = end_to_end(response.headers.raw)
            await self.send({"type": "http.response.start", "status": response.status_code, "headers": headers})
            async for chunk in chunks:
                await self.send({"type": "http.response.body", "body": chunk, "more_body": True})
            await self.send({"type": "http.response.body"})
        finally:
            await _close(response)
            if exchange:
                await _finish(exchange)


async def _recorded(response: httpx2.Response, exchange: Exchange) -> AsyncIterator[bytes]:
    """Yield a response's bytes. It is recorded before the last of them, since the next call may follow at once."""
    call, decode = exchange.call, _decoder_for(response)
    streams = is_event_stream(exchange, response.headers.get("content-type", ""))
    length = response.headers.get("content-length")
    async for chunk in response.aiter_raw():
        call.feed(decode(chunk), streams=streams)
        if call.is_whole or str(response.num_bytes_downloaded) == length:
            await _finish(exchange)
        yield chunk
    await _finish(exchange)


def _decoder_for(response: httpx2.Response) -> Callable[[bytes], bytes]:
    """Return a function that decompresses a response's chunks, to nothing if it cannot."""
    if response.headers.get("content-encoding", "identity").lower() == "identity":
        return lambda chunk: chunk
    decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)

    def decode(chunk: bytes) -> bytes:
        try:
            return decompressor.decompress(chunk)
        except zlib.error:
            return b""

    return decode


async def _finish(exchange: Exchange) -> None:
    with anyio.CancelScope(shield=True):  # a reply is paid for, even if its client has gone
        await exchange.call.finish()


async def _close(response: httpx2.Response) -> None:
    with anyio.CancelScope(shield=True):
        await response.aclose()
