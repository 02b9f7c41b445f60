"""Who may go now, as one transaction sees the books. Nothing here waits, locks or reads a clock."""

from collections.abc import Collection

from paceline.governor.book import Book, Claim, Lease
from paceline.governor.clock import NEVER
from paceline.governor.exchange import Wait
from paceline.governor.terms import Caps
from paceline.governor.ticket import SLOT, Ticket
from paceline.learning.obstacle import STANDSTILL, Obstacle
from paceline.quota import NOTHING, SECOND, Cost, Meter

LEASE = 10 * SECOND  # how long a dead process keeps its slots
RENEWAL = 3 * SECOND


class Admission:
    def __init__(
        self, books: list[Book], caps: tuple[Caps, ...], now: int, owner: str, held: Cost, flying: Collection[Ticket]
    ) -> None:
        self.books, self.caps, self.owner, self.held, self.now = books, caps, owner, held, now
        self.granted: list[Ticket] = []
        self.rank = 0, NEVER
        self._flying = flying
        self.neighbours: set[str] = set()  # the other lines that use these books
        self._rivals: list[list[Lease]] = [self._other_leases(book) for book in books]

    def obstacles(self, ticket: Ticket, cost: Cost, cautious: bool = True) -> list[Obstacle]:
        """Unless `cautious`, leave no room for what calls may yet turn out to cost."""
        found, now = [], self.now
        for scope, book in enumerate(self.books):
            held, claimed = self.held + ticket.hold, NOTHING
            for lease in self._rivals[scope]:
                held += lease.held
                if lease.claim and lease.claim.rank < self.rank:
                    claimed += lease.claim.cost
            in_flight = held.concurrent
            if not cautious:
                held = Cost(concurrent=in_flight)
            if claimed is not NOTHING:
                held += claimed
            if caps := self.caps[scope]:
                for short in book.ledger.shortfalls(cost, now, held):
                    if short.cap in caps:
                        found.append(Obstacle.of(short, scope=scope))
        return found + ticket.learned_obstacles(book, cost, held, in_flight, now)

    def judge(self, ticket: Ticket, patience: int) -> tuple[list[Obstacle], bool]:
        """What holds the head of the line back, and whether it is hopeless to wait `patience` for it."""
        ticket.reprice(self.books[-1], self.now)
        found, limit = self.obstacles(ticket, ticket.cost), self.now + patience
        if not found or not any(
            one.outlasts(limit) or (one.clears is None and one.kind != "concurrency") for one in found
        ):
            return found, False
        if any(one.final for one in found):
            return found, True
        if not self.held.concurrent and not any(lease.held.concurrent for lease in self.rivals()):
            found = self.obstacles(ticket, ticket.cost, cautious=False)  # nothing will end and make things clearer
            return found, any(one.outlasts(limit) for one in found)
        hopeful = self.obstacles(ticket, ticket.cost - self._refundable(), cautious=False)
        if any(one.outlasts(limit) for one in hopeful):
            return self.obstacles(ticket, ticket.cost, cautious=False), True
        for one in found:
            if one.outlasts(limit):
                one.clears, one.recheck = None, one.recheck or one.clears  # a call in flight may give back enough
        return found, False

    def grant(self, ticket: Ticket, guard: int) -> None:
        self.held += ticket.hold
        in_flight = self.held.concurrent + sum(lease.held.concurrent for lease in self._rivals[-1])
        ticket.leave(self.books, in_flight, self.now, self.now + guard * ticket.travels)
        self.granted.append(ticket)

    def forecast(self, ticket: Ticket, ahead: Cost, leader: Obstacle | None) -> tuple[Obstacle | None, int | None]:
        """What will hold a call longest, and the earliest that it could go after those `ahead`. None if unknown."""
        ticket.reprice(self.books[-1], self.now)
        own = [one for one in self.obstacles(ticket, ticket.cost, cautious=False) if not one.brief]
        if final := next((one for one in own if one.final), None):
            return final, None
        refund = (ticket.cost - ticket.expected(self.books[-1], ticket.weight, 1)).at_least(NOTHING)
        total = ticket.expected(self.books[-1], ahead, ahead.concurrent) + ticket.cost
        total -= refund.times(self.held.concurrent)  # the calls in flight are taken to be like this one
        knowledge = self.books[-1].knowledge
        shown = {gauge.meter.cap: gauge.cap for gauge in knowledge.gauges.values()} if knowledge else {}
        for meter in self.meters():
            cap = shown.get(meter.cap, meter.cap)
            if cap.amount and (ready := meter.ready(self.now, getattr(total, cap.unit))) > self.now:
                own.append(Obstacle(cap.name, cap.kind, ready, unit=cap.unit))
        if leader and not leader.brief:
            own.append(leader)
        timed = [one for one in own if one.clears]
        worst = max(timed, key=lambda one: one.clears or 0) if timed else next(iter(own), None)
        return worst, worst.clears if worst else self.now

    def too_late(self, ticket: Ticket, ahead: Cost, limit: int) -> bool:
        """Whether a call cannot go by `limit`, even if the calls in flight give back all that they may."""
        least = ticket.expected(self.books[-1], ahead, ahead.concurrent) + ticket.cost - self._refundable()
        return any(
            meter.cap.amount and meter.ready(self.now, getattr(least, meter.cap.unit)) > limit
            for meter in self.meters()
        )

    def rivals(self) -> list[Lease]:
        """The leases of the other lines. A line that shares several books is here once for each."""
        return [lease for leases in self._rivals for lease in leases]

    def meters(self) -> list[Meter]:
        knowledge = self.books[-1].knowledge
        scopes = zip(self.books, self.caps, strict=True)
        obeyed = [meter for book, caps in scopes for meter in book.ledger.meters if meter.cap in caps]
        return obeyed + knowledge.meters() if knowledge else obeyed

    def sign(self, head: Ticket | None, worst: Obstacle | None, lasting: bool) -> None:
        """Write this line's lease into every book. In a store that dies with the process, it is `lasting`."""
        claim, claimed = None, None
        if head and worst and not worst.brief and not worst.outlasts(self.now + STANDSTILL):
            claim, claimed = Claim(self.rank, head.cost + SLOT), self.books[worst.scope]
        for book in self.books:
            if self.granted:
                book.changed_at = self.now
            if head is None and not self.held.concurrent:
                book.leases.pop(self.owner, None)
                continue
            expires = lease.expires if (lease := book.leases.get(self.owner)) else 0
            if expires <= self.now + LEASE - RENEWAL // 2:
                expires = NEVER // 2 if lasting else self.now + LEASE
            book.leases[self.owner] = Lease(expires, self.held, claim if book is claimed else None)

    def _other_leases(self, book: Book) -> list[Lease]:
        others = []
        if len(book.leases) > (self.owner in book.leases):
            for owner, lease in list(book.leases.items()):
                if lease.expires <= self.now:
                    del book.leases[owner]
                elif owner != self.owner:
                    others.append(lease)
                    self.neighbours.add(owner)
        return others

    def _refundable(self) -> Cost:
        return sum((ticket.refundable() for ticket in (*self._flying, *self.granted)), NOTHING)


def slowest(obstacles: list[Obstacle]) -> Obstacle:
    """The one to name: what never clears, else what clears last, else what waits for a call to end."""
    return max(obstacles, key=lambda one: (one.final, not one.brief, one.clears or 0))


def as_wait(worst: Obstacle | None, ready: int | None, ahead: Cost, now: int) -> Wait:
    seconds = None if ready is None else max(0, ready - now) / SECOND
    return Wait(worst.name if worst else "", ahead.concurrent + 1, seconds, worst.unit if worst else None)
