"""Records in a SQLite file, shared by the processes of one machine. An update is one write transaction.

Nothing waits for the disk: a commit survives the death of its process, but not always a power cut.
"""

import errno
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import random

from msgspec import Struct

from paceline.errors import StoreError
from paceline.quota import HOUR
from paceline.stores.base import Store, StoreBusyError
from paceline.stores.copies import FORMAT, MISSING, Copies, Entry, newer_format, tombstone
from paceline.stores.folders import is_on_network, private_file
from paceline.stores.forks import ForkSafe

APPLICATION_ID = int.from_bytes(b"PACE")
SCHEMA = (
    # `sweep_hour` is `expires` made coarse, so that its index is seldom written.
    "CREATE TABLE records (key TEXT PRIMARY KEY, sweep_hour INT, revision INT, written INT, expires INT, data BLOB)",
    "CREATE INDEX by_sweep_hour ON records (sweep_hour)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
SELECT = "SELECT revision, written, expires, data FROM records WHERE key = ?"
UPDATE = "UPDATE records SET revision = ?, written = ?, expires = ?, data = ? WHERE key = ?"
REPLACE = "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)"
SWEEP = "DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE sweep_hour < ? LIMIT 32)"

OS_ERRORS: dict[int | None, str] = {errno.EACCES: "PERM", errno.EPERM: "PERM", errno.EROFS: "READONLY"}
OS_ERRORS |= {errno.ENOSPC: "FULL", errno.EDQUOT: "FULL"}

CHECK_EVERY = 0.02  # seconds between looks at whether the file is still there
LONGEST_NAP = 0.002
COMMAND_PATIENCE = 5.0


class UnwritableError(StoreError):
    """No ledger can be kept in this place, as opposed to one that is there but in trouble."""


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        """It stays open for as long as the process runs, which is no leak to warn of."""
        self.close()


def connect(path: Path) -> sqlite3.Connection:
    """Its owner does the waiting, the transactions and the locking between threads."""
    return sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection)


