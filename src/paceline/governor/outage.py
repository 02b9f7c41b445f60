"""A store that is in trouble: how long calls bear with it, and when it is tried again."""

from copy import copy

from paceline.errors import StoreError
from paceline.governor.admission import RENEWAL
from paceline.quota import MILLISECOND, SECOND
from paceline.stores import StoreBusyError

LONGEST = 10 * SECOND  # that calls wait for a store that does not answer
GRACE = SECOND  # the least that a store is given, however short a call's `max_wait`


class Outage:
    """Times are on the steady clock."""

    def __init__(self, error: Exception, steady: int) -> None:
        self.error, self.since = error, steady

    def lasts(self, steady: int) -> bool:
        return steady - self.since > GRACE

    def fails_all(self, steady: int) -> bool:
        """Once it has, the calls that come next get a full wait of their own."""
        if isinstance(self.error, StoreBusyError) and steady - self.since <= LONGEST:
            return False
        self.since = steady
        return True

    def next_try(self, steady: int) -> int:
        if isinstance(self.error, StoreBusyError):
            return steady + min(MILLISECOND + (steady - self.since) // 4, SECOND // 4)
        return steady + RENEWAL


def no_answer(store: object, outage: Outage | None) -> Exception:
    """For a call whose time ran out while a transaction hung."""
    if outage:
        return copy(outage.error)
    return StoreError(
        f"The ledger in {store} did not answer within the longest wait allowed, and nothing is sent without it. "
        "Check the server, and the network to it."
    )
