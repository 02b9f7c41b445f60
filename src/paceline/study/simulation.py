"""One client against one quota, on a virtual clock of whole milliseconds. Calls take no time."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from paceline.providers.charging import final
from paceline.providers.model import Metering, Request, Usage
from paceline.providers.profiles import USUAL_CELLS, Profile, cell_name
from paceline.quota import (
    DAY,
    HOUR,
    MILLISECOND,
    MINUTE,
    Cap,
    Cost,
    Ledger,
    Limits,
    Shortfall,
    parse_limits,
    spell_duration,
)
from paceline.study.inputs import MAX_TOKENS, as_profile, check_amount, check_choice, check_count, no_limits
from paceline.study.strategies import Strategy, StrategyName, open_strategy

Minute = Literal["sliding", "bucket"]

MAX_JOBS = 1_000_000
HORIZON = 3653 * DAY  # ten years


class FirstRefusal(Struct, frozen=True):
    attempt: int
    at_ms: int
    reasons: tuple[str, ...]  # every cap that was short: rpm, rpd, tpm, tpd, then any others


class Simulation(Struct, omit_defaults=True):
    profile: str
    strategy: StrategyName
    mechanism: Minute
    jobs: int
    tokens: int
    seed: int
    finished: int
    wasted_calls: int
    elapsed_ms: int  # the time of the last success
    jobs_per_minute: float | None  # None if no time passed
    first_refusal: FirstRefusal | None
    gave_up: str = ""  # why it stopped short of `jobs`
    timeline: tuple[tuple[int, int, int], ...] = ()  # (ms, finished, wasted), with `trace`


def simulate(
    profile: str | Profile | None = None,
    *,
    jobs: int,
    tokens: int,
    limits: Limits = None,
    strategy: StrategyName = "token-budget",
    mechanism: Minute = "sliding",
    seed: int = 1,
    refusals_count: bool = False,
    cache_hit_rate: float = 0.0,
    trace: bool = False,
) -> Simulation:
    """Send `jobs` calls of `tokens` each, one after another, and count what the strategy wastes.

    With `refusals_count`, a refused call costs a request under every cap shorter than an hour. `cache_hit_rate` is
    the share of each call's tokens that the provider reads from its prompt cache.
    """
    check_count("jobs", jobs, MAX_JOBS)
    check_count("tokens", tokens, MAX_TOKENS)
    check_count("seed", seed, 2**32 - 1, least=0)
    check_amount("cache_hit_rate", cache_hit_rate, 1)
    check_choice("strategy", strategy, StrategyName)
    check_choice("mechanism", mechanism, Minute)
    profile = as_profile(profile)
    caps = [_as_studied(cap, mechanism, profile) for cap in (*(profile.caps if profile else ()), *parse_limits(limits))]
    if not caps:
        raise no_limits(profile)

    request = Request("", "", "", "", "", "chat", profile.metering if profile else Metering(), tokens, max_tokens=0)
    cost = final("refund", request, tokens, Usage(tokens, 0, round(tokens * cache_hit_rate)))
    run = _Run(caps, cost, open_strategy(strategy, caps, seed), refusals_count, trace)
    while run.finished < jobs and not run.gave_up:
        run.finish_one()

    # Rounded half up, in integers, as the study's figures are.
    rate = (2 * 60_000_000 * run.finished + run.last_success) // (2 * run.last_success) if run.last_success else None
    return Simulation(
        profile.name if profile else "",
        strategy,
        mechanism,
        jobs,
        tokens,
        seed,
        run.finished,
        run.wasted,
        run.last_success,
        None if rate is None else rate / 1000,
        run.first_refusal,
        run.gave_up,
        tuple(run.timeline),
    )


def _as_studied(cap: Cap, mechanism: Minute, profile: Profile | None) -> Cap:
    """Long caps are windows on a grid from 0, and drip only where that is documented. A declared mechanism stands."""
    if cap.origin == "declared" and cap.mechanism:
        return cap
    drips = mechanism == cap.mechanism == "bucket" and profile and profile.documented
    return replace(cap, mechanism=mechanism if cap.window < HOUR or drips else "calendar", zone="UTC")


class _Run:
    def __init__(self, caps: list[Cap], cost: Cost, strategy: Strategy, refusals_count: bool, trace: bool) -> None:
        self.caps, self.cost, self.strategy, self.trace = caps, cost, strategy, trace
        self.ledger = Ledger.open(caps, exact=True)
        self.penalised = Ledger(
            [meter for meter in self.ledger.meters if refusals_count and meter.cap.kind == "requests_rate"]
        )
        self.now = self.finished = self.wasted = self.last_success = 0
        self.first_refusal: FirstRefusal | None = None
        self.gave_up = ""
        self.timeline: list[tuple[int, int, int]] = []

    def finish_one(self) -> None:
        last_room = self.now
        while short := self._shortfalls():
            self._mark()
            if not self.strategy.looks_first:
                self._refuse(short)
                self._mark()
            if never := next((one for one in short if one.never), None):
                self.gave_up = f"A call needs {never.needed:,}, so it can never fit under {never.cap.name}."
                return
            if self._clears(short) * MILLISECOND > HORIZON:
                self.gave_up = "The job would take over ten years."
                return
            if self.strategy.looks_first or not self.penalised.meters:
                self._flail(self._clears(short))
                continue
            # Refusals now move the moment that the caps clear, so the last window of a wait is taken step by step.
            spent = next((one.cap for one in short if one.cap.kind == "requests_rate"), None)
            window = max(meter.cap.window for meter in self.penalised.meters)
            if not spent and (until := self._clears(short) - (window + MINUTE) // MILLISECOND) > self.now:
                self._flail(self._clears(short), until)
            else:
                self.now += self.strategy.retry(self._clears(self._shortfalls()) - self.now)
            if not spent:
                last_room = self.now
            elif (stuck := (self.now - last_room) * MILLISECOND) > 10 * (window + MINUTE):
                self._mark()
                self.gave_up = f"Its own refusals had kept {spent.name} spent for {spell_duration(stuck)}."
                return
        self._mark()
        self.ledger.charge(self.cost, self.now * MILLISECOND)
        self.finished, self.last_success = self.finished + 1, self.now
        self._mark()
        self.strategy.succeeded()
        self.now += self.strategy.after_success

    def _shortfalls(self) -> list[Shortfall]:
        return self.ledger.shortfalls(self.cost, self.now * MILLISECOND)

    @staticmethod
    def _clears(short: list[Shortfall]) -> int:
        return -(-max(one.clears or 0 for one in short) // MILLISECOND)

    def _refuse(self, short: list[Shortfall]) -> None:
        if self.first_refusal is None:
            names = dict.fromkeys(cell_name(one.cap, self.caps) for one in short)
            reasons = [name for name in USUAL_CELLS if name in names] + [n for n in names if n not in USUAL_CELLS]
            self.first_refusal = FirstRefusal(self.finished + 1, self.now, tuple(reasons))
        self._waste(1)

    def _flail(self, clears: int, until: int | None = None) -> None:
        """Pass over a run of refusals in one step."""
        refusals, spent = self.strategy.flail(clears - self.now, (until or clears) - self.now)
        self._waste(refusals)
        self.now += spent

    def _waste(self, refusals: int) -> None:
        self.wasted += refusals
        self.penalised.charge(Cost(requests=refusals), self.now * MILLISECOND)

    def _mark(self) -> None:
        point = (self.now, self.finished, self.wasted)
        if self.trace and self.timeline[-1:] != [point]:
            self.timeline.append(point)
