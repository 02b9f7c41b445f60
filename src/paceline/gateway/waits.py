"""Waits, as HTTP says them: the caller's timeout on the way in, and the caps that were short on the way out."""

import math
from contextlib import suppress
from urllib.parse import quote

from paceline.errors import InputError, QuotaError
from paceline.quota import SECOND, Cap, parse_limits

_TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout", "x-server-timeout")  # all in seconds
_WAITABLE = 0.9  # of a timeout: the rest is for the answer, or for our 429, to get back


def longest_wait(headers: dict[str, str], ceiling: float | None) -> float | None:
    """How long a call may queue before its sender would have hung up."""
    for name in _TIMEOUT_HEADERS:
        try:
            wait = float(headers[name]) * _WAITABLE
        except (KeyError, ValueError):  # Anthropic's SDK may send "NOT_GIVEN"
            continue
        if 0 <= wait < math.inf:
            return wait if ceiling is None else min(wait, ceiling)
    return ceiling


def ratelimit_fields(failure: QuotaError) -> dict[str, str]:
    """The IETF fields. Draft 12 renamed `r` and `t` to `a` and `w`; readers skip what they do not know, so both go."""
    left = {short.cap.name: short.left for short in failure.shortfalls} or {failure.cap or "provider": 0}
    caps = [short.cap for short in failure.shortfalls]
    with suppress(InputError):  # room that the line ahead will take has a cap's name; a pause has none
        caps = caps or list(parse_limits(failure.cap))
    wait = None if failure.wait is None else math.ceil(failure.wait)
    reset, window = ("", "") if wait is None else (f";t={wait}", f";w={wait}")
    fields = {"ratelimit": ", ".join(f"{_item(name)};r={n}{reset};a={n}{window}" for name, n in left.items())}
    return fields | {"ratelimit-policy": ", ".join(map(_policy, caps))} if caps else fields


def _policy(cap: Cap) -> str:
    unit = "concurrent-requests" if cap.unit == "concurrent" else cap.unit.replace("_", "-")
    window = f";w={math.ceil(cap.window / SECOND)}" if cap.window else ""
    return f"{_item(cap.name)};q={cap.amount}{window}" + ("" if unit == "requests" else f';qu="{unit}"')


def _item(name: str) -> str:
    return '"' + quote(name.replace(",", ""), safe=" /:") + '"'
