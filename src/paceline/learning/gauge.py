"""A cap that headers report, and our running estimate of what is left of it.

Between readings the meter counts our own calls. A reading bounds what is left now from below and from above, and
the meter moves only as far as it must to lie between the two.
"""

from bisect import bisect_right

from msgspec import Struct, field
from msgspec.structs import replace

from paceline.learning.evidence import Stamp, Tally
from paceline.learning.inference import agrees, infer_shape
from paceline.learning.neighbour import Neighbour
from paceline.learning.obstacle import STANDSTILL
from paceline.providers.model import Reading
from paceline.quota import MINUTE, SECOND, Bucket, Cap, Mechanism, Meter, Window, open_meter, reopen_meter

_USUAL_JITTER = SECOND // 10
_SLOW_JOURNEY = SECOND * 15 // 100


class Gauge(Struct, array_like=True):
    cap: Cap  # as the provider has it; the meter's copy refills slower by a neighbour's share
    meter: Meter
    shape_known: bool = False
    rival_shape: tuple[int, Mechanism] | None = None  # one odd reading does not change a known shape
    newest: int = 0  # the number of the latest call whose reading was used
    read_at: int = 0
    corrected: int = 0  # the sum of what readings added to the meter
    neighbour: Neighbour = field(default_factory=Neighbour)
    closes: int = 0  # when the window ends, if it is a fixed one

    @classmethod
    def open(cls, reading: Reading) -> Gauge:
        window = reading.window or (0 if reading.unit == "concurrent" else MINUTE)
        cap = Cap(reading.unit, reading.limit, window, origin="learned")
        return cls(cap, open_meter(cap))

    def mark(self, tally: Tally, now: int) -> int:
        return self.meter.used(now) - self.corrected - tally.net(self.cap.unit)

    def read(self, reading: Reading, stamp: Stamp, tally: Tally, last_arrival: int, admitted: bool, now: int) -> None:
        """`last_arrival` is the latest that the pool's newest call can reach the provider."""
        number = stamp.at_sending.charged.requests
        if number < self.newest:
            return
        self._reshape(reading, stamp.sent, now)
        if reading.remaining is not None and reading.limit:
            own = getattr(stamp.price.cost, reading.unit)
            left = reading.remaining - (0 if admitted and reading.counts_this_call else own)
            if isinstance(self.meter, Bucket):
                self._read_bucket(reading, left, stamp, tally, last_arrival if admitted else None, now)
            elif isinstance(self.meter, Window):
                self._read_window(self.meter, reading, left, stamp, tally, now)
        self.newest, self.read_at = number, now

    def refresh(self, now: int) -> None:
        if self.neighbour.lapse(now):
            self._retune(now)

    def shift(self, by: int) -> None:
        self.meter.shift(by)
        self.neighbour.shift(by)
        self.read_at += by

    def _reshape(self, reading: Reading, sent: int, now: int) -> None:
        cap = self.cap
        window, mechanism = cap.window, cap.mechanism
        if self.shape_known and agrees(reading, cap, self.closes - sent):
            self.rival_shape = None
        elif cap.window and (shape := infer_shape(reading)):
            if shape[1] == mechanism != "bucket":
                window = max(window, shape[0])  # a fixed window shows its length only at its start
            elif not self.shape_known or (shape == self.rival_shape and (reading.remaining or 0) * 10 > reading.limit):
                window, mechanism = shape
            self.shape_known, self.rival_shape = True, shape
            if shape[1] != "bucket":
                self.closes = sent + (reading.reset or 0)
        if window and reading.remaining == 0 and 2 * window < (reading.reset or 0) - reading.reset_step <= MINUTE:
            window, mechanism, self.shape_known = MINUTE, None, False  # it cannot be as short as we thought
        if (reading.limit, window, mechanism) != (cap.amount, cap.window, cap.mechanism):
            self.cap = replace(cap, amount=reading.limit, window=window, mechanism=mechanism)
            self.neighbour, self.read_at = Neighbour(), 0
            self._retune(now)

    def _retune(self, now: int) -> None:
        cap = replace(self.cap, window=round(self.cap.window / (1 - self.neighbour.share)))
        if cap.mechanism in ("fixed", "calendar"):  # where such a window ends is told by each reading's reset
            cap = replace(cap, mechanism="sliding")
        if cap != self.meter.cap:
            self.meter = reopen_meter(self.meter, cap, now)

    def _racing(self, stamp: Stamp, tally: Tally) -> tuple[int, int, int]:
        """What was charged, surcharged and refunded after a call left, and yet may be in its reading.

        Some providers write the headers when the call ends. Counting calls twice on a long window would fail others.
        """
        seen = tally if self.cap.window > STANDSTILL else stamp.at_arrival or tally
        return seen.since(stamp.at_sending, self.cap.unit)

    def _read_bucket(
        self, reading: Reading, left: int, stamp: Stamp, tally: Tally, last_arrival: int | None, now: int
    ) -> None:
        unit, limit, rate = reading.unit, reading.limit, reading.limit / self.cap.window
        least: float = left - reading.rounding
        most: float = left + reading.rounding + 1
        if reading.reset is not None and reading.remaining:  # the reset may hold the fraction that `remaining` drops
            finer = limit - reading.remaining + left - reading.reset * rate
            if least <= finer <= most and reading.reset_step * rate < 1:
                least, most = max(least, finer - reading.reset_step * rate), finer + reading.reset_step * rate
        later, surcharged, refunded = tally.since(stamp.at_sending, unit)
        overtaking, racing_surcharge, racing_refund = self._racing(stamp, tally)
        # The refill during the call's journey is left out below, and pays for an even flow of calls around it.
        journey = rate * (stamp.arrived - stamp.sent)
        least -= max(0, stamp.overtaken(tally, unit) - max(0, journey - rate * _SLOW_JOURNEY)) + racing_refund
        most += max(0, overtaking - journey) + racing_surcharge
        if self.cap.window <= MINUTE:
            self._watch_neighbour(least, most, stamp, now)

        own_rate = limit / self.meter.cap.window
        refill = own_rate * (now - stamp.arrived)
        # Some providers write the headers when a long call ends, so more refill than we spent may be counted twice.
        low = min(least + min(refill, later + own_rate * SECOND), limit) - surcharged - later  # a full bucket spills
        low += racing_refund if self.read_at else refunded  # one that we heard of late may be in the reading already
        high = most + refill + refunded - surcharged - later
        if last_arrival is not None:  # no admission takes a bucket below zero
            low = max(low, own_rate * (now - last_arrival) - surcharged)
        meter = self.meter
        assert isinstance(meter, Bucket)
        level = max(low, min(meter.level(now), high)) if self.read_at else low
        meter.set_level(now, level)

    def _watch_neighbour(self, least: float, most: float, stamp: Stamp, now: int) -> None:
        unit, limit, rate = self.cap.unit, self.cap.amount, self.cap.amount / self.cap.window
        own, neighbour = getattr(stamp.price.cost, unit), self.neighbour
        spent, jitter = stamp.at_sending.net(unit), rate * _USUAL_JITTER
        # A bucket that may have been full lost refill, which must not be taken for a neighbour's spend.
        if neighbour.anchor + rate * (stamp.sent - neighbour.anchor_at) * (1 - neighbour.share) - spent + own >= limit:
            neighbour.anchor_at = 0
        if not neighbour.anchor_at and most + own + getattr(stamp.price.hold, unit) + jitter < limit:
            neighbour.suspect(rate, limit, now - stamp.sent, now)
        neighbour.measure(least + spent - jitter, most + spent + jitter, rate, own, stamp.sent, now)
        self._retune(now)

    def _read_window(self, meter: Window, reading: Reading, left: int, stamp: Stamp, tally: Tally, now: int) -> None:
        unit, window = reading.unit, meter.cap.window
        later, surcharged, refunded = tally.since(stamp.at_sending, unit)
        overtaking, racing_surcharge, racing_refund = self._racing(stamp, tally)
        since = refunded - surcharged - later
        low = left - reading.rounding - stamp.overtaken(tally, unit) - racing_refund + since
        if self.read_at and reading.name in stamp.marks:
            expired = stamp.marks[reading.name] - self.mark(tally, now)
            high = left + reading.rounding + overtaking + racing_surcharge + since + max(0, expired)
        else:  # the meter has not seen the calls made since this one, and they outlast the reset
            high = low
            meter.release(meter.used(now))
            meter.charge(now, later, now)
        level = reading.limit - meter.used(now)
        change = level - max(low, min(level, high))
        if change > 0:
            meter.hold(stamp.arrived + window, change)
        else:
            meter.release(-change)
        self.corrected += change
        if reading.reset is not None and (reading.reset or reading.reset_step < SECOND):
            _clear_by(meter, stamp.arrived + window, now + reading.reset + reading.reset_step)


def _clear_by(meter: Window, held_until: int, reset: int) -> None:
    """Whatever the mechanism, all that the provider had seen when it answered is gone by its reset."""
    first, end = bisect_right(meter.expiries, reset), bisect_right(meter.expiries, held_until)
    if first < end:
        meter.expiries[first:end], meter.amounts[first:end] = [reset], [sum(meter.amounts[first:end])]
