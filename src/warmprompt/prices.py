"""Input cost in dollars. The price list is slow to import, so it loads on first use."""

from __future__ import annotations

from .profiles import Profile
from .usage import Usage


def dollars(usage: Usage, model: str, profile: Profile) -> float | None:
    """What one request's input costs at list prices, or None if the model has no price."""
    import genai_prices

    # The list has no rate for OpenAI's 12-hour lifetime, so that premium is added by its multiplier.
    short, long = profile.lifetimes[0], profile.lifetimes[-1]
    hourly = (usage.written_long or 0) if long.name == "1h" else 0
    premium = round(((usage.written_long or 0) - hourly) * (long.write_price - short.write_price))
    listed = genai_prices.Usage(
        input_tokens=usage.total + premium,
        cache_read_tokens=usage.read or 0,
        cache_write_tokens=usage.written or 0,
        cache_write_1h_tokens=hourly,
    )
    try:
        return float(genai_prices.calc_price(listed, model.rpartition("/")[2]).total_price)
    except LookupError:
        return None
