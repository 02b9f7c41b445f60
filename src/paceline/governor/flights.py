"""The calls that a line has let go and that have not ended."""

import gc

from msgspec.structs import replace

from paceline.governor.book import Book
from paceline.governor.clerk import Note
from paceline.governor.clock import Clock
from paceline.governor.ticket import SLOT, Ticket
from paceline.quota import MINUTE, NOTHING, SECOND, Cost

UNREAD_STREAM = 5 * MINUTE  # a stream that nobody has read for this long gives up its slot to those who wait


class Flights:
    def __init__(self, clock: Clock) -> None:
        self.tickets: set[Ticket] = set()
        self.travelling: dict[Ticket, None] = {}  # those that may not have reached the provider, oldest first
        self._beyond_slots = NOTHING
        self._clock, self._swept_at = clock, 0

    @property
    def held(self) -> Cost:
        return replace(self._beyond_slots, concurrent=len(self.tickets))

    def take_off(self, ticket: Ticket) -> None:
        self.tickets.add(ticket)
        if ticket.hold is not SLOT:
            self._beyond_slots += ticket.hold
        if ticket.travels:
            self.travelling[ticket] = None
        ticket.state = "granted"
        if ticket.signal:
            ticket.signal.set()

    def land(self, ticket: Ticket) -> None:
        self.tickets.remove(ticket)
        self.travelling.pop(ticket, None)
        if ticket.hold is not SLOT:
            self._beyond_slots -= ticket.hold
        ticket.state = "done"

    def is_late(self, ticket: Ticket, now: int) -> bool:
        """Whether a call that leaves now would have under half of the guard left for its journey."""
        return ticket.dated - now < self._clock.guard // 2

    def redate(self, ticket: Ticket, now: int, journey: int) -> list[Note]:
        """With no `journey` the call is known to have arrived."""
        was, ticket.dated = ticket.dated, now + journey if journey or ticket.unsent else min(now, ticket.dated)
        dated = ticket.dated
        self.travelling.pop(ticket, None)
        if journey:
            self.travelling[ticket] = None

        def note(books: list[Book], now: int) -> None:
            if dated != was:
                ticket.redate(books, was, dated, now)
            if not journey:
                ticket.arrived(books[-1])

        return [note]

    def due(self, now: int) -> list[Note]:
        """Calls past their date have arrived, unless a busy loop or a full connection pool still holds them."""
        notes: list[Note] = []
        while self.travelling and (ticket := next(iter(self.travelling))).dated <= now:
            notes += self.redate(ticket, now, self._clock.guard if ticket.unsent else 0)
        return notes

    def deserted(self, needed: bool) -> list[Ticket]:
        """Streams whose readers have gone, if anyone is waiting."""
        steady = self._clock.steady()
        if not needed or steady - self._swept_at < SECOND:
            return []
        last_sweep, self._swept_at = self._swept_at, steady
        idle = [ticket for ticket in list(self.tickets) if ticket.idle_since]
        # An SDK's stream is part of a cycle, so one that was dropped lasts until a collection, which may never come.
        for age in (SECOND // 2, 4 * SECOND, 30 * SECOND):
            if any(last_sweep < ticket.idle_since + age <= steady for ticket in idle):
                gc.collect()
                break
        return [ticket for ticket in idle if steady - ticket.idle_since > UNREAD_STREAM]

    def shift(self, by: int) -> None:
        for ticket in self.tickets:
            ticket.shift(by)
