"""When a running batch will finish: at its recent pace, or later if the quota runs out on the way."""

import math
from collections import deque
from collections.abc import Mapping, Sequence

from paceline.governor.status import CapStatus, PoolStatus
from paceline.quota import SECOND, Cost


class Speed:
    """Rows a second over the last few minutes, sampled once a second."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque(maxlen=180)

    def measure(self, now: float, done: int) -> float:
        self._samples.append((now, done))
        then, before = self._samples[0]
        return (done - before) / (now - then) if now > then else 0.0


def quota_seconds(pools: Sequence[PoolStatus], needs: Mapping[str, Cost]) -> float:
    """How long the tightest cap takes to admit what each model group still needs."""
    everything, longest = sum(needs.values(), Cost()), 0.0
    for pool in pools:
        for status in pool.caps:
            cap = status.cap
            if cap.window and cap.amount and pool.group in needs:
                need = everything if cap.origin == "declared" and not cap.model else needs[pool.group]
                longest = max(longest, pool.paused_for, _admitting(status, getattr(need, cap.unit)))
    return longest


def _admitting(status: CapStatus, need: int) -> float:
    windows, window = (need - status.left) / status.cap.amount, status.cap.window / SECOND
    if windows <= 0:
        return 0.0
    if status.cap.mechanism == "bucket":
        return windows * window
    return (status.clears_in or window) + (math.ceil(windows) - 1) * window
