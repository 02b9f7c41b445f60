import os
import random
import resource
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
from stores.records import Fleeting, Tally, add, forking, in_children, peek

from paceline.errors import StoreError
from paceline.quota import DAY, SECOND
from paceline.stores import StoreBusyError
from paceline.stores.sqlite import SqliteStore


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "state" / "ledger.sqlite"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_files_and_folders_are_for_the_owner_alone(path):
    store = SqliteStore(path, Tally)
    add(store, "a")
    made = [path.parent.parent, path.parent, *path.parent.iterdir()]
    assert [each.stat().st_mode & 0o077 for each in made] == [0] * 5


def test_processes_may_create_the_file_at_once(tmp_path):
    together, paths = forking.Barrier(6), [tmp_path / str(number) / "ledger.sqlite" for number in range(10)]

    def child():
        for path in paths:
            together.wait(30)
            add(SqliteStore(path, Tally), "a")

    in_children(child, 6)
    assert [peek(SqliteStore(path, Tally), "a") for path in paths] == [6] * 10


def test_a_change_that_alters_nothing_writes_nothing(path):
    store = SqliteStore(path, Tally)
    add(store, "a")
    log = path.with_name("ledger.sqlite-wal")
    before = log.read_bytes()
    add(store, "a", "b", amount=0)
    assert log.read_bytes() == before


def test_the_log_stays_small(path):
    store = SqliteStore(path, Tally)
    for _ in range(4000):
        add(store, "a")
    assert path.with_name("ledger.sqlite-wal").stat().st_size < 5_000_000


def test_a_child_keeps_its_writes_when_the_parent_closes_the_file(path):
    store, step = SqliteStore(path, Tally), forking.Barrier(2)
    add(store, "a")

    def work():
        add(store, "a")
        step.wait(10)
        step.wait(10)
        add(store, "a")

    child = forking.Process(target=work, daemon=True)
    child.start()
    step.wait(10)
    add(store, "a")
    store._disconnect()
    step.wait(10)
    child.join()
    assert peek(SqliteStore(path, Tally), "a") == 4


def test_there_is_no_write_ahead_log_on_a_network(path, on_nfs):
    store = SqliteStore(path, Tally)
    add(store, "a")
    assert store.remote
    assert sql(path, "PRAGMA journal_mode") != [("wal",)]


def test_a_locked_file_is_busy_until_it_is_let_go(path):
    store = SqliteStore(path, Tally)
    add(store, "a")
    with closing(sqlite3.connect(path)) as tool:
        tool.execute("BEGIN IMMEDIATE")
        late = SqliteStore(path, Tally)
        for each in (store, late):
            with pytest.raises(StoreBusyError, match=r"ledger\.sqlite is locked.*suspended process"):
                add(each, "a", patience=0.002)
    assert (add(store, "a"), add(late, "a")) == (2, 3)


@pytest.mark.parametrize("damage", [lambda data: b"not a database" * 100, lambda data: data[:5000]])
def test_a_damaged_file_is_refused_and_left_alone(path, damage):
    store = SqliteStore(path, Tally)
    add(store, "a")
    store._disconnect()
    path.write_bytes(damaged := damage(path.read_bytes()))
    for use in (lambda: SqliteStore(path, Tally), lambda: add(store, "a")):
        with pytest.raises(StoreError, match=r"damaged.*Move the file away"):
            use()
    assert path.read_bytes() == damaged
    path.unlink()
    assert add(store, "a") == 2


@pytest.mark.parametrize("column", ["revision", "written", "expires", "data"])
def test_a_damaged_row_is_an_unreadable_record(path, column):
    store = SqliteStore(path, Tally)
    add(store, "a")
    sql(path, f"UPDATE records SET {column} = 'nonsense'")
    with pytest.raises(StoreError, match="--forget 'a'"):
        add(store, "a")


def test_a_newer_format_is_refused(path):
    SqliteStore(path, Tally)
    sql(path, "PRAGMA user_version = 2")
    with pytest.raises(StoreError, match="format 2, from a newer Paceline"):
        SqliteStore(path, Tally)


def test_another_programs_database_is_left_alone(tmp_path):
    path = tmp_path / "shop.db"
    sql(path, "CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="another program's database"):
        SqliteStore(path, Tally)
    assert path.read_bytes() == before


@pytest.mark.parametrize("remove", [lambda path: path.unlink(), lambda path: shutil.rmtree(path.parent)])
def test_a_file_deleted_while_open_is_put_back(path, remove, caplog, monkeypatch):
    monkeypatch.setattr("paceline.stores.sqlite.CHECK_EVERY", 0)
    step = forking.Barrier(2)

    def work():
        other = SqliteStore(path, Tally)
        for _ in range(5):
            add(other, "a")
        step.wait(10)
        step.wait(10)
        assert add(other, "a") == 7

    store = SqliteStore(path, Tally)
    child = forking.Process(target=work, daemon=True)
    child.start()
    step.wait(10)
    assert peek(store, "a") == 5
    remove(path)
    assert add(store, "a") == 6
    step.wait(10)
    child.join()
    assert (child.exitcode, peek(store, "a")) == (0, 7)
    assert "lost records" in caplog.text


def test_a_full_disk_admits_nothing_and_loses_nothing(path):
    def child():
        store, granted = SqliteStore(path, Tally), 0
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
        with pytest.raises(StoreError, match="disk may be full"):
            for _ in range(100_000):
                granted = add(store, "a", os.urandom(200).hex())
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        assert add(store, "a") == granted + 1 > 1

    in_children(child)


def test_writers_killed_at_random_leave_whole_updates(path):
    chance, store = random.Random(1), SqliteStore(path, Tally)

    def work(started):
        add(store, "a", "b")
        started.set()
        while True:
            add(store, "a", "b")

    for _ in range(10):
        child = forking.Process(target=work, args=[started := forking.Event()], daemon=True)
        child.start()
        assert started.wait(10)
        time.sleep(chance.uniform(0, 0.02))
        child.kill()
        child.join()
        assert peek(store, "a") == peek(store, "b") > 0
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_records_are_swept_once_they_no_longer_matter(path, monkeypatch, caplog):
    store = SqliteStore(path, Fleeting)
    for key, life in (("brief", SECOND), ("lasting", 3 * DAY)):
        store.update((key,), lambda records, life=life: setattr(records[0], "life", life), 1)
    tomorrow = time.time_ns() + DAY
    monkeypatch.setattr(time, "time_ns", lambda: tomorrow)
    add(store, "new")
    assert peek(store, "brief") == 0
    assert set(store.read()) == {"lasting", "new"}
    assert not caplog.records
