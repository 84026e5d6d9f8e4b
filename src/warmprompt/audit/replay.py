"""Replays logged requests through warmprompt, under each lifetime, and with other markers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple, cast

from cachetools import LRUCache
from msgspec.structs import replace

from ..conversation.conversation import Conversation
from ..errors import RequestError
from ..events import muted
from ..plain import Json, common_length
from ..prices import Rates
from ..profiles import Api, Profile, Route
from ..prompt import Prompt
from ..usage import Usage
from . import variants
from .causes import MARKED
from .lineage import Sent
from .requests import AuditedRequest, ParsedEntry, RequestReader
from .serving import Moment, Server, marks_of

_MOST_TOKENS = 16_000_000  # of conversations in replay; the longest idle start anew
_MOST_PLACES = 10_000


class _Wrapped(NamedTuple):
    """A conversation that goes through warmprompt."""

    chat: Conversation
    last: AuditedRequest | None = None


class Replay:
    """Every variant goes through the simulator, the logged one too, so that its errors fall on all alike."""

    def __init__(self, reader: RequestReader) -> None:
        self._reader, self._prompt = reader, Prompt()
        self._servers: defaultdict[str, Server] = defaultdict(Server)
        self._chats: LRUCache[tuple[int, str], _Wrapped] = LRUCache(_MOST_TOKENS, getsizeof=_weight)
        self._shared_ends: LRUCache[int, int] = LRUCache(_MOST_PLACES)  # by request number

    def costs(
        self, parsed: ParsedEntry, sent: Sent, earlier: Sent | None, rates_of: Callable[[Profile], Rates]
    ) -> dict[str, float]:
        """Return a request's cost in each variant that applies to it. `earlier` is the request most like it."""
        request, rates = sent.request, rates_of(sent.request.profile)
        before, moment = earlier.request if earlier else None, Moment(sent.now, sent.ready)
        costs = {}
        for variant, marks in self._markers(sent, earlier, can_move=parsed.entry.agent is None).items():
            served = self._servers[variant].serve(request, before, moment, scale=sent.scale, marks=marks)
            costs[variant] = rates.cost(served.usage(sent.scale))
        if wrapped := self._through_warmprompt(parsed, sent, before):
            prepared, usage = wrapped  # markers can give it another kind of cache, with other prices
            costs[variants.WARMPROMPT] = rates_of(prepared.profile).cost(usage)
        else:
            self._servers[variants.WARMPROMPT].serve(request, before, moment, scale=sent.scale)
        return costs

    def _markers(self, sent: Sent, earlier: Sent | None, *, can_move: bool) -> dict[str, dict[int, str]]:
        """Return the markers that a request has in each variant."""
        request = sent.request
        own, lifetimes = dict(marks_of(request)), request.profile.lifetimes
        markers = {variants.AS_LOGGED: own}
        if len(lifetimes) > 1:
            markers |= {variants.LIFETIMES[each.name]: dict.fromkeys(own, each.name) for each in lifetimes}
        if can_move and request.profile.cache in MARKED and request.profile.markers:
            ttl = own[max(own)] if own else lifetimes[0].name
            for variant, positions in self._placements(sent, earlier).items():
                places = (request.chain.markable_up_to(position) for position in positions)
                markers[variant] = {at: ttl for at in places if at is not None}
        return markers

    def _placements(self, sent: Sent, earlier: Sent | None) -> dict[str, list[int]]:
        """Return where each rule puts markers. The rules use only what the application knew at the time."""
        request = sent.request
        system_end, last = request.history_start - 1, len(request.chain.keys) - 1
        shared_end = system_end
        again_last, again_shared = [], []  # the earlier request's marker, without which its entry may be out of reach
        if earlier:
            shared_end = common_length(earlier.request.chain.keys, request.chain.keys) - 1
            if len(earlier.request.chain.keys) - 1 == shared_end:
                again_last = [shared_end]
            if self._shared_ends.get(earlier.number, last + 1) <= shared_end:
                again_shared = [self._shared_ends[earlier.number]]
        self._shared_ends[sent.number] = shared_end
        return {
            variants.MARK_LAST: [system_end, *again_last, last],
            variants.MARK_SHARED: [*again_shared, shared_end],
            variants.MARK_SYSTEM: [system_end],
            variants.MARK_NOTHING: [],
        }

    def _through_warmprompt(
        self, parsed: ParsedEntry, sent: Sent, before: AuditedRequest | None
    ) -> tuple[AuditedRequest, Usage] | None:
        """Prepare and serve a request as `wrap` would. None if it is prepared already, or cannot be."""
        if parsed.entry.prepared or parsed.parts.continues:
            return None
        key = (sent.conversation, parsed.api)
        wrapped = self._chats.get(key)
        if wrapped is None:
            wrapped = _Wrapped(self._prompt.start(api=cast(Api, parsed.api), route=cast(Route, parsed.route)))
        with muted():
            try:
                body = wrapped.chat.prepare(parsed.body, now=sent.now)
            except RequestError:
                return None
            request = self._reader.read(replace(parsed, body=body, parts=parsed.wire.parse(body)))
            server, moment = self._servers[variants.WARMPROMPT], Moment(sent.now, sent.ready)
            usage = server.serve(request, wrapped.last or before, moment, scale=sent.scale).usage(sent.scale)
            wrapped.chat.record({"usage": _as_reported(usage, parsed.api)})
        self._chats[key] = _Wrapped(wrapped.chat, request)
        return request, usage


def _weight(wrapped: _Wrapped) -> int:
    """Estimate a conversation's memory, in tokens of text."""
    if wrapped.last is None:
        return 0
    return min(_MOST_TOKENS, wrapped.last.chain.tokens() + 200 * len(wrapped.last.chain.blocks) + 4000)


def _as_reported(usage: Usage, api: str) -> Json:
    """Write counts as the API's responses do."""
    details = {"cached_tokens": usage.read, "cache_write_tokens": usage.written}
    forms: dict[str, Json] = {
        "anthropic": {
            "input_tokens": usage.uncached,
            "cache_read_input_tokens": usage.read,
            "cache_creation_input_tokens": usage.written,
        },
        "bedrock": {
            "inputTokens": usage.uncached,
            "cacheReadInputTokens": usage.read,
            "cacheWriteInputTokens": usage.written,
        },
        "openai-chat": {"prompt_tokens": usage.total, "prompt_tokens_details": details},
        "openai-responses": {"input_tokens": usage.total, "input_tokens_details": details},
        "gemini": {"promptTokenCount": usage.total, "cachedContentTokenCount": usage.read},
    }
    return forms[api]
