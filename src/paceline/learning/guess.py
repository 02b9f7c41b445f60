"""A cap that no header reports: named by a refusal, worked out from refusals, or assumed from a published row."""

import math

from msgspec import Struct
from msgspec.structs import replace

from paceline.quota import DAY, SECOND, Cap, Meter, open_meter, reopen_meter


class Guess(Struct, array_like=True):
    """Limits rise, so a guess that holds calls back is raised now and then: ever more rarely, if that is refused."""

    meter: Meter
    stated: bool  # by the provider, so a call larger than it cannot fit
    interval: int
    raise_at: int
    changed_at: int
    safe: Cap | None = None  # what it was before the raise that is being tried
    streak: int = 0  # raises in a row that drew no refusal

    @classmethod
    def open(cls, cap: Cap, interval: int, now: int, *, stated: bool = False) -> Guess:
        return cls(open_meter(cap), stated, interval, now + interval, now)

    def set(self, cap: Cap, now: int) -> None:
        self.meter, self.changed_at = reopen_meter(self.meter, cap, now), now

    def scale(self, factor: float, now: int) -> None:
        cap = self.meter.cap
        if cap.amount >= 10 or not cap.window:
            amount = math.ceil(cap.amount * factor) if factor > 1 else int(cap.amount * factor)
            self.set(replace(cap, amount=min(max(1, amount), 10**15)), now)
        else:
            self.set(replace(cap, window=min(max(1000, round(cap.window / factor)), 366 * DAY)), now)

    def try_more(self, now: int) -> None:
        self.safe = self.meter.cap
        self.scale(1 + min(1, 0.05 * 2**self.streak), now)
        self.streak = min(self.streak + 1, 8)
        self.raise_at = now + max(2 * self.safe.window, SECOND)

    def fall_back(self, now: int) -> bool:
        """After a refusal, undo the raise that was being tried. False if there was none."""
        safe, self.safe, self.streak = self.safe, None, 0
        if safe:
            self.set(safe, now)
            self.interval = min(2 * self.interval, max(DAY, self.interval))
        self.raise_at = now + self.interval
        return safe is not None

    def shift(self, by: int) -> None:
        self.meter.shift(by)
        self.raise_at += by
        self.changed_at += by
