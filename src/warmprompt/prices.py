"""Input cost in dollars. The price list is slow to import, so it loads on first use."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from .profiles import Lifetime, Profile
from .usage import Usage

_ON_BEDROCK = re.compile(r"(?:[\w-]+\.)?[a-z]+\.[a-z]")  # us.anthropic.claude-...
_RATES = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
_YEAR_2020 = 1_577_836_800  # an earlier time counts from the start of a run

Variant = tuple[tuple[str, str], ...]


class Rates(NamedTuple):
    """What one input token of each kind costs: in dollars, or for a model without a price, in uncached tokens."""

    uncached: float
    read: float
    written: float
    written_long: float
    in_dollars: bool

    def cost(self, usage: Usage) -> float:
        long = usage.written_long or 0
        return (
            (usage.uncached or 0) * self.uncached
            + (usage.read or 0) * self.read
            + ((usage.written or 0) - long) * self.written
            + long * self.written_long
        )


def dollars(
    usage: Usage, model: str, profile: Profile, *, when: float | None = None, variant: Variant = ()
) -> float | None:
    """Return what one request's input costs at list prices, or None if the model has no price."""
    rates = rates_for(model, profile, tokens=usage.total, when=when, variant=variant)
    return rates.cost(usage) if rates.in_dollars else None


def rates_for(model: str, profile: Profile, *, tokens: int, when: float | None = None, variant: Variant = ()) -> Rates:
    """Return the rates of a request with that many input tokens.

    `when` is the Unix time, by default now. `variant` holds options that change the price, such as `service_tier`.
    """
    if profile.read_price:  # otherwise it is the caller's own server
        half_hour = int((when if when and when > _YEAR_2020 else time.time()) // 1800)
        for start, rates in _tiers(model, half_hour, variant, profile.read_price, profile.lifetimes):
            if tokens > start:
                return rates
    return base_token_rates(profile)


def base_token_rates(profile: Profile) -> Rates:
    """Return the rates as multiples of an uncached token's."""
    short, long = profile.lifetimes[0], profile.lifetimes[-1]
    return Rates(
        uncached=1, read=profile.read_price, written=short.write_price, written_long=long.write_price, in_dollars=False
    )


@lru_cache(maxsize=1024)
def _tiers(
    model: str, half_hour: int, variant: Variant, read_price: float, lifetimes: tuple[Lifetime, ...]
) -> list[tuple[int, Rates]]:
    """Return each length above which all of a prompt's tokens have other rates, the longest first."""
    listed = _listed(model.lower())
    prices = listed and listed.get_prices(datetime.fromtimestamp(half_hour * 1800, UTC), dict(variant))
    per_million = [getattr(prices, name, None) for name in _RATES]
    if per_million[0] is None:
        return []
    starts = {-1, *(tier.start for rate in per_million for tier in getattr(rate, "tiers", ()))}
    return [(start, _rates_above(start, per_million, read_price, lifetimes)) for start in sorted(starts, reverse=True)]


def _rates_above(start: int, per_million: list[Any], read_price: float, lifetimes: tuple[Lifetime, ...]) -> Rates:
    base, read, write, hourly = (_per_token(rate, start + 1) for rate in per_million)
    base = base or 0.0
    # Where the list has no rate, as for OpenAI's 12-hour lifetime, the profile's multiplier stands in.
    short, long = lifetimes[0], lifetimes[-1]
    return Rates(
        uncached=base,
        read=base * read_price if read is None else read,
        written=write or base * short.write_price,
        written_long=hourly if hourly and long.name == "1h" else base * long.write_price,
        in_dollars=True,
    )


def _per_token(rate: Any, tokens: int) -> float | None:
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tokens > tier.start), rate.base)
    return None if rate is None else float(rate) / 1e6


@lru_cache(maxsize=256)
def _listed(model: str) -> Any:
    """Find the list's entry. A name tells its seller: `vendor/model` is a gateway's, `vendor.model` Bedrock's."""
    import genai_prices

    model = model.partition("@")[0]  # Google Cloud's version
    bare = model.rpartition("/")[2]
    guesses: list[tuple[str, str | None]] = [(bare, None)]
    if _ON_BEDROCK.match(bare):
        guesses.insert(0, (bare, "aws"))
    elif bare != model:
        guesses.insert(0, ("/".join(model.split("/")[-2:]), "openrouter"))
    for name, provider in guesses:
        with suppress(LookupError):
            return genai_prices.calc_price(genai_prices.Usage(), name, provider_id=provider).model
    return None
