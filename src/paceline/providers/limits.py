"""What a response's headers say about the caps behind it.

Header names follow a loose grammar (`x-ratelimit-remaining-tokens-minute`), which is worked out once for each set of
names. What they leave unsaid comes from the provider, or from the provider whose names they are.
"""

import re
from functools import lru_cache

from msgspec import Struct

from paceline.providers import ietf
from paceline.providers.catalog import GENERIC, PROVIDERS, Provider
from paceline.providers.ietf import read_count
from paceline.providers.model import Headers, Reading
from paceline.providers.times import precision, read_duration, read_instant, response_time, time_until
from paceline.quota import DAY, HOUR, MINUTE, MONTH, SECOND, Unit

MOST_READINGS = 16

_FORWARDED = "llm_provider-"  # LiteLLM's prefix for the headers of the provider behind it
_PREFIX = re.compile(r"(?:x-|anthropic-)?(?:rate-?limit-|(?P<tokens>tokenlimit-|ratelimitbysize-))|anthropic-(?=fast-)")
_ALIASES = {
    "x-trial-endpoint-call-limit": "x-ratelimit-limit-calls-minute",
    "x-trial-endpoint-call-remaining": "x-ratelimit-remaining-calls-minute",
    "x-endpoint-monthly-call-limit": "x-ratelimit-limit-calls-month",
    "x-ratelimit-reset-after": "x-ratelimit-after",
}
_ROLES = {"limit", "remaining", "used", "reset", "after", "renewalperiod", "window", "policy"}
_WINDOWS = {"second": SECOND, "10-second": 10 * SECOND, "minute": MINUTE, "hour": HOUR, "day": DAY, "month": MONTH}
_UNITS: dict[str, Unit] = {
    "": "requests",
    "requests": "requests",
    "req": "requests",
    "calls": "requests",
    "tokens": "tokens",
    "input-tokens": "input_tokens",
    "output-tokens": "output_tokens",
    "tokens-prompt": "input_tokens",
    "tokens-cache-adjusted-prompt": "uncached_tokens",
    "tokens-generated": "output_tokens",
}
_CAP_NAME = re.compile(rf"(?:project-|fast-)?({'|'.join(_UNITS)})(?:(?:^|-)({'|'.join(_WINDOWS)}))?")
_RESOURCE = re.compile(r"[a-z_]{1,40}")


class _Counter(Struct, frozen=True):
    """The headers that speak of one cap. A header that is missing has an empty name."""

    name: str
    unit: Unit
    window: int | None
    family: Provider
    limit: str
    remaining: str
    used: str
    reset: str
    period: str
    policy: str


def read_limits(provider: str, headers: Headers, now: int) -> list[Reading]:
    """A reading for each cap that the headers show. `now` stands in for a missing `Date`."""
    if "age" in headers and read_count(headers["age"]):
        return []  # from a cache, so about some earlier call
    readings = []
    for counter in _counters(provider, tuple(headers)):
        if reading := _read(counter, headers, now):
            readings.append(reading)
    if "anthropic-ratelimit-tokens-limit" in headers or _FORWARDED + "anthropic-ratelimit-tokens-limit" in headers:
        readings = _without_summary(readings)
    if "ratelimit" in headers or "ratelimit-policy" in headers:
        readings = _with_policies(readings, ietf.read_fields(headers))
    return readings[:MOST_READINGS]


def _read(counter: _Counter, headers: Headers, now: int) -> Reading | None:
    name, window, family = counter.name, counter.window, counter.family
    limit, remaining = read_count(headers.get(counter.limit)), read_count(headers.get(counter.remaining))
    if counter.used and (used := read_count(headers[counter.used])) is not None:
        if limit is None and remaining is not None and used + remaining < 10**15:
            limit = used + remaining
        elif limit is not None and remaining is None:
            remaining = max(0, limit - used)

    reset, step, reset_at = None, 0, None
    if counter.reset:
        reset, step, reset_at = _read_reset(headers[counter.reset])
    if reset_at is not None:
        date = response_time(headers)
        reset = time_until(reset_at, now if date is None else date)
        step = step if date is None else SECOND
    if limit is None:
        return ietf.without_limit(name, counter.unit, remaining, reset, step)
    if not limit and not family.zero_is_a_limit:
        return None

    if counter.period:
        window = read_duration(headers[counter.period]) or window
    elif counter.policy or ";" in headers.get(counter.limit, ""):
        if stated := ietf.policy_window(headers[counter.policy or counter.limit], limit):
            name, window = ietf.policy_name(counter.unit, stated), stated
    elif family.resources and _RESOURCE.fullmatch(resource := headers.get("x-ratelimit-resource", "core")):
        name, window = resource, family.windows.get(resource)
    elif family.shows_the_cap_that_was_hit:
        name = f"{name}-{limit}"
    elif family.tokens_by_the_second and counter.unit == "tokens":
        return Reading(name, "tokens", min(60 * limit, 10**15 - 1), window=MINUTE)
    elif family.sliced_requests and counter.unit == "requests" and (remaining or 0) * family.sliced_requests < limit:
        remaining = None

    return Reading(
        name,
        counter.unit,
        limit,
        remaining if remaining is not None and remaining <= limit else None,
        window,
        family.mechanisms.get(name) or family.mechanisms.get("*"),
        reset,
        step,
        0 if counter.unit == "requests" else family.rounding,
        family.counts_this_call,
        family.metering.rule,
        reset_at if reset else None,
    )


