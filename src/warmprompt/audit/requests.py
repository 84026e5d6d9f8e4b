"""A logged request as the cache sees it: its API, its profile, its blocks and its markers."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain as joined
from typing import Any

from msgspec import Struct

from ..cache.blocks import Block, Chain, TokenCounter
from ..cache.rows import Row, row_of
from ..errors import RequestError
from ..plain import Json
from ..profiles import Profile, family_of, profile_for
from ..usage import Usage
from ..wire import wire_for
from ..wire.base import Parts, Wire, without
from ..wire.copying import checked
from ..wire.endpoints import model_in
from .dialects import api_of, route_of, usage_of
from .entries import LogEntry
from .recent import Recent

_MOST_BYTES = 48 * 2**20  # of remembered blocks
_BLOCK_BYTES = 400  # of memory, beside its text
_MOST_COUNTS, _MOST_CHAINS = 100_000, 200


class AuditedRequest(Struct, eq=False, kw_only=True):
    """A request as a row of blocks. Positions count the blocks of `chain`."""

    model: str
    profile: Profile
    chain: Chain
    tools: range
    system_at: range
    history_start: int
    reply_start: int | None  #: Where the newest reply begins. What stands before it was sent before.
    messages: list[Sequence[Block]]
    numbered_from: int  #: The index in the request of the first message that is no system prompt.
    markers: dict[int, str]
    automatic: str | None  #: The lifetime of the marker that the provider puts at the end.
    has_stray_markers: bool  #: It has markers where its route ignores them.
    sections: Mapping[str, str]  #: The opening words of each, in warmprompt's own log.

    @property
    def tool_digests(self) -> list[int]:
        return self.chain.digests[self.tools.start : self.tools.stop]

    @property
    def system(self) -> Sequence[Block]:
        return self.chain.blocks[self.system_at.start : self.system_at.stop]

    @property
    def history(self) -> list[int]:
        """The digests of its messages' blocks."""
        return self.chain.digests[self.history_start :]

    @property
    def asked(self) -> list[int]:
        """The history of the request that the newest reply answers."""
        return self.chain.digests[self.history_start : self.reply_start]

    def branches_off(self, other: AuditedRequest) -> bool:
        """Return whether both have the same history up to their newest reply, so that neither continues the other."""
        return (self.reply_start is None) == (other.reply_start is None) and self.asked == other.asked


class ParsedEntry(Struct, kw_only=True):
    """A log entry whose request is taken apart."""

    entry: LogEntry
    api: str
    route: str
    wire: Wire
    body: Json
    parts: Parts
    usage: Usage | None


def parse_entry(entry: LogEntry) -> ParsedEntry:
    """Take an entry's request apart. Raises WarmpromptError if it has not its API's shape."""
    body = entry.request or {}
    api = entry.api or api_of(entry, body)
    wire = wire_for(api)
    key = "modelId" if api == "bedrock" else "model"
    if not body.get(key):
        body = {**body, key: model_in(entry.url or "") or body.get("model") or "unknown"}
    parts = checked("The request", lambda: wire.parse(body))
    usage = entry.counts or checked("The usage", lambda: usage_of(wire, entry.usage or {}))
    route = entry.route or route_of(entry.url, parts.model)
    return ParsedEntry(entry=entry, api=api, route=route, wire=wire, body=body, parts=parts, usage=usage)


@dataclass(frozen=True, eq=False)
class _RememberingCounter(TokenCounter):
    """Counts each block once. A changed head gives every block a new prefix, but no new length."""

    known: Recent[int, int] = field(default_factory=lambda: Recent(_MOST_COUNTS))

    def block(self, block: Block, before: Block | None) -> int:
        key = -block.digest if before and before.kind == "tool" else block.digest
        tokens = self.known.get(key)
        if tokens is None:
            tokens = self.known.take_older(key) or super().block(block, before)
            self.known.add(key, tokens)
        return tokens


