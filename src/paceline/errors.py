"""Every error that Paceline raises on purpose."""

from typing import Any, Literal

Kind = Literal[
    "requests_rate",
    "tokens_rate",
    "concurrency",
    "period_cap",
    "too_large",
    "out_of_credit",
    "overloaded",
    "unknown_rate",
    "not_a_limit",
]


class PacelineError(Exception):
    """The base class. The message names the cause and what to do."""


class InputError(PacelineError, ValueError):
    """A limit, option or file that cannot be used."""


class StoreError(PacelineError):
    """The ledger is locked, damaged or out of reach. Nothing is admitted without it."""


class QuotaError(PacelineError):
    """A call that was given up because the quota has no room for it in time.

    `cap` names the limit, and `wait` is the seconds until it clears: None if waiting will not help or nobody knows.
    """

    shortfalls: tuple[Any, ...] = ()  # a `quota.Shortfall` for each cap that was short

    def __init__(self, message: str, kind: Kind = "unknown_rate", cap: str = "", wait: float | None = None) -> None:
        super().__init__(message)
        self.kind, self.cap, self.wait = kind, cap, wait
