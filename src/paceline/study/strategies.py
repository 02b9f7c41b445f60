"""The five ways in which a client can meet a rate limit. Times are whole milliseconds."""

from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from paceline.quota import MILLISECOND, MINUTE, Cap

StrategyName = Literal["naive", "fixed-sleep", "backoff", "header-aware", "token-budget"]
STRATEGIES: tuple[StrategyName, ...] = get_args(StrategyName)

_WORD = 2**32 - 1


class Strategy:
    """By itself, `token-budget`: it sleeps until the call fits, and so is never refused."""

    looks_first = True
    after_success = 0

    def retry(self, clears_in: int) -> int:
        """How long to wait after a refusal."""
        return clears_in

    def succeeded(self) -> None: ...

    def flail(self, clears_in: int, span: int) -> tuple[int, int]:
        """After one refusal, keep on being refused for `span`. Returns the further refusals, and the time they take."""
        refusals, spent = 0, self.retry(clears_in)
        while spent < span:
            refusals, spent = refusals + 1, spent + self.retry(clears_in - spent)
        return refusals, spent


class Steady(Strategy):
    looks_first = False

    def __init__(self, after_refusal: int, after_success: int = 0) -> None:
        self.after_refusal, self.after_success = after_refusal, after_success

    def retry(self, clears_in: int) -> int:
        return self.after_refusal

    def flail(self, clears_in: int, span: int) -> tuple[int, int]:
        waits = max(1, -(-span // self.after_refusal))
        return waits - 1, waits * self.after_refusal


class Backoff(Strategy):
    looks_first = False

    def __init__(self, seed: int) -> None:
        self._draws, self._delay = mulberry32(seed), 200

    def retry(self, clears_in: int) -> int:
        delay, self._delay = self._delay, min(60_000, 2 * self._delay)
        return delay + (200 * next(self._draws) >> 32)

    def succeeded(self) -> None:
        self._delay = 200


class HeaderAware(Strategy):
    looks_first = False

    def retry(self, clears_in: int) -> int:
        return 1000 * max(1, -(-clears_in // 1000))  # Retry-After is in whole seconds


def open_strategy(name: StrategyName, caps: Sequence[Cap], seed: int) -> Strategy:
    match name:
        case "naive":
            return Steady(50)
        case "fixed-sleep":
            return Steady(gap := _even_gap(caps), gap)
        case "backoff":
            return Backoff(seed)
        case "header-aware":
            return HeaderAware()
        case "token-budget":
            return Strategy()


def mulberry32(seed: int) -> Iterator[int]:
    """The generator that the published study drew its jitter from, as 32-bit words."""
    state = seed & _WORD
    while True:
        state = (state + 0x6D2B79F5) & _WORD
        mixed = ((state ^ state >> 15) * (state | 1)) & _WORD
        mixed ^= (mixed + (mixed ^ mixed >> 7) * (mixed | 61)) & _WORD
        yield mixed ^ mixed >> 14


def _even_gap(caps: Sequence[Cap]) -> int:
    """A minute over the requests that it allows. With no such cap, the request cap nearest to it; else a second."""
    counted = [cap for cap in caps if cap.unit == "requests"]
    if not counted:
        return 1000
    cap = min(counted, key=lambda cap: (abs(cap.window - MINUTE), cap.amount))
    return -(-cap.window // (cap.amount * MILLISECOND))
