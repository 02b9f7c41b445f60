"""Gets a line's changes into its books, wherever the account has moved and however the clock has jumped."""

from collections.abc import Callable
from functools import partial
from operator import is_not

from paceline.governor.book import Book
from paceline.governor.clock import Clock
from paceline.governor.terms import Caps, Terms
from paceline.governor.timeline import Timeline
from paceline.quota import MINUTE, NOTHING, Cost
from paceline.stores import Store

type Note = Callable[[list[Book], int], object]  # what a call has to record, given the books and the time
type Work[Result] = Callable[[list[Book], tuple[Caps, ...], int], Result]  # given the books, their caps and the time


class Clerk:
    def __init__(self, store: Store[Book], terms: Terms, clock: Clock) -> None:
        self.store, self.terms, self._clock = store, terms, clock
        self.notes: list[Note] = []
        self.owed: dict[int, Cost] = {}  # changes to earlier charges, added up by the date of the charge
        self.destination = ""  # the account that a response named
        self._timeline = Timeline(clock)
        self._adopted: tuple[list[Book], tuple[Caps, ...], int] = [], (), 0

    def now(self) -> int:
        return self._clock.now() + self.store.skew

    def owe(self, change: Cost, dated: int) -> None:
        self.owed[dated] = self.owed.get(dated, NOTHING) + change

    def clock_jump(self) -> int:
        """How far the time of day has jumped since this was last asked."""
        if jump := self._timeline.jump(self.store.skew):
            self.owed = {dated + jump: change for dated, change in self.owed.items()}
        return jump

    def look[Result](self, work: Work[Result], patience: float) -> Result:
        """Any thread may ask something of the books as they are."""

        def ask(books: list[Book]) -> Result:
            now, caps = self.now(), self.terms.caps(books)
            _adopt(books, caps, now)
            return work(books, caps, now)

        return self.store.update(self.terms.keys, ask, patience)

    def transact[Result](self, work: Work[Result], patience: float) -> Result:
        """Record all that is pending, then do `work`, atomically."""
        while True:
            if self.destination:
                self._move(patience)
            done = self.store.update(self.terms.keys, partial(self._record, work), patience)
            if not isinstance(done, str):
                self.notes, self.owed = [], {}
                self._timeline.aligned(self.store.skew)
                return done
            self.destination = done

    def _record[Result](self, work: Work[Result], books: list[Book]) -> Result | str:
        if books[0].moved_to:
            return books[0].moved_to
        now, knowledge = self.now(), books[-1].knowledge
        self._timeline.align(books, now)
        for dated, change in self.owed.items():
            if change != NOTHING:
                for book in books:
                    book.ledger.settle(NOTHING, change, dated, now)
                if knowledge:
                    knowledge.settle(NOTHING, change, dated, now)
        for note in self.notes:
            note(books, now)
        if self.notes or self.owed:
            for book in books:
                book.changed_at = now
        caps = self.terms.caps(books)
        known_books, known_caps, until = self._adopted
        current = caps is known_caps and until - MINUTE <= now < until
        if not current or any(map(is_not, books, known_books, strict=True)):
            _adopt(books, caps, now)
            self._adopted = books, caps, now + MINUTE
        return work(books, caps, now)

    def _move(self, patience: float) -> None:
        """A key has turned out to belong to a named account: what was spent under it goes there."""
        old, new = self.terms.keys, self.terms.moved(self.destination)
        pairs = [(was, key) for was, key in zip(old, new.keys, strict=True) if was != key]

        def move(books: list[Book]) -> None:
            for was, book in zip(books[::2], books[1::2], strict=True):
                book.absorb(was, self.now())
            books[0].moved_to = self.destination

        if pairs:
            self.store.update(sum(pairs, ()), move, patience)
        self.terms, self.destination = new, ""


def _adopt(books: list[Book], caps: tuple[Caps, ...], now: int) -> None:
    for book, obeyed in zip(books, caps, strict=True):
        book.adopt(obeyed, now)
