"""Records on Redis, shared by a fleet.

A change runs on this process's copies, and one round trip stores it if they were up to date. If not, the reply brings
the current records and the change runs again. A writer that keeps losing rests, and then claims a short turn in which
nobody else may write, so that a slow or distant machine is not starved.
"""

import os
import re
import threading
import time
from collections.abc import Callable
from hashlib import sha1
from pathlib import Path
from random import uniform
from typing import Any

from msgspec import Struct
from redis.exceptions import NoScriptError

from paceline.quota import MILLISECOND, SECOND
from paceline.stores.base import Store, StoreBusyError, StoreDoubtError
from paceline.stores.copies import FORMAT, MISSING, Copies, Copy, Entry, newer_format, tombstone
from paceline.stores.forks import ForkSafe
from paceline.stores.redis_link import RedisLink

RECORDS = "paceline:record:"
RECEIPTS = "paceline:receipt:"
SWAP = Path(__file__).with_name("swap.lua").read_bytes()
SWAP_DIGEST = sha1(SWAP, usedforsecurity=False).hexdigest()
REPLACE = """
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], 'version', ARGV[1], 'data', ARGV[2])
redis.call('PEXPIREAT', KEYS[1], ARGV[3])
"""
FETCH = """
local found = {}
for i, key in ipairs(KEYS) do found[i] = redis.call('HMGET', key, 'version', 'data') end
return found
"""

EAGER_TRIES = 2  # the first often fails only because the copies are old
REST = 0.004  # seconds, on average, that a writer stays out of the way after losing
RETRY_EVERY = 0.05
DOUBT_LASTS = 10 * SECOND  # how long to ask after a write whose reply was lost
SHORTEST_TURN = 20 * MILLISECOND


class RedisStore[Record: Struct](ForkSafe, Store[Record]):
    remote = True

    def __init__(self, url: str, record_type: type[Record]) -> None:
        self._link = RedisLink(url)
        self._copies = Copies(record_type, self._link.name)
        self._receipt, self._swaps = RECEIPTS + os.urandom(12).hex(), 0
        super().__init__()

    def __str__(self) -> str:
        return self._link.name

    def update[Result](
        self, keys: tuple[str, ...], change: Callable[[list[Record]], Result], patience: float
    ) -> Result:
        deadline, tries, turn = time.monotonic() + patience, 0, 0
        if not self._lock.acquire(True, max(patience, 0)):
            raise StoreBusyError(f"Redis at {self} is slow to answer. Check the server, and the network to it.")
        try:
            while True:
                started = time.monotonic_ns()
                now = self._now(deadline)
                taken = self._copies.take(keys)
                result = change([taken[key].record for key in keys])
                writes = self._copies.writes(now)
                conflict = self._swap(taken, writes, now, turn)
                if conflict is None:
                    self._copies.commit(writes)
                    return result
                must_wait, *found = conflict
                for (key, copy), version, data in zip(taken.items(), found[::2], found[1::2], strict=True):
                    if version != _version(copy.stored):
                        self._copies.learn(key, self._entry(key, version, data), now)
                tries += 1
                if tries >= EAGER_TRIES and time.monotonic() >= deadline:
                    raise StoreBusyError(
                        f"Other processes keep changing the same records in Redis at {self}. "
                        "Run fewer of them on one pool, or put them behind one gateway."
                    )
                if tries >= EAGER_TRIES:
                    turn = min(SHORTEST_TURN + 4 * (time.monotonic_ns() - started), SECOND)
                if must_wait or tries == EAGER_TRIES:
                    time.sleep(max(0, min(uniform(0, 2 * REST), (deadline - time.monotonic()) / 2)))
        finally:
            self._lock.release()

    def read(self, prefix: str = "") -> dict[str, Record]:
        pattern, cursor, records = re.sub(r"[][*?\\]", r"\\\g<0>", RECORDS + prefix) + "*", b"0", {}
        while True:
            with self._lock:
                self._now()
                cursor, names = self._link.call("SCAN", cursor, "MATCH", pattern, "COUNT", 1000)
                found = self._link.call("EVAL", FETCH, len(names), *names) if names else []
            for name, (version, data) in zip(names, found, strict=True):
                key = name.decode().removeprefix(RECORDS)
                if self._entry(key, version, data).data:
                    records[key] = self._copies.decode(key, data)
            if cursor == b"0":
                return records

    def delete(self, key: str) -> None:
        with self._lock:
            entry = tombstone(self._now())
            self._link.call("EVAL", REPLACE, 1, RECORDS + key, *_fields(entry))

    def _now(self, deadline: float = 0) -> int:
        """The server's time, once it can be reached."""
        while True:
            try:
                self._link.prepare()
            except StoreBusyError:
                if (left := deadline - time.monotonic()) <= 0:
                    raise
                time.sleep(min(left, RETRY_EVERY))
            else:
                self.skew = self._link.skew
                return time.time_ns() + self.skew

    def _swap(self, taken: dict[str, Copy[Record]], writes: dict[str, Entry], now: int, turn: int) -> list[Any] | None:
        """Store `writes` if the copies are up to date. Otherwise return what swap.lua found."""
        self._swaps += 1
        arguments: list[str | bytes | int] = [len(taken) + 1, *[RECORDS + key for key in taken], self._receipt]
        arguments += self._swaps, (now + DOUBT_LASTS) // 1000, turn // 1000
        for key, copy in taken.items():
            arguments += _version(copy.stored), *(_fields(writes[key]) if key in writes else (b"", b"", b""))
        give_up = time.monotonic_ns() + DOUBT_LASTS
        while True:
            sent = time.time_ns()
            try:
                try:
                    reply = self._link.call("EVALSHA", SWAP_DIGEST, *arguments)
                except NoScriptError:
                    reply = self._link.call("EVAL", SWAP, *arguments)
            except StoreBusyError as error:
                # "Busy" promises that nothing changed, and only Redis knows. Asking again is safe: see the receipt.
                if not writes:
                    raise
                if time.monotonic_ns() >= give_up:
                    raise StoreDoubtError(f"{error} The last change may have been recorded.") from None
                time.sleep(RETRY_EVERY)
            else:
                stored = isinstance(reply, int)
                self._link.set_clock(reply if stored else reply[0], sent)
                return None if stored else list(reply[1:])

    def _entry(self, key: str, version: bytes | None, data: bytes | None) -> Entry:
        if not version:
            return MISSING
        found = version.partition(b" ")[0]
        if found.isdigit() and int(found) > FORMAT:
            raise newer_format(self, int(found))
        if numbers := re.fullmatch(rb"%d ([1-9]\d*) ([1-9]\d*) ([1-9]\d*)" % FORMAT, version):
            return Entry(int(numbers[1]), int(numbers[2]), int(numbers[3]), data or b"")
        raise self._copies.unreadable(key, "its version is damaged")

    def _before_fork(self) -> None:
        """A fork does not wait for the network. The child drops whatever was under way instead."""

    def _after_fork(self, in_child: bool) -> None:
        if in_child:
            self._lock = threading.Lock()
            self._receipt = RECEIPTS + os.urandom(12).hex()
            self._link.renew()


def _version(entry: Entry) -> bytes:
    return b"%d %d %d %d" % (FORMAT, *entry[:3]) if entry.revision else b""


def _fields(entry: Entry) -> tuple[bytes, bytes, int]:
    """The key outlives its record by a second, so that no process takes an expiry for a loss."""
    return _version(entry), entry.data, (entry.expires + SECOND) // MILLISECOND