@lru_cache(maxsize=256)
def _read_reset(text: str) -> tuple[int | None, int, int | None]:
    """A reset as a duration, its precision, and the reset as an instant. It is at most one of the two."""
    duration = read_duration(text)
    instant = read_instant(text) if duration is None else None
    return duration, 0 if duration is None and instant is None else precision(text), instant


def _without_summary(readings: list[Reading]) -> list[Reading]:
    """Anthropic's `tokens` headers are no further cap when they only add up, or repeat, input and output."""
    parts = [each for each in readings if each.name in ("input-tokens", "output-tokens")]
    total, copies = sum(part.limit for part in parts), [(part.limit, part.remaining) for part in parts]
    return [
        each
        for each in readings
        if each.name != "tokens" or (each.limit != total and (each.limit, each.remaining) not in copies)
    ]


def _with_policies(readings: list[Reading], policies: list[Reading]) -> list[Reading]:
    """Servers often send the standard fields beside older headers for the same cap. Keep the one that says more."""
    counted = {(each.unit, each.limit) for each in policies if each.remaining is not None}
    kept = {each.name: each for each in readings if (each.unit, each.limit) not in counted}
    for policy in policies:
        if policy.remaining is not None or policy.name not in kept:
            kept[policy.name] = policy
    return list(kept.values())


@lru_cache(maxsize=128)
def _counters(provider: str, names: tuple[str, ...]) -> tuple[_Counter, ...]:
    caps: dict[str, dict[str, str]] = {}
    # Where a proxy repeats a cap, the provider's own names come last and win.
    for header in sorted(names, key=lambda name: ("anthropic-" in name, not name.startswith(_FORWARDED))):
        plain = header.removeprefix(_FORWARDED)
        plain = _ALIASES.get(plain, plain)
        if prefix := _PREFIX.match(plain):
            words = ["tokens"] * bool(prefix["tokens"]) + plain[prefix.end() :].split("-")
            if role := next((word for word in words if word in _ROLES), None):
                words.remove(role)
                caps.setdefault("-".join(words), {})[role] = header

    family = _family(PROVIDERS.get(provider, GENERIC), names, set(caps))
    counters: dict[str, _Counter] = {}
    for name, roles in caps.items():
        parts = _CAP_NAME.fullmatch(name)  # other units, such as seconds of audio, cannot be counted here
        if parts is None:
            continue
        name = name or "requests"
        owner = PROVIDERS["anthropic"] if "anthropic-" in roles.get("limit", "") else family
        counters[name] = _Counter(
            name=name,
            unit=_UNITS[parts[1]],
            window=_WINDOWS.get(parts[2]) or owner.windows.get(name) or owner.windows.get("*"),
            family=owner,
            limit=roles.get("limit", ""),
            remaining=roles.get("remaining", ""),
            used=roles.get("used", ""),
            reset=roles.get("after") or roles.get("reset", ""),
            period=roles.get("renewalperiod") or roles.get("window", ""),
            policy=roles.get("policy", ""),
        )
    return tuple(counters.values())[:MOST_READINGS]


def _family(provider: Provider, names: tuple[str, ...], caps: set[str]) -> Provider:
    """At an unknown host, the provider that names its headers so. OpenAI's names prove nothing: everyone uses them."""
    if provider is not GENERIC:
        return provider
    if "x-ratelimit-resource" in names:
        return PROVIDERS["github"]
    if {"x-ratelimit-tokens-query-cost", "mistral-correlation-id"} & set(names) or any(
        cap.startswith("req-") or cap == "tokens-month" for cap in caps
    ):
        return PROVIDERS["mistral"]
    if "tokens-generated" in caps:
        return PROVIDERS["fireworks"]
    if caps == {"requests", "requests-day"}:
        return PROVIDERS["sambanova"]
    if len(caps) > 1 and all(re.fullmatch(r"(requests|tokens)-(second|minute|hour|day)", cap) for cap in caps):
        return PROVIDERS["cerebras"]
    return GENERIC
