"""`paceline status`"""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

from cyclopts import Parameter

from paceline.cli.shared import Json, StoreUrl, console, print_json
from paceline.governor import status
from paceline.governor.status import CapStatus, PoolStatus
from paceline.quota import SECOND, spell_duration
from paceline.savings import Saved, add_up, read_saved

Forget = Annotated[
    str | None, Parameter(help="Drop what is known of a pool, or of every pool of an account or a host.")
]

NOTHING_YET = (
    "No calls are on record in this store. A pool appears here after its first call through pace(), "
    "`paceline run` or `paceline serve`."
)


def command(*, store: StoreUrl = None, forget: Forget = None, json: Json = False) -> None:
    """Show what is left of each quota, and what has been saved."""
    report: dict[str, Any]
    if forget is not None:
        names = status.forget(forget, store)
        report, lines = {"forgotten": names}, [f"Forgot {name}" for name in names]
    else:
        pools, saved = status.read_status(store), read_saved()
        report = {"pools": [_pool_fields(pool) for pool in pools], "saved": saved}
        lines = [*_pool_lines(pools), *_saved_lines(saved)]
    if json:
        print_json(report)
    else:
        console().print("\n".join(lines), soft_wrap=True)


def _pool_fields(pool: PoolStatus) -> dict[str, Any]:
    return {
        "name": pool.name,
        "in_flight": pool.in_flight,
        "paused_for_s": round(pool.paused_for, 3),
        "caps": [
            {
                "limit": str(each.cap),
                "unit": each.cap.unit,
                "amount": each.cap.amount,
                "window_s": each.cap.window / SECOND or None,
                "origin": each.cap.origin,
                "left": each.left,
                "clears_in_s": round(each.clears_in, 3),
            }
            for each in pool.caps
        ],
    }


def _pool_lines(pools: list[PoolStatus]) -> Iterator[str]:
    if not pools:
        yield NOTHING_YET
        return
    heading = ("Limit", "Left", "Clears in", "Origin")
    rows = _aligned([heading, *(_cap_row(each) for pool in pools for each in pool.caps)], "<>><")
    top = next(rows)
    for index, pool in enumerate(pools):
        if index:
            yield ""
        yield _title(pool)
        yield from [top, *islice(rows, len(pool.caps))] if pool.caps else ["  No limit is known."]


def _title(pool: PoolStatus) -> str:
    notes = [f"{pool.in_flight:,} in flight"] if pool.in_flight else []
    if pool.paused_for:
        notes.append(f"paused for {_spell(pool.paused_for)} after a refusal")
    name = pool.name if pool.name.isprintable() else ascii(pool.name)  # a gateway's callers choose the model's name
    return f"{name}  ({', '.join(notes)})" if notes else name


def _cap_row(each: CapStatus) -> tuple[str, ...]:
    return str(each.cap), f"{each.left:,}", _spell(each.clears_in) if each.clears_in > 0 else "-", each.cap.origin


def _saved_lines(saved: list[Saved]) -> Iterator[str]:
    if saved:
        entries = saved if len(saved) == 1 else [*saved, add_up(saved)]
        rows = [(one.switch, f"{one.applied:,}", f"{one.calls:,}", f"{one.tokens:,}", one.money) for one in entries]
        yield from ("", "Saved on this machine")
        yield from _aligned([("Switch", "Acted on", "Calls saved", "Tokens saved", "At list prices"), *rows], "<>>>>")


def _aligned(rows: list[tuple[str, ...]], sides: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True))
        yield "  " + "   ".join(cells).rstrip()


def _spell(seconds: float) -> str:
    return spell_duration(round(seconds * SECOND))
