"""How long entries should live, and when a keep-alive is worth its price."""

from __future__ import annotations

from math import log

from ..profiles import FIVE_MINUTES, ONE_HOUR, THIRTY_MINUTES, TWELVE_HOURS, Lifetime, Profile

TTLS = {each.name: each.seconds for each in (FIVE_MINUTES, THIRTY_MINUTES, ONE_HOUR, TWELVE_HOURS)}
_PING_AT = 0.9  # of the lifetime, which leaves room for a slow network
_MOST_PINGS = 12
#: An assumption about users: of those who have been silent for five minutes, this share never comes back.
_NEVER_RETURN = 1 / 3
#: A ping's price is certain and its saving a guess, so it has to promise clearly more than it costs.
_MARGIN = 1.25


def choose_lifetimes(ttl: str, profile: Profile, *, has_paused: bool) -> tuple[Lifetime, Lifetime]:
    """The lifetimes for the shared zones and for the tail.

    With `auto`, shared zones live an hour, and the tail does once a pause has outlived it. Where lifetimes are only
    a guaranteed minimum, no pause proves an expiry, so the longer one is never chosen unasked.
    """
    if ttl != "auto":
        nearest = min(profile.lifetimes, key=lambda each: (each.name != ttl, abs(log(each.seconds / TTLS[ttl]))))
        return nearest, nearest
    short = profile.lifetimes[0]
    long = profile.lifetimes[-1] if short.gone_after else short
    return long, long if has_paused else short


def ping_delays(tokens: int, at_risk: int, lifetime: Lifetime, profile: Profile) -> list[float]:
    """Seconds after a request at which to renew it, for as long as a ping should cost less than it saves.

    A ping reads `tokens`. An expiry would have `at_risk` of them written again.
    """
    price = tokens * profile.read_price
    saving = at_risk * (lifetime.write_price - profile.read_price)
    interval = lifetime.seconds * _PING_AT
    delays = []
    for delay in (n * interval for n in range(1, _MOST_PINGS + 1)):
        if saving * (1 - _still_silent(delay + interval) / _still_silent(delay)) <= price * _MARGIN:
            break
        delays.append(delay)
    return delays


def _still_silent(seconds: float) -> float:
    """Pauses have a heavy tail: of those who do come back, half as many are away for twice as long."""
    return _NEVER_RETURN + (1 - _NEVER_RETURN) * 300 / seconds
