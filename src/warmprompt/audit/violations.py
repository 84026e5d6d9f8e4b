"""What a provider would refuse in a logged request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from ..cache.blocks import Block
from ..cache.rules import marker_violations, unanswered_calls
from ..plain import Json, common_length, extend
from ..wire.base import field
from .calls import Call, Logged

_MOST_SIGNATURES = 100_000
_STALE = (
    "a thinking block follows another prefix than the one it was made under; "
    "restore the prefix, or remove the thinking from the start through that turn"
)


def violations(logged: Logged, call: Call, earlier: Call | None) -> Iterator[str]:
    """Messages that `earlier` had already are not checked again."""
    wire, parts, profile = logged.wire, logged.parts, call.profile
    yield from marker_violations(call.chain, call.markers, call.automatic, profile)
    if profile.cache == "breakpoints" and any(
        tool.get("defer_loading") and tool.get("cache_control") for tool in parts.tools
    ):
        yield "a cache marker is on a deferred tool; move it to the last tool that is not deferred"
    if parts.continues:
        return
    start = max(0, common_length(earlier.messages, call.messages) - 1) if earlier else 0
    while start and (not call.messages[start] or call.messages[start][0].role == "assistant"):
        start -= 1
    for index, message in enumerate(parts.messages[start:], start):
        if fault := wire.repaired(message)[1]:
            yield f"message {index + call.numbered_from} {fault}"
    yield from wire.violations(parts.messages[max(0, start - 1) :], profile)
    for ref in unanswered_calls([block for blocks in call.messages[start:] for block in blocks]):
        yield f"the tool call {ref} has no result in the next turn; add one, even if only 'cancelled'"


def drops_stale_thinking(body: Json) -> bool:
    """Whether the request asks the server to drop such blocks, rather than refuse it."""
    options = body.get("additionalModelRequestFields") or body
    return bool(field(options, "thinking", "block_binding", "prefix_mismatch_behavior") == "drop_block")


class Thinking:
    """The prefix under which each thinking block was made, where the log shows the request that made it."""

    def __init__(self) -> None:
        self._prefixes: dict[int, int] = {}

    def violation(self, call: Call, earlier: Call | None, *, check: bool) -> str | None:
        """Learn where the newest reply's thinking was made. With `check`, also look for stale thinking."""
        if not call.profile.binds_thinking:
            return None
        reply = call.chain.blocks[call.reply_start :] if call.reply_start else ()
        made = [block.digest for block in reply if block.kind == "thinking" and block.ref]
        if made and earlier and _answers(call, earlier):
            self._remember(made, [key for key, _ in _bound(earlier)][-1])
        if check and self._prefixes and any(self._prefixes.get(digest, key) != key for key, digest in _bound(call)):
            return _STALE
        return None

    def _remember(self, digests: list[int], prefix: int) -> None:
        for digest in digests:
            self._prefixes.setdefault(digest, prefix)
        if len(self._prefixes) > _MOST_SIGNATURES:
            self._prefixes = dict(islice(self._prefixes.items(), _MOST_SIGNATURES // 2, None))


def _answers(call: Call, earlier: Call) -> bool:
    """Whether the newest reply in `call` is the one that `earlier` got."""
    if earlier.chain.blocks[-1].role == "assistant":
        return False
    older = call.chain.blocks[call.history_start : call.reply_start]
    return _last_said(older) == _last_said(earlier.chain.blocks) and len(call.messages) > len(earlier.messages)


def _last_said(blocks: Sequence[Block]) -> int | None:
    return next((block.digest for block in reversed(blocks) if block.role == "assistant"), None)


def _bound(call: Call) -> Iterator[tuple[int, int]]:
    """For each thinking block, the key of all that binds it, and its digest. Last, the key of the whole request."""
    key = before_reply = 0
    for block in call.chain.blocks:
        if block.kind == "thinking":
            yield before_reply, block.digest
        elif block.role != "settings":
            key = extend(key, block.digest)
            before_reply = before_reply if block.role == "assistant" else key
    yield key, 0
