"""One call's place in line, and then its hold on the quota."""

from collections.abc import Callable
from typing import Literal

from paceline.errors import InputError
from paceline.governor.book import Book
from paceline.governor.clock import NEVER
from paceline.governor.exchange import Wait
from paceline.governor.signal import Signal
from paceline.learning.evidence import Stamp
from paceline.learning.obstacle import STANDSTILL, Obstacle
from paceline.quota import DAY, NOTHING, SECOND, Cost

SLOT = Cost(concurrent=1)


def span_of(max_wait: float | None) -> int | None:
    """A user's longest wait, in nanoseconds."""
    if max_wait is None:
        return None
    if isinstance(max_wait, bool) or not isinstance(max_wait, int | float) or not max_wait >= 0:
        raise InputError(f"max_wait is a number of seconds, 0 or more, not {max_wait!r:.100}.")
    return round(max_wait * SECOND) if max_wait * SECOND < 3660 * DAY else NEVER


def listener(on_wait: Callable[[Wait], object] | None) -> Callable[[Wait], object] | None:
    if on_wait is not None and not callable(on_wait):
        raise InputError("on_wait is a function that takes a Wait.")
    return on_wait


class Ticket:
    """This one costs a fixed amount. Its defaults stand on the class, so that making one is cheap.

    A method that takes books runs inside a store's transaction, and may run again on newer books.
    """

    state: Literal["waiting", "granted", "done"] = "waiting"
    blocking = True  # its caller is a thread, and not a task on an event loop
    priority = 0
    takes_turns = False  # its priority counts only within its own line
    retry = False  # it has been refused before, and keeps its place at the front
    deadline = NEVER  # on the steady clock
    standstill = STANDSTILL
    on_wait: Callable[[Wait], object] | None = None

    hold = SLOT  # kept for it while it is in flight, beyond its charge
    dated = 0  # the latest that its charge can have reached the provider
    travels = False  # it takes time to get there
    unsent = False  # granted, but its wire has yet to say that it left
    idle_since = 0  # when its stream was last read, on the steady clock; 0 while it is being read

    signal: Signal | None = None
    news: Wait | None = None
    failure: BaseException | None = None
    waited_on = ""
    mark = NOTHING  # the weight that had joined its lane before it

    def __init__(self, cost: Cost) -> None:
        self.cost = self.weight = cost

    def wake(self) -> None:
        if self.signal:
            self.signal.set()

    def reprice(self, pool: Book, now: int) -> None:
        """Bring `cost` and `hold` up to date."""

    def price_roughly(self, pool: Book, usual_hold: Cost) -> None:
        """The same, more cheaply, for when every cap is far away."""

    def refundable(self) -> Cost:
        """The most that may come back when it settles."""
        return self.cost - Cost(self.cost.requests)

    def expected(self, pool: Book, weight: Cost, calls: int) -> Cost:
        """What a number of calls with this much weight in all will come to."""
        return weight

    def learned_obstacles(self, pool: Book, cost: Cost, held: Cost, in_flight: int, now: int) -> list[Obstacle]:
        return []

    def leave(self, books: list[Book], in_flight: int, now: int, arrives: int) -> None:
        self.dated = arrives
        for book in books:
            book.ledger.charge(self.cost, now, arrives)

    def draw_on(self, dated: int, advance: Stamp | None, undrawn: Cost) -> None:
        """Leave on quota that was paid for ahead, outside any transaction."""
        self.dated = dated

    def arrived(self, pool: Book) -> None:
        """Called before the first change to the books after `dated`."""

    def redate(self, books: list[Book], was: int, arrives: int, now: int) -> None:
        for book in books:
            book.ledger.redate(self.cost, was, arrives, now)

    def settle(self, books: list[Book], actual: Cost, now: int) -> None:
        for book in books:
            book.ledger.settle(self.cost, actual, self.dated, now)

    def withdraw(self, books: list[Book], now: int) -> None:
        """It was granted, but never used."""
        self.settle(books, NOTHING, now)

    def shift(self, by: int) -> None:
        self.dated += by
