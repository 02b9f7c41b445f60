"""The job that a file would become under each switch that spends less quota."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from math import ceil
from operator import mul

from msgspec.structs import replace

from paceline.quota import Cap
from paceline.savings.embeddings import largest_request
from paceline.study.job import Job, Size, with_prompt
from paceline.study.survey import NEW, REPEAT, SAMPLED_REPEAT, Survey

_CALLS_TO_A_CAP = 8  # merged calls take whatever room there is, which small ones imitate


def switched(job: Job, caps: Sequence[Cap]) -> Iterator[tuple[str, str, Job]]:
    """For each switch that would change anything: its flag, what it would do, and the job that would be left."""
    if not (survey := job.survey):
        return
    if repeats := survey.repeats.count(REPEAT):
        yield "--cache", f"send no repeat of a row ({repeats:,} of them)", _keeping(job, survey, {NEW, SAMPLED_REPEAT})
    if sampled := survey.repeats.count(SAMPLED_REPEAT):
        change = f"answer {repeats + sampled:,} repeated rows with copies, though they ask for fresh samples"
        yield "--cache-all", change, _keeping(job, survey, {NEW})
    if sharing := len(job) - survey.shared.count(0):
        change = (
            f"have the provider cache the {sum(survey.shared) // sharing:,} tokens that {sharing:,} rows begin with"
        )
        sizes = (
            replace(job.sizes[place], cached=shared) for place, shared in zip(job.order, survey.shared, strict=True)
        )
        yield "--reuse-prefix", change, _job_of(sizes)
    prompts = [size.request.prompt for size in job.sizes]
    least = ceil(max(map(mul, map(prompts.__getitem__, job.order), survey.least, strict=True)))  # every row fits it
    limit = _round_up(max(least, sum(map(mul, prompts, job.counts, strict=True)) // (2 * len(job))))
    if longer := sum(count for prompt, count in zip(prompts, job.counts, strict=True) if prompt > limit):
        trimmed = job.resized(lambda size: _within(size, limit))
        yield f"--trim {limit}", f"drop the oldest turns of {longer:,} rows", trimmed
    if any(survey.inputs):
        merged = _job_of(_merged(job, survey, caps))
        if len(merged) < len(job):
            yield "--merge", f"send the {len(job):,} rows in about {len(merged):,} requests", merged


def _round_up(tokens: int) -> int:
    """To two digits."""
    step: int = 10 ** max(0, len(str(tokens)) - 2)
    return -(-tokens // step) * step


def _within(size: Size, limit: int) -> Size:
    return replace(size, request=with_prompt(size.request, limit)) if size.request.prompt > limit else size


def _keeping(job: Job, survey: Survey, kinds: set[int]) -> Job:
    return job.with_rows(array("I", compress(job.order, map(kinds.__contains__, survey.repeats))), ())


def _job_of(sizes: Iterable[Size]) -> Job:
    places: dict[Size, int] = {}
    order = array("I", (places.setdefault(size, len(places)) for size in sizes))
    return Job(list(places), []).with_rows(order, ())


def _merged(job: Job, survey: Survey, caps: Sequence[Cap]) -> Iterator[Size]:
    room = [
        cap.amount // _CALLS_TO_A_CAP for cap in caps if cap.unit.endswith("tokens") and cap.unit != "output_tokens"
    ]
    gathering: dict[int, tuple[Size, int, int]] = {}
    for place, inputs, party in zip(job.order, survey.inputs, survey.parties, strict=True):
        size = job.sizes[place]
        if not inputs:
            yield size
            continue
        largest = largest_request(size.request.provider)
        _, had, tokens = gathering.get(party, (size, 0, 0))
        if had and (had + inputs > largest.inputs or tokens + size.request.prompt > min([largest.tokens, *room])):
            yield Size(with_prompt(size.request, tokens), 0)
            had = tokens = 0
        gathering[party] = size, had + inputs, tokens + size.request.prompt
    for size, _, tokens in gathering.values():
        yield Size(with_prompt(size.request, tokens), 0)
