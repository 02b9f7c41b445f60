"""The switches that spend less quota, as `run`, `serve` and `exec` all spell them."""

from dataclasses import dataclass, fields
from typing import Annotated

from cyclopts import Group, Parameter
from msgspec.structs import replace

from paceline.savings import Savings

OFF = Savings()
_GROUP = Group("Spending less", sort_key=9)


def _flag(text: str) -> Parameter:
    return Parameter(help=text, negative="", group=_GROUP, show_default=False)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class SavingOptions:
    cache: Annotated[bool, _flag("Send identical calls once, where they ask for a repeatable answer.")] = False
    cache_all: Annotated[bool, _flag("Cache sampled answers too: N identical calls get N copies of one.")] = False
    cache_age: Annotated[float | None, _flag("Seconds for which an answer is reused. A week unless set.")] = None
    cache_size: Annotated[float | None, _flag("Megabytes of answers to keep. 1024 unless set.")] = None
    merge: Annotated[bool, _flag("Send waiting embedding calls as one, when the request cap binds.")] = False
    trim: Annotated[int | None, _flag("Drop the oldest turns until the prompt fits this many tokens.")] = None
    reuse_prefix: Annotated[bool, _flag("Have the provider cache a long prefix that calls share.")] = False
    route: Annotated[list[str] | None, _flag("A rule, such as 'small under 500 tokens'. Repeat for more.")] = None
    spill: Annotated[list[str] | None, _flag("A fallback, such as 'small' or 'llama at groq'. Repeat for more.")] = None
    spill_after: Annotated[float | None, _flag("Spill when the wait passes this many seconds. 30 unless set.")] = None

    def savings(self, base: Savings = OFF) -> Savings:
        """`base`, which may come from a file, with whatever these flags set."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if values.pop("cache_all"):
            values["cache"] = "all"
        return replace(
            base, **{name: value for name, value in values.items() if value is not None and value is not False}
        )


NO_SAVINGS = SavingOptions()
