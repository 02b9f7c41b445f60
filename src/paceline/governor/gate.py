"""One process's line for one pool, and the only code that runs transactions for it.

Callers leave errands in an inbox. Whoever finds the gate free does everyone's errands in one transaction, and the
others go on without waiting for a lock. One alarm wakes the gate when its head may go, so waiters cost nothing.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from copy import copy
from functools import partial

from paceline.errors import StoreError
from paceline.governor.admission import Admission
from paceline.governor.advance import Advance, Demand, take_advance
from paceline.governor.book import Book
from paceline.governor.clerk import Clerk, Note
from paceline.governor.clock import NEVER, Clock
from paceline.governor.flights import Flights
from paceline.governor.line import Line
from paceline.governor.notices import Notices
from paceline.governor.outage import GRACE, Outage, no_answer
from paceline.governor.process import GATES, wake
from paceline.governor.round import Round
from paceline.governor.signal import Signal
from paceline.governor.terms import Caps, Terms, parts_of
from paceline.governor.ticket import Ticket
from paceline.quota import NOTHING, Cost
from paceline.stores import Store, StoreBusyError, StoreDoubtError

_ON_A_LOOP, _ON_A_THREAD = 0.002, 0.25  # seconds that one try at the store may take
_MOST_ROUNDS = 2  # that a thread does in a row, so that others' errands cannot keep it from its own work

log = logging.getLogger("paceline")


class Gate:
    def __init__(self, store: Store[Book], terms: Terms, clock: Clock) -> None:
        self.store, self.clock = store, clock
        self.start_afresh(terms)

    def start_afresh(self, terms: Terms) -> None:
        self.owner = os.urandom(8).hex()  # not the process id, which containers reuse
        self.line, self.flights, self.clerk = Line(), Flights(self.clock), Clerk(self.store, terms, self.clock)
        self.head: Ticket | None = None
        self.head_since = 0
        self.waiting_on = ""
        self._inbox: deque[Callable[[], object]] = deque()
        self._newcomers: list[Ticket] = []
        self._overdue: set[Ticket] = set()
        self._advance: Advance | None = None
        self._demand = Demand(self.clock.guard)
        self._outage: Outage | None = None
        self._due = False
        self._holder: dict[None, object] = {}  # a lock that, unlike `Lock`, can tell after Ctrl-C whether it was taken
        self._alarm, self._notices = self.clock.alarm(self._ring, str(self.store)), Notices()
        GATES[self.owner] = self

    @property
    def name(self) -> str:
        return "/".join(parts_of(self.clerk.terms.keys[-1]))

    def join(self, ticket: Ticket) -> bool:
        """Whether the ticket was granted at once. If not, `wait_turn` must follow."""
        try:
            self._post(partial(self._join, ticket), ticket.blocking and not self._may_time_out(ticket))
        except BaseException:
            self._post(partial(self._cancel, ticket), ticket.blocking)
            raise
        return ticket.state == "granted"

    async def wait_turn(self, ticket: Ticket) -> None:
        """Return once the ticket is granted, or raise why it is not. A blocking ticket never suspends."""
        until = ticket.deadline + GRACE if self._may_time_out(ticket) else NEVER
        try:
            while ticket.state == "waiting":
                signal = ticket.signal = Signal()
                if ticket.news and ticket.on_wait:
                    news, ticket.news = ticket.news, None
                    if isinstance(told := ticket.on_wait(news), Awaitable) and not ticket.blocking:
                        await told
                elif ticket.state == "waiting":
                    if self.clock.steady() >= until:
                        raise no_answer(self.store, self._outage)
                    await self.clock.wait(signal, until, ticket.blocking)
        except BaseException:
            self._post(partial(self._cancel, ticket), ticket.blocking and until == NEVER)
            raise
        if ticket.failure:
            raise ticket.failure

    def settle(self, ticket: Ticket, actual: Cost | None, *, ends: bool) -> None:
        """Say what a call cost, if that has changed, when it has nothing else to tell."""
        self._post(partial(self._settle, ticket, actual, ends), ticket.blocking)

    def report(self, ticket: Ticket, note: Note, *, ends: bool = False, account: str = "") -> None:
        """Record something about a call in flight. After its end, reports are ignored."""
        self._post(partial(self._take_report, ticket, note, ends, account), ticket.blocking)

    def amend(self, ticket: Ticket, note: Note) -> None:
        """Record something about a call that has yet to leave."""
        self._post(lambda: self.clerk.notes.append(note), ticket.blocking)

    def abandon(self, ticket: Ticket, note: Note | None) -> None:
        """End a call from a finalizer, which may have interrupted anything and so must not touch the store."""
        self._inbox.append(partial(self._take_report, ticket, note, True, ""))
        self.nudge()

    def departed(self, ticket: Ticket) -> None:
        """The call has really left. If that took long, its charge must start to clear later."""
        ticket.unsent = False
        if self.flights.is_late(ticket, self.clerk.now()):
            self._post(partial(self._redate, ticket, self.clock.guard), ticket.blocking)

    def look[Result](self, question: Callable[[Admission], Result]) -> Result:
        """Ask something of the books as they are, without joining the line."""

        def ask(books: list[Book], caps: tuple[Caps, ...], now: int) -> Result:
            return question(Admission(books, caps, now, self.owner, self.flights.held, ()))

        return self.clerk.look(ask, _ON_A_THREAD)

    def square_up(self) -> None:
        """Give back what was paid ahead and record all that is pending, so that the books show what has been spent."""
        pending, give_up = self._has_pending(), time.monotonic() + 1
        while pending and time.monotonic() < give_up:
            self._inbox.append(self._close_advance)
            if self._turn(1):
                return
            time.sleep(0.001)

    def close(self) -> None:
        """At exit, give the slots back, so that the next process need not wait for them."""
        self._inbox.extend(partial(self._settle, one, None, True) for one in list(self.flights.tickets))
        self.square_up()

    def nudge(self) -> None:
        self._alarm.ring_by(self.clock.steady())  # not sooner, or a busy gate would pass others whose time has come

    def _may_time_out(self, ticket: Ticket) -> bool:
        """A transaction over a network may hang, so such a caller runs none, and watches its own deadline."""
        return self.store.remote and ticket.deadline != NEVER

    def _post(self, errand: Callable[[], object], blocking: bool) -> None:
        self._inbox.append(errand)
        self._turn(_ON_A_THREAD if blocking else None if self.store.remote else _ON_A_LOOP)

    def _ring(self) -> None:
        for ticket in self.flights.deserted(needed=bool(self.line)):
            self.abandon(ticket, None)
        if (advance := self._advance) and advance.until > self.clock.steady():
            self._alarm.ring_by(advance.until)
        if self._has_pending() or self.line or self.head or self.flights.tickets:
            self._turn(_ON_A_THREAD)

    def _has_pending(self) -> bool:
        return bool(self._holder or self._advance or self._inbox or self.clerk.notes or self.clerk.owed)

    def _turn(self, patience: float | None) -> bool:
        """Whether this thread ran a transaction. With no `patience`, that is left to the alarm's thread."""
        self._due, rounds, me = True, 0, object()
        try:
            while self._due and self._holder.setdefault(None, me) is me:
                try:
                    self._due = False
                    if self._advance and self._advance.until <= self.clock.steady():
                        self._close_advance()
                    while self._inbox:
                        self._inbox.popleft()()
                    if not self._advance or self.clerk.notes:
                        rounds += 1
                        self.nudge() if patience is None or rounds > _MOST_ROUNDS else self._transact(patience)
                except Exception as error:
                    self._bear_with(error)
                del self._holder[None]
                if rounds:
                    self._notices.flush()
        except BaseException:  # an interrupt in one thread must not strand the others
            self._inbox.appendleft(self.line.mend)
            if self._holder.get(None) is me:
                del self._holder[None]
            self.nudge()
            raise
        return rounds > 0

    def _join(self, ticket: Ticket) -> None:
        if self._advance and self._advance.admit(ticket, len(self.flights.tickets)):
            self.flights.take_off(ticket)
        else:
            self._close_advance()
            self.line.add(ticket)
            self._newcomers.append(ticket)

    def _close_advance(self) -> None:
        if advance := self._advance:
            self._advance = None
            self.clerk.owe(NOTHING - advance.left, advance.dated)
            self._demand.add(advance.drawn(), self.clock.steady())

    def _cancel(self, ticket: Ticket) -> None:
        if ticket in self.line:
            self._dismiss(ticket, None)
        self._take_report(ticket, ticket.withdraw, True, "")

    def _settle(self, ticket: Ticket, actual: Cost | None, ends: bool) -> None:
        if ticket in self.flights.tickets:
            if actual:
                self.clerk.owe(change := actual - ticket.cost, ticket.dated)
                if self._advance and not self._advance.bears(change):
                    self._close_advance()
            elif not self._advance:
                self.clerk.owe(NOTHING, ticket.dated)
            if ends:
                self.flights.land(ticket)

    def _take_report(self, ticket: Ticket, note: Note | None, ends: bool, account: str) -> None:
        if ticket in self.flights.tickets:
            self.clerk.destination = account or self.clerk.destination
            if ticket in self.flights.travelling:
                self._redate(ticket, 0)
            if note:
                self.clerk.notes.append(note)
            self._settle(ticket, None, ends)

    def _redate(self, ticket: Ticket, journey: int) -> None:
        if ticket in self.flights.tickets:
            self.clerk.notes += self.flights.redate(ticket, self.clerk.now(), journey)

    def _dismiss(self, ticket: Ticket, failure: BaseException | None) -> None:
        ticket.failure, ticket.state = failure, "done"
        self.line.remove(ticket)
        self._overdue.discard(ticket)
        ticket.wake()

    def _bear_with(self, error: Exception) -> None:
        """What calls have reported is kept until the store takes it."""
        steady, known = self.clock.steady(), self._outage and type(self._outage.error) is type(error)
        outage = self._outage = Outage(error, self._outage.since if self._outage and known else steady)
        if not known and not isinstance(error, StoreBusyError):
            log.error("%s", error, exc_info=not isinstance(error, StoreError))
        if not isinstance(error, StoreError) or isinstance(error, StoreDoubtError):  # they may be the cause, or be in
            self.clerk.notes, self.clerk.owed = [], {}
        for ticket in list(self.line if outage.fails_all(steady) else self._overdue if outage.lasts(steady) else ()):
            self._dismiss(ticket, copy(error))
        self._newcomers = self._newcomers if self.line else []
        if self.line or self.head or self.clerk.notes or self.clerk.owed or self.flights.tickets:
            self._alarm.ring_by(outage.next_try(steady))
        else:
            self._outage = None

    def _transact(self, patience: float) -> None:
        steady, interrupted = self.clock.steady(), self._advance is not None
        self._close_advance()
        if self.line.next_deadline() <= steady:
            self._overdue.update(self.line.pop_overdue(steady))
        if jump := self.clerk.clock_jump():
            self.flights.shift(jump)
        self.clerk.notes += self.flights.due(self.clerk.now())
        reported = bool(self.clerk.notes or self.clerk.owed)
        outcome, self._advance = self.clerk.transact(partial(self._decide, interrupted), patience)
        self._carry_out(outcome, reported)

    def _decide(
        self, interrupted: bool, books: list[Book], caps: tuple[Caps, ...], now: int
    ) -> tuple[Round, Advance | None]:
        admission = Admission(books, caps, now, self.owner, self.flights.held, self.flights.tickets)
        outcome, advance = Round(self, admission, steady := self.clock.steady()), None
        if self.line:
            outcome.serve(self._overdue, self._newcomers)
        if (admission.granted or interrupted) and not outcome.head:
            advance = take_advance(admission, self._demand, self.clock.guard, steady)
        admission.sign(outcome.head, outcome.worst, lasting=not self.store.shared)
        return outcome, advance

    def _carry_out(self, outcome: Round, reported: bool) -> None:
        admission, steady = outcome.admission, self.clock.steady()
        changed = bool(reported or admission.granted or outcome.head is not self.head)
        self._outage = None
        self.head, self.head_since = outcome.head, outcome.head_since
        for ticket in admission.granted:
            self.flights.take_off(ticket)
            self.line.remove(ticket)
            self._demand.count(ticket, len(self.flights.tickets), steady)
        for ticket, failure in outcome.failed.items():
            self._dismiss(ticket, failure)
        self._overdue.clear()
        outcome.tell()
        worst = outcome.worst
        if not (worst and worst.brief):
            self._newcomers.clear()
        self.waiting_on = worst.name if worst else ""
        if worst and not worst.brief:
            self._notices.consider(self.name, outcome)
        if changed:
            wake(admission.neighbours)
        self._alarm.ring_by(self._advance.until if self._advance else outcome.next_due())
