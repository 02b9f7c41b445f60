"""The IETF `RateLimit` and `RateLimit-Policy` fields, in every draft."""

import re

from paceline.providers.model import Headers, Reading
from paceline.providers.times import read_duration
from paceline.quota import SECOND, Unit

_LONGEST_FIELD = 4096
_ITEM = re.compile(r'(?:"[^"]*"|[^,"])+')
_PARAMETER = re.compile(r'(?:"[^"]*"|[^;"])+')
_COUNT = re.compile(r"\s*([0-9]{1,15})(?:\.[0-9]*)?\s*(?:[,;]|$)")
_NOT_A_WORD = re.compile(r"[^A-Za-z0-9_-]")
_UNITS: dict[str, Unit] = {"requests": "requests", "tokens": "tokens", "concurrent-requests": "concurrent"}


def read_count(text: str | None) -> int | None:
    """The count that a field starts with. None for -1, which means unknown, and for nonsense."""
    if text is None:
        return None
    if text.isdecimal() and len(text) <= 15:
        return int(text)
    count = _COUNT.match(text)
    return int(count[1]) if count else None


def policy_window(field: str, limit: int) -> int | None:
    """The window of a limit, in a list such as `100;w=60, 1000;w=3600`. The longest, if several have that limit."""
    policies = [parameters for name, parameters in _items(field) if read_count(parameters.get("q", name)) == limit]
    return max((_window(policy) or 0 for policy in policies), default=0) or None


def read_fields(headers: Headers) -> list[Reading]:
    """One reading for each policy, with what `RateLimit` says is left of it."""
    states = dict(_items(headers.get("ratelimit", "")))
    policies = _items(headers.get("ratelimit-policy", ""))
    keyed = {key.strip(): value for key, _, value in (name.partition("=") for name in states)}
    if "remaining" in keyed:  # draft 7 names no policies, and speaks of the one that is nearest its limit
        limit = keyed.get("limit", "")
        window = policy_window(headers.get("ratelimit-policy", ""), read_count(limit) or 0)
        policies.insert(0, ("", {"q": limit, "w": f"{window or 0}ns"}))
        states = {"": {"r": keyed["remaining"], "t": keyed.get("reset", "")}}
    described = dict(policies)
    policies += [(name, {"q": ""}) for name in states if name not in described]  # `RateLimit-Policy` is optional

    readings: dict[str, Reading] = {}
    for name, policy in policies:
        reading = _reading(name, policy, states.get(name, {}))
        if reading and (reading.name not in readings or reading.limit < readings[reading.name].limit):
            readings[reading.name] = reading
    return list(readings.values())


def _reading(name: str, policy: dict[str, str], state: dict[str, str]) -> Reading | None:
    limit, unit = read_count(policy.get("q", name)), _UNITS.get(policy.get("qu", "requests"))
    remaining = read_count(state.get("r", state.get("a")))  # draft 12 renamed `r` and `t`
    reset = read_duration(state.get("t", state.get("w", "")))
    if unit is None:
        return None
    label = f"{unit}-{_NOT_A_WORD.sub('', name)[:32]}".rstrip("-")
    if not limit:
        return without_limit(label, unit, remaining, reset, SECOND)
    window = None if unit == "concurrent" else _window(policy)
    remaining = remaining if remaining is not None and remaining <= limit else None
    label = policy_name(unit, window) if window else label
    return Reading(label, unit, limit, remaining, window, reset=reset, reset_step=SECOND)


def without_limit(name: str, unit: Unit, remaining: int | None, reset: int | None, step: int) -> Reading | None:
    """So many more calls until the reset. That is enough to pace by, though it leaves the limit unknown."""
    if unit != "requests" or remaining is None or reset is None or remaining + 1 >= 10**15:
        return None
    return Reading(name, unit, remaining + 1, remaining, None, "sliding", reset, step, limit_stated=False)


def policy_name(unit: Unit, window: int) -> str:
    """Policies are told apart by their windows, which every draft gives."""
    return f"{unit}-{window / SECOND:.10g}s"


def _window(policy: dict[str, str]) -> int | None:
    return read_duration(policy.get("w", policy.get("window", ""))) or None


def _items(field: str) -> list[tuple[str, dict[str, str]]]:
    """The members of a structured list, each with its parameters."""
    items = []
    for item in _ITEM.findall(field[:_LONGEST_FIELD]):
        name, *parameters = _PARAMETER.findall(item) or [""]
        pairs = (parameter.partition("=") for parameter in parameters)
        items.append((name.strip(' "'), {key.strip(): value.strip(' "') for key, _, value in pairs}))
    return items
