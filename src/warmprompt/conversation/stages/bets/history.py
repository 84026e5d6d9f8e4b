"""Bets on what the next request of the same conversation repeats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from ....cache.lifetimes import Outlook, Storage, cheapest_storage, lifetime_cost, pays
from ....cache.plan import Candidate
from ....habits.habit import APPENDED, WEIGHT_FOR_LIFETIMES, WEIGHT_FOR_WRITES, Edit
from ....habits.pauses import pause_shares
from ....profiles import Lifetime
from ...content.history import reply_start, turn_start
from .shared import SharedBets
from .situation import UNLIKELY, Situation

_HABIT_WEIGHT = 10  # pauses, against those of one conversation
_PATIENCE = 90  # seconds from a prompt's first call, before a lack of follow-ups counts
_CLEAR_GAIN = 1.25  # how much dearer the caller's own lifetime must look, to be overruled
_PING_MARGIN = 1.25  # a ping also counts against rate limits, so breaking even is not enough


class HistoryBets:
    """Goes by how the prompt's conversations have edited their histories, and how they have paused."""

    def __init__(self, situation: Situation, shared: SharedBets, *, head_survival: float) -> None:
        self._situation, self._shared, self._head_survival = situation, shared, head_survival
        self._request, self._rendered = situation.request, situation.rendered
        self._outlook = self._outlook_with(WEIGHT_FOR_WRITES)
        self.storage = self._cheapest_storage()  #: The lifetime and the keep-alives for the history.

    def ends(self) -> Iterator[Candidate]:
        """Yield the ends of what the next request may repeat, from the last one backwards."""
        observed, profile = self._situation.observed, self._request.profile
        chances = defaultdict[int, float](float)
        for edit, chance in observed.habit.next_edits(observed.trace.edit, APPENDED).items():
            if (end := self._end_after(edit)) is not None:
                chances[end] += chance
        survives = 0.0
        for end in sorted(chances, reverse=True):
            survives += chances[end]
            outlook, storage = self._outlook._replace(chance=self._outlook.chance * survives), self.storage
            is_worth_it = pays(storage, outlook, profile)
            if not is_worth_it and len(self._situation.lifetimes_at(end)) > 1:
                storage = Storage(self._situation.short)
                is_worth_it = pays(storage, outlook, profile)
            if end == self._rendered.last_lasting_block:
                after, reason = "tail", "the next request should repeat it"
            else:
                after, reason = "the steady history", "the application tends to change what follows"
            yield Candidate(end, storage.lifetime, after, reason, pays=is_worth_it, chance=outlook.chance)

    def stored(self, *, writes_history: bool) -> Iterator[Candidate]:
        """Yield the longest entry, and in case its request never arrived, the one that the newest reply answered."""
        situation, chain, start = self._situation, self._rendered.chain, self._rendered.row.messages.start
        if not self._request.is_inline or self._request.head_only:
            return
        live = [at for at in situation.live if start <= at <= self._rendered.last_lasting_block]
        answered = [at for at in live if at <= situation.last_reply_end]
        earlier = situation.observed.earlier
        may_be_stored = earlier is None or (earlier.stored is not None and earlier.stored[0] >= start)
        backwards = range(situation.last_reply_end, start - 1, -1)
        turn_before = [*islice((at for at in backwards if chain.blocks[at].role != "assistant"), 1)]
        if not live and writes_history and may_be_stored:  # it may be forgotten here and alive there
            answered = turn_before
        for at in dict.fromkeys([*live[:1], *answered[:1]]):
            if writes_history or self._request.now <= situation.entry_at(at).expires:
                lifetime = self.storage.lifetime if writes_history else situation.lifetimes_at(at)[0]
                yield Candidate(at, lifetime, "previous tail", "an earlier request stored this much", is_stored=True)
        if writes_history and live and self._request.profile.lookback == 1:
            for at in turn_before:  # free, and no later marker would find it
                yield Candidate(at, self.storage.lifetime, "previous tail", "another process may have stored this much")

    def at_clearing(self, cleared: int) -> Iterator[Candidate]:
        """Yield the end of the `cleared` messages, before which the next clearing changes nothing."""
        messages, replies, end = self._request.messages, 0, self._request.reply_index
        if not cleared:
            return
        while end > cleared:
            replies, end = replies + 1, reply_start(messages, turn_start(messages, end))
        for at in self._situation.reply_ends(replies)[replies - 1 :]:
            reason = "the next clearing changes only what follows"
            yield Candidate(at, self.storage.lifetime, "the cleared results", reason)

    def _outlook_with(self, weight: float) -> Outlook:
        """What is expected of the history, if our assumptions count as this many calls."""
        situation, request = self._situation, self._request
        habit, callers, marks_tail = situation.observed.habit, situation.callers, situation.marks_tail
        is_first = situation.observed.trace.edit is None
        outlook = habit.outlook(
            is_first=is_first,
            prior=habit.prior if marks_tail or not callers else min(habit.prior, UNLIKELY),
            expects_pauses=situation.expects_pauses,
            weight=weight,
        )
        rate, patience = (habit.first_calls, _PATIENCE) if is_first else (habit.later_calls, 2 * _PATIENCE)
        is_too_early = not rate.hits and request.now - habit.began < patience
        if marks_tail and is_too_early:  # the first users may still be typing, so the caller's guess stands
            outlook = outlook._replace(chance=max(outlook.chance, habit.prior))
        if situation.is_thread:  # which is begun to be continued
            return outlook._replace(chance=outlook.later_chance)
        survival = self._head_survival
        return outlook._replace(chance=outlook.chance * survival, later_chance=outlook.later_chance * survival)

    def _cheapest_storage(self) -> Storage:
        situation, request, profile = self._situation, self._request, self._request.profile
        lifetimes = situation.lifetimes_at(len(self._rendered.chain.blocks))
        wants_pings = situation.setup.options.keepalive and request.is_inline
        can_ping = wants_pings and request.wire.ping(dict(request.body), profile)
        if len(lifetimes) == 1 and not can_ping:
            return Storage(lifetimes[0])
        cautious = self._outlook_with(WEIGHT_FOR_LIFETIMES)
        if can_ping:
            return self._with_pings(self._outlook._replace(pauses=cautious.pauses), lifetimes)
        if not situation.can_afford_a_loss:
            return cheapest_storage(cautious, lifetimes, profile)
        # Users differ, so a conversation's own pauses count for more than those of the others.
        pauses = pause_shares(situation.observed.trace.pauses, cautious.pauses, _HABIT_WEIGHT)
        outlook = self._outlook._replace(pauses=pauses)
        best, short = cheapest_storage(outlook, lifetimes, profile), Storage(situation.short)
        # A near thing is a gamble. Against the caller's own choice, it is taken only with what has been saved.
        is_callers_choice = situation.marks_tail and not situation.expects_pauses
        is_near = lifetime_cost(short, outlook, profile) < _CLEAR_GAIN * lifetime_cost(best, outlook, profile)
        return short if is_callers_choice and is_near and not situation.has_savings else best

    def _with_pings(self, outlook: Outlook, lifetimes: tuple[Lifetime, ...]) -> Storage:
        """A ping reads everything, but saves only what a longer-lived head does not cover."""
        chain, profile = self._rendered.chain, self._request.profile
        outliving = [at for at in self._rendered.head_blocks if self._shared.lifetime_at(at) != self._situation.short]
        safe = chain.tokens(max(outliving, default=-1))
        at_risk = max(1, chain.tokens() - safe)
        # The lifetime is chosen for the rest of the conversation, and the pings for the next pause.
        later_at_risk = max(at_risk, self._situation.observed.habit.history_size / 4)
        later_price = profile.read_price * (1 + safe / later_at_risk)
        lifetime = cheapest_storage(outlook, lifetimes, profile, ping_price=later_price).lifetime
        price = profile.read_price * (1 + safe / at_risk) * _PING_MARGIN
        return cheapest_storage(outlook, (lifetime,), profile, ping_price=price)

    def _end_after(self, edit: Edit) -> int | None:
        """The last block that an edit leaves as it is, if that is in the history."""
        request, tail = self._request, self._rendered.last_lasting_block
        if edit.kind == "none":
            return tail
        if edit.kind == "front":
            return None
        if edit.kind == "turns":
            reply_ends = self._situation.reply_ends(edit.size + 1)
            if len(reply_ends) < edit.size:  # the history is too short to be edited so far back
                return tail
            end = reply_ends[edit.size] if edit.size < len(reply_ends) else -1
        else:
            turn = request.messages[request.turn_start : request.reply_index]
            end = self._situation.last_reply_end + max(0, sum(len(message.blocks) for message in turn) - edit.size)
        return min(end, tail) if end in self._rendered.row.messages else None
