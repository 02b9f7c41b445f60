"""`paceline plan`: the forecast of a job."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from paceline.cli.shared import Count, Json, Limits, Share, StoreUrl, Switch, or_standard_input, print_json, print_table
from paceline.errors import InputError
from paceline.governor.status import read_status
from paceline.profiles_file import find_profile
from paceline.providers import provider_for
from paceline.providers.model import Rule
from paceline.quota import Ledger
from paceline.study import Job, Plan, compare_profiles, describe_plan, plan, plots
from paceline.study.inputs import no_limits
from paceline.study.wording import spell_dollars, spell_seconds


def command(
    profiles: Annotated[list[str] | None, Parameter(name="--profile", negative="")] = None,
    *,
    limits: Limits = None,
    jobs: Count = None,
    tokens: Count = None,
    file: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    output_tokens: Count = None,
    max_tokens: Count = None,
    instruction_tokens: int = 0,
    chars_per_token: float | None = None,
    model: str = "",
    base_url: str = "",
    charge: Rule | None = None,
    latency: float = 0.0,
    concurrency: int | None = None,
    cache_hit_rate: float = 0.0,
    share: Share = 1.0,
    now: Switch = False,
    pool: str = "",
    store: StoreUrl = None,
    compare: Switch = False,
    plot: Path | None = None,
    json: Json = False,
) -> None:
    """Forecast a job before it starts: when it would finish, what holds it back, and what would help.

    Parameters
    ----------
    profiles
        Published limits: see `paceline profiles`. Several are compared.
    jobs
        The number of calls.
    tokens
        The input tokens of each.
    file
        A JSONL file of requests, as `paceline run` takes, in place of --jobs and --tokens; - for standard input.
    output_tokens
        The tokens of a usual answer.
    max_tokens
        The bound that each call sets on its answer.
    instruction_tokens
        The part of each prompt that several items in one call would share.
    chars_per_token
        How dense the file's text is: about 4 for English prose, and less for code.
    model
        The model, for its price and its pool.
    base_url
        The server or a provider's name, for its charge rule, pools and prices. By default, the profile's.
    charge
        How tokens are charged, where no profile or provider says.
    latency
        The seconds that an answer takes.
    concurrency
        The most calls that you would have in flight.
    cache_hit_rate
        The share of each prompt that the provider reads from its cache, from 0 to 1.
    now
        Start from what the ledger says is left now, with the limits that it has learned.
    pool
        Like --now, for the pools whose name in `paceline status` holds this text.
    compare
        Rank the profiles, or all of them, for this job.
    plot
        Draw each cap's use over the job, or the ranking, to a .png or .svg file.
    """
    named = [find_profile(name) for name in profiles or ()]
    job = Job.described(
        jobs,
        tokens,
        file and or_standard_input(file),
        output_tokens=output_tokens,
        max_tokens=max_tokens,
        instruction_tokens=instruction_tokens,
        model=model,
        base_url=base_url or (named[0].provider if len(named) == 1 else ""),
    )
    if chars_per_token is not None:
        if not file:
            raise InputError("--chars-per-token is for the text of a --file. --tokens are already tokens.")
        job = job.at_density(chars_per_token)
    options: dict[str, Any] = {"limits": limits, "latency": latency, "concurrency": concurrency, "charge": charge}
    options |= {"cache_hit_rate": cache_hit_rate, "share": share}

    if compare or len(named) > 1:
        if now or pool:
            raise InputError("A comparison starts every profile unspent. Leave out --now and --pool.")
        if not limits and (bare := [profile for profile in named if not profile.caps]):
            raise no_limits(bare[0])
        plans = compare_profiles(job, named or None, **options)
        print_json(plans) if json else print_table(["profile", "finish", "tightest", "cost"], _ranking(plans))
        return plots.plot_ranking(plans, plot) if plot else None

    profile = named[0] if named else None
    ledgers = _left_now(job, profile.provider if profile else "generic", pool, store) if now or pool else {}
    if not ((profile and profile.caps) or limits or any(ledger.meters for ledger in ledgers.values())):
        raise no_limits(profile)
    forecast = plan(profile, job=job, ledgers=ledgers, trace=bool(plot), **options)
    if forecast.finishes and not forecast.caps:
        raise InputError("Each limit is for a model that these calls do not name. See --model.")
    if (now or pool) and not ledgers:
        print("The ledger holds no pool for this job, so the plan starts unspent.", file=sys.stderr)
    print_json(forecast) if json else print(*describe_plan(forecast), sep="\n")
    return plots.plot_plan(forecast, plot) if plot else None


def _left_now(job: Job, provider: str, name: str, store: str | None) -> dict[str, Ledger]:
    """The ledger of each model group in the job. One that has made no call yet has none."""
    pools = [pool for pool in read_status(store) if name in pool.name]
    if name and not pools:
        raise InputError(f"No pool's name holds {name!r}. `paceline status` lists them.")
    ledgers = {}
    for group, request in {size.request.group: size.request for size in job.sizes}.items():
        wanted = request.provider if provider == "generic" else provider
        found = [pool for pool in pools if pool.group == group or not request.model]
        if not name and wanted != "generic":
            found = [pool for pool in found if provider_for(pool.host).name == wanted]
        if len(found) > 1:
            raise InputError(f"Choose a pool with --pool: {', '.join(pool.name for pool in found)}.")
        if found:
            ledgers[group] = found[0].ledger
    return ledgers


def _ranking(plans: Sequence[Plan]) -> Iterator[list[str]]:
    for one in plans:
        left_out = sum(found.calls for found in one.too_large)
        finish = f"never: {left_out:,} too large" if left_out else spell_seconds(one.seconds or 0)
        cost = "unknown" if one.dollars is None else spell_dollars(one.dollars)
        tightest = next((use.cap for use in one.caps if use.binds), "none binds")
        yield [one.profile, finish, one.too_large[0].cap if left_out else tightest, cost]
