"""Options and output that several commands have in common, so that they agree."""

from typing import Annotated, Any

import msgspec
from cyclopts import Parameter
from rich.console import Console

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


def console(*, stderr: bool = False) -> Console:
    """Markup is off, so that a model's name or a provider's message is printed as the text that it is."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())
