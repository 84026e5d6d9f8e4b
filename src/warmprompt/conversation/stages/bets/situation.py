"""What every bet on one request starts from: what is stored already, and which lifetimes can be had."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import inf

from ....cache.lifetimes import nearest_lifetime
from ....cache.simulate import Entry
from ....profiles import Lifetime
from ....wire.history_modes import InThread
from ...setup import Setup
from ..observe import Observation
from ..parse import ParsedRequest
from ..render import Rendered

UNLIKELY = 0.15  #: That a history comes again which the application itself leaves unmarked.
_A_FEW_CONVERSATIONS = 2.5  # as a rate that forgets counts them


@dataclass(frozen=True, kw_only=True)
class Situation:
    """One request, before its markers are placed. Positions are those of its blocks."""

    request: ParsedRequest
    observed: Observation
    rendered: Rendered
    setup: Setup
    callers: Mapping[int, str]  #: The lifetimes of the caller's own markers.
    entries: Mapping[int, Entry]
    saved: int  #: Modelled base tokens, in this conversation so far.

    @property
    def short(self) -> Lifetime:
        """The model's default lifetime."""
        return self.request.profile.lifetimes[0]

    @property
    def is_thread(self) -> bool:
        """Whether the request begins or continues one of Anthropic's threads."""
        return self.request.mode.stored and self.request.profile.cache == "breakpoints"

    @cached_property
    def live(self) -> list[int]:
        """The positions of entries that can be read, the longest prefix first."""
        now, keys = self.request.now, self.rendered.chain.keys
        # An attempt that got no reply may have stored nothing.
        before = self.observed.trace.time - 0.001 if self.observed.is_retry else inf
        may_outlast = self.short.gone_after is None
        usable = {
            key for key, entry in self.entries.items() if entry.ready < before and (may_outlast or now <= entry.expires)
        }
        return list(compress(range(len(keys) - 1, -1, -1), map(usable.__contains__, reversed(keys))))

    @cached_property
    def can_afford_a_loss(self) -> bool:
        """Whether a longer lifetime that fails to pay is made up for: by other conversations, or by what was saved."""
        has_others = self.observed.habit.first_calls.trials > _A_FEW_CONVERSATIONS
        return bool(self.setup.definition.sections) or has_others or self.has_savings

    @cached_property
    def has_savings(self) -> bool:
        """Whether this conversation has saved enough to pay for much of a longer lifetime."""
        extra_price = self.request.profile.lifetimes[-1].write_price - self.short.write_price
        return self.saved > 0 and self.saved >= extra_price * self.rendered.chain.tokens() / 2

    def lifetimes_at(self, position: int) -> tuple[Lifetime, ...]:
        """Return those that a marker here can be given."""
        request, ttl = self.request, self.setup.options.ttl
        if ttl != "auto" or request.parts.inherited_ttl:
            return (nearest_lifetime(request.parts.inherited_ttl or ttl, request.profile),)
        # A thread's head keeps its markers, and a longer lifetime may not follow them.
        if isinstance(request.mode, InThread) or (self.is_thread and position in self.rendered.row.messages):
            return (self.short,)
        if not self.live or self.live[0] >= position or not self.short.gone_after:
            return request.profile.lifetimes
        # A longer lifetime on top of a short-lived entry is paid for, and may not be granted.
        is_short_lived = self.entry_at(self.live[0]).lifetime <= self.short.seconds
        return (self.short,) if is_short_lived else request.profile.lifetimes

    def entry_at(self, position: int) -> Entry:
        """Return the entry at one of the `live` positions."""
        return self.entries[self.rendered.chain.keys[position]]

    def is_long(self, ttl: str | None) -> bool:
        """Say whether a marker of the caller's asks for more than the default lifetime."""
        return self.request.profile.lifetime(ttl) != self.short

    @property
    def marks_tail(self) -> bool:
        """Whether the caller itself has the newest turn stored."""
        automatic = self.request.parts.automatic_under(self.request.profile)
        return bool(automatic) or max(self.callers, default=-1) > self.last_reply_end

    @property
    def expects_pauses(self) -> bool:
        """Whether the caller asks for a long lifetime for its turns.

        An hour on the head or the opening, with five minutes after it, may be for gaps between conversations.
        """
        last = self.request.parts.automatic or self.callers.get(max(self.callers, default=-1))
        previous_turn = self.reply_ends(2)[1:]
        on_recent_turns = [ttl for at, ttl in self.callers.items() if previous_turn and at >= previous_turn[0]]
        return any(map(self.is_long, [last, *on_recent_turns]))

    def reply_ends(self, most: int) -> list[int]:
        """Return the positions of the last blocks of the newest replies, the newest first."""
        blocks, ends = self.rendered.chain.blocks, list[int]()
        for at in range(self.rendered.last_lasting_block - 1, self.rendered.row.messages.start - 1, -1):
            if blocks[at].role == "assistant" and blocks[at + 1].role != "assistant":
                ends.append(at)
                if len(ends) == most:
                    break
        return ends

    @cached_property
    def last_reply_end(self) -> int:
        """The position before the newest turn."""
        ends = self.reply_ends(1)
        return ends[0] if ends else self.rendered.row.messages.start - 1
