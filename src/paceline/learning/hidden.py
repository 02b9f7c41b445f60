"""The caps that no header shows, and what each refusal teaches about them."""

from msgspec import Struct
from msgspec.structs import replace

from paceline.learning.evidence import Stamp
from paceline.learning.guess import Guess
from paceline.providers.model import Refusal
from paceline.quota import MINUTE, SECOND, Bucket, Cap, Window

_SLOTS, _MEASURED = "slots", "measured"
_LONGEST_CYCLE = 2 * MINUTE
_MOST_GUESSES = 16
_STEPS = 60
_JITTER = SECOND // 20  # a call that is timed to the instant would arrive too early half of the time


def guess_name(cap: Cap) -> str:
    return f"{cap.unit}/{cap.window}"


def _spread(meter: Window, amount: int, first: int, last: int) -> None:
    """Nobody knows when the rest of a full window clears, so let it go evenly: that is right for a bucket too."""
    for step in range(1, _STEPS + 1):
        if part := amount * step // _STEPS - amount * (step - 1) // _STEPS:
            meter.hold(first + max(0, last - first) * step // _STEPS, part)


class HiddenCaps(Struct, array_like=True):
    guesses: dict[str, Guess] = {}
    # Between two unexplained refusals, the calls that got through measure the limit.
    cycle_began: int = 0
    accepted: int = 0
    cycle_over: bool = False

    def state(self, cap: Cap, now: int) -> Guess:
        """A cap that the provider named, or has published."""
        guess = self.guesses.get(name := guess_name(cap))
        if guess is None:
            guess = Guess.open(cap, max(10 * MINUTE, cap.window), now, stated=True)
            if len(self.guesses) < _MOST_GUESSES:
                self.guesses[name] = guess
        else:
            guess.fall_back(now)
            guess.set(cap if cap.mechanism else replace(cap, mechanism=guess.meter.cap.mechanism), now)
        return guess

    def named(self, cap: Cap, refusal: Refusal, stamp: Stamp, now: int) -> None:
        meter = self.state(cap, now).meter
        own = getattr(stamp.price.cost, cap.unit)  # about to be refunded
        used = (cap.amount if refusal.used is None else refusal.used) + own
        if isinstance(meter, Bucket):
            meter.set_level(now, cap.amount - used)
        elif isinstance(meter, Window) and (unseen := used - own - meter.used(now)) > 0:
            if cap.mechanism == "calendar" or (cap.kind == "period_cap" and not refusal.wait):
                meter.charge(now, unseen, now)
            elif cap.kind == "period_cap":
                meter.hold(now + (refusal.wait or 0), unseen)
            else:
                wait, start = refusal.exact_wait or refusal.wait or 0, now + _JITTER
                _spread(meter, unseen, start + wait, start + cap.window + min(wait, cap.window // _STEPS))

    def too_many_at_once(self, stamp: Stamp, in_flight: int, now: int) -> None:
        """Each refusal of a wave takes one slot off its height, which leaves the number that got through."""
        height = max(stamp.in_flight, in_flight)
        guess = self.guesses.get(_SLOTS)
        if guess is None:
            guess = self.guesses[_SLOTS] = Guess.open(Cap("concurrent", height, origin="learned"), SECOND, now)
        elif guess.fall_back(now) or (guess.interval > SECOND and stamp.sent < guess.changed_at):
            return
        guess.set(replace(guess.meter.cap, amount=max(1, min(guess.meter.cap.amount, height) - 1)), now)

    def sliced(self, cap: Cap, stamp: Stamp, now: int) -> None:
        """A cap that refuses while its own header shows room is enforced over a shorter window."""
        guess = self.guesses.get(name := f"sliced {cap.unit}")
        if guess is None:
            amount = max(1, round(cap.amount * SECOND / cap.window))
            second = Cap(cap.unit, amount, cap.window * amount // max(cap.amount, 1), "bucket", origin="learned")
            guess = self.guesses[name] = Guess.open(second, MINUTE, now)
        elif stamp.sent >= guess.changed_at and not guess.fall_back(now):
            old = guess.meter.cap  # it may slide, and then allows no burst: go a little slower, and evenly
            amount = min(old.amount, max(2, old.amount // 10))
            guess.set(replace(old, amount=amount, window=round(old.window * amount / old.amount / 0.9)), now)
        if isinstance(guess.meter, Bucket):
            guess.meter.set_level(now, 0)

    def measuring(self, now: int) -> bool:
        return self.cycle_over or now - self.cycle_began <= _LONGEST_CYCLE

    def unexplained(self) -> None:
        self.cycle_over = True

    def succeeded(self, stamp: Stamp, paused_at: int, now: int) -> None:
        if not self.cycle_over or stamp.sent < paused_at:
            self.accepted += 1
            return
        length, guess = stamp.sent - self.cycle_began, self.guesses.get(_MEASURED)
        if not (guess and guess.fall_back(now)) and 0 < length <= _LONGEST_CYCLE:
            cap = Cap("requests", max(1, self.accepted), length, origin="learned")
            guess = self.guesses[_MEASURED] = Guess.open(cap, max(2 * length, 5 * SECOND), now)
            guess.meter.charge(now, 1, now)
        self.cycle_began, self.accepted, self.cycle_over = stamp.sent, 1, False

    def shift(self, by: int) -> None:
        self.cycle_began += by
        for guess in self.guesses.values():
            guess.shift(by)
