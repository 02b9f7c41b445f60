"""A ticket for one try at an HTTP call: priced by what the pool has learned, and teaching it in turn."""

from msgspec.structs import replace

from paceline.governor.book import Book
from paceline.governor.ticket import SLOT, Ticket
from paceline.learning.evidence import Price, Stamp
from paceline.learning.knowledge import Knowledge
from paceline.learning.obstacle import Obstacle
from paceline.providers.charging import final, upfront
from paceline.providers.model import Reading, Refusal, Request, Usage
from paceline.quota import NOTHING, Cap, Cost

ONE_REQUEST = Cost(1)


class Acquaintance:
    """What this process has had to do with a pool."""

    refused = False  # until it has been, it may test a doubtful block at once
    answered = False  # the first answer is compared with the published limits


class Attempt(Ticket):
    travels = True
    price: Price
    stamp: Stamp
    _trying: tuple[str, ...] = ()
    _priced_by: Knowledge | None = None
    _advance: tuple[Stamp, Cost] | None = None  # what it drew on and what it left undrawn, until it needs a stamp
    _born = 0  # of the knowledge that `stamp` refers to

    def __init__(self, request: Request, acquaintance: Acquaintance, cached_tokens: int = 0) -> None:
        self.request, self._acquaintance, self._cached_tokens = request, acquaintance, cached_tokens
        # What it will cost is not known until its turn, so its weight is its raw size, and the part that is cached.
        self.weight = Cost(1, request.characters, cached_tokens, request.prompt, request.max_tokens or 0)

    def reprice(self, pool: Book, now: int) -> None:
        self._priced_by = _knowledge(pool, now)
        self.price = self._priced_by.price(self.request, self._cached_tokens)
        self.cost, self.hold = self.price.cost, self.price.hold + SLOT

    def price_roughly(self, pool: Book, usual_hold: Cost) -> None:
        request, self._priced_by = self.request, pool.knowledge
        assert self._priced_by
        rule = self._priced_by.rules.current(request)
        self.cost, self.hold = upfront(rule, request, request.prompt), usual_hold
        self.price = Price(self.cost, usual_hold, rule, request.prompt)

    def refundable(self) -> Cost:
        least = final(self.price.rule, self.request, self.price.prompt, Usage(None, 0))
        return (self.cost - least).at_least(NOTHING)

    def expected(self, pool: Book, weight: Cost, calls: int) -> Cost:
        if not calls or not pool.knowledge:
            return NOTHING
        characters, prompt, bound = weight.tokens // calls, weight.input_tokens // calls, weight.output_tokens // calls
        typical = Request(*("",) * 6, self.request.metering, prompt, characters, bound or None)
        return pool.knowledge.usual_cost(typical, self.price.rule, weight.uncached_tokens // calls).times(calls)

    def learned_obstacles(self, pool: Book, cost: Cost, held: Cost, in_flight: int, now: int) -> list[Obstacle]:
        knowledge = _knowledge(pool, now)
        found = knowledge.obstacles(cost, held, in_flight, now)
        self._trying = knowledge.waive(found, not self._acquaintance.refused, now) if found else ()
        return list(found.values())

    def leave(self, books: list[Book], in_flight: int, now: int, arrives: int) -> None:
        super().leave(books, in_flight, now, arrives)
        knowledge = _knowledge(books[-1], now)
        self.stamp = knowledge.sending(self.request, self.price, in_flight, self._trying, now, arrives)
        self._born = knowledge.born

    def draw_on(self, dated: int, advance: Stamp | None, undrawn: Cost) -> None:
        assert advance and self._priced_by
        self.dated, self.travels, self._advance, self._born = dated, False, (advance, undrawn), self._priced_by.born

    def teaches(self, readings: list[Reading]) -> bool:
        """A call that drew on an advance has nothing to add, unless its headers show a cap much nearer than thought."""
        if not self._advance:
            return True
        size = self._advance[0].price.cost
        return any(one.remaining is not None and one.remaining < 16 * getattr(size, one.unit) for one in readings)

    def cost_of(self, usage: Usage | None) -> Cost:
        assert self._priced_by
        return self._priced_by.cost_of(self.request, self.price, usage)

    def arrived(self, pool: Book) -> None:
        if pool.knowledge and pool.knowledge.born == self._born and not self._advance:
            self.stamp.at_arrival = pool.knowledge.tally

    def redate(self, books: list[Book], was: int, arrives: int, now: int) -> None:
        super().redate(books, was, arrives, now)
        self._own_knowledge(books, now).redate(self.stamp, was, arrives, now)

    def settle(self, books: list[Book], actual: Cost, now: int) -> None:
        super().settle(books, actual, now)
        self._own_knowledge(books, now).settle(self.cost, actual, self.dated, now)

    def withdraw(self, books: list[Book], now: int) -> None:
        self.end(books, now, ran=False)

    def shift(self, by: int) -> None:
        super().shift(by)
        self._take_stamp()
        self.stamp.shift(by)
        self._born += by

    def answered(
        self,
        books: list[Book],
        now: int,
        readings: list[Reading],
        assumed: tuple[Cap, ...],
        usage: Usage | None,
        refusal: Refusal | None,
        success: bool,
    ) -> None:
        knowledge = self._own_knowledge(books, now)
        knowledge.read(self.request, self.stamp, readings, usage, refusal is None, now)
        if assumed:
            knowledge.assume(assumed, now)
        if refusal:
            in_flight = sum(lease.held.concurrent for lease in books[-1].leases.values())
            knowledge.refused(self.request, self.stamp, refusal, readings, in_flight, now)
        elif success:
            knowledge.accepted(self.stamp, now)
        else:
            knowledge.ramp.answered(now)

    def end(self, books: list[Book], now: int, *, ran: bool, counted: bool = False, usage: Usage | None = None) -> None:
        """A call that `ran`, or may have, is charged in full. One that was only `counted` costs a request."""
        actual = self._own_knowledge(books, now).ended(self.request, self.stamp, usage, ran)
        self.settle(books, ONE_REQUEST if counted and not ran else actual, now)

    def become(self, books: list[Book], now: int, request: Request, reserved: Cost) -> None:
        """Be charged as a larger request that is sent in this one's place."""
        knowledge = self._own_knowledge(books, now)
        price = knowledge.price(request)
        self.cost = reserved
        self.settle(books, price.cost, now)
        self.request, self.price, self.cost = request, price, price.cost
        self.stamp = replace(self.stamp, price=price, at_sending=knowledge.tally)

    def _own_knowledge(self, books: list[Book], now: int) -> Knowledge:
        """If the pool was forgotten or moved while this call flew, the call enters the new one as it lands."""
        knowledge = _knowledge(books[-1], now)
        self._take_stamp()
        if knowledge.born != self._born or knowledge.tally.charged.requests < self.stamp.at_sending.charged.requests:
            self.stamp, self._born = knowledge.sending(self.request, self.price, 1, (), now, now), knowledge.born
        return knowledge

    def _take_stamp(self) -> None:
        if self._advance:
            (advance, undrawn), self._advance = self._advance, None
            self.stamp = advance.part(self.price, undrawn)


def _knowledge(pool: Book, now: int) -> Knowledge:
    if pool.knowledge is None:
        pool.knowledge = Knowledge(born=now)
    return pool.knowledge
