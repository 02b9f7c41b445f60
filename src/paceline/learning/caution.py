"""Going gently: into an unknown pool, up to new heights of concurrency, and after a refusal."""

import random

from msgspec import Struct

from paceline.errors import Kind
from paceline.learning.obstacle import STANDSTILL, Obstacle
from paceline.quota import HOUR, MILLISECOND, MINUTE, SECOND

PAUSE = "pause"
_PEAK_GAP = 10 * MILLISECOND
_GENTLE_PEAKS = 32  # beyond this the gap shrinks as the peak grows
_STALE = 10 * MINUTE
_FIRST_BACKOFF = SECOND // 2
_PAUSES: dict[Kind, str] = {
    "requests_rate": "the provider's limit on requests",
    "tokens_rate": "the provider's limit on tokens",
    "period_cap": "the provider's allowance for the period",
    "out_of_credit": "the account's balance or spend limit",
}


def backoff(strikes: int) -> int:
    """Doubling from half a second to a minute, less up to a quarter at random."""
    return round(min(_FIRST_BACKOFF << min(strikes, 8), MINUTE) * random.uniform(0.75, 1))


class Ramp(Struct, array_like=True):
    """One call goes first, and a burst climbs in steps, so that a hidden cap costs a few refusals and not a wave."""

    answered_at: int = 0  # 0 until a call is answered
    scouting_since: int = 0
    peak: int = 0
    next_peak_at: int = 0

    def obstacle(self, in_flight: int, now: int) -> Obstacle | None:
        """`in_flight` includes the call that asks."""
        if in_flight > 1 and self.scouting_since:
            # A slow generation must not hold everyone: twice as many may go with each second.
            clears = self.scouting_since + (in_flight - 1).bit_length() * SECOND
            if clears > now:
                return Obstacle("the first answer", "concurrency", clears, brief=True)
        if in_flight > self.peak and self.next_peak_at > now:
            return Obstacle("a gentle start", "concurrency", self.next_peak_at, brief=True)
        return None

    def sending(self, in_flight: int, now: int) -> None:
        if in_flight == 1 and (self.scouting_since or now - self.answered_at > _STALE):
            self.scouting_since, self.peak = now, 1
        if in_flight > self.peak:
            self.peak = in_flight
            gap = _PEAK_GAP * _GENTLE_PEAKS // max(in_flight, _GENTLE_PEAKS)
            self.next_peak_at = max(self.next_peak_at, now - 2 * MILLISECOND) + gap  # a late wake-up may catch up

    def answered(self, now: int) -> None:
        self.answered_at, self.scouting_since = now, 0

    def shift(self, by: int) -> None:
        self.answered_at += by
        self.next_peak_at += by
        self.scouting_since += self.scouting_since and by


class Pause(Struct, array_like=True):
    """The pool's rest after a refusal. It only ever lengthens, unless a trial call proves it wrong."""

    until: int = 0
    kind: Kind = "unknown_rate"
    began: int = 0
    strikes: int = 0  # rests in a row with no success between them
    troubled_since: int = 0
    advised: bool = False  # `until` is the provider's word, and not our guess

    def extend(self, kind: Kind, wait: int | None, sent: int, now: int) -> None:
        if now - self.until > STANDSTILL:  # trouble that ended long ago says nothing of this
            self.strikes = 0
        if sent >= self.began:  # calls that were already on their way belong to the same strike
            self.began, self.troubled_since = now, self.troubled_since if self.strikes else now
            self.strikes += 1
        elif wait is None and self.until > now and kind == self.kind:
            return
        if kind == "out_of_credit" or (kind == "period_cap" and not wait) or now - self.troubled_since > STANDSTILL:
            wait, until = None, now + max(HOUR, wait or 0)
        else:
            until = now + (wait or backoff(self.strikes - 1))
            if not wait and now < (a_minute_on := self.troubled_since + MINUTE):  # most windows have cleared by then
                until = min(until, a_minute_on)
        if until > self.until:
            self.until, self.kind, self.advised = until, kind, bool(wait)

    def obstacle(self, now: int) -> Obstacle | None:
        if self.until <= now:
            return None
        name = _PAUSES.get(self.kind, "a limit that the provider did not name")
        return Obstacle(name, self.kind, self.until, self.kind == "out_of_credit", doubtful=True, timed=self.advised)

    def shift(self, by: int) -> None:
        self.until += by
        self.began += by
        self.troubled_since += by


class Trials(Struct, array_like=True):
    """When one call may next test a long block that could be wrong."""

    due: int = 0
    interval: int = MINUTE
    running_until: int = 0

    def postpone(self, now: int) -> None:
        self.due = max(self.due, now + self.interval)

    def relent(self, now: int) -> None:
        """The block has ended, so the next one is tested as early as the first."""
        self.due, self.interval = min(self.due, now + MINUTE), MINUTE

    def start(self, now: int) -> None:
        self.interval = min(2 * self.interval, HOUR) if self.due else MINUTE
        self.due, self.running_until = now + self.interval, now + MINUTE

    def shift(self, by: int) -> None:
        self.due += self.due and by
        self.running_until += by
