"""Quota that a busy line has paid for ahead, so that calls far from every cap need no transaction each.

An advance is charged like one large call, and what is not drawn is refunded. It is at most a small part of what is
left of each cap, and lasts a small part of the shortest window, so it delays nobody by more than merged entries do.
"""

import sys

from msgspec.structs import astuple, replace

from paceline.governor.admission import Admission
from paceline.governor.book import Book
from paceline.governor.ticket import SLOT, Ticket
from paceline.learning.evidence import Stamp
from paceline.quota import NOTHING, Cost
from paceline.quota.meters import CELLS

FEWEST_CALLS = 8  # in one span, for a line to count as busy; and in one advance, for it to be worth taking


class Demand:
    """What a line's calls have cost in its last span or two. `concurrent` is the number of calls."""

    hold = SLOT  # of the latest call
    peak = 0  # the most that it has ever had in flight

    def __init__(self, span: int) -> None:
        self.span, self._since = span, 0
        self._latest = self._earlier = NOTHING

    def count(self, ticket: Ticket, in_flight: int, steady: int) -> None:
        self.add(ticket.cost + SLOT, steady)
        self.hold, self.peak = ticket.hold, max(self.peak, in_flight)

    def add(self, cost: Cost, steady: int) -> None:
        if (age := steady - self._since) >= self.span:
            self._earlier = self._latest if age < 2 * self.span else NOTHING
            self._latest, self._since = NOTHING, steady
        self._latest += cost

    def busy(self, steady: int) -> Cost | None:
        most = self._latest if self._latest.concurrent > self._earlier.concurrent else self._earlier
        return most if most.concurrent >= FEWEST_CALLS and steady - self._since < 2 * self.span else None


class Advance:
    stamp: Stamp | None = None
    hold = SLOT  # for each call
    slack = 0  # the tokens that calls may turn out to cost beyond their charge, before the books must hear of it

    def __init__(self, admission: Admission, size: Cost, slots: int, span: int, journey: int, steady: int) -> None:
        """`size.concurrent` counts calls, and `slots` is how many the line may have in flight."""
        self.size, self.left, self.slots = size, replace(size, concurrent=0), slots
        self.calls, self.until, self.dated = 0, steady + span, admission.now + span + journey
        self.pool = Book(knowledge=admission.books[-1].knowledge)  # only read, to price calls
        for book in admission.books:
            book.ledger.charge(self.left, admission.now, self.dated)
            book.changed_at = admission.now
        if self.pool.knowledge:
            self.stamp = self.pool.knowledge.paid_ahead(self.left, admission.now, self.dated)
        admission.held += Cost(concurrent=slots - admission.held.concurrent)

    def admit(self, ticket: Ticket, in_flight: int) -> bool:
        if in_flight >= self.slots or self.calls >= self.size.concurrent:
            return False
        ticket.price_roughly(self.pool, self.hold)
        left = self.left - ticket.cost
        if (left.requests | left.tokens | left.uncached_tokens | left.input_tokens | left.output_tokens) < 0:
            return False
        self.left, self.calls = left, self.calls + 1
        ticket.draw_on(self.dated, self.stamp, left)
        return True

    def bears(self, change: Cost) -> bool:
        """Whether the advance may stay open after a call was settled with this change to its charge."""
        if change.tokens > 0 or change.uncached_tokens > 0 or change.input_tokens > 0 or change.output_tokens > 0:
            self.slack -= max(astuple(change))
        return self.slack >= 0

    def drawn(self) -> Cost:
        return replace(self.size - self.left, concurrent=self.calls)


def take_advance(admission: Admission, demand: Demand, guard: int, steady: int) -> Advance | None:
    """Twice what the line has lately used, or less, or nothing if some cap is too near."""
    recent, knowledge, now = demand.busy(steady), admission.books[-1].knowledge, admission.now
    if not recent or any(lease.claim for lease in admission.rivals()):
        return None
    others = sum((lease.held for lease in admission.rivals()), NOTHING)
    most, promised = recent + demand.hold.times(recent.concurrent), others + admission.held
    scale, span, slots = 2.0, demand.span, max(demand.peak, admission.held.concurrent)
    slack = sys.maxsize
    if knowledge:
        slots = min(slots, knowledge.calm_peak(now))
    for meter in admission.meters():
        cap = meter.cap
        if not cap.window:
            slots = min(slots, (cap.amount - others.concurrent) // 2)
        else:
            part = (cap.amount - meter.used(now) - getattr(promised, cap.unit)) // CELLS
            scale = min(scale, part / (getattr(most, cap.unit) or 1))
            slack = slack if cap.unit == "requests" else min(slack, part)
        span = min(span, cap.window // CELLS or span)
    if scale * recent.concurrent < FEWEST_CALLS or slots < max(1, admission.held.concurrent):
        return None
    size = Cost(*[int(amount * scale) for amount in astuple(recent)])
    advance = Advance(admission, size, slots, span, guard if knowledge else 0, steady)
    advance.slack, advance.hold = slack, demand.hold
    return advance
