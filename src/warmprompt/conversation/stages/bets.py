"""For the marking stage: the places in a request where a marker could pay, each with its chance of being read."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from ...cache.lifetimes import PAUSE_BINS, Outlook, Storage, cheapest_storage, nearest_lifetime, pays
from ...cache.plan import Candidate
from ...cache.simulate import Entry
from ...habits.habit import APPENDED, WEIGHT_FOR_LIFETIMES, WEIGHT_FOR_WRITES, Edit, Sighting
from ...habits.pauses import pause_shares
from ...habits.rate import DIGITS, SLOW
from ...profiles import Lifetime
from ...wire.history_modes import InThread
from ..content.history import reply_start, turn_start
from ..setup import Setup
from .observe import Observation
from .parse import ParsedRequest
from .render import Rendered
from .update import Update

_LIKELY = 0.9  # that a prefix which has come again, or is declared as shared, comes once more
_UNLIKELY = 0.15  # that a history comes again which the application itself leaves unmarked
#: A declared zone counts as having outlasted this many pauses, which is just enough for the longer lifetime.
_DECLARED_PAUSES = 0.7
_MOST_SIGHTED_REPLIES, _MOST_SIGHTED_BLOCKS = 6, 3
_HABIT_WEIGHT = 10  # pauses, against those of one conversation
_PING_MARGIN = 1.25  # a ping also counts against rate limits, so breaking even is not enough
_A_FEW_CONVERSATIONS = 2.5  # as a rate that forgets counts them
_FIRST_CALLS = 2  # of a prompt, in which the caller's markers are all that there is to go by


@dataclass(frozen=True, kw_only=True)
class Bets:
    """The outlook of one request."""

    request: ParsedRequest
    observed: Observation
    update: Update
    rendered: Rendered
    setup: Setup
    callers: Mapping[int, str]
    entries: Mapping[int, Entry]
    saved: int  #: Modelled base tokens, in this conversation so far.
    cleared: int  #: Tool results are cleared in this many messages at the start.

    def candidates(self) -> list[Candidate]:
        """Return all places, the most valuable first."""
        history = [] if self.request.head_only else sorted(self._in_history(), key=lambda each: not each.pays)
        writes_history = any(each.pays for each in history)
        shared, unshared = self._in_head(writes_history)
        repeated = list(self._repeated())
        stored = list(self._stored(writes_history))
        return [
            *history[:1],
            *stored,
            *history[1:2],
            *repeated[:1],
            *self._at_clearing(),
            *shared,
            *history[2:],
            *repeated[1:],
            *unshared,
        ]

    # What a conversation does with its history

    def _outlook(self, weight: float) -> Outlook:
        habit, is_first = self.observed.habit, self.observed.trace.edit is None
        asked = [*self.callers.values(), self.request.parts.automatic]
        expects_pauses = any(self.request.profile.lifetime(ttl) != self._short for ttl in asked)
        prior = habit.prior if self._caller_marks_tail or not self.callers else min(habit.prior, _UNLIKELY)
        outlook = habit.outlook(is_first=is_first, prior=prior, expects_pauses=expects_pauses, weight=weight)
        if (
            self.request.mode.stored and self.request.profile.cache == "breakpoints"
        ):  # a thread is begun to be continued
            return outlook._replace(chance=outlook.later_chance)
        return outlook._replace(chance=outlook.chance * self.update.head_survival)

    @cached_property
    def storage(self) -> Storage:
        """The lifetime and the keep-alives for the history."""
        request, lifetimes = self.request, self._lifetimes(len(self.rendered.chain.blocks))
        profile = request.profile
        can_ping = self.setup.options.keepalive and request.is_inline and request.wire.ping(dict(request.body), profile)
        if len(lifetimes) == 1 and not can_ping:
            return Storage(lifetimes[0])
        cautious = self._outlook(WEIGHT_FOR_LIFETIMES)
        if can_ping:
            return self._with_pings(self._outlook(WEIGHT_FOR_WRITES)._replace(pauses=cautious.pauses), lifetimes)
        if not self._can_afford_a_loss:
            return cheapest_storage(cautious, lifetimes, profile)
        # Users differ, so a conversation's own pauses count for more than those of the others.
        pauses = pause_shares(self.observed.trace.pauses, cautious.pauses, _HABIT_WEIGHT)
        return cheapest_storage(self._outlook(WEIGHT_FOR_WRITES)._replace(pauses=pauses), lifetimes, profile)

    def _with_pings(self, outlook: Outlook, lifetimes: tuple[Lifetime, ...]) -> Storage:
        """A ping reads everything, but saves only what a longer-lived head does not cover."""
        chain, profile = self.rendered.chain, self.request.profile
        outliving = [at for at in self.rendered.head_blocks if self._prefix_lifetime(at) != self._short]
        safe = chain.tokens(max(outliving, default=-1))
        at_risk = max(1, chain.tokens() - safe)
        # The lifetime is chosen for the rest of the conversation, and the pings for the next pause.
        later_at_risk = max(at_risk, self.observed.habit.history_size / 4)
        price = profile.read_price
        later = cheapest_storage(outlook, lifetimes, profile, ping_price=price * (1 + safe / later_at_risk))
        price *= _PING_MARGIN
        return cheapest_storage(outlook, (later.lifetime,), profile, ping_price=price * (1 + safe / at_risk))

    @cached_property
    def _can_afford_a_loss(self) -> bool:
        """Whether a longer lifetime that fails to pay is made up for: by other conversations, or by what was saved."""
        if self.setup.definition.sections or self.observed.habit.first_calls.trials > _A_FEW_CONVERSATIONS:
            return True
        extra_price = self.request.profile.lifetimes[-1].write_price - self._short.write_price
        return self.saved > 0 and self.saved >= extra_price * self.rendered.chain.tokens() / 2

    def _in_history(self) -> Iterator[Candidate]:
        """The ends of what the next request may repeat, from the last one backwards."""
        tail, outlook, profile = (
            self.rendered.last_lasting_block,
            self._outlook(WEIGHT_FOR_WRITES),
            self.request.profile,
        )
        edits = self.observed.habit.next_edits(self.observed.trace.edit, APPENDED)
        ends: dict[int, float] = {}
        for edit, chance in edits.items():
            if (end := self._end_after(edit)) is not None:
                ends[end] = ends.get(end, 0) + chance
        survives = 0.0
        for end in sorted(ends, reverse=True):
            survives += ends[end]
            here = outlook._replace(chance=outlook.chance * survives)
            storage = self.storage
            if not (is_worth_it := pays(storage, here, profile)) and len(self._lifetimes(end)) > 1:
                storage = Storage(self._short)
                is_worth_it = pays(storage, here, profile)
            if end == tail:
                yield Candidate(
                    end, storage.lifetime, "tail", f"the next request should repeat it ({here.chance:.0%})", is_worth_it
                )
            else:
                reason = f"the application tends to change what follows ({here.chance:.0%} that it keeps this much)"
                yield Candidate(end, storage.lifetime, "the steady history", reason, is_worth_it)

    def _end_after(self, edit: Edit) -> int | None:
        """The last block that an edit leaves as it is, if that is in the history."""
        request, tail = self.request, self.rendered.last_lasting_block
        if edit.kind == "none":
            return tail
        if edit.kind == "front":
            return None
        reply_ends = self._reply_ends(edit.size + 1 if edit.kind == "turns" else 1)
        if edit.kind == "turns":
            if len(reply_ends) < edit.size:  # the history is too short to be edited so far back
                return tail
            end = reply_ends[edit.size] if edit.size < len(reply_ends) else -1
        else:
            blocks = sum(len(message.blocks) for message in request.messages[request.turn_start : request.reply_index])
            end = (reply_ends[0] if reply_ends else self.rendered.row.messages.start - 1) + max(0, blocks - edit.size)
        return min(end, tail) if end in self.rendered.row.messages else None

    def _reply_ends(self, most: int) -> list[int]:
        """The positions of the last blocks of the newest replies, the newest first."""
        blocks, ends = self.rendered.chain.blocks, list[int]()
        for at in range(self.rendered.last_lasting_block - 1, self.rendered.row.messages.start - 1, -1):
            if blocks[at].role == "assistant" != blocks[at + 1].role:
                ends.append(at)
                if len(ends) == most:
                    break
        return ends

    def _at_clearing(self) -> Iterator[Candidate]:
        """The next clearing changes nothing before the end of the last."""
        messages, replies, end = self.request.messages, 0, self.request.reply_index
        if not self.cleared:
            return
        while end > self.cleared:
            replies, end = replies + 1, reply_start(messages, turn_start(messages, end))
        for at in self._reply_ends(replies)[replies - 1 :]:
            yield Candidate(
                at, self.storage.lifetime, "the cleared results", "the next clearing changes only what follows"
            )

    # What is stored already

    @cached_property
    def _live(self) -> list[int]:
        """The positions of entries that can be read, the longest prefix first. A retry passes over its attempt's."""
        now, keys = self.request.now, self.rendered.chain.keys
        before = self.observed.trace.time - 0.001 if self.observed.is_retry else float("inf")
        is_soft = self._short.gone_after is None
        usable = {
            key for key, entry in self.entries.items() if entry.ready < before and (now <= entry.expires or is_soft)
        }
        return list(compress(range(len(keys) - 1, -1, -1), map(usable.__contains__, reversed(keys))))

    def _stored(self, writes_history: bool) -> Iterator[Candidate]:
        """The longest entry, and in case its request never arrived, the one that the newest reply answered."""
        start, tail, keys = self.rendered.row.messages.start, self.rendered.last_lasting_block, self.rendered.chain.keys
        if not self.request.is_inline or self.request.head_only:
            return
        live = [at for at in self._live if start <= at <= tail]
        reply_end = next(iter(self._reply_ends(1)), start - 1)
        answered = [at for at in live if at <= reply_end][:1]
        if not answered and writes_history and reply_end >= start:  # it may be forgotten here and alive there
            blocks = self.rendered.chain.blocks
            answered = (
                [at for at in range(reply_end, start - 1, -1) if blocks[at].role != "assistant"][:1] if not live else []
            )
        for at in dict.fromkeys([*live[:1], *answered]):
            entry = self.entries.get(keys[at])
            if writes_history or (entry and self.request.now <= entry.expires):
                lifetime = self.storage.lifetime if writes_history else self._lifetimes(at)[0]
                yield Candidate(at, lifetime, "previous tail", "an earlier request stored this much", is_stored=True)

    def _lifetimes(self, position: int) -> tuple[Lifetime, ...]:
        """Those that a marker here can be given."""
        request, ttl = self.request, self.setup.options.ttl
        if ttl != "auto" or request.parts.inherited_ttl:
            return (nearest_lifetime(request.parts.inherited_ttl or ttl, request.profile),)
        # A thread's head keeps its markers, and a longer lifetime may not follow them.
        is_thread = request.mode.stored and request.profile.cache == "breakpoints"
        if isinstance(request.mode, InThread) or (is_thread and position in self.rendered.row.messages):
            return (self._short,)
        hit = next(iter(self._live), None)
        # A longer lifetime on top of a short-lived entry is paid for, and may not be granted.
        if hit is None or hit >= position or not self._short.gone_after:
            return request.profile.lifetimes
        is_short_lived = self.entries[self.rendered.chain.keys[hit]].lifetime <= self._short.seconds
        return (self._short,) if is_short_lived else request.profile.lifetimes

    # What conversations share

    @cached_property
    def sightings(self) -> dict[int, Sighting]:
        """Of each prefix that other requests may repeat, with this request counted."""
        row, keys, observed = self.rendered.row, self.rendered.chain.keys, self.observed
        own = observed.earlier.sightings if observed.earlier else {}
        found = {}
        for at in [*row.tools[-1:], *self.rendered.head_blocks, *self._sighted_in_history]:
            known = max(filter(None, (self.setup.habits.sightings.get(keys[at]), own.get(keys[at]))), default=None)
            found[keys[at]] = known if known and observed.is_retry else self._sighted_again(known)
        return found

    def _sighted_again(self, known: Sighting | None) -> Sighting:
        now = round(self.request.now, DIGITS)
        if known is None or now < known.time:
            return Sighting(now)
        counts = [round(count * SLOW, DIGITS) for count in known[1:]]
        limits = (self._short.seconds, self.request.profile.lifetimes[-1].seconds)
        counts[bisect_left(limits, now - known.time)] += 1
        return Sighting(now, *counts)

    @cached_property
    def _sighted_in_history(self) -> list[int]:
        """Examples and documents open many conversations. A follow-up has its own earlier request to go by."""
        row, tail = self.rendered.row, self.rendered.last_lasting_block
        if not self.request.is_inline or self.request.head_only or self.observed.trace.edit == APPENDED:
            return []
        reply_ends = self._reply_ends(_MOST_SIGHTED_REPLIES)
        turn = range(reply_ends[0] + 1 if reply_ends else row.messages.start, tail)
        callers = [at for at in self.callers if row.messages.start <= at <= tail][-self.request.profile.max_markers :]
        return sorted({*reply_ends, *turn[:_MOST_SIGHTED_BLOCKS], *callers, *row.messages[:1], tail}, reverse=True)

    def _repeated(self) -> Iterator[Candidate]:
        """The longest part of the history that has been sent before, and at first whatever the caller marks."""
        keys = self.rendered.chain.keys
        seen = [at for at in self._sighted_in_history if sum(self.sightings[keys[at]][1:])]
        for at in seen[:1]:
            yield self._prefix(at, "repeated messages", "earlier requests began the same")
        for at in (at for at in self._sighted_in_history if at in self.callers):
            is_first_guess = self.observed.habit.calls <= _FIRST_CALLS and self.observed.habit.prior > _UNLIKELY
            if is_first_guess or at in seen:
                yield Candidate(at, self._prefix_lifetime(at), "a message", "the caller marked it", is_first_guess)

    def _in_head(self, writes_history: bool) -> tuple[list[Candidate], list[Candidate]]:
        """The places that conversations are thought to share, and the others, each the longest prefix first."""
        row, chain, blocks = self.rendered.row, self.rendered.chain, self.rendered.head_blocks
        zone_ends = {block.zone: at for at, block in blocks.items()}
        shared, unshared = [], []
        for at, block in reversed(blocks.items()):
            name = f"zone {block.zone}"
            if block.shared == "seen":
                shared.append(self._prefix(at, "shared text", "other requests have the same text up to here"))
            elif block.shared and zone_ends[block.zone] == at:
                shared.append(self._prefix(at, name, "conversations share this zone"))
            elif at in self.callers or (block.zone < 3 and zone_ends[block.zone] == at):
                shared.append(self._prefix(at, name, "the caller marked it"))
            elif at == max(blocks) and not shared and not any(each.shared for each in blocks.values()):
                shared.append(
                    self._prefix(at, name, "it is read again when the history changes, and by other conversations")
                )
            elif at == max(blocks) and (chain.size(at) >= self.request.profile.minimum or not writes_history):
                unshared.append(self._prefix(at, name, "it is read again when the history changes"))
        if self.request.head_only and self.request.profile.lookback == 1:
            unshared = []
        if row.tools and (self.request.profile.marks_tools or row.tools[-1] in self.callers):
            unshared.append(self._prefix(row.tools[-1], "tools", "they are read again when the system prompt changes"))
        return shared, unshared

    def _prefix(self, at: int, after: str, reason: str) -> Candidate:
        lifetime = self._prefix_lifetime(at)
        is_worth_it = (
            self.request.head_only
            or at in self._live
            or pays(Storage(lifetime), self._prefix_outlook(at), self.request.profile)
        )
        return Candidate(at, lifetime, after, reason, is_worth_it)

    def _prefix_lifetime(self, at: int) -> Lifetime:
        sighting, lifetimes = self.sightings[self.rendered.chain.keys[at]], self._lifetimes(at)
        if not (sighting.medium or self._assumed_pauses(at)):
            return lifetimes[0]
        is_asked_for = self.request.profile.lifetime(self.callers.get(at)) != self._short
        if self.observed.is_follow_up and not (is_asked_for or self._can_afford_a_loss):
            return lifetimes[0]  # it gets the history's, if that is longer
        return cheapest_storage(self._prefix_outlook(at), lifetimes, self.request.profile).lifetime

    def _prefix_outlook(self, at: int) -> Outlook:
        """A prefix is expected to come again about as often as it has, and after the same pauses."""
        habit, block = self.observed.habit, self.rendered.head_blocks.get(at)
        _, short, medium, long = self.sightings[self.rendered.chain.keys[at]]
        is_known = short + medium + long > 0 or bool(block and block.shared)
        chance = _LIKELY if is_known else habit.new_heads.chance(habit.prior)
        short, medium = short + 1, medium + self._assumed_pauses(at)
        repeats = short + medium + long
        pauses = [0.0] * len(PAUSE_BINS)
        pauses[0], pauses[-1] = short / repeats, long / repeats
        pauses[bisect_left(PAUSE_BINS, self.request.profile.lifetimes[-1].seconds)] += medium / repeats
        return Outlook(chance, 1 - chance / repeats if is_known else 0, tuple(pauses))

    def _assumed_pauses(self, at: int) -> float:
        """A shared prefix that is new is taken to fare as the one before it does."""
        block = self.rendered.head_blocks.get(at)
        if self.request.profile.lifetime(self.callers.get(at)) != self._short:
            return 2 * _DECLARED_PAUSES
        if not (block and block.shared):
            return 0
        if block.shared == "declared":
            return _DECLARED_PAUSES
        keys = self.rendered.chain.keys
        return min(
            1,
            max(
                self.sightings[keys[each]].medium
                for each in (*self.rendered.row.tools[-1:], *self.rendered.head_blocks)
                if each <= at
            ),
        )

    @property
    def _short(self) -> Lifetime:
        return self.request.profile.lifetimes[0]

    @property
    def _caller_marks_tail(self) -> bool:
        last_reply = next(iter(self._reply_ends(1)), self.rendered.row.messages.start - 1)
        return (
            bool(self.request.parts.automatic_under(self.request.profile)) or max(self.callers, default=-1) > last_reply
        )
