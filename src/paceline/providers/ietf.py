"""The IETF `RateLimit` and `RateLimit-Policy` fields, in every draft."""

import re

from paceline.providers.model import Headers, Reading
from paceline.providers.times import read_duration
from paceline.quota import SECOND, Unit

_LONGEST_FIELD = 4096
_ITEM = re.compile(r'(?:"[^"]*"|[^,"])+')
_PARAMETER = re.compile(r'(?:"[^"]*"|[^;"])+')
_COUNT = re.compile(r"\s*([0-9]{1,15})(?:\.[0-9]*)?\s*(?:[,;]|$)")
_UNITS: dict[str, Unit] = {"requests": "requests", "request": "requests", "concurrent-requests": "concurrent"}
_UNITS |= {"tokens": "tokens"}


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
    keyed = dict(name.partition("=")[::2] for name in states)
    if limit := read_count(keyed.get("limit")):  # draft 7 does not name its policies
        current = policy_window(headers.get("ratelimit-policy", ""), limit)
        policies = [
            (name, policy) for name, policy in policies if (read_count(name), _window(policy)) != (limit, current)
        ]
        policies.insert(0, ("current", {"q": str(limit), "w": f"{current or 0}ns"}))
        states = {"current": {"r": keyed.get("remaining", ""), "t": keyed.get("reset", "")}}

    readings = {}
    for name, policy in policies:
        limit, unit = read_count(policy.get("q", name)), _UNITS.get(policy.get("qu", "requests"))
        if not limit or unit is None:
            continue
        window, state = None if unit == "concurrent" else _window(policy), states.get(name, {})
        remaining = read_count(state.get("r", state.get("a")))  # draft 12 renamed `r` and `t`
        label = policy_name(unit, window) if window else unit if name == "current" else f"{unit}-{limit}"
        if label not in readings or limit < readings[label].limit:
            readings[label] = Reading(
                label,
                unit,
                limit,
                remaining if remaining is not None and remaining <= limit else None,
                window,
                reset=read_duration(state.get("t", state.get("w", ""))),
                reset_step=SECOND,
            )
    return list(readings.values())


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
