"""What a process remembers of the records in a shared store.

The copies spare it from decoding a record that nobody else has changed. They also outlive the store's own data: a
record's revision only ever rises, even when it is deleted, so a lower one shows that the store lost something, and the
copy is put back.
"""

import logging
from collections import OrderedDict
from typing import NamedTuple

from msgspec import DecodeError, Struct, msgpack

from paceline.errors import StoreError
from paceline.quota import DAY, MINUTE, SECOND

FORMAT = 1  # of everything that a store writes
MOST_COPIES = 4096
USUAL_LIFE = 40 * DAY  # of a record with no `keep_for`: longer than any month
LONGEST_LIFE = 400 * DAY
RECENT = 5 * MINUTE  # an older copy may fill a gap, but not replace what others have written since

log = logging.getLogger("paceline")


class Entry(NamedTuple):
    """A record as it is stored. `revision` and `written` together are a version that never repeats."""

    revision: int
    written: int
    expires: int
    data: bytes  # empty for a record that is missing or was deleted

    def outranks(self, found: Entry, now: int) -> bool:
        """Whether a store that has `found` in place of this entry has lost something that still matters."""
        if found.revision >= self.revision or now >= self.expires:
            return False
        return now - self.written < (USUAL_LIFE if found == MISSING else RECENT)


MISSING = Entry(0, 0, 0, b"")


def tombstone(now: int) -> Entry:
    """Marks a deliberate delete. Its revision is the time in microseconds, which no count of writes can reach."""
    return Entry(now // 1000, now, now + USUAL_LIFE, b"")


def newer_format(store: object, found: object) -> StoreError:
    return StoreError(
        f"The ledger in {store} has format {found}, from a newer Paceline; this one reads format {FORMAT}. "
        "Upgrade Paceline, or name another store."
    )


class Copy[Record: Struct]:
    """`record` is `best` decoded, and `best` is `stored` unless the store has lost it."""

    __slots__ = ("best", "record", "stored")

    def __init__(self, entry: Entry, record: Record) -> None:
        self.stored = self.best = entry
        self.record = record


class Copies[Record: Struct]:
    """An update is `take`, `learn` for each copy that is out of date, a change, `writes`, and `commit`.

    The store's lock guards all of it. Records that were taken but not committed are decoded afresh by the next `take`.
    """

    def __init__(self, record_type: type[Record], store: str) -> None:
        self._record_type, self._store = record_type, store
        self._encode, self._decode = msgpack.Encoder().encode, msgpack.Decoder(record_type).decode
        self._blank = self._encode(record_type())
        self._keep_for = getattr(record_type, "keep_for", lambda record, now: USUAL_LIFE)
        self._copies: OrderedDict[str, Copy[Record]] = OrderedDict()
        self._taken: dict[str, Copy[Record]] = {}
        self._warned = 0

    def decode(self, key: str, data: bytes) -> Record:
        try:
            return self._decode(data) if data else self._record_type()
        except (DecodeError, TypeError, ValueError) as error:
            raise self.unreadable(key, error) from None

    def unreadable(self, key: str, why: object) -> StoreError:
        return StoreError(
            f"The record {key!r} in {self._store} cannot be read ({why}). "
            f"To start it afresh, run: paceline status --forget {key!r}"
        )

    def take(self, keys: tuple[str, ...]) -> dict[str, Copy[Record]]:
        for key, spoilt in self._taken.items():
            spoilt.record = self.decode(key, spoilt.best.data)
        copies, taken = self._copies, {}
        for key in keys:
            if (copy := copies.get(key)) is None:
                copy = copies[key] = Copy(MISSING, self._record_type())
                if len(copies) > MOST_COPIES:
                    copies.popitem(last=False)
            else:
                copies.move_to_end(key)
            taken[key] = copy
        self._taken = taken
        return taken

    def learn(self, key: str, found: Entry, now: int) -> None:
        """Take in what the store really has under a key that was taken."""
        copy = self._taken[key]
        if not copy.best.outranks(found, now):
            copy.record = self.decode(key, found.data)
            copy.best = found
        elif abs(now - self._warned) > MINUTE:
            self._warned = now
            log.warning(
                "The ledger in %s lost records, so this process is putting back what it remembers. "
                "To forget a pool on purpose, run: paceline status --forget POOL",
                self._store,
            )
        copy.stored = found

    def writes(self, now: int) -> dict[str, Entry]:
        """An entry for each taken record that differs from what the store has."""
        writes = {}
        for key, copy in self._taken.items():
            try:
                data = self._encode(copy.record)
            except (OverflowError, TypeError, ValueError) as error:
                raise StoreError(f"The record {key!r} cannot be stored ({error}), so it was left as it was.") from None
            if data != (copy.stored.data or self._blank):
                life = min(max(self._keep_for(copy.record, now), SECOND), LONGEST_LIFE)
                # An expiry never moves closer, or a process with an older copy would take it for a loss.
                writes[key] = Entry(copy.best.revision + 1, now, max(now + life, copy.best.expires), data)
        return writes

    def commit(self, writes: dict[str, Entry]) -> None:
        for key, entry in writes.items():
            copy = self._taken[key]
            copy.stored = copy.best = entry
        self._taken = {}
