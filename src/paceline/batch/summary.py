"""What a run reports, while it goes and when it ends."""

from typing import Literal

from msgspec import Struct

from paceline.savings import Saved

Reason = Literal["quota", "key", "credit", "cost", "unreachable", "failing", "disk", "store", "interrupted"]


class Stop(Struct, frozen=True):
    """Why rows were left for the next run."""

    reason: Reason
    message: str
    resets_at: float | None = None  # seconds since the epoch
    cap: str = ""  # the limit that is spent


class Summary(Struct):
    """Rows are counted over the whole job. Tokens, cost and refusals are this run's."""

    rows: int = 0
    succeeded: int = 0
    failed: int = 0
    unsent: int = 0
    resumed: int = 0  # rows that earlier runs finished
    superseded: int = 0  # answers to rows that have changed since, now kept beside the output
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None  # dollars at list prices; None if no answer had a price
    unpriced: int = 0  # answers that `cost` leaves out
    refusals: int = 0
    retries: int = 0
    seconds: float = 0.0
    errors: dict[str, int] = {}  # this run's failures, by code
    stopped: Stop | None = None
    saved: list[Saved] = []
    advice: str = ""

    @property
    def ok(self) -> bool:
        """Whether every row succeeded."""
        return self.succeeded == self.rows


class Progress(Struct, frozen=True):
    summary: Summary
    in_flight: int
    per_second: float
    cap: str  # what the waiting rows wait for, if anything
    seconds_left: float | None
    stopping: bool
