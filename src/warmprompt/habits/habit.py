"""One prompt's habit, and the trace that one request leaves for the next to be compared with."""

from __future__ import annotations

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple
from zlib import crc32

from ..cache.lifetimes import Outlook
from ..wording import NoteRole
from .lines import Cut, Lines
from .pauses import LONG_PAUSES, NO_PAUSES, USUAL_PAUSES, Pauses, discounted, pause_shares, with_pause
from .rate import QUICK, Rate

_EDIT_MEMORY = 0.6
_MOST_EDITS, _MOST_PROMPTS = 12, 8
_MOST_UNREAD, _MOST_UNMARKED = 4, 32  # calls in a row

# What is assumed until the traffic shows otherwise, and how many calls that is worth. Whether to write is a small
# bet, which a few calls settle. A longer lifetime costs three times as much, and waits for more.
_LATER_CHANCE = 0.9
WEIGHT_FOR_WRITES, WEIGHT_FOR_LIFETIMES = 4, 40


class Edit(NamedTuple):
    """How much of a request the next one in its conversation did not repeat."""

    #: `blocks` at its end; its newest turn and `size` earlier `turns`; or all from the `front` of its history.
    kind: Literal["none", "blocks", "turns", "front"]
    size: int = 0


APPENDED, FRONT = Edit("none"), Edit("front")
#: What came before an edit in the same conversation: nothing, a request that only appended, or another edit.
Precedent = Literal["first", "appended", "edited"]


class Span(NamedTuple):
    """Where changing text stands in a system prompt: as a whole piece, or between two lines that stay."""

    piece: int = 0  #: The digest of the piece's name, or 0.
    before: int = 0  #: The digest of the line before it; 0 at the start.
    before_rank: int = 0  #: How many equal lines precede that one.
    after: int = 0  #: The digest of the line after it; 0 at the end.
    after_rank: int = 0  #: How many equal lines follow that one.
    lines: int = 0  #: Its length, if that has always been the same.
    opening: int = 0  #: The digest of its first words.


class Volatility(NamedTuple):
    """How a span or a section changes from call to call."""

    rate: Rate = Rate()
    span: Span | None = None
    is_replaced_whole: bool = True  #: Most of it changed, the last time that any did.


#: Where in a request a prefix ends: with the head, before the end of the history, or with all of that.
Place = Literal["head", "opening", "tail"]


class Sighting(NamedTuple):
    """When a prefix was last sent, and after which pauses it has come again."""

    time: float
    short: float = 0.0  #: Within the model's default lifetime.
    medium: float = 0.0  #: Within its longest.
    long: float = 0.0
    place: Place | None = None  #: Where it was when it was new.

    @property
    def repeats(self) -> float:
        """How often it has come again."""
        return self.short + self.medium + self.long


class Arrangement(NamedTuple):
    """How a head was laid out. A conversation with no state repeats it, since any change is a miss."""

    moved: tuple[Span, ...] = ()  #: Taken out of the caller's system prompt.
    latest: frozenset[int] = frozenset()  #: The digests of the names of the sections that are left out.
    cuts: tuple[int, ...] = ()  #: After how many lines a block ends.
    explains: NoteRole | None = None
    among_messages: bool = False


