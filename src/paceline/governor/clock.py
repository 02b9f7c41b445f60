"""Real time: what time it is, and how to be woken later."""

import sys
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread

from paceline.governor.signal import Signal
from paceline.quota import MILLISECOND, SECOND

GUARD = 300 * MILLISECOND  # the longest that a call is taken to need to reach the provider
NEVER = 2**63 - 1
_NAP = 5 * SECOND  # a timed wait stops counting while a laptop sleeps, so look at the clock this often

if sys.platform == "win32":
    _steady = time.monotonic_ns
else:  # unlike `time.monotonic`, these two keep counting while the machine sleeps
    _steady = partial(time.clock_gettime_ns, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Alarm:
    """Calls `ring` on a thread of its own, which lives only while the alarm is in use."""

    def __init__(self, ring: Callable[[], None], steady: Callable[[], int]) -> None:
        self._ring, self._steady = ring, steady
        self._due = NEVER
        self._requests: SimpleQueue[int] = SimpleQueue()
        self._running = Lock()

    def ring_by(self, due: int) -> None:
        """Ring at `due` on the steady clock, or sooner. Whoever is rung asks again for the time that it still needs."""
        if due < self._due:
            self._requests.put(due)
            self._start()

    def _start(self) -> None:
        if self._running.acquire(blocking=False):
            try:
                Thread(target=self._run, name="paceline-alarm", daemon=True).start()
            except RuntimeError:  # the interpreter is shutting down
                self._running.release()

    def _run(self) -> None:
        try:
            while True:
                delay = self._due - self._steady()
                try:
                    self._due = min(self._due, self._requests.get(timeout=min(max(delay, 0), _NAP) / SECOND))
                except Empty:
                    if self._due == NEVER:
                        return
                    if self._due <= self._steady():
                        self._due = NEVER
                        self._ring()
        finally:
            self._running.release()
            if not self._requests.empty():
                self._start()


class Clock:
    """`now` is nanoseconds since the epoch, and may jump. `steady` never jumps, and starts anywhere."""

    guard = GUARD

    def __init__(self) -> None:
        self.now: Callable[[], int] = time.time_ns
        self.steady: Callable[[], int] = _steady

    def alarm(self, ring: Callable[[], None]) -> Alarm:
        return Alarm(ring, self.steady)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def block(self, signal: Signal) -> None:
        signal.block()

    async def pause(self, seconds: float, blocking: bool) -> None:
        if blocking:
            return self.sleep(seconds)
        import asyncio  # slow to import, and programs without a loop never need it

        return await asyncio.sleep(seconds)


REAL_TIME = Clock()
