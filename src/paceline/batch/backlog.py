"""What is left to send: the input's rows, less those that the output already answers.

Both files are indexed in a nameless temporary database, which SQLite keeps in memory until it grows large. So memory
is bounded, each model's rows can be read apart from the others', and the input may be a pipe or change during the run.
"""

import sqlite3
from collections.abc import Generator, Iterator

from msgspec import Struct

from paceline.batch.output import Output
from paceline.batch.results import as_line, read_result
from paceline.errors import InputError
from paceline.jobs import Row

_SCHEMA = """
    PRAGMA cache_size = -32000;
    PRAGMA journal_mode = OFF;
    CREATE TABLE saved (offset INTEGER PRIMARY KEY, length, custom_id, digest, state, matched DEFAULT 0, new_id);
    CREATE TABLE rows (line INTEGER PRIMARY KEY, custom_id);
    CREATE TABLE unsent (line INTEGER PRIMARY KEY, lane, custom_id, method, url, digest, tried DEFAULT 0, body);
"""
ANSWERED, FAILED, RETRY, DAMAGED = range(4)
_SCATTER = 2654435761  # 2**32 over the golden ratio


class Unsent(Struct, gc=False):
    row: Row
    digest: str
    tried: bool  # an earlier run failed on it


class Backlog:
    """Call `note` for each row, `add` for those that it does not know, and then `reconcile`."""

    def __init__(self, output: Output, retry_failed: bool = False) -> None:
        self._output = output
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self.spent = 0.0
        self._resuming = self._index(RETRY if retry_failed else FAILED) > 0

    def _index(self, failed: int) -> int:
        def entries() -> Iterator[tuple[int, int, str | None, str | None, int]]:
            for offset, length, result in self._output.scan():
                if result is None:
                    yield offset, length, None, None, DAMAGED
                    continue
                self.spent += result.paceline.cost
                state = ANSWERED if result.error is None else RETRY if result.paceline.retry else failed
                yield offset, length, result.custom_id, result.paceline.request, state

        self._db.executescript("DROP INDEX IF EXISTS by_id; DELETE FROM saved")
        lines = self._db.executemany("INSERT INTO saved VALUES (?, ?, ?, ?, ?, 0, NULL)", entries()).rowcount
        self._db.execute("CREATE INDEX by_id ON saved (custom_id)")
        return lines

    def note(self, row: Row, digest: str) -> bool:
        """Whether the output has this row's final result, under the same id."""
        self._db.execute("INSERT INTO rows VALUES (?, ?)", (row.line, row.custom_id))
        return self._resuming and bool(
            self._db.execute(
                f"""UPDATE saved SET matched = 1 WHERE offset = (
                    SELECT offset FROM saved WHERE custom_id = ? AND digest = ? AND state < {RETRY} ORDER BY state)""",
                (row.custom_id, digest),
            ).rowcount
        )

    def add(self, row: Row, digest: str, lane: int) -> None:
        self._db.execute(
            "INSERT INTO unsent VALUES (?, ?, ?, ?, ?, ?, 0, ?)",
            (row.line, lane, row.custom_id, row.method, row.url, digest, row.body),
        )

    def reconcile(self) -> None:
        """Follow the rows that moved, and refuse an output that belongs to another job. Changes no file."""
        if self._resuming and self._count("saved WHERE NOT matched"):
            self._follow_moved_rows()
            self._db.executescript(f"""
                UPDATE unsent SET tried = 1 WHERE (custom_id, digest) IN (
                    SELECT custom_id, digest FROM saved WHERE state = {RETRY});
                UPDATE saved SET matched = 1 WHERE state = {RETRY} AND digest IN (SELECT digest FROM unsent);
            """)
            self._refuse_another_job()
        self._db.execute("CREATE INDEX by_lane ON unsent (lane)")

    def _follow_moved_rows(self) -> None:
        """Where ids count lines, a row that comes or goes renumbers the rest, and each takes its result along.

        The nth copy of a request takes the nth spare result. Under a wholly new id, a request is a new sample.
        """
        self._db.executescript(f"""
            CREATE TABLE spare (digest, copy, offset, old_id, PRIMARY KEY (digest, copy)) WITHOUT ROWID;
            INSERT INTO spare SELECT digest, row_number() OVER (
                PARTITION BY digest ORDER BY state, length(custom_id), custom_id), offset, custom_id
                FROM saved WHERE NOT matched AND state < {RETRY};
            CREATE TABLE moves (offset INTEGER PRIMARY KEY, line, new_id);
            INSERT INTO moves SELECT offset, line, new_id FROM (
                SELECT line, custom_id AS new_id, digest, row_number() OVER (PARTITION BY digest ORDER BY line) AS copy
                FROM unsent) CROSS JOIN spare USING (digest, copy)
                WHERE new_id = CAST(line AS TEXT) AND old_id NOT GLOB '*[^0-9]*'
                    OR new_id IN (SELECT custom_id FROM saved) OR old_id IN (SELECT custom_id FROM rows);
            UPDATE saved SET matched = 1, new_id = (SELECT new_id FROM moves WHERE moves.offset = saved.offset)
                WHERE offset IN (SELECT offset FROM moves);
            DELETE FROM unsent WHERE line IN (SELECT line FROM moves);
        """)

    def _refuse_another_job(self) -> None:
        if not self.superseded():
            return
        matched = self._count("saved WHERE matched")
        strangers = f"saved WHERE NOT matched AND state = {ANSWERED} AND custom_id NOT IN (SELECT custom_id FROM rows)"
        if not matched or self._count(strangers) > matched:
            raise InputError(
                f"{self._output.name} belongs to another job: {self.superseded():,} of its answers are to requests "
                "that are not in this input. It was left as it is: choose another output."
            )

    def finished(self) -> tuple[int, int]:
        """How many rows earlier runs answered, and how many they failed for good."""
        return (
            self._count(f"saved WHERE matched AND state = {ANSWERED}"),
            self._count(f"saved WHERE matched AND state = {FAILED}"),
        )

    def superseded(self) -> int:
        """How many answers are to rows that have since been changed or removed."""
        return self._count(f"saved WHERE NOT matched AND state = {ANSWERED}")

    def lanes(self) -> dict[int, int]:
        return dict(self._db.execute("SELECT lane, count(*) FROM unsent GROUP BY lane"))

    def unsent(self, lane: int) -> Generator[Unsent]:
        """One lane's rows, in the input's order."""
        return self._select(f"lane = {lane:d}")

    def sample(self, share: float) -> Iterator[Row]:
        """About that share of the unsent rows, scattered so that no pattern in the file is favoured."""
        return (unsent.row for unsent in self._select(f"line * {_SCATTER} % {2**32} < {share * 2**32}"))

    def _select(self, where: str) -> Generator[Unsent]:
        query = f"SELECT line, custom_id, method, url, body, digest, tried FROM unsent WHERE {where} ORDER BY line"
        for line, custom_id, method, url, body, digest, tried in self._db.execute(query):
            yield Unsent(Row(line, 0, custom_id, method, url, body), digest, tried)

    def tidy(self) -> None:
        """Leave in the output only what stands, so that appending gives each row exactly one line."""
        if self._count(aside := f"saved WHERE NOT matched AND state IN ({ANSWERED}, {DAMAGED})"):
            self._output.set_aside(self._output.read(self._db.execute(f"SELECT offset, length FROM {aside}")))
        if self._count(f"saved WHERE NOT matched OR state = {RETRY} OR new_id NOT NULL"):
            kept = f"saved WHERE matched AND state < {RETRY} ORDER BY offset"
            lines = self._output.read(self._db.execute(f"SELECT offset, length FROM {kept}"))
            names = self._db.execute(f"SELECT new_id FROM {kept}")
            self._output.replace(_renamed(line, name) for line, (name,) in zip(lines, names, strict=True))

    def put_in_order(self) -> None:
        self._index(FAILED)
        places = "SELECT offset, length FROM rows CROSS JOIN saved USING (custom_id) ORDER BY line"
        self._output.replace(self._output.read(self._db.execute(places)))

    def close(self) -> None:
        self._db.close()

    def _count(self, rows: str) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM {rows}").fetchone()[0])


def _renamed(line: bytes, new_id: str | None) -> bytes:
    if new_id is None:
        return line
    result = read_result(line)
    result.custom_id = new_id
    return as_line(result)