class RequestReader:
    """Turns parsed entries into blocks. Every request repeats its history, so recent messages' blocks are kept."""

    def __init__(self, overrides: Mapping[str, Any] | None = None) -> None:
        self._overrides = overrides
        self._known: Recent[int, Sequence[Block]] = Recent(_MOST_BYTES)
        self._counters: dict[str, TokenCounter] = {}
        self._chains: Recent[tuple[int, ...], Chain] = Recent(_MOST_CHAINS)
        self._latest: Chain | None = None

    def profile(self, parsed: ParsedEntry) -> Profile:
        return profile_for(parsed.parts.model, parsed.api, parsed.route, self._overrides)

    def read(self, parsed: ParsedEntry, held: AuditedRequest | None = None) -> AuditedRequest:
        """Lay a request out. `held` is the request whose history the server puts first."""
        parts = parsed.parts
        own_messages, has_stray_markers = _without_stray_markers(parsed)
        messages = checked("A message", lambda: self._blocks(parsed, own_messages, type(parsed.wire).blocks))
        if held:
            messages = [*held.messages, *messages]
        row = self._row(parsed, messages, held)
        history_start = row.messages.start
        profile = self.profile(parsed)
        chain = self._chain(row, profile.tokenizer)

        markers, automatic = chain.own_markers(), parts.automatic_under(profile)
        # Of the models that take markers behind OpenAI's APIs, all but Claude cache a prefix when there are none.
        if automatic != parts.automatic and not markers and family_of(parts.model) != "claude":
            profile = replace(profile, cache="prefix", read_price=0.2)
        reply_start = _reply_start(row)
        if held:
            reply_start = history_start + len(held.history)
            markers = {at: ttl for at, ttl in markers.items() if not history_start <= at < reply_start}
        listed = parsed.body.get("messages") or parsed.body.get("input")
        return AuditedRequest(
            model=parts.model,
            profile=profile,
            chain=chain,
            tools=row.tools,
            system_at=row.system,
            history_start=history_start,
            reply_start=reply_start,
            messages=messages,
            numbered_from=len(listed) - len(own_messages) if isinstance(listed, list) else 0,
            markers=markers,
            automatic=automatic,
            has_stray_markers=has_stray_markers,
            sections=parsed.entry.sections or {},
        )

    def _row(self, parsed: ParsedEntry, messages: list[Sequence[Block]], held: AuditedRequest | None) -> Row:
        parts = parsed.parts
        settings = checked("The request", lambda: parsed.wire.settings(parsed.body, parts.model))
        tools: Sequence[Block] = ()
        if parts.tools:
            [tools] = checked("A tool", lambda: self._blocks(parsed, [parts.tools], _tool_blocks))
        [system] = checked("The system prompt", lambda: self._blocks(parsed, [parts.system], _system_blocks))
        if held and not system:
            system = held.system
        return row_of(settings, tools, system, joined.from_iterable(messages))

    def _blocks(
        self, parsed: ParsedEntry, values: Sequence[Any], build: Callable[[Any, Any], Sequence[Block]]
    ) -> list[Sequence[Block]]:
        # Unlike equality, marshal tells the order of keys, and it is several times faster than JSON.
        known, api, found = self._known, parsed.api, []
        for value in values:
            key = hash((marshal.dumps(value, 2), api, build))
            blocks = known.get(key)
            if blocks is None:
                blocks = known.take_older(key) or _textual(build(parsed.wire, value))
                known.add(key, blocks, _size_of(blocks))
            found.append(blocks)
        return found

    def _chain(self, row: Row, family: str) -> Chain:
        """Chain the blocks, reusing the work on the last request that opened alike."""
        if family not in self._counters:
            self._counters[family] = _RememberingCounter(family)
        opening = tuple([block.digest for block in row.blocks[row.messages.start : row.messages.start + 3]])
        alike = self._chains.get(opening) or self._chains.take_older(opening) or self._latest
        self._latest = Chain(row.blocks, self._counters[family], alike)
        self._chains.add(opening, self._latest)
        return self._latest


def _without_stray_markers(parsed: ParsedEntry) -> tuple[list[Any], bool]:
    """Return the messages as the provider takes them. OpenRouter ignores a marker that is on a message itself."""
    messages = parsed.parts.messages
    if parsed.api != "openai-chat" or "openrouter" not in (parsed.entry.url or ""):
        return messages, False
    taken = [without(each, "cache_control") if isinstance(each, dict) else each for each in messages]
    return taken, taken != messages


def _textual(blocks: Sequence[Block]) -> Sequence[Block]:
    for block in blocks:
        if not (isinstance(block.text, str) and isinstance(block.ref, str)):
            raise RequestError("a text, a name or an id in it is not text")
    return blocks


def _size_of(blocks: Sequence[Block]) -> int:
    size = _BLOCK_BYTES
    for block in blocks:
        size += len(block.text) + _BLOCK_BYTES
    return size


def _tool_blocks(wire: Wire, tools: list[Json]) -> list[Block]:
    return [block for block in map(wire.tool_block, tools) if block.kind != "deferred"]


def _system_blocks(wire: Wire, parts: list[Json]) -> list[Block]:
    return wire.blocks(wire.message("system", parts))


def _reply_start(row: Row) -> int | None:
    """Find where the newest reply begins. A run of assistant blocks at the very end is a prefill, and no reply."""
    blocks, history_start = row.blocks, row.messages.start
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
