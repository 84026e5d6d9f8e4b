"""Input cost in dollars. The price list is slow to import, so it loads on first use."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from .profiles import Profile
from .usage import Usage

_ON_BEDROCK = re.compile(r"(?:[\w-]+\.)?[a-z]+\.[a-z]")  # us.anthropic.claude-...
_RATES = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
_YEAR_2020 = 1_577_836_800  # an earlier time counts from the start of a run


def dollars(
    usage: Usage, model: str, profile: Profile, *, when: float | None = None, variant: tuple[tuple[str, str], ...] = ()
) -> float | None:
    """What one request's input costs at list prices, or None if the model has no price.

    `when` is the Unix time, by default now. `variant` holds options that change the price, such as `service_tier`.
    """
    if not profile.read_price:  # the caller's own server
        return None
    half_hour = int((when if when and when > _YEAR_2020 else datetime.now(UTC).timestamp()) // 1800)
    base, read, write, hourly = (_in_tier(rate, usage.total) for rate in _rates(model.lower(), half_hour, variant))
    if base is None:
        return None
    # Where the list has no rate, as for OpenAI's 12-hour lifetime, the profile's multiplier stands in.
    short, long = profile.lifetimes[0], profile.lifetimes[-1]
    read = base * profile.read_price if read is None else read
    write = write or base * short.write_price
    longer = hourly if hourly and long.name == "1h" else base * long.write_price
    written_long = usage.written_long or 0
    written = ((usage.written or 0) - written_long) * write + written_long * longer
    return ((usage.uncached or 0) * base + (usage.read or 0) * read + written) / 1e6


def _in_tier(rate: Any, tokens: int) -> float | None:
    """A long prompt pays the higher rate on all of its tokens."""
    if hasattr(rate, "tiers"):
        rate = next((tier.price for tier in reversed(rate.tiers) if tokens > tier.start), rate.base)
    return None if rate is None else float(rate)


@lru_cache(maxsize=1024)
def _rates(model: str, half_hour: int, variant: tuple[tuple[str, str], ...]) -> tuple[Any, ...]:
    listed = _listed(model)
    prices = listed and listed.get_prices(datetime.fromtimestamp(half_hour * 1800, UTC), dict(variant))
    return tuple(getattr(prices, name, None) for name in _RATES)


@lru_cache(maxsize=256)
def _listed(model: str) -> Any:
    """The list's entry. A name's form tells its seller: `vendor/model` is a gateway's, `vendor.model` Bedrock's."""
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
