"""The forecast of a job: when it would finish, what holds it back, and what would help."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import groupby, islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from paceline.errors import InputError
from paceline.profiles_file import all_profiles
from paceline.providers.charging import DEFAULT_RULE
from paceline.providers.model import Rule
from paceline.providers.profiles import Profile
from paceline.quota import DAY, SECOND, Cap, Ledger, Limits, parse_limits
from paceline.quota.durations import calendar_end
from paceline.study.advice import Advice, advise
from paceline.study.forecast import Forecast
from paceline.study.inputs import as_profile, check_amount, check_choice, check_count, no_limits
from paceline.study.job import Job
from paceline.study.packing import Packing, best_packing
from paceline.study.terms import Terms, is_shared
from paceline.study.use import CapUse, cap_uses

MOST_DAYS = 366
MOST_LINES = 1000


class BurstRefusal(Struct, frozen=True):
    call: int
    caps: list[str]  # every one that would be short


class TooLarge(Struct, frozen=True):
    cap: str
    calls: int
    largest: int  # what the largest of them needs of the cap
    lines: list[int]  # of the file, up to the first thousand
    longest_prompt: int  # that would fit


class Days(Struct, frozen=True):
    first: int
    last: int
    calls: int  # on each of these days


class Plan(Struct, frozen=True, kw_only=True):
    profile: str
    calls: int
    input_tokens: int
    output_tokens: int
    output_guessed: bool
    charge: Rule  # the rule by which tokens were counted
    default_max_tokens: int  # what the provider reserves for those calls that set no bound; else 0
    latency: float
    starts_at: datetime
    from_ledger: bool
    finishes: bool  # False if any call can never fit
    seconds: float | None  # for the calls that fit; None if none does
    tightest: str | None
    model_group: str  # whose caps `caps` are, where the job has several
    caps: list[CapUse]  # the tightest first
    first_refusal: BurstRefusal | None  # if every call were sent at once
    too_large: list[TooLarge]
    days: list[Days]  # the first year's; empty for a job that ends on its first day
    dollars: float | None
    packing: Packing | None
    advice: list[Advice]  # the best first


def plan(
    profile: str | Profile | None = None,
    *,
    jobs: int | None = None,
    tokens: int | None = None,
    file: str | os.PathLike[str] | None = None,
    job: Job | None = None,
    output_tokens: int | None = None,
    max_tokens: int | None = None,
    limits: Limits = None,
    latency: float = 0.0,
    concurrency: int | None = None,
    charge: Rule | None = None,
    cache_hit_rate: float = 0.0,
    share: float = 1.0,
    ledgers: Mapping[str, Ledger] | None = None,
    start: datetime | None = None,
    advice: bool = True,
    trace: bool = False,
) -> Plan:
    """Forecast a paced run, offline: of `jobs` calls with `tokens` of input each, of a JSONL `file`, or of a `job`.

    `latency` is the seconds that an answer takes, and `charge` the provider's rule where the profile does not give it.
    `ledgers`, by model group, start the job from what is left now, and bring the caps that they have learned.
    Without `advice`, nothing is tried but the job as it is.
    """
    check_amount("latency", latency, 86_400)
    check_amount("cache_hit_rate", cache_hit_rate, 1)
    if not 0 < share <= 1:
        raise InputError(f"`share` must be above 0 and up to 1, not {share!r}.")
    if charge is not None:
        check_choice("charge", charge, Rule)
    if concurrency is not None:
        check_count("concurrency", concurrency, 10**6)
    profile = as_profile(profile)
    caps = [*(profile.caps if profile else ()), *parse_limits(limits)]
    caps += _remembered(ledgers or {}, only_learned=bool(caps))
    if job is None:
        if not caps:
            raise no_limits(profile)
        host = profile.provider if profile else ""
        job = Job.described(jobs, tokens, file, output_tokens=output_tokens, max_tokens=max_tokens, base_url=host)
    caps = [replace(cap, amount=max(1, int(cap.amount * share))) for cap in caps]
    ceiling = Cap("concurrent", concurrency) if concurrency else None
    terms = Terms(
        tuple(dict.fromkeys([*caps, ceiling] if ceiling else caps)),
        start=round(start.timestamp() * 1e6) * 1000 if start else time.time_ns(),
        latency=round(latency * SECOND),
        ceiling=ceiling,
        profile=profile,
        rule=charge,
        cache_hit_rate=cache_hit_rate,
        meters={group: ledger.meters for group, ledger in (ledgers or {}).items()},
    )
    return _report(Forecast(job, terms), advice, trace)


def compare_profiles(job: Job, profiles: Iterable[str | Profile] | None = None, **options: Any) -> list[Plan]:
    """The job under each profile, the soonest first. The options are `plan`'s.

    By default, under the user's own profiles and each model provider's that has limits.
    """
    if profiles is None:
        profiles = [one for one in all_profiles().values() if one.caps and one.provider != "github"]
    plans = [plan(profile, job=job, advice=False, **options) for profile in profiles]
    return sorted(plans, key=lambda one: (sum(left.calls for left in one.too_large), one.seconds or 0))


def _remembered(ledgers: Mapping[str, Ledger], only_learned: bool) -> Iterator[Cap]:
    """Caps that another program declared count only where the plan is given none."""
    for group, ledger in ledgers.items():
        for cap in (meter.cap for meter in ledger.meters):
            if cap.origin == "learned" or not only_learned:
                yield cap if is_shared(cap) else replace(cap, model=group)


def _report(forecast: Forecast, with_advice: bool, trace: bool) -> Plan:
    job, terms, lane = forecast.job, forecast.terms, forecast.slowest
    uses = cap_uses(lane, trace) if lane else {}
    tightest = next(iter(uses), None)
    first = forecast.first_refusal()
    alike = len(forecast.lanes) == 1 and not forecast.too_large
    packing = best_packing(job, terms) if with_advice and alike and forecast.duration else None
    sizes = list(zip(job.sizes, job.counts, strict=True))
    return Plan(
        profile=terms.profile.name if terms.profile else "",
        calls=len(job),
        input_tokens=sum(size.request.prompt * count for size, count in sizes),
        output_tokens=sum(size.output * count for size, count in sizes),
        output_guessed=job.output_guessed,
        charge=terms.rule_for(job.sizes[0].request) if job else DEFAULT_RULE,
        default_max_tokens=max(
            (
                lot.charged.output_tokens
                for at, lot in forecast.lots.items()
                if job.sizes[at].request.max_tokens is None
            ),
            default=0,
        ),
        latency=terms.latency / SECOND,
        starts_at=datetime.fromtimestamp(terms.start / SECOND, UTC),
        from_ledger=any(lane.setting.meters for lane in forecast.lanes),
        finishes=not forecast.too_large,
        seconds=forecast.duration / SECOND if lane or not job else None,
        tightest=tightest.name if tightest else next((cap.name for cap in forecast.too_large.values()), None),
        model_group=lane.group or "" if lane and len(forecast.lanes) > 1 else "",
        caps=list(uses.values()),
        first_refusal=BurstRefusal(first[0], [short.cap.name for short in first[1]]) if first else None,
        too_large=list(_too_large(forecast)),
        days=_days(forecast),
        dollars=terms.dollars(job),
        packing=packing,
        advice=advise(forecast, tightest, packing) if with_advice and lane else [],
    )


def _too_large(forecast: Forecast) -> Iterator[TooLarge]:
    job = forecast.job
    for cap in dict.fromkeys(forecast.too_large.values()):
        needs = {
            place: getattr(forecast.lots[place].charged, cap.unit)
            for place, over in forecast.too_large.items()
            if over == cap
        }
        lines = (line for line, place in zip(job.lines, job.order, strict=True) if place in needs)
        room = min(job.sizes[place].request.prompt + cap.amount - need for place, need in needs.items())
        calls = sum(job.counts[place] for place in needs)
        yield TooLarge(cap.name, calls, max(needs.values()), list(islice(lines, MOST_LINES)), max(0, room))


def _days(forecast: Forecast) -> list[Days]:
    """Days end when a calendar cap's do. Otherwise they are counted from the start."""
    calendars = (cap for cap in forecast.terms.caps if (cap.mechanism, cap.window) == ("calendar", DAY))
    zone = next((cap.zone for cap in calendars), None)
    end, counts, sent = forecast.terms.start, list[int](), 0
    while sent < len(forecast.job) - forecast.left_out and len(counts) < MOST_DAYS:
        end = calendar_end(end, DAY, zone) if zone else end + DAY
        counts.append(forecast.sent_before(end) - sent)
        sent += counts[-1]
    days: list[Days] = []
    for calls, run in groupby(counts if len(counts) > 1 else []):
        first = days[-1].last + 1 if days else 1
        days.append(Days(first, first + len(list(run)) - 1, calls))
    return days
