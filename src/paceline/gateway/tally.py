"""What the gateway has done, in plain integers. Only names from the configuration become keys, so it cannot grow."""

import time
from bisect import bisect_left
from collections import Counter, deque
from typing import Literal

from msgspec import Struct

from paceline.errors import Kind
from paceline.providers.model import Usage

Outcome = Literal["answered", "provider_error", "turned_away", "unreachable", "hung_up"]

LINE_FULL = "line_full"  # the code of a rejection that counts as turned away
WAIT_BOUNDS = (0.01, 0.1, 1, 5, 15, 60, 300)  # seconds
HISTORY = 60  # seconds of throughput
RECENT_REFUSALS = 12


class Refused(Struct):
    """A run of refusals of one kind, in one place."""

    kind: Kind
    where: str
    by_provider: bool
    count: int = 0
    at: float = 0.0


class Tally:
    def __init__(self) -> None:
        self.calls: Counter[tuple[str, str, Outcome]] = Counter()  # by upstream and caller
        self.rejected: Counter[str] = Counter()  # before they reached a line, by our own error code
        self.refusals: Counter[tuple[str, Kind]] = Counter()  # by the provider, by upstream
        self.tokens: Counter[tuple[str, str, str]] = Counter()  # by upstream, caller and direction
        self.waits = [0] * (len(WAIT_BOUNDS) + 1)
        self.waited = self.longest_wait = 0.0
        self.recent: deque[Refused] = deque(maxlen=RECENT_REFUSALS)
        self._answered: dict[int, int] = {}  # by second

    def total(self, outcome: Outcome) -> int:
        return sum(count for (_, _, ended), count in self.calls.items() if ended == outcome)

    def ended(self, upstream: str, caller: str, outcome: Outcome) -> None:
        self.calls[upstream, caller, outcome] += 1
        if outcome == "answered":
            second = int(time.monotonic())
            self._answered[second] = self._answered.get(second, 0) + 1
            if len(self._answered) > HISTORY + 1:
                del self._answered[next(iter(self._answered))]

    def used(self, upstream: str, caller: str, usage: Usage | None) -> None:
        if usage:
            self.tokens[upstream, caller, "input"] += usage.input_tokens or 0
            self.tokens[upstream, caller, "output"] += usage.output_tokens or 0

    def queued(self, seconds: float) -> None:
        self.waits[bisect_left(WAIT_BOUNDS, seconds)] += 1
        self.waited += seconds
        self.longest_wait = max(self.longest_wait, seconds)

    def refused(self, upstream: str, where: str, kind: Kind, *, by_provider: bool) -> None:
        self.refusals[upstream, kind] += by_provider
        run = Refused(kind, where, by_provider)
        for earlier in self.recent:
            if (earlier.kind, earlier.where, earlier.by_provider) == (kind, where, by_provider):
                self.recent.remove(run := earlier)
                break
        run.count, run.at = run.count + 1, time.monotonic()
        self.recent.appendleft(run)

    def throughput(self) -> list[int]:
        """Calls answered in each whole second of the last minute, oldest first."""
        now = int(time.monotonic())
        return [self._answered.get(second, 0) for second in range(now - HISTORY, now)]
