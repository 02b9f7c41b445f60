"""Records in this process alone: a dictionary behind a lock."""

from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy

from msgspec import Struct

from paceline.stores.base import Store, StoreBusyError
from paceline.stores.forks import ForkSafe


class MemoryStore[Record: Struct](ForkSafe, Store[Record]):
    """Keeps no second copy of a record, so a change that is interrupted stays as far as it got."""

    shared = False

    def __init__(self, record_type: type[Record]) -> None:
        super().__init__()
        self._blank = record_type()
        self._records: defaultdict[str, Record] = defaultdict(record_type)

    def __str__(self) -> str:
        return "memory"

    def update[Result](
        self, keys: tuple[str, ...], change: Callable[[list[Record]], Result], patience: float
    ) -> Result:
        lock, records = self._lock, self._records
        if not lock.acquire(True, patience if patience > 0 else 0):
            raise StoreBusyError("Another thread of this process is holding the ledger in memory.")
        try:
            return change([records[keys[0]]] if len(keys) == 1 else [records[key] for key in keys])
        finally:
            lock.release()

    def read(self, prefix: str = "") -> dict[str, Record]:
        with self._lock:
            return {
                key: deepcopy(record)
                for key, record in self._records.items()
                if key.startswith(prefix) and record != self._blank
            }

    def delete(self, key: str) -> None:
        with self._lock:
            self._records.pop(key, None)
