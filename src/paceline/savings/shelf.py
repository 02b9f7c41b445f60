"""Answers on disk, in one SQLite file that every process of the user shares.

Reads are inline, since they wait for no writer. Writes wait in memory for a background thread. A row holds a digest of
the request and the compressed answer, whose checksum turns damage into a miss.
"""

import sqlite3
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import Struct, msgpack

from paceline.errors import StoreError
from paceline.providers.model import Usage
from paceline.savings.background import Writer
from paceline.stores import state_folder
from paceline.stores.folders import is_on_network, private_file
from paceline.stores.forks import ForkSafe
from paceline.stores.sqlite import connect

FILE_NAME = "cache.sqlite"
FORMAT = 1
MEGABYTE = 1_000_000
LARGEST_ANSWER = 32 * MEGABYTE
READ_PATIENCE, WRITE_PATIENCE = 0.05, 5.0  # seconds, while another process has the file locked
ROWS_PER_WRITE = 64  # so that a read never waits long for this process's own writer
SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS answers (key BLOB UNIQUE, written REAL, expires REAL, data BLOB);
    CREATE INDEX IF NOT EXISTS by_expiry ON answers (expires);
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
SIZE = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
DROP_EXPIRED = "DELETE FROM answers WHERE rowid IN (SELECT rowid FROM answers WHERE expires < ? LIMIT 256)"
DROP_OLDEST = "DELETE FROM answers WHERE rowid = (SELECT min(rowid) FROM answers)"


class Answer(Struct, frozen=True):
    key: bytes
    content_type: str
    body: bytes
    usage: Usage  # what it cost
    written: float  # seconds since the epoch


class Contents(Struct, frozen=True):
    path: str
    answers: int = 0
    bytes: int = 0
    oldest: float | None = None  # seconds since the epoch


class Shelf(ForkSafe):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._inode = 0
        self._unwritten: dict[bytes, tuple[Answer, float, float]] = {}
        self._writer = Writer(self._write, "Answers")

    def get(self, key: bytes, age: float) -> Answer | None:
        """The answer, if it is at most `age` seconds old. Any trouble is a miss."""
        now = time.time()
        if unwritten := self._unwritten.get(key):
            answer = unwritten[0]
        else:
            query = "SELECT data FROM answers WHERE key = ? AND expires > ?"
            try:
                if not (row := self._use(lambda db: db.execute(query, (key, now)).fetchone(), READ_PATIENCE)):
                    return None
                answer = msgpack.decode(zlib.decompress(row[0]), type=Answer)
            except StoreError, zlib.error, TypeError, ValueError:
                return None
        return answer if answer.key == key and abs(now - answer.written) < age else None

    def put(self, answer: Answer, age: float, megabytes: float) -> None:
        """Keep an answer for `age` seconds, dropping the oldest ones to stay within `megabytes`."""
        if len(answer.body) <= min(LARGEST_ANSWER, megabytes * MEGABYTE):
            self._unwritten[answer.key] = (answer, age, megabytes * MEGABYTE)
            self._writer.nudge()

    def flush(self) -> None:
        self._writer.flush()

    def contents(self) -> Contents:
        self.flush()
        if not self.path.exists():
            return Contents(str(self.path))
        query = f"SELECT count(*), ({SIZE}), min(written) FROM answers WHERE expires > ?"
        row = self._use(lambda db: db.execute(query, (time.time(),)).fetchone(), WRITE_PATIENCE)
        return Contents(str(self.path), *row)

    def clear(self) -> None:
        """Forget every answer, for running programs too."""
        self.flush()
        if self.path.exists():
            wipe = "DELETE FROM answers; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"
            self._use(lambda db: db.executescript(wipe), WRITE_PATIENCE)

    def _write(self) -> None:
        waiting = list(self._unwritten.copy().values())
        try:
            for start in range(0, len(waiting), ROWS_PER_WRITE):
                self._write_some(waiting[start : start + ROWS_PER_WRITE])
        finally:
            for entry in waiting:
                if self._unwritten.get(entry[0].key) is entry:
                    del self._unwritten[entry[0].key]

    def _write_some(self, entries: list[tuple[Answer, float, float]]) -> None:
        rows = [
            (answer.key, answer.written, answer.written + age, zlib.compress(msgpack.encode(answer), 1))
            for answer, age, _ in entries
        ]
        room = min(size for _, _, size in entries)

        def insert(db: sqlite3.Connection) -> None:
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.execute(DROP_EXPIRED, (time.time(),))
                db.executemany("REPLACE INTO answers VALUES (?, ?, ?, ?)", rows)
                while db.execute(SIZE).fetchone()[0] > room and db.execute(DROP_OLDEST).rowcount:
                    pass

        self._use(insert, WRITE_PATIENCE)

    def _use[Result](self, work: Callable[[sqlite3.Connection], Result], patience: float) -> Result:
        deadline = time.monotonic() + patience
        while True:
            with self._lock:
                try:
                    return work(self._connect())
                except (sqlite3.Error, OSError) as error:
                    code = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
                    damaged = code.startswith(("CORRUPT", "NOTADB", "ERROR"))
                    if damaged:
                        self._discard()
                    if not (damaged or code.startswith(("BUSY", "PROTOCOL"))) or time.monotonic() > deadline:
                        raise StoreError(f"The cache in {self.path} cannot be used ({error}).") from error
            time.sleep(0.002)

    def _connect(self) -> sqlite3.Connection:
        with suppress(FileNotFoundError):
            if self._connection and self.path.stat().st_ino == self._inode:
                return self._connection
        self._disconnect()
        self._inode = private_file(self.path).st_ino
        db = connect(self.path)
        try:
            db.execute("PRAGMA synchronous = OFF")
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT:
                raise StoreError(
                    f"The cache in {self.path} was written by a newer Paceline (format {version}, and this one reads "
                    f"{FORMAT}). Upgrade, or delete the file."
                )
            if not version:
                db.execute(f"PRAGMA journal_mode = {'DELETE' if is_on_network(self.path) else 'WAL'}").fetchall()
                db.executescript(SCHEMA)
        except BaseException:
            db.close()
            raise
        self._connection = db
        return db

    def _discard(self) -> None:
        """A damaged cache holds nothing that cannot be asked for again."""
        self._disconnect()
        for suffix in ("-wal", "-shm", ""):
            with suppress(OSError):
                Path(f"{self.path}{suffix}").unlink()

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _before_fork(self) -> None:
        super()._before_fork()
        self._disconnect()


def open_shelf() -> Shelf:
    """This process's one shelf in the state folder."""
    return _shelf_at(state_folder() / FILE_NAME)


_shelf_at = cache(Shelf)