@dataclass(kw_only=True)
class Habit:
    """What the requests of one prompt, on one model, have shown. It is copied, never changed, once others see it."""

    id: int
    link_key: int  #: Keeps its traces apart from those of other prompts.
    keys: tuple[int, ...] = ()  #: Under which it is found.
    calls: int = 0
    #: The first guess that a first call's history, or a head not seen before, is ever sent again.
    prior: float = 0.75
    first_calls: Rate = field(default_factory=Rate)  #: How often a conversation's first call gets a second.
    later_calls: Rate = field(default_factory=Rate)
    began: float = 0.0  #: The time of its first call.
    #: How often a prefix that was not seen before comes again, other than in a follow-up.
    new_prefixes: Mapping[Place, Rate] = field(default_factory=dict)
    prompts: tuple[int, ...] = ()  #: The digests of the last few system prompts, with their sections.
    known_prompts: Rate = field(default_factory=Rate)  #: How often a conversation changes to one of those.
    own_prompts: Rate = field(default_factory=Rate)  #: How often it changes back to one that it had itself.
    pauses: Pauses = NO_PAUSES
    edits: tuple[tuple[Precedent, Edit], ...] = ()  #: The newest last.
    follow_ups: int = 0
    #: By the number of a span, or the digest of a section's name.
    changing: Mapping[int, Volatility] = field(default_factory=dict)
    lines: Lines = field(default_factory=lambda: array("I"))  #: Of the last system prompt.
    heads: tuple[Lines, ...] = ()  #: The last few that differed, without the text that was moved.
    cuts: tuple[Cut, ...] = ()
    tools: tuple[int, int] = (0, 0)  #: Digests of the last tools: as they came, and whatever their order.
    sorts_tools: bool = False
    sorts_arguments: bool = False
    unread: int = 0  #: Calls in a row that were billed for writes and read nothing of what they should have.
    unmarked_until: int = 0  #: The call at which markers are tried again, after too many of those.
    history_size: float = 0.0  #: In characters, of a typical request.

    def comes_again(self, place: Place, prior: float = 0.0) -> float:
        """Return the chance that a new prefix which ends there is sent again."""
        return self.new_prefixes.get(place, Rate()).chance(prior)

    @property
    def alternates(self) -> bool:
        """Whether its system prompt changes between a few variants, each of which the cache can keep."""
        return 2 * self.known_prompts.hits > self.known_prompts.trials

    def outlook(self, *, is_first: bool, prior: float, expects_pauses: bool, weight: float) -> Outlook:
        """Return what is expected of a request's history, if the application only appends to it."""
        later = self.later_calls.chance(_LATER_CHANCE, weight)
        shares = pause_shares(self.pauses, LONG_PAUSES if expects_pauses else USUAL_PAUSES, weight * _LATER_CHANCE)
        # This call is counted already, but has had no time for a second.
        first = self.first_calls._replace(trials=max(0, self.first_calls.trials - 1)).chance(prior)
        return Outlook(first if is_first else later, later, shares)

    def next_edits(self, last: Edit | None, guess: Edit) -> dict[Edit, float]:
        """Return the chance of each edit by the next request, after a conversation's `last`."""
        precedent = precedent_of(last)
        alike = [edit for before, edit in self.edits if before == precedent]
        weights = {last or guess: _EDIT_MEMORY}
        if not alike:  # the prompt's other edits are then better than nothing
            alike = [edit for _, edit in self.edits]
        for age, edit in enumerate(reversed(alike)):
            weights[edit] = weights.get(edit, 0) + _EDIT_MEMORY**age
        total = sum(weights.values())
        return {edit: weight / total for edit, weight in weights.items()}

    def count_follow_up(self, earlier: Trace, edit: Edit, pause: float) -> None:
        """Learn from a request that continued an earlier one."""
        self.follow_ups += 1
        self.edits = (*self.edits, (precedent_of(earlier.edit), edit))[-_MOST_EDITS:]
        if earlier.edit is None:
            self.first_calls = self.first_calls.hit()
        else:
            self.later_calls = self.later_calls.hit()
        self.pauses = with_pause(self.pauses, pause)

    def count_sighting(self, sighting: Sighting) -> None:
        """Learn from a prefix that is new, or has come for the second time."""
        if sighting.place is None or (times := round(sighting.repeats)) > 1:
            return
        rate = self.new_prefixes.get(sighting.place, Rate())
        self.new_prefixes = {**self.new_prefixes, sighting.place: rate.hit() if times else rate.tried(QUICK)}

    def count_prompt(self, digest: int, before: tuple[int, ...]) -> None:
        """Learn from a system prompt, and from those that its conversation had `before`, the newest last."""
        if before and digest != before[-1]:
            is_own = digest in before
            is_known = is_own or digest in self.prompts
            can_be_own = len(before) > 1
            if can_be_own:
                self.own_prompts = self.own_prompts.tried(QUICK, hit=is_own)
            if can_be_own or is_known:
                self.known_prompts = self.known_prompts.tried(QUICK, hit=is_known)
        self.prompts = with_prompt(self.prompts, digest)

    def count_unread(self) -> None:
        """Learn from a call that paid for writes and read nothing. Each one too many doubles the time unmarked."""
        if self.calls <= self.unmarked_until:  # the call before it had no markers
            return
        self.unread += 1
        if self.unread >= _MOST_UNREAD:
            self.unmarked_until = self.calls + 1 + min(2 ** (self.unread - _MOST_UNREAD + 1), _MOST_UNMARKED)

    def count_read(self) -> None:
        """Learn from a call that the cache served."""
        self.unread = self.unmarked_until = 0

    def discount_pause(self, pause: float) -> None:
        """Count a pause as a short one, because the cache outlasted it against expectation."""
        self.pauses = discounted(self.pauses, pause)


