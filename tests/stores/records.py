"""Small records and changes for the stores' tests."""

import multiprocessing

from msgspec import Struct

forking = multiprocessing.get_context("fork")


class Tally(Struct, array_like=True):
    count: int = 0
    notes: list[str] = []


class Fleeting(Struct, array_like=True):
    count: int = 0
    life: int = 0

    def keep_for(self, now):
        return self.life


def add(store, *keys, amount=1, patience=10):
    """Add to each record, and return the first one's count."""

    def change(records):
        for record in records:
            record.count += amount
        return records[0].count

    return store.update(keys, change, patience)


def peek(store, key, patience=10):
    return add(store, key, amount=0, patience=patience)


def in_children(work, count=1):
    """Run `work` in forked processes, all at once, and check that none failed."""
    children = [forking.Process(target=work, daemon=True) for _ in range(count)]
    for child in children:
        child.start()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0] * count
