"""A request as the model reads it: blocks in order, each ending a prefix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, compress, count, islice
from operator import attrgetter
from typing import Literal

from ..plain import common_length, digest, extend
from ..tokens import estimate, framing

#: Tool results have the role `user` in every API. A `settings` block holds request options that the cache depends on.
Role = Literal["settings", "tools", "system", "user", "assistant"]
#: A `deferred` tool is declared but stands outside the prefix.
Kind = Literal[
    "model", "settings", "tool", "deferred", "text", "media", "call", "result", "thinking", "compaction", "other"
]


class Block:
    """One unit of a prompt. `text` is its content without markers, so equal prompts have equal digests."""

    __slots__ = ("counted", "digest", "kind", "markable", "media", "part", "ref", "role", "text", "ttl")

    def __init__(
        self,
        role: Role,
        kind: Kind,
        text: str,
        part: int = 0,
        markable: bool = False,
        ttl: str | None = None,
        ref: str = "",
        media: int = 0,
    ) -> None:
        self.role, self.kind, self.text = role, kind, text
        self.part = part  #: Its index in its message's content.
        self.markable = markable
        self.ttl = ttl  #: The lifetime of the marker that it came with.
        self.ref = ref  #: A tool's name, a call's id or a thinking block's signature.
        self.media = media  #: How many images or documents it holds.
        self.digest = digest(f"{role} {kind} {ref} {text}")
        #: Its tokens with their framing, by the counter that counted last. A new prefix gives it no new length.
        self.counted: tuple[TokenCounter, int] | None = None

    def __repr__(self) -> str:
        return f"Block({self.role}, {self.kind}, {self.text[:40]!r}, ttl={self.ttl})"


@dataclass(frozen=True)
class TokenCounter:
    """Counts with the caller's tokenizer if there is one, else with the estimator for a model family."""

    family: str = "default"
    tokenizer: Callable[[str], int] | None = None

    def text(self, text: str) -> int:
        return self.tokenizer(text) if self.tokenizer else estimate(text, self.family)

    @lru_cache(maxsize=1024)  # noqa: B019 (counters are few, and live as long as the process)
    def remembered(self, text: str) -> int:
        """As `text`, for a long text that is counted again and again."""
        return self.text(text)

    def block(self, block: Block, before: Block | None) -> int:
        """Count a block with its framing. The first tool also bears that of the whole list."""
        if block.counted is None or not (block.counted[0] is self or block.counted[0] == self):
            block.counted = self, self._framed(block)
        is_first_tool = block.kind == "tool" and not (before and before.kind == "tool")
        return block.counted[1] + framing(self.family).tools if is_first_tool else block.counted[1]

    def _framed(self, block: Block) -> int:
        extra = framing(self.family)
        if block.role == "settings":
            return extra.request if block.kind == "model" else 0
        tokens = self.text(block.text) + block.media * extra.media
        if block.kind == "tool":
            return max(1, tokens + extra.tool)
        if block.part == 0:
            tokens += extra.message
        if block.kind in ("call", "result"):
            tokens += extra.call
        return max(1, tokens)


@lru_cache(maxsize=64)
def counter_for(family: str, tokenizer: Callable[[str], int] | None) -> TokenCounter:
    """Return the same counter for the same arguments, which makes comparing two cheap."""
    return TokenCounter(family, tokenizer)


class Chain:
    """The blocks of one request, with the key and the length of the prefix that each one ends.

    Work on the blocks shared with `previous` is reused, and tokens are counted only as far as they are asked for.
    """

    def __init__(self, blocks: Sequence[Block], counter: TokenCounter, previous: Chain | None = None) -> None:
        self.blocks, self.counter = blocks, counter
        self.digests: list[int] = list(map(attrgetter("digest"), blocks))
        shared = common_length(self.digests, previous.digests) if previous else 0
        self.keys: list[int] = previous.keys[:shared] if previous else []
        self.keys += islice(accumulate(self.digests[shared:], extend, initial=self.keys[-1] if shared else 0), 1, None)
        self._ends: list[int] = previous._ends[:shared] if previous and previous.counter == counter else []

    def tokens(self, position: int | None = None) -> int:
        """Tokens up to and including a block: by default the last, and none for -1."""
        position = len(self.blocks) - 1 if position is None else position
        ends = self._ends
        if 0 <= position < len(ends):
            return ends[position]
        total, counter = ends[-1] if ends else 0, self.counter
        for index in range(len(ends), position + 1):
            block = self.blocks[index]
            if block.counted and block.counted[0] is counter and block.kind != "tool":  # saves a call for each block
                total += block.counted[1]
            else:
                total += counter.block(block, self.blocks[index - 1] if index else None)
            ends.append(total)
        return ends[position] if position >= 0 else 0

    def size(self, position: int) -> int:
        """The tokens of one block, without counting those before it."""
        if position <= len(self._ends):
            return self.tokens(position) - self.tokens(position - 1)
        return self.counter.block(self.blocks[position], self.blocks[position - 1])

    def reaches(self, position: int, tokens: float) -> bool:
        """Whether the prefix through a block has that many tokens."""
        if 0 <= position < len(self._ends):
            return self._ends[position] >= tokens
        counted = max(0, len(self._ends) - 1)
        return any(self.tokens(index) >= tokens for index in range(counted, position + 1))

    def own_markers(self) -> dict[int, str]:
        """The markers that the blocks came with, by position."""
        marked = compress(count(), map(attrgetter("ttl"), self.blocks))
        return {position: self.blocks[position].ttl or "" for position in marked}

    def markable_up_to(self, position: int) -> int | None:
        return next((index for index in range(position, -1, -1) if self.blocks[index].markable), None)
