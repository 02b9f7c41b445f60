"""What is left of each quota, for people to read."""

from copy import deepcopy
from os import PathLike

from msgspec import Struct

from paceline.errors import InputError, StoreError
from paceline.governor.admission import Admission
from paceline.governor.book import Book
from paceline.governor.clock import REAL_TIME
from paceline.governor.gate import Gate
from paceline.governor.process import square_up_all
from paceline.governor.terms import key_of, parts_of
from paceline.quota import SECOND, Cap, Ledger, Meter
from paceline.stores import Store, open_store


class CapStatus(Struct, frozen=True):
    cap: Cap
    left: int
    clears_in: float  # seconds until all of it is free again


class PoolStatus(Struct):
    name: str
    host: str
    account: str
    group: str
    caps: list[CapStatus]
    in_flight: int
    waiting: int  # known only to the process that they wait in
    waiting_on: str
    paused_for: float  # seconds of rest that remain after a refusal
    ledger: Ledger  # a copy of the meters, to plan from


def read_status(store: str | PathLike[str] | None = None) -> list[PoolStatus]:
    """Every pool and named limiter in a store. An account's declared caps stand under each of its pools."""
    place = _existing(store)
    books, now = place.read(), REAL_TIME.now() + place.skew
    found = []
    for key, book in sorted(books.items()):
        if book.knowledge:
            scopes = [books.get(key.rpartition("/")[0], Book()), book]
        elif parts_of(key)[0] in ("limiter", "caller") and book.ledger.meters:
            scopes = [book]
        else:
            continue
        found.append(_describe(key, scopes, [_latest_meters(scope) for scope in scopes], now))
    return found


def status_of(gates: list[Gate]) -> PoolStatus:
    """One pool, as the lines of this process that lead to it see it."""

    def describe(seen: Admission) -> PoolStatus:
        books = [seen.books[0], seen.books[-1]]  # a caller's own caps are not the pool's
        caps = seen.caps[0] + seen.caps[-1]
        meters = [[meter for meter in book.ledger.meters if meter.cap in caps] for book in books]
        return _describe(gates[0].clerk.terms.keys[-1], books, meters, seen.now)

    try:
        for gate in gates:
            gate.square_up()
        status = gates[0].look(describe)
    except StoreError:
        status = _describe(gates[0].clerk.terms.keys[-1], [Book()], [[]], 0)
    status.waiting = sum(len(gate.line) for gate in gates)
    status.waiting_on = next((gate.waiting_on for gate in gates if gate.line), "")
    return status


def forget(pool: str, store: str | PathLike[str] | None = None) -> list[str]:
    """Drop what is known of a pool, or of all the pools of an account or a host. Returns the names that were dropped.

    The account's declared caps go with it, since they would still hold the pool back.
    """
    place = _existing(store)
    try:
        keys = list(place.read())
    except StoreError:  # a record that cannot be read is named by its key
        place.delete(pool)
        return [pool]
    wanted = pool.rstrip("/")
    names = {key: "/".join(parts_of(key)) for key in keys}
    chosen = [key for key, name in names.items() if wanted in (key, name) or key.startswith(wanted + "/")]
    if not chosen:
        raise InputError(f"No pool is called {pool!r:.300}. `paceline status` lists their names.")
    for key in {*chosen, *(key_of(*parts_of(key)[:2]) for key in chosen)}:
        place.delete(key)
    return [names[key] for key in chosen]


def _existing(store: str | PathLike[str] | None) -> Store[Book]:
    square_up_all()
    return open_store(store, Book, create=False)


def _latest_meters(book: Book) -> list[Meter]:
    """Where a limit was declared again with another amount, only the newer."""
    by_age = sorted(zip(book.wanted, range(len(book.wanted)), book.ledger.meters, strict=True))
    return list({(meter.cap.unit, meter.cap.window, meter.cap.origin): meter for *_, meter in by_age}.values())


def _describe(key: str, books: list[Book], meters: list[list[Meter]], now: int) -> PoolStatus:
    caps = [_cap_status(meter.cap, meter, book, now) for book, own in zip(books, meters, strict=True) for meter in own]
    pool, every = books[-1], [*own for own in meters]
    paused = 0
    if knowledge := pool.knowledge:
        caps += [_cap_status(gauge.cap, gauge.meter, pool, now) for gauge in knowledge.gauges.values()]
        caps += [_cap_status(guess.meter.cap, guess.meter, pool, now) for guess in knowledge.hidden.guesses.values()]
        every += knowledge.meters()
        paused = max(0, knowledge.pause.until - now)
    host, account, group = (*parts_of(key), "", "")[:3]
    name = "/".join(parts_of(key))
    return PoolStatus(
        name, host, account, group, caps, _in_flight(pool, now), 0, "", paused / SECOND, Ledger(deepcopy(every))
    )


def _cap_status(cap: Cap, meter: Meter, book: Book, now: int) -> CapStatus:
    used = _in_flight(book, now) if cap.unit == "concurrent" else meter.used(now)
    return CapStatus(cap, max(0, cap.amount - used), (meter.ready(now, meter.cap.amount) - now) / SECOND)


def _in_flight(book: Book, now: int) -> int:
    return sum(lease.held.concurrent for lease in book.leases.values() if lease.expires > now)
