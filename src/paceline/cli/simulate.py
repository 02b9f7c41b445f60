"""`paceline simulate`: retry strategies on a virtual clock."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from msgspec.structs import replace

from paceline.cli.shared import Count, Json, Limits, Switch, print_json, print_table
from paceline.errors import InputError
from paceline.study import STRATEGIES, Simulation, plots, run_study, simulate
from paceline.study.simulation import Minute
from paceline.study.strategies import StrategyName
from paceline.study.wording import spell_seconds

NOT_CONFIRMED = 1


def command(
    profile: str | None = None,
    *,
    limits: Limits = None,
    jobs: Count = None,
    tokens: Count = None,
    strategy: StrategyName | None = None,
    mechanism: Literal["sliding", "bucket", "both"] = "sliding",
    seed: int = 1,
    refusals_count: Switch = False,
    cache_hit_rate: float = 0.0,
    study: Switch = False,
    plot: Path | None = None,
    json: Json = False,
) -> int:
    """Send a job on a virtual clock, and count what each retry strategy wastes.

    Parameters
    ----------
    profile
        Published limits: see `paceline profiles`.
    jobs
        The number of calls that must succeed.
    tokens
        The tokens of each.
    strategy
        Unless set, all five stand side by side.
    mechanism
        How a minute is counted, where a --limit does not say.
    seed
        For the jitter of backoff.
    refusals_count
        A refused call costs a request, as at OpenAI and Azure.
    cache_hit_rate
        The share of each call that the provider reads from its cache, from 0 to 1.
    study
        Run the whole study of free tiers, print it as JSON, and exit with 1 unless its finding holds.
    plot
        Draw to a .png or .svg file: strategies over time, both mechanisms, or the study's first refusals.
    """
    if study:
        if (profile, limits, jobs, tokens, strategy) != (None,) * 5 or refusals_count or cache_hit_rate:
            raise InputError("--study sets its own profiles, sizes and strategies. It takes only --seed and --plot.")
        print_json(results := run_study(seed=seed))
        if plot:
            plots.plot_first_refusals(results, plot)
        return 0 if results.confirmed else NOT_CONFIRMED
    if jobs is None or tokens is None:
        raise InputError("Give --jobs and --tokens, or --study for the whole study.")
    runs = [
        simulate(
            profile,
            jobs=jobs,
            tokens=tokens,
            limits=limits,
            strategy=one,
            mechanism=minute,
            seed=seed,
            refusals_count=refusals_count,
            cache_hit_rate=cache_hit_rate,
            trace=bool(plot),
        )
        for minute in (get_args(Minute) if mechanism == "both" else [mechanism])
        for one in ([strategy] if strategy else STRATEGIES)
    ]
    if json:
        brief = [replace(run, timeline=()) for run in runs]
        print_json(brief if len(brief) > 1 else brief[0])
    else:
        _print_runs(runs)
    if plot:
        (plots.plot_mechanisms if mechanism == "both" else plots.plot_strategies)(runs, plot)
    return 0


def _print_runs(runs: Sequence[Simulation]) -> None:
    print_table(["strategy", "minute", "finished", "wasted", "elapsed", "jobs/min", "first refusal"], map(_row, runs))
    for reason in dict.fromkeys(run.gave_up for run in runs if run.gave_up):
        names = dict.fromkeys(run.strategy for run in runs if run.gave_up == reason)
        print(f"{', '.join(names)} gave up. {reason}")


def _row(run: Simulation) -> list[str]:
    first = run.first_refusal
    return [
        run.strategy,
        run.mechanism,
        f"{run.finished:,}",
        f"{run.wasted_calls:,}",
        spell_seconds(run.elapsed_ms / 1000),
        "-" if run.jobs_per_minute is None else f"{run.jobs_per_minute:,.3f}",
        f"call {first.attempt:,} at {spell_seconds(first.at_ms / 1000)}: {', '.join(first.reasons)}"
        if first
        else "none",
    ]
