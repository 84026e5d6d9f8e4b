"""A logged request as the cache sees it: its API, its profile, its blocks and its markers."""

from __future__ import annotations

import marshal
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain as joined
from itertools import repeat
from typing import Any
from urllib.parse import urlsplit

from ..cache.blocks import Block, Chain, TokenCounter
from ..errors import RequestError
from ..plain import Json
from ..profiles import Profile, family_of, profile_for
from ..usage import Usage
from ..wire import wire_for
from ..wire.base import Parts, Wire
from ..wire.copying import checked
from ..wire.endpoints import endpoint_of, model_in
from .records import Exchange

_GATEWAY = re.compile(r"openrouter|gateway|litellm|portkey|helicone|requesty")
_LOCAL = re.compile(r"localhost|::1|(127|10|192\.168|0\.0)\.[\d.]+|.*\.local")
_HOSTED_ONLY = re.compile(r"claude|gpt-\d|gemini|^o\d")
_ANTHROPIC_PARTS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_GENERATION_BYTES = 24 * 2**20
_BLOCK_BYTES = 400  # of memory, beside its text
_MOST_COUNTS, _MOST_CHAINS = 100_000, 1000
_MOST_TOKENS = 10**10


@dataclass(slots=True)
class Call:
    """Positions count blocks of `chain`."""

    api: str
    route: str
    model: str
    profile: Profile
    chain: Chain
    system_start: int
    history_start: int
    reply_start: int | None  #: Where the newest reply begins. What stands before it was sent before.
    messages: list[Sequence[Block]]
    numbered_from: int  #: The index in the request of the first message that is no system prompt.
    markers: dict[int, str]
    automatic: str | None
    sections: Mapping[str, str]  #: The opening words of each, in warmprompt's own log.

    @property
    def history(self) -> list[int]:
        return self.chain.digests[self.history_start :]

    @property
    def asked(self) -> list[int]:
        """The history of the request that the newest reply answers."""
        return self.chain.digests[self.history_start : self.reply_start]

    def branches_off(self, other: Call) -> bool:
        """Whether both have the same history up to their newest reply, so that neither continues the other."""
        return (self.reply_start is None) == (other.reply_start is None) and self.asked == other.asked

    @property
    def system(self) -> Sequence[Block]:
        return self.chain.blocks[self.system_start : self.history_start - 1]


@dataclass(frozen=True)
class Logged:
    """An exchange, taken apart."""

    exchange: Exchange
    api: str
    route: str
    wire: Wire
    body: Json
    parts: Parts
    usage: Usage | None

    @classmethod
    def of(cls, exchange: Exchange) -> Logged:
        """Raises WarmpromptError for a request that has not its API's shape."""
        api = exchange.api or _api(exchange)
        wire, body = wire_for(api), exchange.request
        key = "modelId" if api == "bedrock" else "model"
        if not body.get(key):
            body = {**body, key: model_in(exchange.url or "") or body.get("model") or "unknown"}
        parts = checked("The request", lambda: wire.parse(body))
        usage = checked("The usage", lambda: _usage(wire, exchange.usage or {}))
        return cls(exchange, api, exchange.route or _route(exchange.url, parts.model), wire, body, parts, usage)


def _usage(wire: Wire, reported: Json) -> Usage | None:
    if any(isinstance(value, str) and "token" in key.lower() for key, value in reported.items()):
        raise RequestError("a count of tokens is text; write it as a number")
    with suppress(OverflowError):
        usage = wire.usage(reported)
        counts = (usage.read, usage.written, usage.uncached, usage.written_long) if usage else ()
        if all(0 <= (count or 0) < _MOST_TOKENS for count in counts):
            return usage
    raise RequestError("a count of tokens is negative or beyond belief")


def _api(exchange: Exchange) -> str:
    body, usage = exchange.request, exchange.usage or {}
    if exchange.url and (endpoint := endpoint_of(exchange.url)):
        return endpoint.api
    if "messages" not in body:
        return "gemini" if "contents" in body else "openai-responses"
    if body.keys() & {"modelId", "inferenceConfig", "toolConfig"} or "inputTokens" in usage:
        return "bedrock"
    if "prompt_tokens" in usage:
        return "openai-chat"
    return checked("The request", lambda: _api_by_content(body, usage))


def _api_by_content(body: Json, usage: Json) -> str:
    messages, tools = body["messages"], body.get("tools") or ()
    first = messages[0] if messages else {}
    if isinstance(first.get("content"), list) and any("type" not in part for part in first["content"]):
        return "bedrock"
    if "system" in body or "anthropic_version" in body or "input_tokens" in usage:
        return "anthropic"
    if tools:
        return "openai-chat" if any("function" in tool for tool in tools) else "anthropic"
    if first.get("role") in ("system", "developer") or any(message.get("role") == "tool" for message in messages):
        return "openai-chat"
    lists = (message["content"] for message in messages if isinstance(message.get("content"), list))
    typed = any(part.get("type") in _ANTHROPIC_PARTS for part in joined.from_iterable(lists))
    return "anthropic" if typed or str(body.get("model")).lower().startswith("claude") else "openai-chat"


def _route(url: str | None, model: str) -> str:
    host = checked("The URL", lambda: urlsplit(url or "").hostname) or ""
    if _GATEWAY.search(host):
        return "gateway"
    return "self-hosted" if _LOCAL.fullmatch(host) and not _HOSTED_ONLY.search(model.lower()) else "direct"