class SqliteStore[Record: Struct](ForkSafe, Store[Record]):
    def __init__(self, path: Path, record_type: type[Record]) -> None:
        super().__init__()
        self.path = path
        self.remote = is_on_network(path)
        self._copies = Copies(record_type, str(path))
        self._cursor: sqlite3.Cursor | None = None
        self._file: os.stat_result | None = None
        self._check_due = 0.0
        with suppress(StoreBusyError):  # a lock is for the first update to wait out
            self._patiently(lambda cursor: None, patience=0.05)
        self._disconnect()  # some servers fork their workers without telling Python

    def __str__(self) -> str:
        return str(self.path)

    def update[Result](
        self, keys: tuple[str, ...], change: Callable[[list[Record]], Result], patience: float
    ) -> Result:
        def transaction(cursor: sqlite3.Cursor) -> Result:
            copies, execute = self._copies, cursor.execute
            execute("BEGIN IMMEDIATE")
            now = time.time_ns()
            taken = copies.take(keys)
            for key, copy in taken.items():
                if (found := execute(SELECT, (key,)).fetchone() or MISSING) != copy.stored:
                    if tuple(map(type, found)) != (int, int, int, bytes):
                        raise copies.unreadable(key, "its row is damaged")
                    copies.learn(key, Entry(*found), now)
            result = change([taken[key].record for key in keys])
            writes = copies.writes(now)
            for key, entry in writes.items():
                if entry.expires // HOUR == taken[key].stored.expires // HOUR:
                    execute(UPDATE, (*entry, key))
                else:
                    execute(REPLACE, (key, entry.expires // HOUR, *entry))
                    execute(SWEEP, (now // HOUR,))
            execute("COMMIT")
            copies.commit(writes)
            return result

        return self._patiently(transaction, patience)

    def read(self, prefix: str = "") -> dict[str, Record]:
        query = "SELECT key, data FROM records WHERE key >= ?1 AND key < ?1 || x'ff' AND length(data)"
        rows = self._patiently(lambda cursor: cursor.execute(query, (prefix,)).fetchall(), COMMAND_PATIENCE)
        return {key: self._copies.decode(key, data) for key, data in rows}

    def delete(self, key: str) -> None:
        entry = tombstone(time.time_ns())
        self._patiently(lambda cursor: cursor.execute(REPLACE, (key, entry.expires // HOUR, *entry)), COMMAND_PATIENCE)

    def _patiently[Result](self, work: Callable[[sqlite3.Cursor], Result], patience: float) -> Result:
        """Try until no other thread or process is in the way. SQLite's own busy wait sleeps for far too long."""
        now = time.monotonic()
        deadline, nap = now + patience, LONGEST_NAP / 16
        while self._lock.acquire(True, max(deadline - now, 0)):
            try:
                return work(self._connection(now))
            except BaseException as error:
                self._recover(error)
            finally:
                self._lock.release()
            if (left := deadline - time.monotonic()) <= 0:
                break
            time.sleep(min(left, nap * random()))
            now, nap = time.monotonic(), min(2 * nap, LONGEST_NAP)
        raise StoreBusyError(
            f"The ledger in {self} is locked. Look for a suspended process, or a SQLite tool, that has it open, "
            "and resume or end it."
        )

    def _recover(self, error: BaseException) -> None:
        """Undo the attempt that met `error`, and raise unless it is worth another."""
        if self._cursor:
            with suppress(sqlite3.Error):
                self._cursor.connection.rollback()
        if not isinstance(error, sqlite3.Error | OSError):
            raise error
        if not getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_PROTOCOL")):
            self._disconnect()
            raise self._explain(error) from error

    def _explain(self, error: sqlite3.Error | OSError) -> StoreError:
        code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        elsewhere = "name another place with store=, --store or $PACELINE_STORE"
        if isinstance(error, OSError):
            code = OS_ERRORS.get(error.errno, "CANTOPEN")
        if code.startswith(("READONLY", "PERM", "IOERR_LOCK", "IOERR_RDLOCK", "IOERR_SHMMAP")):
            return UnwritableError(f"No ledger can be kept in {self} ({error}). Make it writable, or {elsewhere}.")
        if code.startswith("CANTOPEN"):
            return StoreError(f"The ledger in {self} cannot be opened ({error}). Check the path, or {elsewhere}.")
        if code.startswith(("FULL", "IOERR")):  # as "busy", what calls reported is kept until there is room
            return StoreBusyError(
                f"The ledger in {self} cannot be written ({error}). The disk may be full: free space, or {elsewhere}."
            )
        return StoreError(
            f"The ledger in {self} is damaged, or is not a ledger ({error}). "
            f"Move the file away to start afresh, which forgets what was spent, or {elsewhere}."
        )

    def _connection(self, now: float) -> sqlite3.Cursor:
        if now >= self._check_due:
            self._check_due = now + CHECK_EVERY
            if self._cursor and not self._is_in_place():
                self._disconnect()
        if not self._cursor:
            self._cursor = self._connect()
        return self._cursor

    def _is_in_place(self) -> bool:
        """A file that was deleted or replaced would go on working for us, but new processes would not see it."""
        try:
            return self._file is not None and os.path.samestat(self._file, self.path.stat())
        except OSError:
            return False

    def _connect(self) -> sqlite3.Cursor:
        self._file = private_file(self.path)
        if not (self.path.is_file() and os.access(self.path, os.R_OK | os.W_OK)):
            raise PermissionError(errno.EACCES, "not a file that this user may change")
        cursor = connect(self.path).cursor()
        try:
            cursor.execute("PRAGMA synchronous = OFF")
            self._check_format(cursor)
            # A write-ahead log needs shared memory, which machines that mount the same folder do not have.
            cursor.execute(f"PRAGMA journal_mode = {'TRUNCATE' if self.remote else 'WAL'}").fetchall()
            cursor.execute("BEGIN IMMEDIATE").execute(SWEEP, (time.time_ns() // HOUR,)).execute("COMMIT")
        except BaseException:
            cursor.connection.close()
            raise
        return cursor

    def _check_format(self, cursor: sqlite3.Cursor) -> None:
        """Set up an empty file, and refuse any other that this version did not write."""
        cursor.execute("BEGIN IMMEDIATE")
        application, version, tables = cursor.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not (application or version or tables):
            # If only the main file was deleted, processes that have yet to notice still hold its log's index.
            Path(f"{self.path}-shm").unlink(missing_ok=True)
            for statement in SCHEMA:
                cursor.execute(statement)
        elif application != APPLICATION_ID:
            raise StoreError(f"{self} is another program's database. Name a file for Paceline alone.")
        elif version > FORMAT:
            raise newer_format(self, version)
        cursor.execute("COMMIT")

    def _disconnect(self) -> None:
        cursor, self._cursor = self._cursor, None
        if cursor:
            connection = cursor.connection
            cursor.close()
            connection.close()

    def _before_fork(self) -> None:
        """A child that inherited a connection, even unused, would believe that it held the parent's file locks."""
        super()._before_fork()
        self._disconnect()
