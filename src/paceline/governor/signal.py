"""A one-time event that any thread may set, and any thread or event loop may wait for."""

from collections.abc import Callable
from contextlib import suppress
from threading import Lock
lazy import asyncio  # slow to import, and programs without a loop never need it


class Signal:
    """It takes no lock to set, so a finalizer may do it."""

    __slots__ = ("_wakers", "is_set")

    def __init__(self) -> None:
        self.is_set = False
        self._wakers: list[Callable[[], object]] = []

    def set(self) -> None:
        self.is_set = True
        while self._wakers:
            with suppress(IndexError, RuntimeError):  # another setter was quicker; the waiter's loop has closed
                self._wakers.pop(0)()

    def block(self, timeout: float | None = None) -> None:
        latch = Lock()
        latch.acquire()
        self._wakers.append(latch.release)
        if not self.is_set:
            latch.acquire(timeout=-1 if timeout is None else max(0, timeout))

    async def wait(self, blocking: bool, timeout: float | None = None) -> bool:
        """Whether it was set in time. With `blocking`, this holds the thread and never suspends."""
        if blocking:
            self.block(timeout)
            return self.is_set
        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake() -> None:
            if not woken.done():
                woken.set_result(None)

        self._wakers.append(lambda: loop.call_soon_threadsafe(wake))
        timer = None if timeout is None else loop.call_later(timeout, wake)
        try:
            if not self.is_set:
                await woken
        finally:
            if timer:
                timer.cancel()
        return self.is_set
