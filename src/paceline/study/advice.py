"""What would help, found by changing one thing at a time and forecasting again."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from paceline.quota import SECOND, Cap
from paceline.study.forecast import Forecast
from paceline.study.job import Job, Size, with_prompt
from paceline.study.packing import Packing
from paceline.study.schedule import ROUGH
from paceline.study.switches import switched
from paceline.study.terms import Terms, is_shared

_WORTH_SAYING = 0.95


class Advice(Struct, frozen=True):
    change: str
    seconds: float  # that the job would then take
    dollars: float | None = None  # that it would then cost, where that is less
    switch: str = ""  # the option of `paceline run` that makes the change


def advise(forecast: Forecast, tightest: Cap | None, packing: Packing | None) -> list[Advice]:
    """Each change that saves a twentieth of the time, or a switch that saves as much of the money. The best first."""
    job, terms = forecast.job, forecast.terms
    seconds, dollars = forecast.duration / SECOND, terms.dollars(job)
    found = []
    if packing and packing.items_per_call > 1 and packing.seconds < seconds * _WORTH_SAYING:
        calls = f"{packing.calls:,} call{'s' * (packing.calls > 1)}"
        found.append(Advice(f"put {packing.items_per_call:,} items in each call, which makes {calls}", packing.seconds))
    for switch, change, new_job, new_terms in _changes(job, terms, tightest):
        then = Forecast(new_job, new_terms, ROUGH)
        if then.left_out < forecast.left_out and not switch:  # it does more work, so the times cannot be compared
            continue
        cost = new_terms.dollars(new_job)
        cheaper = cost if dollars and cost is not None and cost < dollars * _WORTH_SAYING else None
        if then.duration < forecast.duration * _WORTH_SAYING or (switch and cheaper is not None):
            found.append(Advice(change, then.duration / SECOND, cheaper, switch))
    return sorted(found, key=lambda advice: advice.seconds)


def _changes(job: Job, terms: Terms, tightest: Cap | None) -> Iterator[tuple[str, str, Job, Terms]]:
    for switch, change, left in switched(job, terms.caps):
        yield switch, change, left, terms
    if tightest is None:
        return
    if tightest.unit.endswith("tokens"):
        if any(
            (size.request.max_tokens or terms.lot(size).charged.output_tokens) > 2 * size.output for size in job.sizes
        ):
            yield "", "set max_tokens to twice the usual answer", job.resized(_bounded), terms
        yield "", "halve each prompt", job.resized(_halved), terms
    doubled = replace(tightest, amount=2 * tightest.amount)
    caps = tuple(doubled if cap == tightest else cap for cap in terms.caps)
    if tightest == terms.ceiling:
        yield "", f"raise the concurrency to {doubled.amount:,}", job, replace(terms, caps=caps, ceiling=doubled)
    else:
        spill = "" if is_shared(tightest) else ", or --spill to a model with a quota of its own"
        yield "", f"get {doubled.name} from a higher tier{spill}", job, replace(terms, caps=caps)


def _bounded(size: Size) -> Size:
    bound = size.request.max_tokens
    twice = 2 * size.output if bound is None else min(bound, 2 * size.output)
    return replace(size, request=replace(size.request, max_tokens=twice))


def _halved(size: Size) -> Size:
    return replace(size, request=with_prompt(size.request, -(-size.request.prompt // 2)))
