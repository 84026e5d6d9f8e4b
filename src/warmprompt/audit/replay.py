"""What the same traffic would have cost through warmprompt, and under each lifetime."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

from ..cache.simulate import predicted_usage
from ..conversation.conversation import Conversation
from ..errors import RequestError
from ..events import muted
from ..profiles import Api, Route
from ..prompt import Prompt
from ..usage import Usage
from .calls import Call, CallReader, Logged
from .lineage import Sent
from .results import Cost, WhatIf
from .serving import Moment, Server

AS_LOGGED, WARMPROMPT = "as logged", "through warmprompt"
_MOST_TOKENS = 16_000_000  # of conversations in replay; the longest idle start anew
_LIFETIMES = ("5m", "1h", "30m", "12h")


@dataclass
class _Replayed:
    chat: Conversation
    last: Call | None = None


class Replay:
    """Every variant goes through the simulator, the logged one too, so that its errors fall on all alike."""

    def __init__(self, reader: CallReader) -> None:
        self._reader, self._prompt = reader, Prompt()
        self._servers = {name: Server(name) for name in (AS_LOGGED, WARMPROMPT, *_LIFETIMES)}
        self._costs = dict.fromkeys(self._servers, Cost())
        self._chats: OrderedDict[tuple[int, str], _Replayed] = OrderedDict()
        self._offered: set[str] = set()
        self._tokens = self._unreplayed = 0

    def add(self, logged: Logged, sent: Sent, earlier: Call | None, price: Callable[[Usage], Cost]) -> None:
        def cost(name: str, call: Call, before: Call | None) -> Cost:
            outcome = self._servers[name].serve(call, before, Moment(sent.now, sent.ready), sent.scale)
            return price(predicted_usage(call.chain, outcome, call.profile, sent.scale))

        call = sent.call
        offered = {lifetime.name for lifetime in call.profile.lifetimes if len(call.profile.lifetimes) > 1}
        self._offered |= offered
        logged_cost = cost(AS_LOGGED, call, earlier)
        costs = {name: cost(name, call, earlier) for name in offered}
        costs[WARMPROMPT] = cost(WARMPROMPT, *(self._prepared(logged, sent) or (call, earlier)))
        self._costs = {name: so_far.plus(costs.get(name, logged_cost)) for name, so_far in self._costs.items()}

    def result(self) -> WhatIf:
        lifetimes = {f"every marker {name}": self._costs[name] for name in _LIFETIMES if name in self._offered}
        return WhatIf({name: self._costs[name] for name in (AS_LOGGED, WARMPROMPT)} | lifetimes, self._unreplayed)

    def _prepared(self, logged: Logged, sent: Sent) -> tuple[Call, Call | None] | None:
        if logged.exchange.api or logged.parts.continues:  # prepared already, or its history is on the server
            self._unreplayed += 1
            return None
        key = (sent.conversation, logged.api)
        if key not in self._chats:
            self._chats[key] = _Replayed(self._prompt.start(api=cast(Api, logged.api), route=cast(Route, logged.route)))
        self._chats.move_to_end(key)
        replayed = self._chats[key]
        try:
            with muted():
                body = replayed.chat.prepare(logged.body, now=sent.now)
        except RequestError:
            self._unreplayed += 1
            return None
        call = self._reader.read(replace(logged, body=body, parts=logged.wire.parse(body)))
        earlier, replayed.last = replayed.last, call
        self._tokens += _weight(call) - _weight(earlier)
        while self._tokens > _MOST_TOKENS:
            self._tokens -= _weight(self._chats.popitem(last=False)[1].last)
        return call, earlier


def _weight(call: Call | None) -> int:
    return call.chain.tokens() + 200 * len(call.chain.blocks) + 4000 if call else 0
