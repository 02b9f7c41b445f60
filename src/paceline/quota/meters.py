"""The count behind one cap.

Every meter has the same verbs. `ready` gives the earliest time at which an amount fits, `charge` spends it (and may
overdraw), and `amend` corrects an earlier charge. A charge counts from `now`, but starts to clear only from `arrives`,
when the provider sees the call.
"""

import sys
from bisect import bisect_left, bisect_right

from msgspec import Struct

from paceline.quota.caps import Cap
from paceline.quota.durations import calendar_end

EXACT_ENTRIES = 64  # a window keeps this many entries apart, and merges close ones beyond that
CELLS = 128  # a merged charge clears late by at most this fraction of the window


class Window(Struct, array_like=True, tag="window"):
    """A sliding, fixed or calendar window: amounts, each held until its expiry."""

    cap: Cap
    exact_entries: int = EXACT_ENTRIES
    expiries: list[int] = []
    amounts: list[int] = []
    held: int = 0

    def used(self, now: int) -> int:
        if self.expiries and self.expiries[0] <= now:
            gone = bisect_right(self.expiries, now)
            self.held -= sum(self.amounts[:gone])
            del self.expiries[:gone], self.amounts[:gone]
        return self.held

    def ready(self, now: int, amount: int) -> int:
        """Past the cap's size, this is the earliest that a run of calls adding up to `amount` could all go."""
        excess = self.used(now) + amount - self.cap.amount
        if excess <= 0:
            return now
        if amount > self.cap.amount > 0:
            rounds = (amount - 1) // self.cap.amount
            start = self.ready(now, amount - rounds * self.cap.amount)
            if self.cap.mechanism in ("fixed", "calendar") and start == now:
                return self._expiry(now, now) + (rounds - 1) * self.cap.window
            return start + rounds * self.cap.window
        for expiry, freed in zip(self.expiries, self.amounts, strict=True):
            excess -= freed
            if excess <= 0:
                return expiry
        return now + self.cap.window

    def charge(self, now: int, amount: int, arrives: int) -> None:
        self.hold(self._expiry(now, arrives), amount)

    def amend(self, now: int, change: int, arrived: int) -> None:
        cap = self.cap
        if cap.mechanism == "calendar":
            index, latest = bisect_right(self.expiries, arrived), self._expiry(arrived, arrived)
        elif cap.mechanism == "fixed":  # a call that arrived just before a window's end was charged to the next
            latest = arrived + cap.window
            index = max(bisect_right(self.expiries, arrived), bisect_right(self.expiries, latest) - 1)
        else:
            index = bisect_left(self.expiries, arrived + cap.window)
            latest = arrived + cap.window + cap.window // CELLS if now < arrived + cap.window else 0
        if index < len(self.expiries) and now < self.expiries[index] <= latest:
            change = max(change, -self.amounts[index])
            self.amounts[index] += change
            self.held += change
        elif change > 0:  # the call outlived its window, and what it made since still counts
            self.charge(now, change, now)

    def redate(self, now: int, amount: int, was: int, arrives: int) -> None:
        """Move a charge whose call reached the provider earlier or later than it was dated."""
        if arrives > was or self.cap.mechanism in (None, "sliding"):
            self.amend(now, -amount, was)
            self.charge(now, amount, arrives)

    def hold(self, expiry: int, amount: int) -> None:
        expiries = self.expiries
        self.held += amount
        index = bisect_left(expiries, expiry)
        cell = self.cap.window // CELLS if len(expiries) >= self.exact_entries else 1
        if index < len(expiries) and expiries[index] // cell == expiry // cell:
            self.amounts[index] += amount
        elif index and expiries[index - 1] // cell == expiry // cell:
            expiries[index - 1] = expiry
            self.amounts[index - 1] += amount
        else:
            expiries.insert(index, expiry)
            self.amounts.insert(index, amount)

    def release(self, amount: int) -> None:
        """Let go of `amount`, from the entries that would clear first."""
        while amount > 0 and self.amounts:
            freed = min(amount, self.amounts[0])
            self.amounts[0] -= freed
            self.held -= freed
            amount -= freed
            if not self.amounts[0]:
                del self.expiries[0], self.amounts[0]

    def shift(self, by: int) -> None:
        """Follow a clock that jumped. A calendar is the clock, so it stays."""
        if self.cap.mechanism != "calendar":
            self.expiries = [expiry + by for expiry in self.expiries]

    def _expiry(self, now: int, arrives: int) -> int:
        cap = self.cap
        if cap.mechanism == "calendar":
            return calendar_end(arrives, cap.window, cap.zone)
        # The open window's end is itself only known to within the time that a call takes to arrive.
        if cap.mechanism == "fixed" and self.expiries and arrives + (arrives - now) < self.expiries[-1]:
            return self.expiries[-1]
        return arrives + cap.window


