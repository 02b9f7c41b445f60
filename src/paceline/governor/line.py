"""The waiters of one pool, by priority and then by arrival. Joining, leaving and finding a place take constant time."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterator

from paceline.governor.clock import NEVER
from paceline.governor.ticket import SLOT, Ticket
from paceline.quota import NOTHING, Cost


class _Lane:
    def __init__(self) -> None:
        self.tickets: OrderedDict[Ticket, None] = OrderedDict()
        self.joined = self.left = NOTHING  # weights, with the number of calls as `concurrent`


class Line:
    def __init__(self) -> None:
        self._lanes: dict[tuple[int, bool], _Lane] = {}
        self._deadlines: list[tuple[int, int, Ticket]] = []
        self._order = itertools.count()

    def __len__(self) -> int:
        return sum([len(lane.tickets) for lane in list(self._lanes.values())])

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def __contains__(self, ticket: Ticket) -> bool:
        lane = self._lanes.get((ticket.priority, ticket.retry))
        return lane is not None and ticket in lane.tickets

    def __iter__(self) -> Iterator[Ticket]:
        for rank in sorted(self._lanes, reverse=True):
            yield from self._lanes[rank].tickets

    def add(self, ticket: Ticket) -> None:
        rank = ticket.priority, ticket.retry
        lane = self._lanes.get(rank) or self._lanes.setdefault(rank, _Lane())
        lane.tickets[ticket] = None
        ticket.mark, lane.joined = lane.joined, lane.joined + ticket.weight + SLOT
        if ticket.deadline != NEVER:
            heapq.heappush(self._deadlines, (ticket.deadline, next(self._order), ticket))

    def remove(self, ticket: Ticket) -> None:
        rank = ticket.priority, ticket.retry
        lane = self._lanes[rank]
        del lane.tickets[ticket]
        lane.left += ticket.weight + SLOT
        if not lane.tickets:
            del self._lanes[rank]
        if self._deadlines and len(self._deadlines) > 2 * len(self) + 16:  # those who have gone must not be kept alive
            self._deadlines = [entry for entry in self._deadlines if entry[2].state == "waiting"]
            heapq.heapify(self._deadlines)

    def mend(self) -> None:
        """Finish a change that Ctrl-C cut short."""
        for ticket in [ticket for ticket in self if ticket.state != "waiting"]:
            self.remove(ticket)
            ticket.wake()
        self._lanes = {rank: lane for rank, lane in self._lanes.items() if lane.tickets}

    def ahead_of(self, ticket: Ticket, joined: bool = True) -> Cost:
        """The weight of those who go first, with their number as `concurrent`. Cancellations can only lower it."""
        ahead, own = NOTHING, (ticket.priority, ticket.retry)
        for rank, lane in list(self._lanes.items()):
            if rank >= own:
                ahead += ((ticket.mark if joined and rank == own else lane.joined) - lane.left).at_least(NOTHING)
        return ahead

    def next_deadline(self) -> int:
        while self._deadlines and self._deadlines[0][2].state != "waiting":
            heapq.heappop(self._deadlines)
        return self._deadlines[0][0] if self._deadlines else NEVER

    def pop_overdue(self, steady: int) -> Iterator[Ticket]:
        while self.next_deadline() <= steady:
            yield heapq.heappop(self._deadlines)[2]
