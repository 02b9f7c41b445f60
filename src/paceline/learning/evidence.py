"""Headers are stale by the time they are read. These records say what our own calls did in the meantime."""

from msgspec import Struct
from msgspec.structs import replace

from paceline.providers.model import Rule
from paceline.quota import NOTHING, Cost, Unit


class Tally(Struct, frozen=True, array_like=True, gc=False):
    """A pool's running totals, over all processes. The difference of two is what happened between them."""

    charged: Cost = NOTHING
    surcharged: Cost = NOTHING
    refunded: Cost = NOTHING
    delayed: Cost = NOTHING  # left later than it was charged, so that calls charged after it may have overtaken it

    def settled(self, reserved: Cost, actual: Cost) -> Tally:
        change = actual - reserved
        more = Cost(
            0,
            max(change.tokens, 0),
            max(change.uncached_tokens, 0),
            max(change.input_tokens, 0),
            max(change.output_tokens, 0),
        )
        return Tally(self.charged, self.surcharged + more, self.refunded + (more - change), self.delayed)

    def net(self, unit: Unit) -> int:
        return int(getattr(self.charged, unit) + getattr(self.surcharged, unit) - getattr(self.refunded, unit))

    def since(self, earlier: Tally, unit: Unit) -> tuple[int, int, int]:
        """Charged, surcharged and refunded."""
        return (
            getattr(self.charged, unit) - getattr(earlier.charged, unit),
            getattr(self.surcharged, unit) - getattr(earlier.surcharged, unit),
            getattr(self.refunded, unit) - getattr(earlier.refunded, unit),
        )


class Price(Struct, frozen=True, gc=False):
    """What a call is charged as it leaves, and the room that is kept for what it may yet turn out to cost."""

    cost: Cost
    hold: Cost
    rule: Rule
    prompt: int  # the input tokens that `cost` assumes


class Stamp(Struct):
    """The pool as one call left it. It stays in the process that made the call."""

    price: Price
    sent: int
    arrived: int  # the latest that the provider can have seen it
    at_sending: Tally  # with this call's own charge
    at_arrival: Tally | None
    just_before: Cost  # earlier calls that this one may have overtaken
    in_flight: int  # with this call
    marks: dict[str, int]  # for each window, a total that falls only as entries expire
    by_rule: tuple[int, ...]  # net tokens so far, as each candidate rule would count them
    trying: tuple[str, ...] = ()  # the doubtful obstacles that it went through

    def overtaken(self, tally: Tally, unit: Unit) -> int:
        """What was charged before this call, but may have reached the provider after it."""
        return int(getattr(self.just_before + tally.delayed - self.at_sending.delayed, unit))

    def part(self, price: Price, undrawn: Cost) -> Stamp:
        """The stamp of one of the calls that this one paid for.

        It raced with nothing: most calls before it have long arrived, and the provider never saw what was `undrawn`.
        """
        tally = replace(self.at_sending, charged=self.at_sending.charged - undrawn)
        return replace(self, price=price, at_sending=tally, at_arrival=tally, just_before=NOTHING)

    def shift(self, by: int) -> None:
        self.sent += by
        self.arrived += by
