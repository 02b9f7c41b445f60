"""How a batch is to be run, checked once."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from msgspec import Struct

from paceline.batch.summary import Progress
from paceline.errors import InputError
from paceline.savings import Savings


class Options(Struct, frozen=True, kw_only=True):
    """The flags of `paceline run`."""

    base_url: str | None = None  # or a provider's name
    provider: str | None = None
    key_env: str | None = None  # the environment variable that holds the key
    headers: Mapping[str, str] | None = None
    limits: str | Sequence[str] | None = None
    profile: str | None = None
    share: float = 1.0
    store: str | os.PathLike[str] | None = None
    account: str | None = None
    concurrency: int | None = None  # a ceiling on calls in flight
    retries: int = 2  # of a call that may have run, and so may be paid for again
    timeout: float = 600.0  # seconds of silence from the server
    max_cost: float | None = None  # dollars, with what the output has cost already
    wait: bool = False  # sleep through a spent quota instead of stopping
    ordered: bool = False
    retry_failed: bool = False
    savings: Savings = Savings()
    on_progress: Callable[[Progress], object] | None = None  # called about once a second

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """The switches of `Savings` may stand among the rest, as they do in `pace`."""
        switches = {name: value for name, value in keywords.items() if name in Savings.__struct_fields__}
        rest = {name: value for name, value in keywords.items() if name not in switches}
        return cls(**rest, savings=Savings(**switches))

    def __post_init__(self) -> None:
        if self.concurrency is not None and (type(self.concurrency) is not int or self.concurrency < 1):
            raise InputError(f"concurrency is a whole number above 0, not {self.concurrency!r}.")
        if type(self.retries) is not int or self.retries < 0:
            raise InputError(f"retries is a whole number, 0 or more, not {self.retries!r}.")
        if not 0 < self.timeout < math.inf:
            raise InputError(f"timeout is a number of seconds above 0, not {self.timeout!r}.")
        if self.max_cost is None:
            return
        if not 0 <= self.max_cost < math.inf:
            raise InputError(f"--max-cost is a number of dollars, 0 or more, not {self.max_cost!r}.")
        if self.savings.route or self.savings.spill:
            raise InputError("--max-cost cannot go with --route or --spill: they change the model, and so the price.")