@dataclass(kw_only=True)
class Trace:
    """One request, as much as it takes to recognise the next of its conversation and to see what that changed."""

    habit: int
    time: float
    message_count: int
    keys: Lines  #: Of its history up to each of its last messages.
    turn_start: int  #: The index of the first message after its newest reply.
    turn: Lines  #: The digests of the blocks from there on.
    link: int  #: Of its newest reply and the block after that. A request that continues it holds both.
    reply_link: int  #: Of its newest reply alone, for an application that does not keep what it sent after that.
    arguments: tuple[int, int] = (0, 0)  #: Digests of its last tool call: exact, and whatever the order of its keys.
    setting: int = 0  #: Of its tools and options. If they change, the whole history is lost.
    lines: Lines  #: Of its system prompt.
    spans: Mapping[int, range] = field(default_factory=dict)  #: Where the habit's spans stood in those.
    sections: Mapping[int, int] = field(default_factory=dict)  #: The digest of each computed section's text.
    prompts: tuple[int, ...] = ()  #: The digests of its conversation's last few system prompts, its own last.
    edit: Edit | None = None  #: What it changed of the request before. None for a conversation's first.
    pauses: Pauses = NO_PAUSES  #: Of its conversation, so far.
    shared: int = 0  #: How many messages it repeated of that one.
    is_ambiguous: bool = False  #: Another conversation has the same link and another system prompt.
    arrangement: Arrangement = field(default_factory=Arrangement)
    head_digest: int = 0
    sightings: Mapping[int, Sighting] = field(default_factory=dict)  #: Of its head's prefixes.
    stored: tuple[int, int] | None = None  #: The position and key of the longest prefix that it stored.
    chain_key: int = 0  #: Of all that it sent.
    marks: tuple[tuple[int, str], ...] = ()  #: The position and lifetime of each marker, which a retry repeats.
    cleared: int = 0  #: Tool results were cleared in this many messages at the start.
    clearing_debt: int = 0  #: Base tokens that reading clearable results has cost since.
    answered: bool = False
    replies: tuple[int, ...] = ()  #: Fingerprints of its replies.

    @property
    def content_key(self) -> int:
        """Of its system prompt and its history, whatever the model."""
        return crc32(self.keys[-1:], crc32(self.lines))


def with_prompt(digests: tuple[int, ...], digest: int) -> tuple[int, ...]:
    """Return the digests of the last few system prompts that differ, with this one last."""
    if digests[-1:] == (digest,):
        return digests
    return (*(each for each in digests if each != digest), digest)[-_MOST_PROMPTS:]


def precedent_of(edit: Edit | None) -> Precedent:
    if edit is None:
        return "first"
    return "appended" if edit == APPENDED else "edited"
