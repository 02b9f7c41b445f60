"""Keeps the books true when the time of day jumps."""

from paceline.governor.book import Book
from paceline.governor.clock import Clock
from paceline.quota import SECOND


class Timeline:
    """A jump shows as a change in the gap between the two clocks. Sleep is no jump: both of them count it."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._gap: int | None = None
        self._pending = 0

    def jump(self, skew: int) -> int:
        """How far the time has jumped since this was last asked."""
        before = self._clock.steady()
        gap = self._clock.now() + skew - before
        if self._gap is None or self._clock.steady() - before > SECOND // 4:  # held up between the two readings
            return 0
        jump, self._gap = gap - self._gap, gap
        if abs(jump) < SECOND:
            return 0
        self._pending += jump
        return jump

    def align(self, books: list[Book], now: int) -> None:
        """Shift the books that were last written before a jump. Any process can tell a jump back."""
        jump = self._pending
        for book in books:
            if book.changed_at and jump > 0 and book.changed_at <= now - jump + min(jump // 2, SECOND):
                book.shift(jump)
            elif book.changed_at > now + SECOND:
                book.shift(min(jump, now - book.changed_at))

    def aligned(self, skew: int) -> None:
        self._pending = 0
        if self._gap is None:  # a remote store knows its skew only once it has been used
            self._gap = self._clock.now() + skew - self._clock.steady()