class Bucket(Struct, array_like=True, tag="bucket"):
    """A token bucket, kept as the instant at which it is full again: `full_at + fraction / cap.amount`."""

    cap: Cap
    full_at: int = 0
    fraction: int = 0

    def used(self, now: int) -> int:
        return max(0, -(((now - self.full_at) * self.cap.amount - self.fraction) // self.cap.window))

    def ready(self, now: int, amount: int) -> int:
        cap = self.cap
        full_at, fraction = (self.full_at, self.fraction) if self.full_at >= now else (now, 0)
        return max(now, full_at - ((cap.amount - amount) * cap.window - fraction) // (cap.amount or 1))

    def charge(self, now: int, amount: int, arrives: int) -> None:
        cap = self.cap
        # Refill that is held back for the call's journey must leave a short bucket some room to work in.
        start = min(arrives, now + cap.window // 4)
        if self.full_at < start:
            self.full_at, self.fraction = start, 0
        whole, self.fraction = divmod(self.fraction + amount * cap.window, cap.amount or 1)
        self.full_at += whole

    def amend(self, now: int, change: int, arrived: int) -> None:
        self.charge(now, change, now)
        if self.full_at < now:
            self.full_at, self.fraction = now, 0

    def redate(self, now: int, amount: int, was: int, arrives: int) -> None:
        if arrives > was:
            self.amend(now, -amount, was)
            self.charge(now, amount, arrives)

    def level(self, now: int) -> float:
        return self.cap.amount - max(0, self.full_at - now) * self.cap.amount / self.cap.window

    def set_level(self, now: int, level: float) -> None:
        emptiness = min(max(0, 1 - level / (self.cap.amount or 1)), 100)
        self.full_at, self.fraction = now + round(emptiness * self.cap.window), 0

    def shift(self, by: int) -> None:
        self.full_at += by


class Slots(Struct, array_like=True, tag="slots"):
    """Calls in flight. Time clears nothing here, so there is nothing to count: the ledger's leases hold the slots."""

    cap: Cap

    def used(self, now: int) -> int:
        return 0

    def ready(self, now: int, amount: int) -> int:
        return now

    def charge(self, now: int, amount: int, arrives: int) -> None: ...

    def amend(self, now: int, change: int, arrived: int) -> None: ...

    def redate(self, now: int, amount: int, was: int, arrives: int) -> None: ...

    def shift(self, by: int) -> None: ...


type Meter = Window | Bucket | Slots


def open_meter(cap: Cap, *, exact: bool = False) -> Meter:
    """An unspent meter. An `exact` one never merges entries, so it grows with the calls in its window."""
    if cap.unit == "concurrent":
        return Slots(cap)
    if cap.mechanism == "bucket":
        return Bucket(cap)
    return Window(cap, sys.maxsize if exact else EXACT_ENTRIES)


def reopen_meter(old: Meter, cap: Cap, now: int) -> Meter:
    """A meter for a changed cap that remembers what was spent under the old one."""
    new = open_meter(cap)
    if isinstance(old, Window) and isinstance(new, Window) and old.cap.window == cap.window:
        new.expiries, new.amounts, new.held = old.expiries[:], old.amounts[:], old.held
    elif isinstance(old, Bucket) and isinstance(new, Bucket):
        new.set_level(now, old.level(now) + cap.amount - old.cap.amount)
    elif used := old.used(now):
        new.charge(now, used, now)
    return new
