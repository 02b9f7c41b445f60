"""One process's line for one pool, and the only code that runs transactions for it.

Callers leave errands in an inbox. Whoever finds the gate free does everyone's errands in one transaction, and the
others go on without waiting for a lock. One alarm wakes the gate when its head may go, so waiters cost nothing.
"""

import atexit
import logging
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from paceline.errors import StoreError
from paceline.governor.admission import RENEWAL, Admission
from paceline.governor.advance import Advance, Demand, take_advance
from paceline.governor.book import Book
from paceline.governor.clerk import Clerk, Note
from paceline.governor.clock import NEVER, REAL_TIME, Clock
from paceline.governor.flights import Flights
from paceline.governor.line import Line
from paceline.governor.notices import Notices
from paceline.governor.round import Round
from paceline.governor.signal import Signal
from paceline.governor.terms import Caps, Terms, parts_of
from paceline.governor.ticket import Ticket
from paceline.quota import MILLISECOND, NOTHING, SECOND, Cost
from paceline.stores import Store, StoreBusyError

Result = TypeVar("Result")

STORE_OUTAGE = 10 * SECOND  # how long calls wait for a store that does not answer
_ON_A_LOOP, _ON_A_THREAD = 0.002, 0.25  # seconds that one try at the store may take
_POLL_FOR_AN_END, _POLL_FOR_A_REFUND, _POLL_FOR_NEWS = 10 * MILLISECOND, 100 * MILLISECOND, SECOND

log = logging.getLogger("paceline")
_GATES: WeakValueDictionary[str, "Gate"] = WeakValueDictionary()


