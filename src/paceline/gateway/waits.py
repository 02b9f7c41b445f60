"""Waits, as HTTP says them: the caller's timeout on the way in, and the caps that were short on the way out."""

import math
from collections.abc import Sequence

from paceline.quota import SECOND, Shortfall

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


def retry_fields(seconds: float) -> dict[str, str]:
    return {"retry-after": str(math.ceil(seconds)), "retry-after-ms": str(math.ceil(seconds * 1000))}


def ratelimit_fields(shortfalls: Sequence[Shortfall], wait: float | None) -> dict[str, str]:
    """The IETF fields. Draft 12 renamed `r` and `t` to `a` and `w`; readers skip what they do not know, so both go."""
    policies, states = [], []
    for short in shortfalls:
        cap, name = short.cap, f'"{short.cap.name.replace(",", "")}"'
        unit = "concurrent-requests" if cap.unit == "concurrent" else cap.unit.replace("_", "-")
        window = f";w={math.ceil(cap.window / SECOND)}" if cap.window else ""
        policies.append(f"{name};q={cap.amount}{window}" + ("" if unit == "requests" else f';qu="{unit}"'))
        reset, window = ("", "") if wait is None else (f";t={math.ceil(wait)}", f";w={math.ceil(wait)}")
        states.append(f"{name};r={short.left}{reset};a={short.left}{window}")
    return {"ratelimit-policy": ", ".join(policies), "ratelimit": ", ".join(states)} if policies else {}
