"""Spend on a bucket that our own calls do not explain."""

from msgspec import Struct

from paceline.quota import SECOND

_SHORTEST_BASELINE = SECOND
_LONGEST_BASELINE = 15 * SECOND
_MEMORY = 10 * SECOND
_MOST = 0.85  # leave ourselves enough of the refill to keep measuring


class Neighbour(Struct, array_like=True):
    """A bucket's level, plus all that we spent, less all that refilled, stays constant unless someone else spends."""

    share: float = 0.0  # of the refill
    margin: int = 0  # room left for it
    until: int = 0  # when both are dropped, unless renewed
    anchor_at: int = 0  # when `anchor` was read; 0 for never
    anchor: float = 0.0  # level plus our spend

    def suspect(self, rate: float, limit: int, latency: int, now: int) -> None:
        """Leave room for what a neighbour could spend before a reading would show it: little, on a slow refill."""
        self.margin = max(self.margin, min(round(0.7 * rate * (latency + 0.7 * SECOND)), limit // 10))
        self.until = max(self.until, now + 2 * (latency + SECOND))

    def measure(self, low: float, high: float, rate: float, cost: int, sent: int, now: int) -> None:
        """`low` and `high` bound the level plus our spend, as the call that left at `sent` found them."""
        baseline = sent - self.anchor_at
        expected = self.anchor + rate * baseline
        if self.anchor_at and baseline >= _SHORTEST_BASELINE and high < expected:
            self.share = min(_MOST, 1.1 * (expected - (low + high) / 2) / (rate * baseline))
            self.margin = min(cost, round(expected - high)) + round(self.share * rate * 0.3 * SECOND)
            self.until = now + min(_MEMORY, 2 * baseline) + 2 * (now - sent)
        if not self.anchor_at or low > expected or (baseline > _LONGEST_BASELINE and high - low < expected - high):
            self.anchor_at, self.anchor = sent, low

    def lapse(self, now: int) -> bool:
        """Drop what has gone unconfirmed, and say whether there was any."""
        if not self.until or now < self.until:
            return False
        self.share, self.margin, self.until = 0.0, 0, 0
        return True

    def shift(self, by: int) -> None:
        self.until += self.until and by
        self.anchor_at = 0
