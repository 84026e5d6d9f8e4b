"""Which thinking blocks a provider would refuse.

A block is valid under the tools, system prompt and messages that it was made under, if the thinking block before it is
the one that stood there then, or there is none. Each block's binding is kept, so an edit spoils only what follows it.

`check_thinking` goes through the history once, with a running key of the prefix. A block that has a binding is compared
with that key. For one that has none, the rules' `judge` is asked, and then `keeps_foreign`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import compress, count
from operator import attrgetter, is_not
from typing import NamedTuple

from ...cache.blocks import Block
from ...plain import fold, short_digest
from ...wire.base import Wire
from .history import Message


class ThinkingBinding(NamedTuple):
    """What stood before a thinking block when it was made."""

    prefix: int  #: The key of all but thinking.
    previous: int  #: The digest of the signature of the thinking block before it, or 0.


class Summary(NamedTuple):
    """The messages that a signed summary stands for."""

    message_count: int
    history_key: int  #: Of the caller's messages.
    prefix: int  #: Of all that was sent.


class NewThinking(NamedTuple):
    """Where a thinking block stands that has not been seen before."""

    message: int  #: The index of its message, among those that are sent.
    signature: int
    prefixes: set[int]  #: The keys at each block of its reply so far, and at the reply's start.
    previous: int


@dataclass(frozen=True, kw_only=True)
class ThinkingRules:
    """What is known of the thinking in one request."""

    wire: Wire
    head_key: int  #: Of the tools and the system prompt.
    deferred_tools: Mapping[str, int]  #: Their digests. One joins the prefix when a message refers to it.
    binds: bool  #: The model checks bindings. If not, they are still learned, in case the model changes.
    omitted: frozenset[int]  #: Blocks that were left out once, and must stay out.
    bindings: Mapping[int, ThinkingBinding] = field(compare=False)
    summaries: Mapping[int, Summary] = field(compare=False)
    #: Says whether a block with no binding is valid. None leaves it to an earlier block of the same reply, if any.
    judge: Callable[[NewThinking], bool | None] = field(compare=False)
    #: Says, by its message's index, whether a block stays that answers none of our requests.
    keeps_foreign: Callable[[int], bool] = field(compare=False)


class CheckedThinking(NamedTuple):
    """A history without its invalid thinking."""

    rules: ThinkingRules
    given: Sequence[Message]
    messages: list[Message]
    #: Before each message, and after the last: the `prefix` and `previous` that a block made there would have.
    positions: list[tuple[int, int]]
    removed: frozenset[int]  #: Besides those that the rules have as omitted.
    bindings: dict[int, ThinkingBinding]  #: Of the blocks that were seen for the first time.


def head_key(blocks: Iterable[Block]) -> int:
    """Return the key of the tools and the system prompt, with which every binding starts."""
    return reduce(fold, map(attrgetter("digest"), blocks), 1)


def signatures_in(message: Message) -> list[int]:
    """Return the digests that identify a message's thinking blocks."""
    return [signature_of(block) for block in message.blocks if block.kind == "thinking"]


def signature_of(block: Block) -> int:
    """Return the digest of a thinking block's signature, or of its text if it has none."""
    return short_digest(block.ref or block.text)


def check_thinking(given: Sequence[Message], rules: ThinkingRules, kept: CheckedThinking | None) -> CheckedThinking:
    """Remove the thinking that is invalid. What `kept` found for the same messages under the same rules still holds."""
    done = _already_checked(given, rules, kept)
    messages = kept.messages[:done] if kept else []
    positions = kept.positions[: done + 1] if kept and done else [(rules.head_key, 0)]
    checker = _Checker(rules, *positions[-1])
    for index in range(done, len(given)):
        messages.append(checker.checked(given[index], index))
        positions.append((checker.prefix, checker.previous))
    return CheckedThinking(rules, given, messages, positions, frozenset(checker.removed), checker.bindings)


