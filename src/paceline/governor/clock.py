"""Real time: what time it is, and how to be woken later."""

import heapq
import itertools
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from threading import Lock, Thread
lazy import asyncio  # slow to import, and programs without a loop never need it

from paceline.governor.signal import Signal
from paceline.quota import HOUR, MILLISECOND, SECOND

GUARD = 300 * MILLISECOND  # the longest that a call is taken to need to reach the provider
NEVER = 2**63 - 1
_NAP = 5 * SECOND  # a timed wait stops counting while a laptop sleeps, so look at the clock this often

if sys.platform == "win32":
    _steady = time.monotonic_ns
else:  # unlike `time.monotonic`, these two keep counting while the machine sleeps
    _steady = partial(time.clock_gettime_ns, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Schedule:
    """Alarms, in the order in which they are due on the steady clock."""

    def __init__(self) -> None:
        self._entries: list[tuple[int, int, Alarm]] = []
        self._order = itertools.count()

    def add(self, alarm: Alarm, due: int) -> None:
        if due < alarm.due:
            alarm.due = due
            heapq.heappush(self._entries, (due, next(self._order), alarm))

    def next_due(self) -> int:
        while self._entries and self._entries[0][0] != self._entries[0][2].due:  # it was moved up
            heapq.heappop(self._entries)
        return self._entries[0][0] if self._entries else NEVER

    def ring_next(self) -> None:
        alarm = heapq.heappop(self._entries)[2]
        alarm.due = NEVER
        alarm.ring()


class Alarm:
    def __init__(self, ring: Callable[[], None], add: Callable[[Alarm, int], None]) -> None:
        self.ring, self.due, self._add = ring, NEVER, add

    def ring_by(self, due: int) -> None:
        """Ring at `due` on the steady clock, or sooner. Whoever is rung asks again for the time that it still needs."""
        if due < self.due:
            self._add(self, due)


class _Ringer:
    """Rings alarms on a thread of its own, which lives only while some are set. A finalizer may set one."""

    def __init__(self, steady: Callable[[], int]) -> None:
        self._steady, self._schedule, self._running = steady, Schedule(), Lock()
        self._requests: SimpleQueue[tuple[Alarm, int]] = SimpleQueue()

    def add(self, alarm: Alarm, due: int) -> None:
        self._requests.put((alarm, due))
        self._start()

    def _start(self) -> None:
        if self._running.acquire(blocking=False):
            try:
                Thread(target=self._run, name="paceline-alarm", daemon=True).start()
            except RuntimeError:  # the interpreter is shutting down
                self._running.release()

    def _run(self) -> None:
        schedule = self._schedule
        try:
            while True:
                due = schedule.next_due()
                delay = due - self._steady()
                try:  # requests come first, so that many for one alarm ring it once
                    schedule.add(*self._requests.get(timeout=min(max(delay, 0), _NAP) / SECOND))
                except Empty:
                    if due == NEVER:
                        return
                    if delay <= 0:
                        schedule.ring_next()
        finally:
            self._running.release()
            if not self._requests.empty() or schedule.next_due() != NEVER:
                self._start()


class Clock:
    """`now` is nanoseconds since the epoch, and may jump. `steady` never jumps, and starts anywhere."""

    guard = GUARD

    def __init__(self) -> None:
        self.now: Callable[[], int] = time.time_ns
        self.steady: Callable[[], int] = _steady
        self._ringers: dict[tuple[int, str], _Ringer] = {}

    def alarm(self, ring: Callable[[], None], lane: str) -> Alarm:
        """Alarms of one `lane` share a thread, so one that is slow to ring holds up no other lane."""
        key = os.getpid(), lane  # a child of `fork` has none of its parent's threads
        return Alarm(ring, self._ringers.setdefault(key, _Ringer(self.steady)).add)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def wait(self, signal: Signal, until: int, blocking: bool) -> None:
        """For a signal, but not past `until` on the steady clock. With `blocking`, this never suspends."""
        await signal.wait(blocking, None if until == NEVER else min(until - self.steady(), HOUR) / SECOND)

    async def pause(self, seconds: float, blocking: bool) -> None:
        if blocking:
            return self.sleep(seconds)
        return await asyncio.sleep(seconds)


REAL_TIME = Clock()
