"""Carries stores across `fork`, which copies locks and connections but not the threads that were using them."""

import os
import threading
from weakref import WeakSet

_stores: WeakSet[ForkSafe] = WeakSet()
_paused: list[ForkSafe] = []
registry_lock = threading.RLock()  # held while a store is opened, and across a fork


class ForkSafe:
    """Owns a lock that is held across a fork, so that the child starts between two updates."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        with registry_lock:
            _stores.add(self)

    def _before_fork(self) -> None:
        self._lock.acquire()

    def _after_fork(self, in_child: bool) -> None:
        self._lock.release()


def _pause() -> None:
    registry_lock.acquire()
    for store in list(_stores):
        store._before_fork()
        _paused.append(store)


def _resume(in_child: bool) -> None:
    while _paused:
        _paused.pop()._after_fork(in_child)
    registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=lambda: _resume(False), after_in_child=lambda: _resume(True))
