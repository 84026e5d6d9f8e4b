"""The way of one call out and back, as far as it is the same for every adapter."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from ...plain import Json
from ...wire.base import without
from ...wire.endpoints import Endpoint
from ..call import Call, begin
from ..sessions import Sessions
from .encoding import Encoder
from .withholding import Withheld

T = TypeVar("T")
#: In a request for the core these are an SDK's arguments. Here they are fields of the body, which some gateways take.
_SDK_ARGUMENTS = ("extra_headers", "extra_query", "extra_body", "timeout")
_NAMELESS_ENCODER = Encoder(capacity=4 * 2**20)
_IS_HANDLED = ContextVar("warmprompt_is_handled", default=False)


class Refusal(NamedTuple):
    """A provider's error."""

    status: int
    error: bytes


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """A `Call`, and the caller's request that it was made of."""

    call: Call
    written: Json
    sessions: Sessions
    name: str | None
    #: Fields that the core needs in the body, though the request has them elsewhere, as Gemini has its model.
    implied: Json
    withheld: Withheld
    is_second: bool = False  #: It replaces a call that was refused.

    @classmethod
    async def begin(
        cls,
        sessions: Sessions,
        name: str | None,
        endpoint: Endpoint,
        written: Json,
        *,
        host: str,
        implied: Json | None = None,
    ) -> Exchange:
        """Lay a request out."""
        implied, withheld = without(implied or {}, *written), Withheld.of(written)
        call = await begin(sessions, name, endpoint, without(withheld.body, *_SDK_ARGUMENTS) | implied, host=host)
        return cls(call=call, written=written, sessions=sessions, name=name, implied=implied, withheld=withheld)

    @property
    def body(self) -> Json:
        """The JSON to send."""
        return self.written if self.call.is_unchanged else self.as_body(self.call.body)

    def as_body(self, prepared: Json) -> Json:
        """Return the JSON to send for a body that the core made, such as a keep-alive's."""
        kept = {key: self.written[key] for key in _SDK_ARGUMENTS if key in self.written}
        return self.withheld.restored(without(prepared, *self.implied)) | kept

    def encoded(self) -> bytes | None:
        """Return the body as bytes, or None if it holds something that is not plain JSON."""
        encoder = _NAMELESS_ENCODER
        if self.name is not None:
            session = self.sessions.session(self.name)
            encoder = session.adapter_cache = session.adapter_cache or Encoder()
        return encoder.encode(self.body, self.written)

    async def refused(self, status: int, error: bytes) -> Exchange | None:
        """Report an error of the provider's, and return what to send in this one's place, which happens once."""
        second = await self.call.refused(status, error) if is_refusal(status) else None
        return None if second is None or self.is_second else replace(self, call=second, is_second=True)

    async def sent_by(
        self, send: Callable[[Exchange], Awaitable[T]], refusal_in: Callable[[Any], Refusal | None]
    ) -> tuple[Exchange, T]:
        """Send the call through a client that raises on errors, and return the answered exchange with its result."""
        exchange = self
        while True:
            try:
                with handled():
                    return exchange, await send(exchange)
            except Exception as error:
                refusal = refusal_in(error)
                if refusal is None or (second := await exchange.refused(*refusal)) is None:
                    raise
            exchange = second


def is_refusal(status: int) -> bool:
    """Say whether a status blames the request."""
    return 400 <= status < 500


async def result_of(value: Any, is_async: bool) -> Any:
    """Return what a client's method returned, after waiting for it if the client is async."""
    return await value if is_async else value


@contextmanager
def handled() -> Iterator[None]:
    """Tell the adapters further down that what is sent in this block has been seen to."""
    token = _IS_HANDLED.set(True)
    try:
        yield
    finally:
        _IS_HANDLED.reset(token)


def is_handled() -> bool:
    """Say whether an adapter further up is sending this request."""
    return _IS_HANDLED.get()