@dataclass(frozen=True, eq=False)
class _RememberingCounter(TokenCounter):
    """A changed head gives every block a new prefix, but no new length."""

    known: dict[int, int] = field(default_factory=dict)

    def block(self, block: Block, before: Block | None) -> int:
        key = -block.digest if before and before.kind == "tool" else block.digest
        if (tokens := self.known.get(key)) is None:
            if len(self.known) > _MOST_COUNTS:
                self.known.clear()
            tokens = self.known[key] = super().block(block, before)
        return tokens


class CallReader:
    """Every request repeats its history, so the blocks of recent messages are kept, in two generations."""

    def __init__(self, overrides: Mapping[str, Any] | None = None) -> None:
        self._overrides = overrides
        self._young: dict[int, Sequence[Block]] = {}
        self._old: dict[int, Sequence[Block]] = {}
        self._size = 0
        self._counters: dict[str, TokenCounter] = {}
        self._chains: OrderedDict[tuple[int, ...], Chain] = OrderedDict()
        self._latest: Chain | None = None

    def read(self, logged: Logged, held: Call | None = None) -> Call:
        """`held` is the request whose history the server puts first."""
        wire, parts = logged.wire, logged.parts
        settings = checked("The request", lambda: wire.settings(logged.body, parts.model))
        declared = (
            checked("A tool", lambda: self._blocks(logged, [parts.tools], _tool_blocks))[0] if parts.tools else ()
        )
        system = checked("The system prompt", lambda: self._blocks(logged, [parts.system], _system_blocks))[0]
        messages = checked("A message", lambda: self._blocks(logged, parts.messages, type(wire).blocks))
        earlier = held.messages if held else []
        head = [*settings[:2], *declared, settings[2], *(system or (held.system if held else ())), settings[3]]
        blocks = [*head, *joined.from_iterable(earlier), *joined.from_iterable(messages)]
        profile = profile_for(parts.model, logged.api, logged.route, self._overrides)
        chain = self._chain(blocks, len(head), profile.tokenizer)
        markers, automatic = chain.own_markers(), parts.automatic_under(profile)
        # Of the models that take markers behind OpenAI's APIs, all but Claude cache a prefix when there are none.
        if automatic != parts.automatic and not markers and family_of(parts.model) != "claude":
            profile = replace(profile, cache="prefix", read_price=0.2)
        reply_start = _reply_start(blocks, len(head))
        if held:
            reply_start = len(head) + len(held.history)
            markers = {at: ttl for at, ttl in markers.items() if not len(head) <= at < reply_start}
        listed = logged.body.get("messages") or logged.body.get("input")
        opening = len(listed) - len(messages) if isinstance(listed, list) else 0
        places = (len(declared) + 3, len(head), reply_start)
        facts = (logged.api, logged.route, parts.model, profile)
        return Call(
            *facts, chain, *places, [*earlier, *messages], opening, markers, automatic, logged.exchange.sections or {}
        )

    def _blocks(
        self, logged: Logged, values: Sequence[Any], build: Callable[[Any, Any], Sequence[Block]]
    ) -> list[Sequence[Block]]:
        # Unlike equality, marshal tells the order of keys, and it is several times faster than JSON.
        keys = list(map(hash, zip(map(marshal.dumps, values, repeat(2)), repeat(logged.api), repeat(build))))
        found: list[Any] = list(map(self._young.get, keys))
        for index in [index for index, blocks in enumerate(found) if blocks is None]:
            blocks = self._old.get(keys[index]) or _textual(build(logged.wire, values[index]))
            found[index] = self._young[keys[index]] = blocks
            self._size += _size_of(blocks)
        if self._size > _GENERATION_BYTES:
            self._old, self._young, self._size = self._young, {}, 0
            self._chains.clear()
        return found

    def _chain(self, blocks: list[Block], history_start: int, family: str) -> Chain:
        counter = self._counters.get(family) or self._counters.setdefault(family, _RememberingCounter(family))
        opening = tuple(block.digest for block in blocks[history_start : history_start + 3])
        chain = self._chains[opening] = Chain(blocks, counter, self._chains.pop(opening, None) or self._latest)
        self._latest = chain
        if len(self._chains) > _MOST_CHAINS:
            self._chains.popitem(last=False)
        return chain


def _textual(blocks: Sequence[Block]) -> Sequence[Block]:
    if not all(isinstance(block.text, str) and isinstance(block.ref, str) for block in blocks):
        raise RequestError("a text, a name or an id in it is not text")
    return blocks


def _size_of(blocks: Sequence[Block]) -> int:
    return sum(len(block.text) + _BLOCK_BYTES for block in blocks) + _BLOCK_BYTES


def _tool_blocks(wire: Wire, tools: list[Json]) -> list[Block]:
    return [block for block in map(wire.tool_block, tools) if block.kind != "deferred"]


def _system_blocks(wire: Wire, parts: list[Json]) -> list[Block]:
    return wire.blocks(wire.message("system", parts))


def _reply_start(blocks: Sequence[Block], history_start: int) -> int | None:
    """A run of assistant blocks at the very end is a prefill, and no reply."""
    at = len(blocks) - 1
    while at >= history_start and blocks[at].role == "assistant":
        at -= 1
    while at >= history_start and blocks[at].role != "assistant":
        at -= 1
    if at < history_start:
        return None
    while blocks[at - 1].role == "assistant":
        at -= 1
    return at
