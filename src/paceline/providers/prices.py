"""What a call costs in dollars, from the list that ships inside genai-prices. Nothing is downloaded."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple


class _Rates(NamedTuple):
    """Dollars for one of each."""

    request: float
    input: float
    output: float
    cache_read: float
    cache_write: float


def price(
    provider: str,
    model: str,
    input_tokens: int,
    output_tokens: int = 0,
    cached_tokens: int = 0,
    cache_write_tokens: int = 0,
) -> float | None:
    """The list price of one call, or None if it is unknown or the `prices` extra is missing.

    Cache reads and writes are parts of `input_tokens`. At a "generic" provider, the model's maker sets the price.
    """
    if not model or (tariff := _tariff(provider, model)) is None:
        return None
    thresholds, tiers = tariff
    rates = tiers[bisect_left(thresholds, input_tokens)]
    return (
        rates.request
        + max(0, input_tokens - cached_tokens - cache_write_tokens) * rates.input
        + cached_tokens * rates.cache_read
        + cache_write_tokens * rates.cache_write
        + output_tokens * rates.output
    )


@lru_cache(maxsize=1024)
def _tariff(provider: str, model: str) -> tuple[list[int], list[_Rates]] | None:
    """The prompt sizes past which the rates change, and the rates. The library's own sum takes 100 times as long."""
    try:
        from genai_prices import Usage, calc_price

        maker = "openai" if model.startswith("text-embedding-") else None  # the library guesses any other
        found = calc_price(Usage(), model, provider_id=maker if provider == "generic" else provider)
    except ImportError, LookupError:
        return None
    # Where the price follows the time of day, take the dearest, so that a budget holds at any hour.
    now = datetime.now(UTC)
    hourly = (vars(found.model.get_prices(now + timedelta(hours=hour))) for hour in range(24))
    listed = max(hourly, key=lambda prices: _rates(prices, 0))
    if listed and not any(listed.get(name) is not None for name in ("input_mtok", "output_mtok", "requests_kcount")):
        return None  # priced by the image or the second, which tokens do not tell
    thresholds = sorted({tier.start for value in listed.values() for tier in getattr(value, "tiers", ())})
    return thresholds, [_rates(listed, size) for size in (0, *(threshold + 1 for threshold in thresholds))]


def _rates(listed: dict[str, Any], prompt_size: int) -> _Rates:
    def rate(name: str, per: int = 10**6, otherwise: float = 0.0) -> float:
        value = listed.get(name)
        if value is None:
            return otherwise
        passed = [tier.price for tier in getattr(value, "tiers", ()) if prompt_size > tier.start]
        return float(passed[-1] if passed else getattr(value, "base", value)) / per

    plain = rate("input_mtok")
    return _Rates(
        rate("requests_kcount", per=1000),
        plain,
        rate("output_mtok"),
        rate("cache_read_mtok", otherwise=plain),
        rate("cache_write_mtok", otherwise=plain),
    )
