"""The record that a store keeps for one scope: an account, a caller, a pool or a named limiter."""

from collections.abc import Collection

from msgspec import Struct, field

from paceline.learning.knowledge import Knowledge
from paceline.quota import DAY, HOUR, MINUTE, NOTHING, Cap, Cost, Ledger, Window, open_meter, reopen_meter


class Claim(Struct, frozen=True, array_like=True):
    """Room kept for the head of one line, so that small calls in other lines cannot starve it."""

    rank: tuple[int, int]  # the lowest goes first: minus the priority, then since when it has led its line
    cost: Cost


class Lease(Struct, frozen=True, array_like=True):
    """All that one line holds. Its owner writes it whole each time, so a lost update heals and nothing leaks."""

    expires: int
    held: Cost = NOTHING
    claim: Claim | None = None


class Book(Struct, array_like=True):
    """Everyone's calls are charged to every meter here, but each program obeys only the caps that it declared."""

    ledger: Ledger = field(default_factory=Ledger)
    wanted: list[int] = []  # when each meter's cap was last declared
    leases: dict[str, Lease] = {}
    changed_at: int = 0
    moved_to: str = ""  # the account that this key turned out to belong to
    knowledge: Knowledge | None = None

    def adopt(self, caps: Collection[Cap], now: int) -> None:
        """Make sure that each cap has a meter, and drop those that nobody declares any more."""
        meters = self.ledger.meters
        for cap in caps:
            index = next((index for index, meter in enumerate(meters) if meter.cap == cap), None)
            if index is not None:
                if now - self.wanted[index] > MINUTE:
                    self.wanted[index] = now
                continue
            twins = [meter for meter in meters if (meter.cap.unit, meter.cap.window) == (cap.unit, cap.window)]
            meter = reopen_meter(twins[-1], cap, now) if twins else open_meter(cap)
            if not twins and self.knowledge:
                meter.charge(now, self.knowledge.spent_within(cap, now), now)
            meters += [meter]  # Ctrl-C strikes at calls, so it cannot part these two
            self.wanted += [now]
        for index in reversed(range(len(meters))):
            if now - self.wanted[index] > max(meters[index].cap.window, HOUR) + MINUTE:
                del meters[index], self.wanted[index]

    def absorb(self, other: Book, now: int) -> None:
        """Take over what was spent under another name, and leave that book empty."""
        self.adopt([meter.cap for meter in other.ledger.meters], now)
        spent = {(meter.cap.unit, meter.cap.window): meter for meter in other.ledger.meters}
        for meter in self.ledger.meters:
            if (old := spent.get((meter.cap.unit, meter.cap.window))) is None:
                continue
            if isinstance(old, Window) and isinstance(meter, Window):  # calls in flight find their charges by date
                for expiry, amount in zip(old.expiries, old.amounts, strict=True):
                    meter.hold(expiry, amount)
            else:
                meter.charge(now, old.used(now), now)
        self.leases = other.leases | self.leases
        self.knowledge = self.knowledge or other.knowledge
        self.changed_at = max(self.changed_at, other.changed_at)
        other.ledger, other.wanted, other.leases, other.knowledge = Ledger(), [], {}, None

    def shift(self, by: int) -> None:
        """Follow a clock that jumped, so that the jump neither frees quota nor withholds it."""
        self.changed_at += by
        self.wanted = [wanted + by for wanted in self.wanted]
        self.leases = {owner: Lease(one.expires + by, one.held, one.claim) for owner, one in self.leases.items()}
        for meter in self.ledger.meters:
            meter.shift(by)
        if self.knowledge:
            self.knowledge.shift(by)

    def keep_for(self, now: int) -> int:
        """How long a store should keep this record if nobody touches it."""
        meters = self.ledger.meters + self.knowledge.meters() if self.knowledge else self.ledger.meters
        longest = 31 * DAY if self.moved_to else DAY
        for meter in meters:
            longest = max(longest, meter.cap.window)
        return longest + HOUR
