"""The one decision: does this call fit under every cap, and if not, which caps are short and until when.

All caps are charged or none: ask `shortfalls` of every ledger that the call touches (its model's, its account's, its
caller's), and `charge` them only if every list is empty. A store makes the two steps atomic.
"""

from collections.abc import Iterable

from msgspec import Struct

from paceline.quota.caps import NOTHING, Cap, Cost
from paceline.quota.meters import Meter, open_meter


class Shortfall(Struct, frozen=True):
    """A cap that has no room for a call."""

    cap: Cap
    needed: int
    left: int
    clears: int | None  # None when time alone will not help: the call is too large, or another call has to end

    @property
    def never(self) -> bool:
        return self.needed > self.cap.amount


def shortfall(meter: Meter, needed: int, promised: int, now: int) -> Shortfall | None:
    cap = meter.cap
    if needed + promised > cap.amount:
        clears = None
    elif (clears := meter.ready(now, needed + promised)) <= now:
        return None
    return Shortfall(cap, needed, max(0, cap.amount - meter.used(now) - promised), clears)


class Ledger(Struct, array_like=True):
    """The meters of one scope."""

    meters: list[Meter] = []

    @classmethod
    def open(cls, caps: Iterable[Cap], *, exact: bool = False) -> Ledger:
        return cls([open_meter(cap, exact=exact) for cap in caps])

    def shortfalls(self, cost: Cost, now: int, held: Cost = NOTHING) -> list[Shortfall]:
        """Every cap that is short, in the ledger's order.

        `held` is room that is promised but not charged: the slots of calls in flight (this call's too), and output
        that they have yet to make.
        """
        found = []
        for meter in self.meters:
            unit = meter.cap.unit
            if short := shortfall(meter, getattr(cost, unit), getattr(held, unit), now):
                found.append(short)
        return found

    def charge(self, cost: Cost, now: int, arrives: int | None = None) -> None:
        """Spend, whether or not it fits. `arrives` is the latest that the provider may see the call."""
        arrives = arrives or now
        for meter in self.meters:
            meter.charge(now, getattr(cost, meter.cap.unit), arrives)

    def settle(self, reserved: Cost, actual: Cost, arrived: int, now: int) -> None:
        """Replace the charge of the call that was dated `arrived` with what it really used."""
        for meter in self.meters:
            unit = meter.cap.unit
            if change := getattr(actual, unit) - getattr(reserved, unit):
                meter.amend(now, change, arrived)

    def redate(self, cost: Cost, was: int, arrives: int, now: int) -> None:
        for meter in self.meters:
            meter.redate(now, getattr(cost, meter.cap.unit), was, arrives)
