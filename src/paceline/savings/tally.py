"""What the switches saved: counted live, added to a store in the background, and priced only when someone looks."""

import os
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct

from paceline.providers.model import Request, Usage
from paceline.providers.prices import price
from paceline.savings.background import Writer
from paceline.stores import Store, open_store, state_folder

FILE_NAME = "savings.sqlite"
SWITCHES = ("cache", "merge", "trim", "reuse_prefix", "route", "spill")
MAX_ROWS = 1000  # a gateway's callers can name any number of models
PATIENCE = 5.0

type Row = tuple[str, str, str, str]  # the switch, the provider, the model, and the model asked for if it differs


class Saved(Struct, frozen=True):
    """What one switch saved, or all of them."""

    switch: str
    applied: int = 0  # calls that it acted on
    calls: int = 0  # requests that were not sent
    tokens: int = 0  # not sent or not made; for a prefix, read from the provider's cache
    dollars: float | None = None  # at list prices; None where none is known

    @property
    def money(self) -> str:
        if self.dollars is None:
            return "-"
        sign, amount = "-" * (self.dollars < 0), abs(self.dollars)
        return f"{sign}${amount:,.{4 if 0 < amount < 0.1 else 2}f}"

    def __str__(self) -> str:
        """`cache: 900 calls, 41,000 tokens, $1.20`, or `spill: acted on 20 calls`."""
        parts = [_count(self.calls, "call")] if self.calls else []
        parts += [_count(self.tokens, "token")] if self.tokens else []
        parts += [self.money] if self.dollars else []
        return f"{self.switch}: {', '.join(parts) or 'acted on ' + _count(self.applied, 'call')}"


class Totals(Struct):
    """The stored record of one row."""

    counts: dict[str, int] = {}


class Tally:
    """Safe across threads."""

    def __init__(self) -> None:
        self.repeats = 0  # identical calls that were sent again, because they did not ask for a repeatable answer
        self._lock = threading.RLock()  # a finalizer may close a stream, and so count it, at any moment
        self._rows: dict[Row, Counter[str]] = defaultdict(Counter)
        self._unstored: dict[Row, Counter[str]] = defaultdict(Counter)
        self._process = os.getpid()
        self._writer = Writer(self._store, "The totals saved")

    def add(
        self, switch: str, request: Request, usage: Usage | None = None, *, calls: int = 0, asked: str = ""
    ) -> None:
        """Count one call that `switch` acted on, and the tokens that it spared or moved."""
        usage = usage or Usage()
        counts = {name: getattr(usage, name) or 0 for name in usage.__struct_fields__} | {"applied": 1, "calls": calls}
        row = (switch, request.provider, request.model, asked)
        if self._process != os.getpid():  # the parent stores what it counted
            self._process, self._lock, self._unstored = os.getpid(), threading.RLock(), defaultdict(Counter)
        with self._lock:
            if len(self._rows) >= MAX_ROWS and row not in self._rows:
                row = (switch, "", "", "")
            self._rows[row].update(counts)
            self._unstored[row].update(counts)
        self._writer.nudge()

    def saved(self) -> list[Saved]:
        """One entry for each switch that has acted."""
        with self._lock:
            rows = {row: counts.copy() for row, counts in list(self._rows.items())}
        return _summarise(rows)

    def total(self) -> Saved:
        return add_up(self.saved())

    @property
    def advice(self) -> str:
        """A sentence for the user if another setting would have saved more, else nothing."""
        if not self.repeats:
            return ""
        return (
            f"{self.repeats:,} repeated {'call was' if self.repeats == 1 else 'calls were'} sent again, since sampled "
            "answers may be meant to differ. To reuse answers, set temperature 0 or a seed, "
            'or cache="all" (--cache-all).'
        )

    def flush(self) -> None:
        """Wait until the totals are stored. A program that ends does so by itself."""
        self._writer.flush()

    def _store(self) -> None:
        with self._lock:
            rows, self._unstored = self._unstored, defaultdict(Counter)

        def add(records: list[Totals]) -> None:
            for record, counts in zip(records, rows.values(), strict=True):
                record.counts = dict(Counter(record.counts) + counts)

        _open().update(tuple("\t".join(row) for row in rows), add, PATIENCE)


def read_saved() -> list[Saved]:
    """What every program of this user has saved on this machine, by switch."""
    if not (state_folder() / FILE_NAME).exists():
        return []
    rows = {}
    for key, record in _open().read().items():
        switch, provider, models = key.split("\t", 2)
        model, _, asked = models.rpartition("\t")
        rows[switch, provider, model, asked] = Counter(record.counts)
    return _summarise(rows)


def add_up(entries: list[Saved], switch: str = "total") -> Saved:
    priced = [entry.dollars for entry in entries if entry.dollars is not None]
    return Saved(
        switch,
        sum(entry.applied for entry in entries),
        sum(entry.calls for entry in entries),
        sum(entry.tokens for entry in entries),
        round(sum(priced), 6) if priced else None,
    )


def _count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def _open() -> Store[Totals]:
    return open_store(state_folder() / FILE_NAME, Totals)


def _summarise(rows: Mapping[Row, Counter[str]]) -> list[Saved]:
    entries = [_appraise(row, counts) for row, counts in rows.items()]
    by_switch = {switch: [entry for entry in entries if entry.switch == switch] for switch in SWITCHES}
    return [add_up(some, switch) for switch, some in by_switch.items() if some]


def _appraise(row: Row, counts: Counter[str]) -> Saved:
    switch, provider, model, asked = row
    applied = counts["applied"]
    # Rates can depend on a prompt's size, so the average call is priced.
    average = [round(counts[name] / applied) for name in Usage.__struct_fields__]
    cost = price(provider, model, *average)
    tokens, without, paid = 0, None, None
    if switch in ("cache", "trim"):
        tokens, without, paid = counts["input_tokens"] + counts["output_tokens"], cost, 0.0
    elif switch == "reuse_prefix":
        tokens, without, paid = counts["cached_tokens"], price(provider, model, *average[:2]), cost
    elif switch == "route":
        without, paid = price(provider, asked, *average), cost
    dollars = None if without is None or paid is None else (without - paid) * applied
    return Saved(switch, applied, counts["calls"], tokens, dollars)
