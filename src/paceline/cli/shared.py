"""Options and output that several commands have in common, so that they agree."""

import gc
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter, Token
from rich.console import Console

from paceline.errors import InputError
from paceline.quota import parse_limit


def _read_count(_: type, tokens: Sequence[Token]) -> int:
    """As a limit's amount is written. Zero and less are left to the command, which knows the range."""
    text = tokens[0].value
    try:
        return int(text) if text.removeprefix("-").isdecimal() else parse_limit(f"{text} concurrent").amount
    except InputError:
        raise ValueError("Write a whole number, such as 2000, 2,000 or 2k.") from None


Count = Annotated[int | None, Parameter(converter=_read_count)]
Switch = Annotated[bool, Parameter(negative="", show_default=False)]
Json = Annotated[bool, Parameter(name="--json", negative="", help="Print JSON.")]
Limits = Annotated[
    list[str] | None,
    Parameter(name="--limit", negative="", help="A limit, such as '20 requests/min'. Repeat for more."),
]
ProfileName = Annotated[str | None, Parameter(name="--profile", help="Published limits: see `paceline profiles`.")]
Share = Annotated[float, Parameter(name="--share", help="The part of each limit to use, above 0 and up to 1.")]
StoreUrl = Annotated[
    str | None, Parameter(name="--store", help="Where the ledger lives: 'memory', a SQLite file or a redis:// URL.")
]


def or_standard_input(path: Path) -> Path:
    return Path("/dev/stdin") if str(path) == "-" else path


def console(*, stderr: bool = False) -> Console:
    """Markup is off, so that a model's name or a provider's message is printed as the text that it is."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """No cell is ever cut or wrapped, so that a narrow terminal and `grep` both see all of it."""
    lines = [[head.upper() for head in heads], *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths, strict=True)).rstrip())


def collect_garbage_less() -> None:
    """At thousands of calls a second, the collector's usual rounds take a seventh of the time."""
    gc.freeze()
    gc.set_threshold(20_000)
