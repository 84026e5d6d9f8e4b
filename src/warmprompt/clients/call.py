"""One call to a model, for any client: a body in, a body out, and then the response or its chunks.

call = await begin(sessions, "chat-42", endpoint, body)
response = send(call.body, call.headers(own_headers))
await call.finish(response)  # or call.feed(chunk) for each chunk, and then call.finish()
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..conversation.live import LiveState
from ..conversation.plain_request import plain_request, thinking_in, with_held_text_retracted
from ..conversation.setup import Setup
from ..conversation.stages.finish import Prepared
from ..errors import NoMessagesError, RequestError
from ..events import logger, muted
from ..plain import Json, short_digest
from ..wire import base
from ..wire.betas import BETA_HEADER, with_betas
from ..wire.bodies import body_of
from ..wire.endpoints import Endpoint
from ..wire.history_modes import InConversation
from ..wire.streams import StreamedResponse
from .affinity import hint_for, hint_value
from .keepalive import SendPing, keep_warm
from .refusals import CONTENT_STATUSES, fault_in
from .report import Mode
from .session import Session, shadow_of
from .sessions import Sessions
from .turn import Turn

_PLAIN_FOR = 3600  # seconds, after a model has refused a field of ours


@dataclass(eq=False)
class Call:
    """A request that is ready to send. An adapter sends `body`, and tells the call what comes back."""

    prepared: Json  #: As an SDK's keyword arguments: the body, with `extra_headers` and `extra_body`.
    turn: Turn | None = None  #: None if the response is of no interest.
    is_unchanged: bool = False  #: The body is the caller's own, so an adapter sends the original bytes.
    hint: dict[str, str] = field(default_factory=dict)  #: A header that leads to the same cache.
    origin: _Origin | None = None  #: None if it is not to be tried again.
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
        present = {name.lower() for name in own} if self.hint else ()
        hint = {name: value for name, value in self.hint.items() if name not in present}
        return hint | with_betas(own, betas.split(",")) if betas else hint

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
                if turn.setup.options.keepalive and self.send_ping and not turn.pending.sent_instead:
                    keep_warm(turn, self.send_ping)
        except Exception:
            logger.exception("The reply to a call %s was not recorded.", _whose(turn.session.name))

    async def refused(self, status: int, error: bytes) -> Call | None:
        """Say that the provider answered with an error, and return a call to send in its place, if one could help."""
        if status not in CONTENT_STATUSES or self.origin is None:
            return None
        try:
            if self.turn:
                await self.turn.record_refusal()
            second = await self.origin.again() if self._is_mended(self.origin, error) else None
        except Exception:  # the caller gets the provider's own error
            logger.exception("A refused call could not be tried again.")
            return None
        return second and replace(second, origin=None)

    def _is_mended(self, origin: _Origin, error: bytes) -> bool:
        """Learn from an error that may be of our making, and say whether another try would send something else."""
        fault, habits = fault_in(error, origin.body), origin.setup.habits
        prepared = self.turn.pending.prepared if self.turn and not self.turn.pending.sent_instead else None
        if fault == "thinking" and (signatures := thinking_in(self.body, origin.setup)):
            logger.warning("A call was refused for its thinking, and is sent again without that.")
            with habits.lock:
                habits.refused_thinking.put_all(dict.fromkeys(signatures, True))
            if prepared:  # the prompt is not to blame
                prepared.branch.sent[-1].receipt.refused = False
            return True
        if fault == "field" and prepared:
            logger.warning("The provider refused a caching field, so calls to this model go as written for an hour.")
            with habits.lock:
                habits.plain_until.put(short_digest(prepared.request.parts.model), prepared.request.now + _PLAIN_FOR)
            return True
        if prepared is None or not prepared.request.is_inline:
            return False
        return fault == "length" and any(each.lasting for each in prepared.branch.sent)

    def _fed(self) -> Any:
        if not self._whole:
            return self._stream.response()
        try:
            response = json.loads(self._whole)
        except ValueError:  # the caller stopped reading
            return None
        return response | {"is_whole": True} if isinstance(response, dict) else response


@dataclass(frozen=True, kw_only=True)
class _Origin:
    """What a call is made of."""

    sessions: Sessions
    name: str | None
    endpoint: Endpoint
    body: Json
    host: str
    setup: Setup

    def again(self) -> Awaitable[Call]:
        return begin(self.sessions, self.name, self.endpoint, self.body, host=self.host)


async def begin(sessions: Sessions, name: str | None, endpoint: Endpoint, body: Json, *, host: str = "") -> Call:
    """Lay a request out in the named conversation, or with no name by itself. Only a turn is remembered."""
    setup = sessions.setup_for(endpoint.api, name)
    origin = _Origin(sessions=sessions, name=name, endpoint=endpoint, body=body, host=host, setup=setup)
    mode = _mode(origin)
    session = Session("") if name is None else sessions.session(name)
    reachable = name is None or await sessions.pull(session)
    if endpoint.purpose == "turn":
        session.cancel_pings()
    if reachable and mode != "off":
        reachable = await sessions.pull_habits()
    if mode == "on":
        return await _laid_out(origin, session, reachable=reachable)
    call = await _as_written(origin, session)
    if mode == "shadow" and endpoint.purpose == "turn":
        try:
            with muted():
                call.turn = await _turn(
                    origin, session, shadow_of(endpoint.api), reachable=reachable, sent_instead=call.body
                )
        except Exception as error:
            logger.info("A call could not be laid out, and is missing from the shadow's figures: %r", error)
    return call


def _mode(origin: _Origin) -> Mode:
    mode, plain_until = origin.sessions.current_mode(), origin.setup.habits.plain_until
    if mode == "on" and plain_until:
        model = origin.body.get("model") or origin.body.get("modelId")
        if origin.sessions.clock() < (plain_until.get(short_digest(str(model))) or 0):
            return "off"
    return mode


async def _laid_out(origin: _Origin, session: Session, *, reachable: bool) -> Call:
    sessions, api, body = origin.sessions, origin.endpoint.api, origin.body
    if not reachable and body.get("conversation"):  # the server holds notes of which our copy may know nothing
        session.restart(api)
    try:
        if origin.endpoint.purpose == "turn":
            turn = await _turn(origin, session, api, reachable=reachable)
            return _with_hint(Call(turn.pending.prepared.body, turn, origin=origin), origin, turn.live)
        prepared = await session.on(api).lay_out(body, origin.setup, now=sessions.clock(), can_wait=sessions.is_async)
    except Exception as error:
        if origin.setup.definition.strict:
            raise
        call = await _as_written(origin, session)
        if isinstance(error, NoMessagesError):  # which some APIs allow
            return call
        logger.exception("A call %s could not be laid out, and goes with a plain head.", _whose(origin.name))
        # The state may be the cause, and it does not know the prefix that the reply is made under.
        if origin.endpoint.purpose == "turn" and origin.name is not None and not isinstance(error, RequestError):
            session.restart(api)
            session.calls += 1
            await sessions.push(session)
        return call
    # The endpoints that count or compact do not take this option.
    return Call(
        prepared.body if "prompt_cache_options" in body else base.without(prepared.body, "prompt_cache_options"),
        origin=origin,
    )


async def _turn(
    origin: _Origin, session: Session, key: str, *, reachable: bool, sent_instead: Json | None = None
) -> Turn:
    """Lay the request out, and remember it as sent."""
    sessions, name, setup = origin.sessions, origin.name, origin.setup
    live = session.on(key)
    if name is None:
        sessions.lend_work(live, origin.endpoint.api, origin.body)
    is_new = not live.state.branches
    prepared = await live.lay_out(origin.body, setup, now=sessions.clock(), can_wait=sessions.is_async)
    prepared.branch.sent[-1].receipt.unanswered = True
    with session.lock:
        pending = live.commit(prepared, setup)
        pending.sent_instead = sent_instead
        session.calls += 1
        if live.state.affinity is None and name is not None:
            live.state.affinity = hint_value(f"{sessions.namespace} {name}")
        turn = Turn(
            sessions=sessions,
            name=name,
            session=session,
            setup=setup,
            live=live,
            pending=pending,
            number=session.calls,
            reachable=reachable,
        )
    request = prepared.request
    is_under_way = request.turn_start or not (request.is_inline or isinstance(request.mode, InConversation))
    if is_new and is_under_way and name is not None and not (sent_instead or prepared.update.head.is_as_written):
        logger.warning("Conversation %r has a history but no state, so this call may miss the cache.", name)
    if name is None:
        sessions.keep_work(live, origin.endpoint.api)
    elif reachable and (setup.options.keepalive or _adds_to_prompt(prepared)):
        await sessions.push(session)
    return turn


def _adds_to_prompt(prepared: Prepared) -> bool:
    """Whether another worker would send something else for not knowing of this request. If not, its reply saves it."""
    update, sent = prepared.update, prepared.branch.sent[-1]
    if not (update.keeps_head and prepared.request.is_inline) or prepared.request.mode.stored:
        return True
    return bool(sent.note or sent.latest or sent.turn_scoped or sent.tools or sent.removed_thinking)


async def _as_written(origin: _Origin, session: Session) -> Call:
    with session.lock:  # in off mode, no state is begun
        live = session.by_api.get(origin.endpoint.api) or LiveState()
        live.touch(path for other in session.by_api.values() for path in other.state.touched)
    plain = await plain_request(origin.body, origin.setup, live, can_wait=origin.sessions.is_async)
    if origin.endpoint.purpose == "turn" and (retracted := with_held_text_retracted(plain, origin.setup, live.state)):
        plain = retracted
        if plain.get("conversation"):  # its id stays, and must no longer stand for what our notes said
            session.restart(origin.endpoint.api)
            await origin.sessions.push(session)
    return Call(plain, is_unchanged=plain is origin.body, origin=origin)


def _with_hint(call: Call, origin: _Origin, live: LiveState) -> Call:
    """With no id, calls that share a prompt go to one cache."""
    assert call.turn
    prepared = call.turn.pending.prepared
    hint = hint_for(origin.host, prepared.request.parts.model, origin.body, origin.setup.options)
    if hint is None or live.state.affinity == "":
        return call
    value = live.state.affinity or hint_value(f"{origin.sessions.namespace} {prepared.observed.habit.link_key}")
    if hint.header:
        call.hint = {hint.header: value}
    else:
        call.prepared["prompt_cache_key"] = value
    return call


def _whose(name: str | None) -> str:
    return "with no id" if name is None else f"of conversation {name!r}"
