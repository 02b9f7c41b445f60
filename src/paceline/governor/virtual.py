"""Virtual time, in which a day of waiting takes a millisecond."""

import asyncio
import math
import selectors
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

from paceline.governor.clock import NEVER, Alarm, Clock, Schedule
from paceline.governor.signal import Signal
from paceline.quota import SECOND


class VirtualClock(Clock):
    """A clock for tests. It moves when told to, and whenever the code under test has nothing to do but wait."""

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC), *, guard: float = 0) -> None:
        self.guard = round(guard * SECOND)
        self._start, self._passed = round(start.timestamp()) * SECOND, 0
        self.now = lambda: self._start + self._passed
        self.steady = lambda: self._passed
        self._schedule = Schedule()

    @property
    def elapsed(self) -> float:
        """Seconds since the clock was made."""
        return self._passed / SECOND

    def sleep(self, seconds: float) -> None:
        """Let time pass, serving every waiter whose turn comes on the way."""
        until = self._passed + round(seconds * SECOND)
        while self._step(until):
            pass

    def jump(self, seconds: float) -> None:
        """Set the time of day forward or back, with no time passing."""
        self._start += round(seconds * SECOND)

    def run[Result](self, main: Coroutine[Any, Any, Result]) -> Result:
        """Like `asyncio.run`, with `asyncio.sleep` and timeouts in virtual time. It does not wait for real I/O."""
        with asyncio.Runner(loop_factory=lambda: _VirtualLoop(self)) as runner:
            return runner.run(main)

    def alarm(self, ring: Callable[[], None], lane: str) -> Alarm:
        return Alarm(ring, self._schedule.add)

    async def wait(self, signal: Signal, until: int, blocking: bool) -> None:
        if not blocking:
            return await super().wait(signal, until, blocking)
        while not signal.is_set and self._passed < until:
            if not self._step(until) and until == NEVER:
                signal.block(timeout=0.01)  # only another thread can help
        return None

    def _step(self, until: int) -> bool:
        """Ring the next alarm that is due by `until`; with none, move to `until`."""
        if (due := self._schedule.next_due()) <= until and due != NEVER:
            self._passed = max(self._passed, due)
            self._schedule.ring_next()
            return True
        if until != NEVER:
            self._passed = max(self._passed, until)
        return False


class _VirtualSelector(selectors.DefaultSelector):
    """Where the loop would sleep, the clock moves instead."""

    def __init__(self, clock: VirtualClock) -> None:
        super().__init__()
        self._clock = clock

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if (ready := super().select(0)) or timeout == 0:
            return ready
        until = NEVER if timeout is None else self._clock.steady() + math.ceil(timeout * SECOND)
        return [] if self._clock._step(until) or timeout is not None else super().select(0.01)


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock: VirtualClock) -> None:
        super().__init__(_VirtualSelector(clock))
        self._clock = clock
        self._clock_resolution = 1e-7  # a float of months of seconds cannot hold a nanosecond

    def time(self) -> float:
        return self._clock.elapsed
