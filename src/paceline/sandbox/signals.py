"""How each family of providers shows its limits in headers, and how it words a refusal."""

from datetime import UTC, datetime
from typing import Any, Literal

from paceline.providers.model import Rule
from paceline.quota import DAY, HOUR, MILLISECOND, MINUTE, MONTH, SECOND, Cap, Shortfall
from paceline.sandbox.account import Gauge

Family = Literal["openai", "anthropic", "cerebras", "none"]

USUAL_RULES: dict[Family, Rule] = {"openai": "larger", "anthropic": "after", "cerebras": "refund", "none": "refund"}
PERIODS = {SECOND: "second", MINUTE: "minute", HOUR: "hour", DAY: "day", MONTH: "month"}
ANTHROPIC_ROUNDING = 1000


def limit_headers(family: Family, gauges: list[Gauge], now: int) -> dict[str, str]:
    """Like the real ones, these have room for few caps: where two share a name, the shorter window is shown."""
    headers: dict[str, str] = {}
    for gauge in reversed(gauges):
        cap, unit = gauge.cap, gauge.cap.unit.replace("_", "-")
        if family == "openai" and unit in ("requests", "tokens"):
            headers[f"x-ratelimit-limit-{unit}"] = str(cap.amount)
            headers[f"x-ratelimit-remaining-{unit}"] = str(gauge.left)
            headers[f"x-ratelimit-reset-{unit}"] = _go_duration(gauge.full_in)
        elif family == "anthropic" and unit != "uncached-tokens":
            step = 1 if unit == "requests" else ANTHROPIC_ROUNDING
            full_at = datetime.fromtimestamp(-(-(now + gauge.full_in) // SECOND), UTC)
            headers[f"anthropic-ratelimit-{unit}-limit"] = str(cap.amount)
            headers[f"anthropic-ratelimit-{unit}-remaining"] = str((gauge.left + step // 2) // step * step)
            headers[f"anthropic-ratelimit-{unit}-reset"] = f"{full_at:%Y-%m-%dT%H:%M:%SZ}"
        elif family == "cerebras" and unit in ("requests", "tokens") and cap.window in (MINUTE, HOUR, DAY):
            headers[f"x-ratelimit-limit-{unit}-{PERIODS[cap.window]}"] = str(cap.amount)
            headers[f"x-ratelimit-remaining-{unit}-{PERIODS[cap.window]}"] = str(gauge.left)
    return headers


def refusal(family: Family, model: str, short: Shortfall, now: int) -> tuple[dict[str, str], dict[str, Any]]:
    """The advice headers and the body of a 429."""
    cap, wait = short.cap, (short.clears or now) - now
    advice = {"retry-after": str(-(-wait // SECOND))} if wait and family != "none" else {}
    counted = "requests" if cap.unit in ("requests", "concurrent") else "tokens"
    if family == "none":
        message = "Too many requests."
    elif cap.unit == "concurrent":
        message = f"Too many concurrent requests. At most {cap.amount} may be in flight."
    elif short.never:
        message = f"Request too large for {model} on {_rate(cap)}: Limit {cap.amount}, Requested {short.needed}."
    elif family == "anthropic":
        message = f"This request would exceed your organization's rate limit of {cap.amount:,} {_rate(cap)}."
    elif family == "cerebras":
        message = f"{_rate(cap).capitalize()} limit exceeded."
    else:
        advice["retry-after-ms"] = str(-(-wait // MILLISECOND))
        message = (
            f"Rate limit reached for {model} on {_rate(cap)}: Limit {cap.amount}, Used {cap.amount - short.left}, "
            f"Requested {short.needed}. Please try again in {_go_duration(wait)}."
        )
    if family == "anthropic":
        return advice, error(family, "rate_limit_error", message)
    if family == "cerebras":
        return advice, error(family, f"too_many_{counted}_error", message, f"{counted[:-1]}_quota_exceeded")
    return advice, error(family, counted if family == "openai" else "rate_limit_error", message, "rate_limit_exceeded")


def error(family: Family, kind: str, message: str, code: str | None = None) -> dict[str, Any]:
    if family == "anthropic":
        return {"type": "error", "error": {"type": kind, "message": message}}
    fields = {"message": message, "type": kind, "param": None, "code": code}
    return fields if family == "cerebras" else {"error": fields}


def _rate(cap: Cap) -> str:
    return f"{cap.unit.replace('_', ' ')} per {PERIODS.get(cap.window) or f'{cap.window / SECOND:g} seconds'}"


def _go_duration(duration: int) -> str:
    """`12ms`, `8.64s`, `6m0s`: rounded up, so that waiting this long is always enough."""
    milliseconds = -(-duration // MILLISECOND)
    if 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    minutes, milliseconds = divmod(milliseconds, 60_000)
    hours, minutes = divmod(minutes, 60)
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{milliseconds / 1000:g}s"
