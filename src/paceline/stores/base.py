"""What a store owes its caller. A store keeps records under keys, and knows nothing of what they mean."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from msgspec import Struct

from paceline.errors import StoreError


class StoreBusyError(StoreError):
    """The store did not answer in the time allowed. The same change may succeed later."""


class StoreDoubtError(StoreError):
    """The store never said whether it took the change, so the same change must not be made again."""


class Store[Record: Struct](ABC):
    """Safe across threads, and in a child after `fork`. Trouble is a StoreError that says how to go on."""

    shared = True  # other processes may change the records
    remote = False  # every update crosses a network, so it must stay off event loops
    skew = 0  # nanoseconds to add to this machine's clock to get the time that all of the store's users agree on

    @abstractmethod
    def update[Result](
        self, keys: tuple[str, ...], change: Callable[[list[Record]], Result], patience: float
    ) -> Result:
        """Let `change` alter the records under `keys` in place, atomically, and return what it returns.

        A missing record starts as the record type's default. `change` may run more than once, each time on the latest
        records, and only its last run counts. It must not raise. After `patience` seconds of waiting for other users
        of the store, StoreBusyError is raised, with nothing changed.
        """

    @abstractmethod
    def read(self, prefix: str = "") -> dict[str, Record]:
        """A copy of every record whose key starts with `prefix`."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Forget a record, even one that can no longer be read."""
