"""What was sent on each branch of a conversation."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ...assembly.evaluation import CachedValue
from ...assembly.passages import Passage
from ...plain import short_digest
from ...wire.base import Reply, ToolChange
from ..content.head import Head
from ..content.history import fingerprints
from ..content.notes import Change

MOST_BRANCHES = 8


#: In place of a request's prefix: it is whatever its branch gives, as long as nothing before it changes.
PREFIX_OF_BRANCH = 0


@dataclass(eq=False, kw_only=True)
class Receipt:
    """What is known of a request's replies. Every branch that holds the request shares it."""

    stored: bool = False  #: The server keeps the request.
    recorded: bool = False
    refused: bool = False
    signatures: tuple[int, ...] = ()  #: Of the replies' thinking.
    replies: tuple[int, ...] = ()  #: Fingerprints of their words and tool calls.
    handles: tuple[int, ...] = ()  #: The ids by which the server continues from a reply.
    tokens: int = 0
    compacted: bool = False  #: The server then dropped all that came before.
    #: A wrapped client sent it and has had no answer. It is not dumped, since shared state needs a record anyway.
    unanswered: bool = False

    def add(self, reply: Reply) -> None:
        """Take note of one more reply."""
        self.recorded, self.refused = True, False
        self.signatures = _with(self.signatures, reply.signatures[:1])
        self.replies = tuple(dict.fromkeys([*self.replies, *fingerprints(reply.words, reply.call_ids)]))
        if self.stored:
            self.handles = _with(self.handles, [reply.id] if reply.id else [])
            self.tokens = reply.usage.total if reply.usage else self.tokens
            self.compacted |= reply.compacted


@dataclass(frozen=True, slots=True, kw_only=True)
class SentRequest:
    """One request of a branch. Two are equal if what lasts of them is the same."""

    message_count: int  #: The messages before its reply. Its note follows them.
    prefix: int = PREFIX_OF_BRANCH  #: The key of all that it sent but thinking, to which its reply's thinking is bound.
    last_thinking: int = 0  #: The digest of the signature of the last thinking block in it.
    removed_thinking: tuple[int, ...] = ()  #: Those of the blocks that it was the first to leave out.
    note: tuple[Change, ...] = ()
    turn_scoped: tuple[Change, ...] = ()  #: Text in a message that the model sees for one turn.
    tools: ToolChange | None = None
    #: Text for this request only. It is forgotten with the next, unless it `stays`.
    latest: tuple[Change, ...] = field(default=(), compare=False)
    latest_after: int = field(default=0, compare=False)  #: The messages before that text.
    stays: bool = field(default=False, compare=False)  #: Thinking is bound to it, or a server holds it.
    note_tokens: int = field(default=0, compare=False)  #: Without those of sections that ask for `append`.
    appended_tokens: int = field(default=0, compare=False)  #: Of those sections.
    compacted: bool = field(default=False, compare=False)  #: Its reply, as the history has it, holds a summary.
    #: It stands for the requests that a summary replaced. Their notes had changed these passages.
    lapsed: tuple[Passage, ...] | None = field(default=None, compare=False)
    pinned: bool = field(default=False, compare=False)  #: A fork shares it, so its note stays even if unanswered.
    last_message: int = field(default=0, compare=False)  #: In a thread, a digest by which a replay is known.
    #: The history that it sent had another reply than the one recorded: this application edits its replies.
    follows_edited_reply: bool = field(default=False, compare=False)
    receipt: Receipt = field(default_factory=Receipt, compare=False)

    @property
    def hides_earlier(self) -> bool:
        """Whether its reply replaced all earlier messages, and their notes, with a summary."""
        return self.compacted or self.receipt.compacted

    @property
    def lasting(self) -> tuple[Change, ...]:
        """What later requests show of it."""
        return (*self.note, *self.latest) if self.stays else self.note


@dataclass(frozen=True, kw_only=True)
class Digests:
    """What the cache depends on, messages aside."""

    model: int
    tools: int
    settings: int
    system: int
    #: The parts of `settings` that a provider reads early. They only say which of several changes comes first.
    before_tools: int = field(default=0, compare=False)
    before_system: int = field(default=0, compare=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class Branch:
    """A run of requests under one head, each of which continued the one before."""

    head: Head
    tools: tuple[str, ...]
    keys: Sequence[int]  #: Of its history up to and including each message.
    #: Where its newest turn starts, and the digest of the block there, for an application that drops what follows.
    newest_turn: tuple[int, int] | None = None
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


def recorded_under(server_id: str, branches: Sequence[Branch]) -> tuple[Branch, int] | None:
    """Return the branch of the newest reply that a server holds under an id, and its number of requests up to there."""
    handle = short_digest(server_id)
    for branch in reversed(branches):
        for end in range(len(branch.sent), 0, -1):
            receipt = branch.sent[end - 1].receipt
            if receipt.recorded and handle in receipt.handles:
                return branch, end
    return None


def _with(digests: tuple[int, ...], texts: Iterable[str]) -> tuple[int, ...]:
    return tuple(dict.fromkeys([*digests, *map(short_digest, texts)]))
