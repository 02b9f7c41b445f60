"""One transaction of a line: record what calls have reported, then serve as many waiters as fit.

A store may run a round again on newer books, so a round changes only the books. Its results say what to do next.
"""

from paceline.errors import QuotaError
from paceline.governor import wording
from paceline.governor.admission import RENEWAL, Admission, as_wait, slowest
from paceline.governor.clock import NEVER, REAL_TIME
from paceline.governor.exchange import Wait
from paceline.governor.process import GATES
from paceline.governor.ticket import SLOT, Ticket
from paceline.learning.obstacle import Obstacle
from paceline.quota import MILLISECOND, NOTHING, SECOND, Cost
lazy from paceline.governor.gate import Gate

_POLL_FOR_AN_END, _POLL_FOR_A_REFUND, _POLL_FOR_NEWS = 10 * MILLISECOND, 100 * MILLISECOND, SECOND


class Round:
    head: Ticket | None = None  # the first who must wait
    head_since = 0
    worst: Obstacle | None = None  # what it waits for
    recheck = NEVER  # when to look again, on the books' clock
    needs_an_end = False  # a call has to end first

    def __init__(self, gate: Gate, admission: Admission, steady: int) -> None:
        self._gate, self.admission, self._steady = gate, admission, steady
        self.failed: dict[Ticket, QuotaError] = {}
        self.news: dict[Ticket, Wait] = {}

    def serve(self, overdue: set[Ticket], newcomers: list[Ticket]) -> None:
        gate, admission = self._gate, self.admission
        undecided = len(overdue)
        found: list[Obstacle] = []
        for ticket in gate.line:
            since = gate.head_since if ticket is gate.head else admission.now
            admission.rank = 0 if ticket.takes_turns else -ticket.priority, since
            found, hopeless = admission.judge(ticket, max(0, min(ticket.standstill, ticket.deadline - self._steady)))
            if hopeless:
                self._fail(ticket, found)
            elif not found or (undecided and all(one.brief for one in found)):  # mere caution fails nobody
                admission.grant(ticket, gate.clock.guard)
            elif ticket in overdue:
                self._fail(ticket, found)
            else:
                self.head, self.head_since = ticket, since
                self._hold(found)
                break
            undecided -= ticket in overdue
        if self.head and self.worst and not self.worst.brief:
            served = set(admission.granted) | self.failed.keys()
            for ticket in overdue - served:
                self._fail(ticket, found)
            gone = sum((ticket.weight + SLOT for ticket in served), NOTHING)
            for ticket in newcomers:
                if ticket.state == "waiting" and ticket not in served and ticket not in overdue:
                    self._forecast(ticket, (gate.line.ahead_of(ticket) - gone).at_least(NOTHING), self.worst)

    def next_due(self) -> int:
        """When the next round is due, on the steady clock."""
        gate, delay = self._gate, NEVER
        if self.head:
            delay = max(1, self.recheck - self.admission.now)
            if not all(owner in GATES for owner in self.admission.neighbours):  # other processes cannot wake us
                delay = min(delay, _POLL_FOR_AN_END if self.needs_an_end else _POLL_FOR_A_REFUND)
            elif gate.store.shared or (self.needs_an_end and gate.clock is REAL_TIME):
                delay = min(delay, _POLL_FOR_NEWS)
        elif gate.flights.tickets and gate.store.shared:
            delay = RENEWAL
        return min(gate.clock.steady() + delay if delay < NEVER // 2 else NEVER, gate.line.next_deadline())

    def tell(self) -> None:
        """Give the waiters their news, once the round is known to count."""
        for ticket, news in self.news.items():
            ticket.news, ticket.waited_on = news, news.cap
            if ticket.on_wait:
                ticket.wake()
        if self.head and self.worst and not self.worst.brief:
            self.head.waited_on = self.worst.name

    def _hold(self, found: list[Obstacle]) -> None:
        self.worst = slowest(found)
        self.needs_an_end = any(one.clears is None or one.brief for one in found)
        if timed := [min(one.clears or NEVER, one.recheck or NEVER) for one in found if one.clears or one.recheck]:
            self.recheck = max(timed) if all(one.clears for one in found) else min(timed)

    def _forecast(self, ticket: Ticket, ahead: Cost, leader: Obstacle) -> None:
        admission = self.admission
        worst, ready = admission.forecast(ticket, ahead, leader)
        limit = admission.now + ticket.deadline - self._steady
        if worst and worst.outlasts(limit) and ticket is not self.head:
            paused = not leader.shortfall and leader.outlasts(limit)
            if worst.final or paused or admission.too_late(ticket, ahead, limit):
                return self._fail(ticket, [worst])
        self.news[ticket] = as_wait(worst, ready, ahead, admission.now)
        return None

    def _fail(self, ticket: Ticket, obstacles: list[Obstacle]) -> None:
        bounded = ticket.deadline - self._steady < ticket.standstill
        self.failed[ticket] = wording.give_up(self._gate.name, obstacles, self.admission.now, bounded)
