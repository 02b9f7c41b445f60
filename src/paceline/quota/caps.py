"""What is limited, and what a call costs."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from paceline.errors import Kind
from paceline.quota.durations import HOUR, spell_window

Unit = Literal["requests", "tokens", "uncached_tokens", "input_tokens", "output_tokens", "concurrent"]
Mechanism = Literal["sliding", "bucket", "fixed", "calendar"]
Origin = Literal["declared", "published", "learned"]

PER_MODEL = "*"


class Cost(Struct, frozen=True, array_like=True, gc=False):
    """An amount of each unit. The fields are named after the units, so `getattr(cost, cap.unit)` is a cap's share."""

    requests: int = 0
    tokens: int = 0
    uncached_tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    concurrent: int = 0

    @staticmethod
    def of_call(input_tokens: int = 0, output_tokens: int = 0, cached_tokens: int = 0) -> Cost:
        """One call. `cached_tokens` is the part of the input that was read from a cache."""
        total = input_tokens + output_tokens
        return Cost(1, total, total - cached_tokens, input_tokens, output_tokens)

    def at_least(self, other: Cost) -> Cost:
        """The larger of the two, unit by unit."""
        return Cost(
            max(self.requests, other.requests),
            max(self.tokens, other.tokens),
            max(self.uncached_tokens, other.uncached_tokens),
            max(self.input_tokens, other.input_tokens),
            max(self.output_tokens, other.output_tokens),
            max(self.concurrent, other.concurrent),
        )

    def times(self, count: int) -> Cost:
        return Cost(*(amount * count for amount in astuple(self)))

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.requests + other.requests,
            self.tokens + other.tokens,
            self.uncached_tokens + other.uncached_tokens,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.concurrent + other.concurrent,
        )

    def __sub__(self, other: Cost) -> Cost:
        return Cost(
            self.requests - other.requests,
            self.tokens - other.tokens,
            self.uncached_tokens - other.uncached_tokens,
            self.input_tokens - other.input_tokens,
            self.output_tokens - other.output_tokens,
            self.concurrent - other.concurrent,
        )


NOTHING = Cost()


class Cap(Struct, frozen=True, array_like=True, cache_hash=True):
    """At most `amount` of `unit` in `window` nanoseconds, or at once if the unit is `concurrent`."""

    unit: Unit
    amount: int
    window: int = 0
    mechanism: Mechanism | None = None  # unstated counts as sliding, which is safe under all the others
    zone: str = "UTC"  # of a calendar window
    model: str = ""  # empty for the whole account, PER_MODEL for each model apart, else one model's name
    origin: Origin = "declared"

    @property
    def kind(self) -> Kind:
        """What running out of this cap is called."""
        if self.unit == "concurrent":
            return "concurrency"
        if self.window >= HOUR:
            return "period_cap"
        return "requests_rate" if self.unit == "requests" else "tokens_rate"

    @property
    def name(self) -> str:
        """The amount and the window alone: `200,000 tokens/day`."""
        amount = f"{self.amount:,} {self.unit.replace('_', ' ')}"
        return f"{amount}/{spell_window(self.window)}" if self.window else amount

    def __str__(self) -> str:
        """The whole cap, in words that `parse_limit` reads back."""
        mechanism = f"calendar {self.zone}" if self.mechanism == "calendar" else self.mechanism
        scope = "per model" if self.model == PER_MODEL else self.model and f"for {self.model}"
        return " ".join(filter(None, [self.name, mechanism, scope]))
