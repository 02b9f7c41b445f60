"""Caps that count calls, to stand in for a cap that refunds most of each charge.

Such a cap holds few calls in flight, so it cannot be metered in lots, and it takes too many calls to settle down for a
sample to show its pace. `charge` and `cost` are an average call's, as it is sent and once it has ended.
"""

from bisect import bisect_left
from math import ceil, exp

from msgspec.structs import replace

from paceline.governor.clock import GUARD
from paceline.quota import Cap

_MOST_ROUNDS = 20_000


def window_stand_ins(cap: Cap, charge: float, cost: float, latency: int) -> list[Cap]:
    """Calls go in rounds, each as large as the refunds of the last allow. The window's cap comes first."""
    held = cap.window + min(latency, GUARD)  # a charge starts to clear only once its call has arrived
    rounds = ceil(held / max(1, latency))
    calls = int((cap.amount - charge) / cost) + 1
    if rounds < _MOST_ROUNDS:
        most, calls = calls, 0
        while rounds and calls < most:
            rounds, calls = rounds - 1, calls + max(1, int((cap.amount - calls * cost) / charge))
    if cap.mechanism in (None, "sliding") and latency < held:  # the rounds blur into an even flow
        calls = min(calls, int((cap.amount - charge / 2) / (cost + (charge - cost) * latency / held)))
    in_flight = [Cap("concurrent", max(1, int(cap.amount / charge)))] if latency < held else []
    return [replace(cap, unit="requests", amount=max(1, calls)), *in_flight]


def bucket_stand_in(cap: Cap, charge: float, cost: float, latency: int, left: int, calls: int) -> Cap:
    """A bucket that lets the last of `calls` go when this one would, with `left` in it now.

    Each refund admits the next call, so the number in flight drifts from what the bucket held to what its refill feeds.
    """
    refill, refund = cap.amount / cap.window, charge - cost
    at_first, at_last = left / charge, refill * latency / cost

    def sent_by(time: int) -> float:
        in_flight = at_last + (at_first - at_last) * exp(-time * cost / (refund * max(1, latency)))
        return (left + refill * time - refund * max(1, in_flight)) / cost

    ends = max(1, bisect_left(range(2**62), float(calls), key=sent_by))
    burst = max(1, int(min(calls - 1, max(at_first, calls - refill * ends / cost))))
    return replace(cap, unit="requests", amount=burst, window=max(1, round(burst * ends / max(1, calls - burst))))
