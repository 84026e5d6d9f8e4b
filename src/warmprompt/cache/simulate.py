"""The one model of a provider's cache, shared by the planner, the forecast and the audit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ..profiles import Profile
from ..usage import Usage
from .blocks import Block, Chain
from .causes import Cause

_PLAUSIBLE_SCALE = (0.25, 4.0)
_LAST_BLOCKS = 5
_IMPLICIT_LOOKBACK = 21  # the newest, and twenty before it


class Entry(NamedTuple):
    """One stored prefix."""

    ready: float
    expires: float
    lifetime: float
    tokens: int | None = None  #: Its true length, once a provider has reported it.


@dataclass(frozen=True)
class Outcome:
    """What a cache does with one request, by block position."""

    hit: int  #: The last block read, or -1.
    hit_tokens: int | None
    writes: Mapping[int, str]  #: New entries, with their lifetimes.
    cause: Cause | None  #: Why a longer stored prefix was not read, or nothing could be stored.


@dataclass
class Cache:
    entries: dict[int, Entry] = field(default_factory=dict)

    def longest(self, chain: Chain) -> int:
        """The last position whose prefix was ever stored, alive or not, or -1."""
        return next(self.stored(chain, range(len(chain.keys) - 1, -1, -1)), -1)

    def serve(
        self,
        chain: Chain,
        marks: Mapping[int, str],
        profile: Profile,
        now: float,
        *,
        automatic: bool = False,
        ready: float | None = None,
        scale: float = 1.0,
    ) -> Outcome:
        """Read and write as the provider would.

        `marks` are the breakpoints, or for a cache without markers the positions to remember. With `automatic`, the
        provider also looks where there is no marker. New entries can be read from `ready` on.
        `scale` corrects the estimated lengths.
        """
        probed = _probes(chain, marks, profile, automatic)
        hit = next((at for at in self.stored(chain, probed) if self._usable(chain.keys[at], now)), -1)
        cause = self._why_no_more(chain, hit, now)
        ordered = sorted(marks)[-profile.max_markers :] if profile.cache == "exact" else sorted(marks)
        storable = [at for at in ordered if chain.reaches(at, profile.minimum / scale)]
        if not storable:
            cause = "below_minimum" if marks else "no_breakpoint"
        # A longer lifetime on top of a short-lived hit was not paid for, so it is taken as not granted.
        granted = self.entries[chain.keys[hit]].lifetime if hit >= 0 else float("inf")
        hit_tokens = self.entries[chain.keys[hit]].tokens if hit >= 0 else None
        for at in [*storable, hit] if hit >= 0 else storable:
            known = self.entries.pop(key := chain.keys[at], None)
            if known and known.expires >= now:
                self.entries[key] = known._replace(expires=max(known.expires, now + known.lifetime))
            else:
                lifetime = min(profile.lifetime(marks[at]).seconds, granted)
                self.entries[key] = Entry(
                    now if ready is None else ready, now + lifetime, lifetime, known and known.tokens
                )
        return Outcome(hit, hit_tokens, {at: marks[at] for at in storable if at > hit}, cause)

    def calibrate(self, chain: Chain, outcome: Outcome, usage: Usage, profile: Profile) -> None:
        """Take the true length of the longest new entry from the usage that the provider reported."""
        last = max(outcome.writes, default=outcome.hit)
        if last < 0 or chain.keys[last] not in self.entries:
            return
        if _bills_writes(profile) and usage.written is not None:
            tokens = (usage.read or 0) + usage.written
        else:
            tokens = usage.total - (chain.tokens() - chain.tokens(last) if last < len(chain.keys) - 1 else 0)
        if tokens > 0:
            self.entries[chain.keys[last]] = self.entries[chain.keys[last]]._replace(tokens=tokens)
        elif usage.read == 0:
            for at in {last, *outcome.writes}:
                self.entries.pop(chain.keys[at], None)

    def branch(self, earlier: Chain, chain: Chain, at: int) -> None:
        """A prefix cache that holds `earlier` also holds its beginning, through block `at`."""
        if (entry := self.entries.get(earlier.keys[-1])) and at >= 0:
            scale = (entry.tokens or earlier.tokens()) / max(1, earlier.tokens())
            self.entries[chain.keys[at]] = entry._replace(tokens=round(chain.tokens(at) * scale))

    def trim(self, size: int) -> None:
        """Forget the longest unused entries, once there are twice as many as `size`."""
        if len(self.entries) > 2 * size:
            self.entries = dict(list(self.entries.items())[-size:])

    def stored(self, chain: Chain, positions: Iterable[int]) -> Iterator[int]:
        keys, entries = chain.keys, self.entries
        return (at for at in positions if keys[at] in entries)

    def _usable(self, key: int, now: float) -> bool:
        return self.entries[key].ready <= now <= self.entries[key].expires

    def _why_no_more(self, chain: Chain, hit: int, now: float) -> Cause | None:
        longest = self.longest(chain)
        if longest <= hit:
            return None
        entry = self.entries[chain.keys[longest]]
        return "expired" if now > entry.expires else "concurrent" if now < entry.ready else "beyond_lookback"


def stored_without_markers(head_ends: Iterable[int], chain: Chain, profile: Profile) -> dict[int, str]:
    """Return where an automatic cache leaves entries. One of prefixes has them everywhere; these may matter."""
    last = len(chain.blocks) - 1
    places = [*head_ends, *range(max(0, last - _LAST_BLOCKS), last + 1)] if profile.cache == "prefix" else [last]
    return dict.fromkeys(places, profile.lifetimes[0].name)


def predicted_usage(chain: Chain, outcome: Outcome, profile: Profile, scale: float = 1.0) -> Usage:
    """An outcome in tokens. `scale` corrects estimates; lengths that a provider reported are used as they are."""
    cached = chain.tokens(outcome.hit)
    matched = round(cached * scale) if outcome.hit_tokens is None else outcome.hit_tokens
    read = matched // profile.step * profile.step
    total = matched + round((chain.tokens() - cached) * scale)
    written = written_long = 0
    for at, ttl in outcome.writes.items() if _bills_writes(profile) else ():
        written = round((chain.tokens(at) - cached) * scale)
        if profile.lifetime(ttl) != profile.lifetimes[0]:
            written_long = written
    return Usage(read, written, total - read - written, written_long)


def measured_scale(chain: Chain, usage: Usage | None) -> float | None:
    """Reported tokens over estimated ones, or None if the usage cannot be of this request alone."""
    scale = usage.total / max(1, chain.tokens()) if usage else 0
    return scale if _PLAUSIBLE_SCALE[0] <= scale <= _PLAUSIBLE_SCALE[1] else None


def _bills_writes(profile: Profile) -> bool:
    return profile.cache in ("breakpoints", "exact")


def _probes(chain: Chain, marks: Mapping[int, str], profile: Profile, automatic: bool) -> Iterable[int]:
    """The positions at which the provider looks for an entry, the longest prefix first."""
    if profile.cache in ("prefix", "units"):
        return range(len(chain.keys) - 1, -1, -1)
    if profile.cache == "exact" and automatic:
        return sorted({*marks, *_implicit_probes(chain)}, reverse=True)
    return (at for mark in sorted(marks, reverse=True) for at in _looking_back(chain, mark, profile))


def _implicit_probes(chain: Chain) -> list[int]:
    """OpenAI's implicit mode looks at the end of the opening, and at the ends of the last turns of the user's."""
    blocks = chain.blocks
    opening = next((at for at, block in enumerate(blocks) if block.role in ("user", "assistant")), len(blocks)) - 1
    return [opening, *islice(_ends_of_turns(blocks), _IMPLICIT_LOOKBACK)]


def _ends_of_turns(blocks: Sequence[Block]) -> Iterator[int]:
    """Where a user's message or a run of tool results ends, the last first."""
    after = None
    for at in range(len(blocks) - 1, -1, -1):
        block = blocks[at]
        if block.role == "user":
            is_continued = after and after.role == "user" and (after.part > 0 or after.kind == block.kind == "result")
            if not is_continued:
                yield at
        after = block


def _looking_back(chain: Chain, mark: int, profile: Profile) -> Iterator[int]:
    remaining, after = profile.lookback, None
    for at in range(mark, -1, -1):
        block = chain.blocks[at]
        in_run = profile.collapses_runs and block.kind == after and block.kind in ("call", "result")
        remaining -= not in_run and block.role != "settings"
        if remaining < 0:
            return
        after = block.kind
        yield at
