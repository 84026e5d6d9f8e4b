"""One call to a model, for any client: a body in, a body out, and then the response or its chunks.

call = await begin(sessions, "chat-42", endpoint, body)
response = send(call.body, call.headers(own_headers))
await call.finish(response)  # or call.feed(chunk) for each chunk, and then call.finish()
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..conversation.live import LiveState
from ..conversation.setup import Setup
from ..conversation.stages.parse import AlreadyPreparedError
from ..errors import RequestError
from ..events import logger
from ..plain import Json
from ..wire import base, wire_for
from ..wire.betas import BETA_HEADER, with_betas
from ..wire.bodies import body_of
from ..wire.endpoints import Endpoint
from ..wire.history_modes import InConversation
from ..wire.streams import StreamedResponse
from .fallback import plain_request
from .keepalive import SendPing, keep_warm
from .sessions import Sessions
from .turn import Turn


@dataclass(eq=False)
class Call:
    """A request that is ready to send. An adapter sends `body`, and tells the call what comes back."""

    prepared: Json  #: As an SDK's keyword arguments: the body, with `extra_headers` and `extra_body`.
    turn: Turn | None = None  #: None if the response is of no interest.
    is_unchanged: bool = False  #: The body is the caller's own, so an adapter sends the original bytes.
    send_ping: SendPing | None = None  #: Set by an adapter that can send keep-alives.
    _stream: StreamedResponse = field(default_factory=StreamedResponse)
    _whole: bytearray = field(default_factory=bytearray)

    @property
    def body(self) -> Json:
        """The JSON to send."""
        return body_of(self.prepared)

    def headers(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """Return the headers to set beside the caller's `own`. Betas that the layout needs join the caller's."""
        betas = base.field(self.prepared, "extra_headers", BETA_HEADER)
        return with_betas(own, betas.split(",")) if betas else {}

    @property
    def is_whole(self) -> bool:
        """Whether the last event of a stream has been fed."""
        return self._stream.is_whole

    def accepted(self) -> None:
        """Say that the provider has begun to answer."""
        if self.turn:
            self.turn.pending.prepared.branch.sent[-1].receipt.unanswered = False

    def feed(self, chunk: bytes, *, streams: bool = True) -> None:
        """Take the next decompressed bytes of the response: server-sent events, or without `streams` plain JSON."""
        if streams:
            self._stream.feed(chunk)
        else:
            self._whole += chunk

    async def finish(self, response: Any = None) -> None:
        """Record the response, or what was fed. It never raises: the reply is paid for, and must reach the caller."""
        if (turn := self.turn) is None:
            return
        self.accepted()
        self.turn = None
        try:
            response = self._fed() if response is None else response
            if response is not None and base.field(response, "status") != "failed":
                await turn.record(response)
                if turn.sessions.ping_budget and self.send_ping:
                    keep_warm(turn, self.send_ping)
        except Exception:
            logger.exception("A reply in conversation %r was not recorded.", turn.session.name)

    async def refused(self, status: int, error: bytes) -> Call | None:
        """Say that the provider answered with an error, and return a call to send in its place, if one could help."""
        return None

    def _fed(self) -> Any:
        if not self._whole:
            return self._stream.response()
        try:
            return json.loads(self._whole)
        except ValueError:  # the caller stopped reading
            return None


async def begin(sessions: Sessions, name: str | None, endpoint: Endpoint, body: Json, *, host: str = "") -> Call:
    """Lay a request out in the named conversation, or with no name by itself. Only a turn is remembered."""
    if sessions.current_mode() != "on" or name is None:
        return Call(body, is_unchanged=True)
    api, is_turn = endpoint.api, endpoint.purpose == "turn"
    session, setup = sessions.session(name), sessions.setup_for(api, name)
    reachable, now = await sessions.pull(session), sessions.clock()
    if is_turn:
        session.cancel_pings()
    if not reachable and body.get("conversation"):  # the server holds notes of which our copy may know nothing
        session.restart(api)
    live = session.on(api)
    is_new = not live.state.branches
    try:
        prepared = await live.lay_out(body, setup, now=now, can_wait=sessions.is_async)
    except AlreadyPreparedError:
        return Call(body, is_unchanged=True)
    except Exception as error:
        if setup.definition.strict:
            raise
        call = await _plain_call(body, setup, live, name, can_wait=sessions.is_async)
        # The state may be the cause, and it does not know the prefix that the reply is made under.
        if is_turn and not isinstance(error, RequestError):
            session.restart(api)
            session.calls += 1
            await sessions.push(session)
        return call
    if not is_turn:  # these endpoints do not take the option
        return Call(
            prepared.body if "prompt_cache_options" in body else base.without(prepared.body, "prompt_cache_options")
        )
    pending = live.commit(prepared)
    if is_new and _is_under_way(api, body):
        logger.warning("Conversation %r has a history but no state, so this call may miss the cache.", name)
    prepared.branch.sent[-1].receipt.unanswered = True
    session.calls += 1
    turn = Turn(
        sessions=sessions,
        session=session,
        setup=setup,
        live=live,
        pending=pending,
        number=session.calls,
        reachable=reachable,
    )
    if reachable:
        await sessions.push(session)
    return Call(prepared.body, turn)


async def _plain_call(body: Json, setup: Setup, live: LiveState, name: str, *, can_wait: bool) -> Call:
    plain = await plain_request(body, setup, live.state.touched, can_wait=can_wait)
    logger.exception("A call of conversation %r could not be laid out, and goes with a plain head.", name)
    return Call(plain)


def _is_under_way(api: str, body: Json) -> bool:
    parts = wire_for(api).parse(body)
    continues = bool(parts.continues) and not isinstance(parts.history, InConversation)
    return continues or any(base.field(message, "role") == "assistant" for message in parts.messages)
