"""One process's line for one pool, and the only code that runs transactions for it.

Callers leave errands in an inbox. Whoever finds the gate free does everyone's errands in one transaction, and the
others go on without waiting for a lock. One alarm wakes the gate when its head may go, so waiters cost nothing.
"""

import atexit
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable
from copy import copy
from functools import partial
from operator import is_not
from threading import Lock
from typing import TypeVar
from weakref import WeakValueDictionary

from paceline.errors import StoreError
from paceline.governor.admission import RENEWAL, Admission
from paceline.governor.book import Book
from paceline.governor.clock import NEVER, REAL_TIME, Clock
from paceline.governor.flights import Flights
from paceline.governor.line import Line
from paceline.governor.notices import Notices
from paceline.governor.round import Note, Round
from paceline.governor.signal import Signal
from paceline.governor.terms import Caps, Terms, parts_of
from paceline.governor.ticket import Ticket
from paceline.governor.timeline import Timeline
from paceline.quota import MILLISECOND, MINUTE, SECOND
from paceline.stores import Store, StoreBusyError

Result = TypeVar("Result")

STORE_OUTAGE = 10 * SECOND  # how long calls wait for a store that does not answer
_ON_A_LOOP, _ON_A_THREAD = 0.002, 0.25  # seconds that one try at the store may take
_POLL_FOR_AN_END, _POLL_FOR_A_REFUND, _POLL_FOR_NEWS = 10 * MILLISECOND, 100 * MILLISECOND, SECOND

log = logging.getLogger("paceline")
_GATES: WeakValueDictionary[str, "Gate"] = WeakValueDictionary()


