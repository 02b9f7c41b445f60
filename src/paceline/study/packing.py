"""How many small items to put in one call. More of them relieve the request caps, and load the token caps."""

from math import ceil

from msgspec import Struct
from msgspec.structs import replace

from paceline.quota import SECOND, Cap, Cost
from paceline.study.forecast import Forecast
from paceline.study.job import Job, Size, with_prompt
from paceline.study.schedule import ROUGH
from paceline.study.terms import Terms

MOST_ITEMS = 2048
MOST_INPUT, MOST_OUTPUT = 100_000, 16_000  # tokens that most models take in one call

_AS_GOOD = 1.01
_TRIALS = 3


class Packing(Struct, frozen=True):
    items_per_call: int
    calls: int
    seconds: float


def best_packing(job: Job, terms: Terms) -> Packing | None:
    """The number that finishes soonest, and the smallest where several do as well. None if no two items fit a call.

    Each item is taken to be the job's average call. An answer takes longer in step with the output that it holds.
    """
    items, item = len(job), _average(job)
    caps = terms.caps_for(item.request)
    floors = {}
    for each in sorted({ceil(items / ceil(items / each)) for each in range(1, min(items, MOST_ITEMS) + 1)}):
        size, slower = _packed(item, each, job.instructions, terms)
        lot = slower.lot(size)
        if each > 1 and (
            size.request.prompt > MOST_INPUT or max(size.output, size.request.max_tokens or 0) > MOST_OUTPUT
        ):
            break
        if any(getattr(lot.charged, cap.unit) > cap.amount for cap in caps):
            break
        floors[each] = _soonest(ceil(items / each), lot.spent, caps, slower)
    if len(floors) < 2:
        return None

    # Each floor is quick to find but only nearly right, so the most promising are played out.
    promising = sorted(floors, key=floors.__getitem__)
    smallest = [each for each in floors if floors[each] <= floors[promising[0]] * _AS_GOOD]
    played = {}
    for each in sorted({*promising[:_TRIALS], *smallest[:_TRIALS]}):
        size, slower = _packed(item, each, job.instructions, terms)
        played[each] = Forecast(Job([size], [ceil(items / each)]), slower, ROUGH).duration
    best = next(each for each, duration in played.items() if duration <= min(played.values()) * _AS_GOOD)
    return Packing(best, ceil(items / best), played[best] / SECOND)


def _average(job: Job) -> Size:
    pairs = list(zip(job.sizes, job.counts, strict=True))
    prompt = sum(size.request.prompt * count for size, count in pairs) / len(job)
    output = sum(size.output * count for size, count in pairs) / len(job)
    commonest, _ = max(pairs, key=lambda pair: pair[1])
    return Size(with_prompt(commonest.request, ceil(prompt)), ceil(output))


def _packed(item: Size, each: int, instructions: int, terms: Terms) -> tuple[Size, Terms]:
    request, output = item.request, item.output * each
    instructions = min(instructions, request.prompt)
    request = with_prompt(request, instructions + (request.prompt - instructions) * each)
    bound = request.max_tokens and max(request.max_tokens, request.max_tokens + output - item.output)
    return Size(replace(request, max_tokens=bound), output), replace(
        terms, latency=terms.latency * (each if output else 1)
    )


def _soonest(calls: int, spent: Cost, caps: list[Cap], terms: Terms) -> int:
    """How long the slowest cap alone would take."""
    setting, waits = terms.setting(None), [0]
    for cap in caps:
        share = getattr(spent, cap.unit)
        if cap.unit == "concurrent":
            waits.append((ceil(calls / cap.amount) - 1) * terms.latency)
        elif share:
            whole_calls = (
                cap if cap.mechanism == "bucket" else replace(cap, amount=max(share, cap.amount // share * share))
            )
            waits.append(setting.open(whole_calls).ready(terms.start, calls * share) - terms.start)
    return max(waits) + terms.latency