class Gate:
    def __init__(self, store: Store[Book], terms: Terms, clock: Clock) -> None:
        self.store, self.clock = store, clock
        self._start_afresh(terms)

    def _start_afresh(self, terms: Terms) -> None:
        self.owner = os.urandom(8).hex()  # not the process id, which containers reuse
        self.line, self.flights, self.clerk = Line(), Flights(self.clock), Clerk(self.store, terms, self.clock)
        self.head: Ticket | None = None
        self.head_since = 0
        self.waiting_on = ""
        self._inbox: deque[Callable[[], object]] = deque()
        self._newcomers: list[Ticket] = []
        self._overdue: set[Ticket] = set()
        self._advance: Advance | None = None
        self._demand = Demand(self.clock.guard // 3)
        self._lock, self._due, self._busy_since = threading.Lock(), False, 0
        self._alarm, self._notices = self.clock.alarm(self._ring, str(self.store)), Notices()
        _GATES[self.owner] = self

    @property
    def name(self) -> str:
        return "/".join(parts_of(self.clerk.terms.keys[-1]))

    def join(self, ticket: Ticket) -> bool:
        """Whether the ticket was granted at once. If not, `wait_turn` must follow."""
        try:
            self._post(partial(self._join, ticket), ticket.blocking)
        except BaseException:
            self._post(partial(self._cancel, ticket), ticket.blocking)
            raise
        return ticket.state == "granted"

    async def wait_turn(self, ticket: Ticket) -> None:
        """Return once the ticket is granted, or raise why it is not. A blocking ticket never suspends."""
        try:
            while ticket.state == "waiting":
                signal = ticket.signal = Signal()
                if ticket.news and ticket.on_wait:
                    news, ticket.news = ticket.news, None
                    if isinstance(told := ticket.on_wait(news), Awaitable) and not ticket.blocking:
                        await told
                elif ticket.state == "waiting":
                    self.clock.block(signal) if ticket.blocking else await signal.wait(blocking=False)
        except BaseException:
            self._post(partial(self._cancel, ticket), ticket.blocking)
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
        self._alarm.ring_by(0)

    def departed(self, ticket: Ticket) -> None:
        """The call has really left. If that took long, its charge must start to clear later."""
        ticket.unsent = False
        if self.flights.is_late(ticket, self.clerk.now()):
            self._post(partial(self._redate, ticket, self.clock.guard), ticket.blocking)

    def look(self, question: Callable[[Admission], Result]) -> Result:
        """Ask something of the books as they are, without joining the line."""

        def ask(books: list[Book], caps: tuple[Caps, ...], now: int) -> Result:
            return question(Admission(books, caps, now, self.owner, self.flights.held, ()))

        return self.clerk.look(ask, _ON_A_THREAD)

    def square_up(self) -> None:
        """Give back what was paid ahead and record all that is pending, so that the books show what has been spent."""
        if self._lock.acquire(timeout=1):
            pending = self._advance or self._inbox or self.clerk.notes or self.clerk.owed
            self._close_advance()
            self._lock.release()
            if pending or self._due:
                self._turn(1)

    def _post(self, errand: Callable[[], object], blocking: bool) -> None:
        self._inbox.append(errand)
        self._turn(_ON_A_THREAD if blocking else None if self.store.remote else _ON_A_LOOP)

    def _ring(self) -> None:
        for ticket in self.flights.deserted(needed=bool(self.line)):
            self.abandon(ticket, None)
        if (advance := self._advance) and advance.until > self.clock.steady():
            self._alarm.ring_by(advance.until)
        self._turn(_ON_A_THREAD)

    def _turn(self, patience: float | None) -> None:
        """With no `patience`, a transaction is left to the alarm's thread."""
        self._due = True
        while self._due and self._lock.acquire(False):
            try:
                self._due = False
                if self._advance and self._advance.until <= self.clock.steady():
                    self._close_advance()
                while self._inbox:
                    self._inbox.popleft()()
                if self._advance and not self.clerk.notes:
                    continue
                self._alarm.ring_by(0) if patience is None else self._transact(patience)
            except StoreBusyError as error:
                self._wait_for_store(error)
            except Exception as error:
                log.error("%s", error, exc_info=not isinstance(error, StoreError))
                self.clerk.notes, self.clerk.owed = [], {}  # they may have been recorded, and must not be twice
                self._fail_all(error)
                self._alarm.ring_by(self.clock.steady() + RENEWAL if self.flights.tickets else NEVER)
            except BaseException:
                self._alarm.ring_by(0)  # an interrupt in one thread must not strand the others
                raise
            finally:
                self._lock.release()
            self._notices.flush()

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
        else:
            self._take_report(ticket, ticket.withdraw, True, "")

    def _settle(self, ticket: Ticket, actual: Cost | None, ends: bool) -> None:
        if ticket in self.flights.tickets:
            if actual or not self._advance:
                self.clerk.owe(actual - ticket.cost if actual else NOTHING, ticket.dated)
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

    def _fail_all(self, error: Exception) -> None:
        for ticket in list(self.line):
            self._dismiss(ticket, copy(error))
        self._newcomers.clear()

    def _wait_for_store(self, error: StoreBusyError) -> None:
        steady = self.clock.steady()
        self._busy_since = self._busy_since or steady
        if steady - self._busy_since > STORE_OUTAGE:
            self._fail_all(error)
            self._busy_since = 0
        elif steady - self._busy_since > SECOND:
            for ticket in list(self._overdue):
                self._dismiss(ticket, copy(error))
        if self.line or self.clerk.notes or self.clerk.owed or self.flights.tickets:
            self._alarm.ring_by(steady + min(MILLISECOND + (steady - (self._busy_since or steady)) // 4, SECOND // 4))
        else:
            self._busy_since = 0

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
        self._busy_since = 0
        self.head, self.head_since = outcome.head, outcome.head_since
        for ticket in admission.granted:
            self.line.remove(ticket)
            self.flights.take_off(ticket)
            self._demand.count(ticket, len(self.flights.tickets), steady)
        for ticket, failure in outcome.failed.items():
            self._dismiss(ticket, failure)
        self._overdue.clear()
        for ticket, news in outcome.news.items():
            ticket.news, ticket.waited_on = news, news.cap
            if ticket.on_wait:
                ticket.wake()
        worst = outcome.worst
        if not (worst and worst.brief):
            self._newcomers.clear()
        self.waiting_on = worst.name if worst else ""
        if outcome.head and worst and not worst.brief:
            outcome.head.waited_on = worst.name
            self._notices.consider(self.name, outcome)

        others = [_GATES.get(owner) for owner in admission.neighbours]
        for gate in others:
            if changed and gate and gate.line:
                gate._alarm.ring_by(0)
        self._set_alarm(outcome, strangers=None in others)

    def _set_alarm(self, outcome: Round, strangers: bool) -> None:
        """`strangers` are other processes, which cannot wake us when their calls end."""
        delay = NEVER
        if outcome.head:
            delay = max(1, outcome.recheck - outcome.admission.now)
            if strangers:
                delay = min(delay, _POLL_FOR_AN_END if outcome.needs_an_end else _POLL_FOR_A_REFUND)
            elif self.store.shared or (outcome.needs_an_end and self.clock is REAL_TIME):
                delay = min(delay, _POLL_FOR_NEWS)
        elif self._advance:
            delay = self._advance.until - self.clock.steady()
        elif self.flights.tickets and self.store.shared:
            delay = RENEWAL
        if delay < NEVER // 2 or self.line:
            due = self.clock.steady() + delay if delay < NEVER // 2 else NEVER
            self._alarm.ring_by(min(due, self.line.next_deadline()))

    def close(self) -> None:
        """At exit, give the slots back, so that the next process need not wait for them."""
        self._inbox.extend(partial(self._settle, one, None, True) for one in list(self.flights.tickets))
        self.square_up()


def _after_fork() -> None:
    """The child has none of its parent's threads, and its parent's calls are not its own."""
    gates = list(_GATES.values())
    _GATES.clear()
    for gate in gates:
        gate._start_afresh(gate.clerk.terms)
        if not gate.store.shared:  # the books are copies, in which the parent's leases would last for ever
            gate.store.update(gate.clerk.terms.keys, _drop_leases, 1)


def _drop_leases(books: list[Book]) -> None:
    for book in books:
        book.leases.clear()


def square_up_all() -> None:
    for gate in list(_GATES.values()):
        gate.square_up()


@atexit.register
def _close_all() -> None:
    for gate in list(_GATES.values()):
        if gate.store.shared:
            gate.close()


with suppress(AttributeError, RuntimeError):  # a `multiprocessing` worker skips `atexit`, but not this
    threading._register_atexit(square_up_all)  # type: ignore[attr-defined]
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
