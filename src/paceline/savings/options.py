"""The switches, checked once when they are set."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from msgspec import Struct

from paceline.errors import InputError
from paceline.savings.rules import Chooser, Target, parse_routes, parse_targets

WEEK = 7 * 24 * 3600.0


class Savings(Struct, frozen=True, kw_only=True):
    """Ways to spend less quota. Each changes what is sent or what comes back, so each is off until it is set."""

    cache: bool | Literal["all"] = False  # True covers calls that ask for a repeatable answer
    cache_age: float = WEEK  # seconds
    cache_size: float = 1024.0  # megabytes
    merge: bool = False
    trim: int | None = None  # tokens
    reuse_prefix: bool = False
    route: str | Chooser | Sequence[str | Chooser] | None = None
    spill: str | Target | Sequence[str | Target] | None = None
    spill_after: float = 30.0  # seconds

    def __post_init__(self) -> None:
        if not isinstance(self.cache, bool) and self.cache != "all":
            raise InputError(f"cache is true, false or 'all', not {self.cache!r}.")
        for name in ("merge", "reuse_prefix"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name} is true or false, not {getattr(self, name)!r}.")
        if self.trim is not None and (type(self.trim) is not int or self.trim < 1):
            raise InputError(f"trim is a whole number of tokens above 0, such as 8000, not {self.trim!r}.")
        for name, unit in (("cache_age", "seconds"), ("cache_size", "megabytes"), ("spill_after", "seconds")):
            value = getattr(self, name)
            if type(value) not in (int, float) or not 0 <= value < math.inf:
                raise InputError(f"{name} is a number of {unit}, 0 or more, not {value!r}.")
        parse_routes(self.route)
        parse_targets(self.spill)

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """From keywords or a TOML table, in which a hyphen may stand for an underscore."""
        settings = {name.replace("-", "_"): value for name, value in table.items()}
        for name in settings.keys() - set(cls.__struct_fields__):
            raise InputError(f"There is no saving called {name!r}. Choose from: {', '.join(cls.__struct_fields__)}.")
        return cls(**settings)

    def __bool__(self) -> bool:
        """Whether any switch is on."""
        return bool(self.cache or self.merge or self.trim or self.reuse_prefix or self.route or self.spill)
