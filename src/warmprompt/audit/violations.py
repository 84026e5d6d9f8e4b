"""What a provider would refuse in a logged request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cachetools import FIFOCache

from ..cache.blocks import Block
from ..cache.rules import marker_violations, unanswered_calls
from ..plain import Json, common_length, extend
from ..profiles import family_of
from ..wire.base import field
from .requests import AuditedRequest, ParsedEntry

_MOST_SIGNATURES = 100_000
_STALE = (
    "a thinking block follows another prefix than the one it was made under; "
    "restore the prefix, or remove the thinking from the first change on"
)


def violations(parsed: ParsedEntry, request: AuditedRequest, earlier: AuditedRequest | None) -> Iterator[str]:
    """Yield each rule that a request breaks. Messages that `earlier` had already are not checked again."""
    wire, parts, profile = parsed.wire, parsed.parts, request.profile
    yield from marker_violations(request.chain, request.markers, request.automatic, profile)
    marks_deferred_tool = any(tool.get("defer_loading") and tool.get("cache_control") for tool in parts.tools)
    if profile.cache == "breakpoints" and marks_deferred_tool:
        yield "a cache marker is on a deferred tool; move it to the last tool that is not deferred"
    if parts.continues:
        return
    start = _first_unchecked(request, earlier)
    for index in range(start, len(parts.messages)):
        for fault in _message_faults(parsed, parts.messages[index], request.messages[index]):
            yield f"message {index + request.numbered_from} {fault}"
    yield from wire.violations(parts.messages[max(0, start - 1) :], profile)
    for ref in unanswered_calls([block for blocks in request.messages[start:] for block in blocks]):
        yield f"the tool call {ref} has no result in the next turn; add one, even if only 'cancelled'"


def _first_unchecked(request: AuditedRequest, earlier: AuditedRequest | None) -> int:
    """Return the index of the last user message that both requests have, or 0."""
    start = max(0, common_length(earlier.messages, request.messages) - 1) if earlier else 0
    while start and (not request.messages[start] or request.messages[start][0].role == "assistant"):
        start -= 1
    return start


def _message_faults(parsed: ParsedEntry, message: Json, blocks: Sequence[Block]) -> Iterator[str]:
    if fault := parsed.wire.repaired(message)[1]:
        yield fault
    # Servers that only imitate Messages take both of these.
    if parsed.api != "anthropic" or family_of(parsed.parts.model) != "claude":
        return
    if message.get("cache_control"):
        yield "has a cache marker of its own; move cache_control to its last content block"
    if any(block.kind == "thinking" and not block.ref for block in blocks):
        yield "has a thinking block without a signature; send it as it came, or leave it out"


def drops_stale_thinking(body: Json) -> bool:
    """Return whether the request asks the server to drop such blocks, rather than refuse it."""
    options = body.get("additionalModelRequestFields") or body
    return bool(field(options, "thinking", "block_binding", "prefix_mismatch_behavior") == "drop_block")


class Thinking:
    """The prefix under which each thinking block was made, where the log shows the request that made it."""

    def __init__(self) -> None:
        self._prefixes: FIFOCache[int, int] = FIFOCache(_MOST_SIGNATURES)

    def learn(self, request: AuditedRequest, earlier: AuditedRequest) -> None:
        """Remember that the newest reply's thinking was made under `earlier`, if it was."""
        reply = request.chain.blocks[request.reply_start :] if request.reply_start else ()
        made = [block.digest for block in reply if block.kind == "thinking" and block.ref]
        if made and _answers(request, earlier):
            *_, (prefix, _) = _bound(earlier)
            for digest in made:
                self._prefixes.setdefault(digest, prefix)

    def violations(self, request: AuditedRequest) -> Iterator[str]:
        if self._prefixes and any(self._prefixes.get(digest, key) != key for key, digest in _bound(request)):
            yield _STALE


def _answers(request: AuditedRequest, earlier: AuditedRequest) -> bool:
    """Return whether the newest reply in `request` is the one that `earlier` got."""
    if earlier.chain.blocks[-1].role == "assistant":
        return False
    older = request.chain.blocks[request.history_start : request.reply_start]
    return _last_said(older) == _last_said(earlier.chain.blocks) and len(request.messages) > len(earlier.messages)


def _last_said(blocks: Sequence[Block]) -> int | None:
    return next((block.digest for block in reversed(blocks) if block.role == "assistant"), None)


def _bound(request: AuditedRequest) -> Iterator[tuple[int, int]]:
    """Yield each thinking block's digest after the key of all that binds it. Last comes the whole request's key."""
    key = before_reply = 0
    for block in request.chain.blocks:
        if block.kind == "thinking":
            yield before_reply, block.digest
        elif block.role != "settings":
            key = extend(key, block.digest)
            before_reply = before_reply if block.role == "assistant" else key
    yield key, 0
