"""The gates of this process, and what becomes of them when it forks or exits."""

import atexit
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

from paceline.governor.book import Book
lazy from paceline.governor.gate import Gate

GATES: WeakValueDictionary[str, Gate] = WeakValueDictionary()  # by the name on their leases


def wake(owners: Iterable[str]) -> None:
    for owner in owners:
        if (gate := GATES.get(owner)) and gate.line:
            gate.nudge()


def square_up_all() -> None:
    for gate in _gates():
        gate.square_up()


def _gates() -> list[Gate]:
    """Another thread may be adding one, which would break a loop over `values`."""
    return [gate for reference in GATES.valuerefs() if (gate := reference())]


def _after_fork() -> None:
    """The child has none of its parent's threads, and its parent's calls are not its own."""
    with suppress(AttributeError, RuntimeError):  # a `multiprocessing` worker is about to clear the `atexit` handlers
        threading._register_atexit(atexit.register, _close_all)  # type: ignore[attr-defined]
    gates = _gates()
    GATES.clear()
    for gate in gates:
        gate.start_afresh(gate.clerk.terms)
        if not gate.store.shared:  # the books are copies, in which the parent's leases would last for ever
            gate.store.update(gate.clerk.terms.keys, _drop_leases, 1)


def _drop_leases(books: list[Book]) -> None:
    for book in books:
        book.leases.clear()


@atexit.register
def _close_all() -> None:
    for gate in _gates():
        if gate.store.shared:
            gate.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
