"""Bets on what several conversations share: the head, and examples or documents that open their histories."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator

from ....cache.lifetimes import PAUSE_BINS, Outlook, Storage, cheapest_storage, pays
from ....cache.plan import Candidate
from ....habits.habit import APPENDED, Place, Sighting
from ....habits.rate import DIGITS, SLOW
from ....profiles import Lifetime
from .situation import UNLIKELY, Situation

_LIKELY = 0.9  # that a prefix which has come again, or is declared as shared, comes once more
#: A declared zone counts as having outlasted this many pauses, which is just enough for the longer lifetime.
_DECLARED_PAUSES = 0.7
_MOST_SIGHTED_REPLIES, _MOST_SIGHTED_BLOCKS = 6, 6
_FIRST_CALLS = 2  # of a prompt, in which the caller's markers are all that there is to go by


class SharedBets:
    """Goes by how often each prefix has been sighted, and after which pauses."""

    def __init__(self, situation: Situation) -> None:
        self._situation, self._rendered = situation, situation.rendered
        self._in_head = [*self._rendered.row.tools[-1:], *self._rendered.head_blocks]
        self._in_history = self._sighted_in_history()
        self._places = self._named_places()
        keys = self._rendered.chain.keys
        #: By their keys, with this request counted.
        self.sightings = {keys[at]: self._sighted_again(at) for at in (*self._in_head, *self._in_history)}

    def in_head(self, *, writes_history: bool) -> tuple[list[Candidate], list[Candidate]]:
        """Return the places that conversations are thought to share, and the others, each the longest first."""
        situation, blocks = self._situation, self._rendered.head_blocks
        request, tools = situation.request, self._rendered.row.tools
        zone_ends = {block.zone: at for at, block in blocks.items()}
        shared, unshared = [], []
        for at, block in reversed(blocks.items()):
            zone, ends_zone = f"zone {block.zone}", zone_ends[block.zone] == at
            if block.shared == "seen":
                shared.append(self._candidate(at, "shared text", "other requests have the same text up to here"))
            elif block.shared and ends_zone:
                shared.append(self._candidate(at, zone, "conversations share this zone"))
            elif at in situation.callers or (block.zone < 3 and ends_zone):
                shared.append(self._candidate(at, zone, "the caller marked it"))
            elif at != max(blocks):
                continue
            elif not any(each.shared for each in blocks.values()):
                shared.append(self._candidate(at, zone, "other conversations may have the same system prompt"))
            elif self._is_worth_a_slot(at, writes_history=writes_history):
                unshared.append(self._candidate(at, zone, "it is read again when the history changes"))
        if tools and (request.profile.marks_tools or tools[-1] in situation.callers):
            unshared.append(self._candidate(tools[-1], "tools", "they are read again when the system prompt changes"))
        return shared, unshared

    def repeated(self) -> Iterator[Candidate]:
        """Yield the parts of the history that were sent before or are likely to be, and at first the caller's."""
        habit = self._situation.observed.habit
        for at, place in self._places.items():
            if place != "head" and not self._sighting(at).repeats and habit.comes_again(place):
                yield self._candidate(at, "new messages", "such a beginning tends to be sent again")
        seen = [at for at in self._in_history if self._sighting(at).repeats]
        if seen:
            yield self._candidate(seen[0], "repeated messages", "earlier requests began the same")
        is_first_guess = habit.calls <= _FIRST_CALLS and habit.prior > UNLIKELY
        for at in self._in_history:
            if at in self._situation.callers and (is_first_guess or at in seen or self._is_kept_for_long(at)):
                yield Candidate(at, self.lifetime_at(at), "a message", "the caller marked it", pays=is_first_guess)

    def lifetime_at(self, at: int) -> Lifetime:
        """Return the lifetime for a prefix that is sighted."""
        situation = self._situation
        lifetimes = situation.lifetimes_at(at)
        if at in situation.live:  # it is not written again, so it keeps the lifetime that it has
            seconds = situation.entry_at(at).lifetime
            return min(lifetimes, key=lambda each: abs(each.seconds - seconds))
        if not (self._sighting(at).medium or self._assumed_pauses(at)):
            return lifetimes[0]
        is_asked_for = situation.is_long(situation.callers.get(at))
        if is_asked_for and not self._sighting(at).repeats:
            return lifetimes[-1]
        # In a follow-up, a part of the history may have been sighted in this conversation alone.
        is_for_others = at in self._in_head and situation.can_afford_a_loss
        if situation.observed.is_follow_up and not (is_asked_for or is_for_others):
            return lifetimes[0]  # it gets the history's, if that is longer
        return cheapest_storage(self._outlook(at), lifetimes, situation.request.profile).lifetime

    def _is_kept_for_long(self, at: int) -> bool:
        """Whether the caller has an opening, such as a document, outlast the turns that follow it."""
        return at < self._rendered.last_lasting_block and self._situation.is_long(self._situation.callers.get(at))

    def _is_worth_a_slot(self, head_end: int, *, writes_history: bool) -> bool:
        """Whether to mark the end of a head of which only an earlier part is shared."""
        request = self._situation.request
        if request.head_only and request.profile.lookback == 1:  # the first real request would not find it
            return False
        return not writes_history or self._rendered.chain.size(head_end) >= request.profile.minimum

    def _candidate(self, at: int, after: str, reason: str) -> Candidate:
        request, lifetime = self._situation.request, self.lifetime_at(at)
        is_free = request.head_only or at in self._situation.live
        is_worth_it = is_free or pays(Storage(lifetime), self._outlook(at), request.profile)
        return Candidate(at, lifetime, after, reason, pays=is_worth_it)

    def _outlook(self, at: int) -> Outlook:
        """A prefix is expected to come again about as often as it has, and after the same pauses."""
        habit, block, sighting = self._situation.observed.habit, self._rendered.head_blocks.get(at), self._sighting(at)
        short, medium = sighting.short + 1, sighting.medium + self._assumed_pauses(at)
        repeats = short + medium + sighting.long
        pauses = [0.0] * len(PAUSE_BINS)
        pauses[0], pauses[-1] = short / repeats, sighting.long / repeats
        longest = self._situation.request.profile.lifetimes[-1]
        pauses[bisect_left(PAUSE_BINS, longest.seconds)] += medium / repeats
        if sighting.repeats or (block and block.shared):
            return Outlook(_LIKELY, 1 - _LIKELY / repeats, tuple(pauses))
        if at in self._in_head:
            return Outlook(habit.comes_again("head", habit.prior), 0, tuple(pauses))
        return Outlook(habit.comes_again(self._places.get(at, "opening")), 0, tuple(pauses))

    def _assumed_pauses(self, at: int) -> float:
        """How many pauses beyond the default lifetime to credit a prefix with, besides those that it has had."""
        block = self._rendered.head_blocks.get(at)
        if self._situation.is_long(self._situation.callers.get(at)):
            return 2 * _DECLARED_PAUSES
        if not (block and block.shared):
            return 0
        if block.shared == "declared":
            return _DECLARED_PAUSES
        # A shared prefix that is new is taken to fare as those before it do.
        return min(1, max(self._sighting(each).medium for each in self._in_head if each <= at))

    def _sighting(self, at: int) -> Sighting:
        return self.sightings[self._rendered.chain.keys[at]]

    def _named_places(self) -> dict[int, Place]:
        """The positions at which the habit counts how often a new prefix comes again."""
        situation, tail = self._situation, self._rendered.last_lasting_block
        places: dict[int, Place] = {}
        if self._in_history:
            places[tail] = "tail"
            marked = [at for at in self._in_history if at in situation.callers and at < tail]
            if marked or tail - 1 > situation.last_reply_end:
                places[max(marked, default=tail - 1)] = "opening"
        if self._rendered.row.system and self._rendered.row.system[-1] in self._in_head:
            places[self._rendered.row.system[-1]] = "head"
        return places

    def _sighted_again(self, at: int) -> Sighting:
        situation, key = self._situation, self._rendered.chain.keys[at]
        earlier, now = situation.observed.earlier, round(situation.request.now, DIGITS)
        records = (situation.setup.habits.sightings.get(key), earlier.sightings.get(key) if earlier else None)
        known = max(filter(None, records), key=lambda each: (each.time, each.repeats), default=None)
        if known and situation.observed.is_retry:
            return known
        if known is None or now < known.time:
            return Sighting(now, place=self._places.get(at))
        counts = [round(count * SLOW, DIGITS) for count in (known.short, known.medium, known.long)]
        limits = (situation.short.seconds, situation.request.profile.lifetimes[-1].seconds)
        counts[bisect_left(limits, now - known.time)] += 1
        short, medium, long = counts
        return Sighting(now, short, medium, long, known.place)

    def _sighted_in_history(self) -> list[int]:
        """The places at which examples or documents may end. A follow-up has its own earlier request to go by."""
        situation, messages, tail = self._situation, self._rendered.row.messages, self._rendered.last_lasting_block
        request = situation.request
        if not request.is_inline or request.head_only or situation.observed.trace.edit == APPENDED:
            return []
        blocks = range(situation.last_reply_end + 1, tail)
        turn = [*blocks[:_MOST_SIGHTED_BLOCKS], *blocks[-_MOST_SIGHTED_BLOCKS:]]  # a turn may grow from call to call
        marked = [at for at in situation.callers if messages.start <= at <= tail][-request.profile.max_markers :]
        return sorted({*situation.reply_ends(_MOST_SIGHTED_REPLIES), *turn, *marked, *messages[:1], tail}, reverse=True)
