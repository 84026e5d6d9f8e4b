"""What was sent on each branch of a conversation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...assembly.evaluation import CachedValue
from ...assembly.passages import Passage
from ...plain import short_digest
from ...wire.base import Reply, ToolChange
from ..content.head import Head
from ..content.notes import Change

MOST_BRANCHES = 8


@dataclass(eq=False, kw_only=True)
class Receipt:
    """What is known of a request's replies. Every branch that holds the request shares it."""

    stored: bool = False  #: The server keeps the request.
    recorded: bool = False
    signatures: tuple[int, ...] = ()  #: Of the replies' thinking.
    handles: tuple[int, ...] = ()  #: The ids by which the server continues from a reply.
    tokens: int = 0
    compacted: bool = False  #: The server then dropped all that came before.
    #: A wrapped client sent it and has had no answer. It is not dumped, since shared state needs a record anyway.
    unanswered: bool = False

    def add(self, reply: Reply) -> None:
        """Take note of one more reply."""
        self.recorded = True
        self.signatures = _with(self.signatures, reply.signatures[:1])
        if self.stored:
            self.handles = _with(self.handles, [reply.id] if reply.id else [])
            self.tokens = reply.usage.total if reply.usage else self.tokens
            self.compacted |= reply.compacted


@dataclass(frozen=True, slots=True, kw_only=True)
class SentRequest:
    """One request of a branch. Two are equal if they send the same."""

    message_count: int  #: The messages before its reply. Its note follows them.
    head_digest: int  #: Of the tools and the system prompt, to which its reply's thinking is bound.
    thinking_removed_until: int = 0  #: Thinking was removed from this many messages at the start.
    note: tuple[Change, ...] = ()
    tools: ToolChange | None = None
    note_tokens: int = field(default=0, compare=False)
    compacted: bool = field(default=False, compare=False)  #: Its reply, as the history has it, holds a summary.
    pinned: bool = field(default=False, compare=False)  #: A fork shares it, so its note stays even if unanswered.
    receipt: Receipt = field(default_factory=Receipt, compare=False)

    @property
    def hides_earlier(self) -> bool:
        """Whether its reply replaced all earlier messages, and their notes, with a summary."""
        return self.compacted or self.receipt.compacted


class Digests(NamedTuple):
    """What the cache depends on, messages aside, in the order of a miss's causes."""

    model: int
    tools: int
    settings: int
    system: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Branch:
    """A run of requests under one head, each of which continued the one before."""

    head: Head
    tools: tuple[str, ...]
    keys: Sequence[int]  #: Of its history up to and including each message.
    sent: tuple[SentRequest, ...]
    values: Mapping[str, CachedValue]
    allowances: Mapping[str, int]  #: The tokens that the budget left to each passage that it cut.
    digests: Digests
    gone_at: float | None  #: When its cache has surely expired, if that can be known.
    visible: Mapping[str, Passage] | None = field(default=None, repr=False)  #: Saves replaying the notes.


def with_branch(branches: Iterable[Branch], new: Branch, replaced: Branch | None) -> list[Branch]:
    """Return the branches to keep, the newest last. Side calls, however many, never push out the longest."""
    kept = [branch for branch in branches if branch is not replaced]
    if len(kept) >= MOST_BRANCHES:
        longest = max(reversed(kept), key=lambda branch: len(branch.sent))
        kept.remove(next(branch for branch in kept if branch is not longest))
    return [*kept, new]


def _with(digests: tuple[int, ...], texts: Iterable[str]) -> tuple[int, ...]:
    return tuple(dict.fromkeys([*digests, *map(short_digest, texts)]))
