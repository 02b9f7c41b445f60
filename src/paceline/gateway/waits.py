"""Waits, as HTTP says them: the caller's timeout on the way in, and the caps that were short on the way out."""

import math
from contextlib import suppress
from urllib.parse import quote

from paceline.errors import InputError, QuotaError
from paceline.quota import SECOND, Cap, parse_limits

_TIMEOUT_HEADERS = {"x-stainless-read-timeout", "x-stainless-timeout", "x-server-timeout"}  # all in seconds
_WAITABLE = 0.9  # of a timeout: the rest is for the answer, or for our 429, to get back


def longest_wait(headers: dict[str, str], ceiling: float | None) -> float | None:
    """How long a call may queue before its sender would have hung up."""
    waits = [] if ceiling is None else [ceiling]
    for name in _TIMEOUT_HEADERS & headers.keys():
        with suppress(ValueError):  # Anthropic's SDK may send "NOT_GIVEN"
            waits.append(float(headers[name]) * _WAITABLE)
    return min((wait for wait in waits if 0 <= wait < math.inf), default=None)


def ratelimit_fields(failure: QuotaError) -> dict[str, str]:
    """Retry-After and the IETF fields. Draft 12 renamed `r` and `t` to `a` and `w`, so both pairs go."""
    left = {short.cap.name: short.left for short in failure.shortfalls} or {failure.cap or "provider": 0}
    caps = [short.cap for short in failure.shortfalls]
    with suppress(InputError):  # room that the line ahead will take has a cap's name; a pause has none
        caps = caps or list(parse_limits(failure.cap))
    hopeless = failure.wait is None and failure.kind in ("too_large", "out_of_credit")
    wait = "" if hopeless else str(math.ceil(failure.wait or 1))  # nobody knows when a call in flight will end
    reset, window = (f";t={wait}", f";w={wait}") if wait else ("", "")
    fields = {
        "retry-after": wait,
        "ratelimit": ", ".join(f"{_item(name)};r={n}{reset};a={n}{window}" for name, n in left.items()),
        "ratelimit-policy": ", ".join(map(_policy, caps)),
    }
    return {name: value for name, value in fields.items() if value}


def _policy(cap: Cap) -> str:
    unit = "concurrent-requests" if cap.unit == "concurrent" else cap.unit.replace("_", "-")
    window = f";w={math.ceil(cap.window / SECOND)}" if cap.window else ""
    return f"{_item(cap.name)};q={cap.amount}{window}" + ("" if unit == "requests" else f';qu="{unit}"')


def _item(name: str) -> str:
    return '"' + quote(name.replace(",", ""), safe=" /:") + '"'
