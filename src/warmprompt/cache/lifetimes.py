"""What storing a token is worth: under which lifetime, and with how many keep-alives.

All costs are for one token, as multiples of the input price.
"""

from __future__ import annotations

from bisect import bisect_left
from math import inf, log
from typing import NamedTuple

from ..profiles import FIVE_MINUTES, ONE_HOUR, THIRTY_MINUTES, TWELVE_HOURS, Lifetime, Profile

TTLS = {each.name: each.seconds for each in (FIVE_MINUTES, THIRTY_MINUTES, ONE_HOUR, TWELVE_HOURS)}
#: Pauses are counted in bins that end at these seconds: where a lifetime ends, or a number of pings.
PAUSE_BINS = (300, 570, 840, 1110, 1380, 1800, 2460, 3600, 6840, 10080, 21600, 43200, inf)
_PING_AT = 0.9  # of the lifetime, which leaves room for a slow network
_MOST_PINGS = 12


class Outlook(NamedTuple):
    """What is expected of a prefix."""

    chance: float  #: That a later request repeats it.
    later_chance: float  #: That it is then repeated once more, and so on.
    pauses: tuple[float, ...]  #: The share of the pauses before those requests that falls into each bin.

    def within(self, seconds: float) -> float:
        """Return the share of the pauses that are surely no longer than this."""
        return sum(self.pauses[: bisect_left(PAUSE_BINS, seconds + 1)])

    @property
    def repeats(self) -> float:
        """The number of requests that are expected to repeat it."""
        return self.chance / (1 - self.later_chance)


class Storage(NamedTuple):
    """A way to keep a prefix."""

    lifetime: Lifetime
    pings: int = 0

    @property
    def ping_delays(self) -> list[float]:
        """Seconds after the request at which to renew it."""
        return [number * self.lifetime.seconds * _PING_AT for number in range(1, self.pings + 1)]

    @property
    def reach(self) -> float:
        """The longest pause that it outlasts."""
        return self.lifetime.seconds * (1 + self.pings * _PING_AT)


def nearest_lifetime(ttl: str, profile: Profile) -> Lifetime:
    """Return the model's lifetime of this name, or else its nearest."""
    return min(profile.lifetimes, key=lambda each: (each.name != ttl, abs(log(each.seconds / TTLS[ttl]))))


def cheapest_storage(
    outlook: Outlook, lifetimes: tuple[Lifetime, ...], profile: Profile, *, ping_price: float = 0
) -> Storage:
    """Choose the lifetime, and the number of pings if they have a price, that cost least over a token's whole life."""
    ways = [Storage(lifetime, pings) for lifetime in lifetimes for pings in range(_MOST_PINGS + 1 if ping_price else 1)]
    if len(ways) == 1:
        return ways[0]
    return min(ways, key=lambda storage: lifetime_cost(storage, outlook, profile, ping_price))


def pays(storage: Storage, outlook: Outlook, profile: Profile) -> bool:
    """Say whether writing a token now is expected to cost less than leaving that to a later request."""
    write_price = storage.lifetime.write_price
    return outlook.chance * outlook.within(storage.reach) * (write_price - profile.read_price) >= write_price - 1


def lifetime_cost(storage: Storage, outlook: Outlook, profile: Profile, ping_price: float = 0) -> float:
    """Return what a token is expected to cost, from its first write to its last repeat."""
    write_price, covered = storage.lifetime.write_price, outlook.within(storage.reach)
    repeats = outlook.repeats
    cost = write_price + repeats * (covered * profile.read_price + (1 - covered) * write_price)
    for delay in storage.ping_delays:
        # It is sent in every pause that is this long, and after the last request.
        cost += ping_price * (repeats * (1 - outlook.within(delay / _PING_AT)) + 1)
    return cost