class Gate:
    def __init__(self, store: Store[Book], terms: Terms, clock: Clock) -> None:
        self.store, self.terms, self.clock = store, terms, clock
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.owner = os.urandom(8).hex()  # not the process id, which containers reuse
        self.line, self.flights = Line(), Flights(self.clock)
        self.head: Ticket | None = None
        self.head_since = 0
        self.waiting_on = ""
        self._inbox: deque[Callable[[], object]] = deque()
        self._notes: list[Note] = []
        self._newcomers: list[Ticket] = []
        self._overdue: set[Ticket] = set()
        self._lock, self._due, self._busy_since = Lock(), False, 0
        self._alarm, self._timeline, self._notices = self.clock.alarm(self._ring), Timeline(self.clock), Notices()
        self._adopted: tuple[list[Book], tuple[Caps, ...], int] = [], (), 0
        self._destination = ""
        _GATES[self.owner] = self

    @property
    def name(self) -> str:
        return "/".join(parts_of(self.terms.keys[-1]))

    async def wait_turn(self, ticket: Ticket) -> None:
        """Return once the ticket is granted, or raise why it is not. A blocking ticket never suspends."""
        try:
            self._post(partial(self._join, ticket), ticket.blocking)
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

    def report(self, ticket: Ticket, note: Note | None, *, ends: bool = False, account: str = "") -> None:
        """Record something about a call in flight. After its end, reports are ignored."""
        self._post(partial(self._take_report, ticket, note, ends, account), ticket.blocking)

    def amend(self, ticket: Ticket, note: Note) -> None:
        """Record something about a call that has yet to leave."""
        self._post(lambda: self._notes.append(note), ticket.blocking)

    def abandon(self, ticket: Ticket, note: Note | None) -> None:
        """End a call from a finalizer, which may have interrupted anything and so must not touch the store."""
        self._inbox.append(partial(self._take_report, ticket, note, True, ""))
        self._alarm.ring_by(0)

    def departed(self, ticket: Ticket) -> None:
        """The call has really left. If that took long, its charge must start to clear later."""
        ticket.unsent = False
        if self.flights.is_late(ticket, self.clock.now() + self.store.skew):
            self._post(partial(self._redate, ticket, self.clock.guard), ticket.blocking)

    def look(self, question: Callable[[Admission], Result]) -> Result:
        """Ask something of the books as they are, without joining the line."""

        def ask(books: list[Book]) -> Result:
            now, caps = self.clock.now() + self.store.skew, self.terms.caps(books)
            for book, obeyed in zip(books, caps, strict=True):
                book.adopt(obeyed, now)
            return question(Admission(books, caps, self.owner, self.flights.held, (), now))

        return self.store.update(self.terms.keys, ask, _ON_A_THREAD)

    def _post(self, errand: Callable[[], object], blocking: bool) -> None:
        self._inbox.append(errand)
        if blocking or not self.store.remote:
            self._turn(_ON_A_THREAD if blocking else _ON_A_LOOP)
        else:
            self._alarm.ring_by(0)

    def _ring(self) -> None:
        for ticket in self.flights.deserted(needed=bool(self.line)):
            self.abandon(ticket, None)
        self._turn(_ON_A_THREAD)

    def _turn(self, patience: float) -> None:
        self._due = True
        while self._due and self._lock.acquire(blocking=False):
            try:
                self._due = False
                while self._inbox:
                    self._inbox.popleft()()
                self._transact(patience)
            except StoreBusyError as error:
                self._wait_for_store(error)
            except Exception as error:
                log.error("%s", error, exc_info=not isinstance(error, StoreError))
                self._notes.clear()  # they may have been recorded, and must not be twice
                self._fail_all(error)
                self._alarm.ring_by(self.clock.steady() + RENEWAL if self.flights.tickets else NEVER)
            except BaseException:
                self._alarm.ring_by(0)  # an interrupt in one thread must not strand the others
                raise
            finally:
                self._lock.release()
            self._notices.flush()

    def _join(self, ticket: Ticket) -> None:
        self.line.add(ticket)
        self._newcomers.append(ticket)

    def _cancel(self, ticket: Ticket) -> None:
        if ticket.state == "waiting":
            self._dismiss(ticket, None)
        else:
            self._take_report(ticket, ticket.withdraw, True, "")

    def _take_report(self, ticket: Ticket, note: Note | None, ends: bool, account: str) -> None:
        if ticket in self.flights.tickets:
            self._destination = account or self._destination
            if ticket.travels and ticket in self.flights.travelling:
                self._redate(ticket, 0)
            if note:
                self._notes.append(note)
            if ends:
                self.flights.land(ticket)
                self._notes.append(lambda books, now: None)

    def _redate(self, ticket: Ticket, journey: int) -> None:
        if ticket in self.flights.tickets:
            self._notes += self.flights.redate(ticket, self.clock.now() + self.store.skew, journey)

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
        if self.line or self._notes or self.flights.tickets:
            self._alarm.ring_by(steady + min(MILLISECOND + (steady - (self._busy_since or steady)) // 4, SECOND // 4))
        else:
            self._busy_since = 0

    def _transact(self, patience: float) -> None:
        steady = self.clock.steady()
        if self.line.next_deadline() <= steady:
            self._overdue.update(self.line.pop_overdue(steady))
        if jump := self._timeline.jump(self.store.skew):
            self.flights.shift(jump)
        self._notes += self.flights.due(self.clock.now() + self.store.skew)
        while True:
            if self._destination:
                self._move(patience)
            outcome = self.store.update(self.terms.keys, self._decide, patience)
            if isinstance(outcome, Round):
                return self._carry_out(outcome)
            self._destination = outcome

    def _move(self, patience: float) -> None:
        """A key has turned out to belong to a named account: what was spent under it goes there."""
        old, new = self.terms.keys, self.terms.moved(self._destination)
        pairs = [(was, key) for was, key in zip(old, new.keys, strict=True) if was != key]

        def move(books: list[Book]) -> None:
            for was, book in zip(books[::2], books[1::2], strict=True):
                book.absorb(was, self.clock.now() + self.store.skew)
            books[0].moved_to = self._destination

        if pairs:
            self.store.update(sum(pairs, ()), move, patience)
        self.terms, self._destination = new, ""

    def _decide(self, books: list[Book]) -> Round | str:
        if books[0].moved_to:
            return books[0].moved_to
        now = self.clock.now() + self.store.skew
        self._timeline.align(books, now)
        for note in self._notes:
            note(books, now)
        caps = self.terms.caps(books)
        known_books, known_caps, until = self._adopted
        if caps is not known_caps or not until - MINUTE <= now < until or any(map(is_not, books, known_books)):
            for book, obeyed in zip(books, caps, strict=True):
                book.adopt(obeyed, now)
            self._adopted = books, caps, now + MINUTE
        admission = Admission(books, caps, self.owner, self.flights.held, self.flights.tickets, now)
        outcome = Round(self, admission, self.clock.steady())
        if self.line:
            outcome.serve(self._overdue, self._newcomers)
        admission.sign(outcome.head, outcome.worst, lasting=not self.store.shared)
        if self._notes or admission.granted:
            for book in books:
                book.changed_at = now
        return outcome

    def _carry_out(self, outcome: Round) -> None:
        admission = outcome.admission
        changed = bool(self._notes or admission.granted or outcome.head is not self.head)
        self._notes, self._busy_since = [], 0
        self._timeline.aligned(self.store.skew)
        self.head, self.head_since = outcome.head, outcome.head_since
        for ticket in admission.granted:
            self.flights.take_off(ticket)
            self.line.remove(ticket)
            ticket.wake()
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
        elif self.flights.tickets and self.store.shared:
            delay = RENEWAL
        if delay < NEVER // 2 or self.line:
            due = self.clock.steady() + delay if delay < NEVER // 2 else NEVER
            self._alarm.ring_by(min(due, self.line.next_deadline()))

    def _close(self) -> None:
        """At exit, record what is pending and give the slots back, so that the next process need not wait for them."""
        if self.store.shared and self._lock.acquire(timeout=1):
            self._inbox.extend(partial(self._take_report, one, None, True, "") for one in self.flights.tickets)
            self._lock.release()
            if self._inbox or self._notes:
                self._turn(1)


def _after_fork() -> None:
    """The child has none of its parent's threads, and its parent's calls are not its own."""
    gates = list(_GATES.values())
    _GATES.clear()
    for gate in gates:
        gate._start_afresh()


@atexit.register
def _close_all() -> None:
    for gate in list(_GATES.values()):
        gate._close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