def _already_checked(given: Sequence[Message], rules: ThinkingRules, kept: CheckedThinking | None) -> int:
    """How many messages at the start were checked for the last request, under the same rules."""
    if kept is None or rules.omitted != kept.rules.omitted | kept.removed:
        return 0
    if (rules.head_key, rules.deferred_tools, rules.binds) != (
        kept.rules.head_key,
        kept.rules.deferred_tools,
        kept.rules.binds,
    ):
        return 0
    done = next(compress(count(), map(is_not, given, kept.given)), min(len(given), len(kept.given)))
    while done and given[done - 1].role == "assistant":  # a reply is judged as a whole
        done -= 1
    return done


@dataclass
class _Checker:
    """Checks a history as the provider would. It is given each message in turn."""

    rules: ThinkingRules
    prefix: int  #: The key of all so far but thinking.
    previous: int  #: The last thinking block that was kept, or 0.
    removed: set[int] = field(default_factory=set)
    bindings: dict[int, ThinkingBinding] = field(default_factory=dict)  #: Of the valid blocks that had none.
    reply_prefixes: set[int] = field(default_factory=set)  #: The keys within the current reply, and at its start.
    reply_is_valid: bool | None = None  #: The verdict on the current reply's last thinking block, if it had one.

    def checked(self, message: Message, index: int) -> Message:
        """Return the message as it is sent, with all of its thinking or none, and add it to the prefix."""
        wire = self.rules.wire
        if message.role != "assistant":
            self.reply_prefixes.clear()
            self.reply_is_valid = None
        else:
            self.reply_prefixes.add(self.prefix)
        if message.has_thinking and not self._keeps_thinking(message, index):
            self.removed.update(set(signatures_in(message)) - self.rules.omitted)
            message = message.derived("without thinking", lambda _: Message.of(wire, wire.without_thinking(_.payload)))
        for block in message.blocks:
            if block.kind == "thinking":
                self.previous = signature_of(block)
            elif block.kind == "compaction":
                self.prefix = self._after_compaction(block, message)
            else:
                self.prefix = fold(self.prefix, wire.bound_digest(block))
        if self.rules.deferred_tools:
            for name in message.derived("tools", lambda _: wire.tools_referred_to(_.payload)):
                self.prefix = fold(self.prefix, self.rules.deferred_tools.get(name, 0))
        return message

    def _after_compaction(self, block: Block, message: Message) -> int:
        """The prefix after a summary. A signed one that we know has the key of all that it replaced."""
        signature = self.rules.wire.summary_in(message.payload)
        summary = self.rules.summaries.get(short_digest(signature)) if signature else None
        return summary.prefix if summary else fold(self.prefix, self.rules.wire.bound_digest(block))

    def _keeps_thinking(self, message: Message, index: int) -> bool:
        """Whether a message's thinking stays. If every block is valid, the new ones get their bindings."""
        prefix, previous, found = self.prefix, self.previous, {}
        is_valid, seen = True, set[int]()
        for block in message.blocks:
            if block.kind != "thinking":
                prefix = fold(prefix, self.rules.wire.bound_digest(block))
                self.reply_prefixes.add(prefix)
            elif (signature := signature_of(block)) in self.rules.omitted:
                return False
            elif signature not in seen:  # a gateway may give one block in two forms
                seen.add(signature)
                here = ThinkingBinding(prefix, previous)
                is_valid = self.reply_is_valid = is_valid and self._is_valid(signature, here, index)
                if signature not in self.rules.bindings and signature != previous:
                    found[signature] = here
                previous = signature
        if is_valid:
            self.bindings |= found
        return is_valid or not self.rules.binds

    def _is_valid(self, signature: int, here: ThinkingBinding, index: int) -> bool:
        """Judge one block: by its binding, else by `judge`, else like the rest of its reply, else as foreign."""
        # A stand-in for a provider may sign every block alike. The binding is then the first one's.
        if signature != here.previous and (binding := self.rules.bindings.get(signature)):
            return binding.prefix == here.prefix and here.previous in (0, binding.previous)
        verdict = self.rules.judge(NewThinking(index, signature, self.reply_prefixes, here.previous))
        if verdict is None:
            verdict = self.reply_is_valid
        return self.rules.keeps_foreign(index) if verdict is None else verdict
