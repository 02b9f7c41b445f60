"""What every store owes its caller."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from stores.records import Tally, add, forking, in_children, peek

from paceline.errors import StoreError
from paceline.stores import StoreBusyError


@contextmanager
def held_by_a_thread(store, seconds=10):
    inside, leave = threading.Event(), threading.Event()

    def linger(records):
        inside.set()
        leave.wait(seconds)

    with ThreadPoolExecutor() as pool:
        pool.submit(store.update, ("a",), linger, 10)
        assert inside.wait(10)
        try:
            yield
        finally:
            leave.set()


def test_a_missing_record_starts_as_the_default_and_looking_stores_nothing(store):
    assert store.update(("a", "b"), lambda records: records == [Tally(), Tally()], 1)
    assert store.read() == {}


def test_records_come_in_the_order_of_their_keys(store):
    add(store, "a", amount=1)
    add(store, "b", amount=2)
    assert store.update(("b", "c", "a"), lambda records: [each.count for each in records], 1) == [2, 0, 1]


def test_read_gives_copies(store):
    add(store, "a")
    store.read()["a"].notes.append("mine")
    assert store.update(("a",), lambda records: list(records[0].notes), 1) == []


@pytest.mark.parametrize("prefix", ["a", "a*", "a%", "a_", "a[", "a\\", "a?", "A", "é", "a'"])
def test_a_prefix_is_plain_text(store, prefix):
    keys = ["a", "ab", "a*b", "a%b", "a_b", "a[b]", "a\\b", "a?b", "Ab", "é🙂", "a'b", "b"]
    add(store, *keys)
    assert set(store.read(prefix)) == {key for key in keys if key.startswith(prefix)}


def test_delete_forgets_one_record(store):
    add(store, "a", "b", amount=5)
    store.delete("a")
    store.delete("never there")
    assert store.read() == {"b": Tally(5)}
    assert add(store, "a") == 1


def test_threads_lose_no_update(store):
    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(lambda _: add(store, "a", "b"), range(400)))
    assert sorted(counts) == list(range(1, 401))
    assert store.read() == {"a": Tally(400), "b": Tally(400)}


def test_patience_covers_other_threads(store):
    with held_by_a_thread(store), pytest.raises(StoreBusyError):
        add(store, "a", patience=0.002)
    assert peek(store, "a") == 0


def test_a_child_does_not_inherit_a_held_lock(store):
    def child():
        assert add(store, "b", patience=5) == 1

    with held_by_a_thread(store, seconds=0.1):
        in_children(child)
    assert add(store, "a") == 1


def test_processes_lose_no_update_and_never_see_half_of_one(connect):
    store = connect()
    add(store, "from", amount=1000)

    def move(records):
        total = records[0].count + records[1].count
        records[0].count -= 1
        records[1].count += 1
        return total

    def child():
        assert {store.update(("from", "to"), move, 30) for _ in range(150)} == {1000}

    in_children(child, 4)
    assert (peek(store, "from"), peek(store, "to")) == (400, 600)


@pytest.mark.parametrize("seed", range(3))
def test_several_users_agree_with_a_dictionary(connect, seed, monkeypatch, caplog):
    monkeypatch.setattr("paceline.stores.copies.MOST_COPIES", 4)
    chance, stores, model = random.Random(seed), [connect() for _ in range(3)], {}
    for _ in range(300):
        store, keys = chance.choice(stores), chance.sample("abcdef", chance.randint(1, 3))
        if chance.random() < 0.15:
            store.delete(keys[0])
            model.pop(keys[0], None)
            continue
        amount = chance.choice([0, 1, 2])
        model |= {key: model.get(key, 0) + amount for key in keys if amount}
        assert add(store, *keys, amount=amount) == model.get(keys[0], 0)
    assert {key: record.count for key, record in stores[0].read().items()} == model
    assert not caplog.records


def test_an_uncontended_update_decodes_nothing(connect):
    store = connect()
    add(store, "a")
    first = store.update(("a",), lambda records: records[0], 1)
    add(store, "a")
    assert store.update(("a",), lambda records: records[0], 1) is first


def test_an_interrupted_change_leaves_no_trace(connect):
    store = connect()
    add(store, "a")

    def interrupted(records):
        records[0].count = records[1].count = 99
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        store.update(("a", "b"), interrupted, 1)
    assert add(connect(), "c", patience=0.5) == 1
    assert (peek(store, "a"), peek(store, "b")) == (1, 0)


def test_a_record_that_is_deleted_and_made_again_is_not_mistaken_for_the_old_one(connect):
    mine, other = connect(), connect()
    add(mine, "a", amount=7)
    other.delete("a")
    add(other, "a", amount=2)
    assert peek(mine, "a") == 2


def test_a_process_killed_in_the_middle_of_a_change_blocks_nobody(connect):
    store, inside = connect(), forking.Event()
    add(store, "a")

    def hang(records):
        records[0].count = 99
        inside.set()
        time.sleep(60)

    child = forking.Process(target=store.update, args=(("a",), hang, 10), daemon=True)
    child.start()
    assert inside.wait(10)
    child.kill()
    assert add(store, "a") == 2


def test_an_unreadable_record_is_named_and_can_be_forgotten(connect):
    store = connect()
    add(store, "pool", "other")
    connect().update(("pool",), lambda records: setattr(records[0], "count", "nonsense"), 1)
    for use in (lambda: add(store, "other", "pool"), lambda: add(store, "pool"), store.read):
        with pytest.raises(StoreError, match="paceline status --forget 'pool'"):
            use()
    assert add(store, "other") == 2
    connect().delete("pool")
    assert add(store, "pool") == 1


def test_a_record_that_cannot_be_encoded_is_left_as_it_was(connect):
    store = connect()
    add(store, "a")
    with pytest.raises(StoreError, match="cannot be stored"):
        add(store, "a", amount=2**70)
    assert peek(store, "a") == 1
