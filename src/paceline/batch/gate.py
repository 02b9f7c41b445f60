"""The ceiling on calls in flight. It stands at the wire, so a row that waits for quota takes no place from another."""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from paceline.governor.exchange import Outgoing, Reply, Wire

FIRST, LEAST, MOST = 256, 4, 4096  # of a ceiling that the user leaves unset
_QUICK = 0.25  # seconds; answers as quick as this are not held back by the ceiling
_STEEPEST = 7  # places added for each call that lands
_SPARE_FILES = 48


class ClosedError(Exception):
    """The run or its lane is stopping, and this call was not sent."""


def sockets_allowed(wanted: int) -> int:
    """Raises the limit on open files as far as is needed and permitted."""
    if sys.platform == "win32":
        return wanted
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = wanted + _SPARE_FILES
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return wanted
    allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    except OSError, ValueError:
        allowed = soft
    return max(1, allowed - _SPARE_FILES)


class Gate:
    """Unless it is set, the ceiling rises while it holds calls back, and falls when answers near the timeout."""

    def __init__(self, wire: Wire, ceiling: int | None, timeout: float, changed: Callable[[], None]) -> None:
        self.wire, self.changed = wire, changed
        self._most = sockets_allowed(ceiling or MOST)
        self._fixed, self._timeout = ceiling is not None, timeout
        self.ceiling = min(ceiling or FIRST, self._most)
        self.in_flight = 0
        self.closed = False
        self.answered: set[asyncio.Task[Any]] = set()  # tasks that hold a paid answer, which a stop must not cancel
        self._turns: deque[asyncio.Future[None]] = deque()
        self._last_full = 0.0

    async def send(self, request: Outgoing, sent: Callable[[], None], entrance: Entrance) -> Reply:
        while self.in_flight >= self.ceiling and not self.closed:
            self._turns.append(turn := asyncio.get_running_loop().create_future())
            await turn
        if self.closed or entrance.closed:
            self._let_in()
            raise ClosedError
        self.in_flight += 1
        began = time.monotonic()
        if self.in_flight >= self.ceiling:
            self._last_full = began
        self.changed()
        try:
            reply = await self.wire.send(request, sent)
            body = await reply.read()
        finally:
            self._land(began)
        if reply.status < 300 and (task := asyncio.current_task()):
            self.answered.add(task)
            task.add_done_callback(self.answered.discard)
        return Reply(reply.status, reply.headers, body)

    def _land(self, began: float) -> None:
        self.in_flight -= 1
        if not self._fixed:
            took = time.monotonic() - began
            if took > self._timeout / 2:
                self.ceiling = min(self._most, max(LEAST, self.ceiling - 1))
            elif took > _QUICK and self._last_full >= began:
                # A server that queues calls slows in step with the ceiling, so rise only as far as the timeout allows.
                self.ceiling = min(self._most, self.ceiling + min(_STEEPEST, int(self._timeout / 10 / took)))
        self._let_in()
        self.changed()

    def _let_in(self) -> None:
        room = self.ceiling - self.in_flight
        while self._turns and room > 0:
            if not (turn := self._turns.popleft()).done():
                turn.set_result(None)
                room -= 1


class Entrance(Wire):
    """One lane's way through the gate. It counts that lane's calls, which tells how many of its rows still wait."""

    def __init__(self, gate: Gate) -> None:
        self._gate, self.reports_sending = gate, gate.wire.reports_sending
        self.inside = 0
        self.closed = False

    async def send(self, request: Outgoing, sent: Callable[[], None]) -> Reply:
        self.inside += 1
        try:
            return await self._gate.send(request, sent, self)
        finally:
            self.inside -= 1

    def never_left(self, error: BaseException) -> bool:
        return isinstance(error, ClosedError) or self._gate.wire.never_left(error)
