"""What a probe saw, kept apart from what follows from it. It is made from the archive alone."""

import math
from collections import defaultdict
from statistics import median

from msgspec import Struct
from msgspec.structs import astuple

from paceline.diagnosis.archive import Heading, Record
from paceline.diagnosis.counters import Sighting, shape_of, tell_apart
from paceline.diagnosis.explanation import spell_cap
from paceline.errors import Kind
from paceline.providers import provider_for, read_limits
from paceline.providers.accounts import plain_name
from paceline.providers.cures import CURES, MEANINGS
from paceline.quota import DAY, HOUR, MINUTE, SECOND, spell_duration

_USUAL_WINDOWS = (SECOND, 10 * SECOND, MINUTE, HOUR, DAY)
_ROUNDING_OF_WAITS = 1.5  # seconds


class Counter(Struct):
    name: str
    unit: str
    limit: int | None
    responses: int
    first_call: int
    last_call: int
    first_remaining: int | None
    last_remaining: int | None
    reset_s: float | None  # as its last response gave it
    reset_at: int | None  # seconds since the epoch, where it gave a stamp


class Refused(Struct):
    call: int
    status: int | None
    kind: Kind
    wait_s: float | None
    limit: str | None
    evidence: tuple[str, ...]


class Observed(Struct):
    calls: int
    accepted: int
    seconds: float
    median_latency_s: float | None
    stopped: str
    refused: Refused | None
    counters: list[Counter]


class Inference(Struct):
    counter: int | None  # from 1; None if it rests on the refusal alone
    limit: str  # in the words that `--limit` takes, where the window is known
    window_s: float | None
    mechanism: str | None
    reason: str


class Report(Struct):
    host: str
    observed: Observed
    inferred: list[Inference]

    def __str__(self) -> str:
        seen = self.observed
        lines = [f"Observed at {self.host}", f"  {seen.accepted:,} of {seen.calls:,} accepted in {seen.seconds:g} s."]
        lines.append(f"  Stopped: {seen.stopped}.")
        if refused := seen.refused:
            wait = "" if refused.wait_s is None else f" Wait {spell_duration(round(refused.wait_s * SECOND))}."
            lines.append(f"  {MEANINGS[refused.kind]} ({refused.kind}).{wait} {CURES[refused.kind]}")
        lines.append(f"  {len(seen.counters) or 'No'} counter{'s' * (len(seen.counters) != 1)} in the headers.")
        lines += [f"    {number}. {_spell_counter(counter)}" for number, counter in enumerate(seen.counters, 1)]
        lines += ["", "Inferred", *([] if self.inferred else ["  Nothing: there is too little to go on."])]
        for each in self.inferred:
            label = f"Counter {each.counter}" if each.counter else "From the refusal"
            lines.append(f"  {label}: {each.limit}, {each.mechanism or 'mechanism unknown'} ({each.reason}).")
        return "\n".join(lines)


def report_on(heading: Heading, records: list[Record]) -> Report:
    counters = _counters(heading, records)
    last = next((record for record in records if not record.accepted), None)
    observed = Observed(
        calls=len(records),
        accepted=sum(record.accepted for record in records),
        seconds=round(max((record.sent_s + record.took_s for record in records), default=0), 3),
        median_latency_s=round(median(record.took_s for record in records), 4) if records else None,
        stopped=_why_stopped(last, len(records) >= heading.max_calls),
        refused=Refused(last.call, last.status, *astuple(last.refusal)) if last and last.refusal else None,
        counters=[_observe(sightings) for sightings in counters],
    )
    inferred = [_infer(number, sightings) for number, sightings in enumerate(counters, 1)]
    if last and not any(counter.last_remaining == 0 for counter in observed.counters):
        inferred += _from_refusal(last, records)
    return Report(plain_name(heading.host), observed, inferred)


def _counters(heading: Heading, records: list[Record]) -> list[list[Sighting]]:
    provider = provider_for(heading.host).name
    named = defaultdict(list)
    for record in records:
        at = round((record.sent_s + record.took_s) * SECOND)
        for reading in read_limits(provider, record.headers, round(heading.started * SECOND) + at):
            named[reading.name, reading.limit_stated and reading.limit].append(Sighting(record.call, at, reading))
    return [counter for sightings in named.values() for counter in tell_apart(sightings)]


def _why_stopped(last: Record | None, complete: bool) -> str:
    if last is None:
        return f"{'the calls ran out' if complete else 'the time ran out, or it was interrupted,'} before any refusal"
    if last.refusal:
        return f"call {last.call} was refused with {last.status}"
    if last.status is None:
        return f"call {last.call} got no response ({plain_name(last.failure)})"
    what = "a redirect, which is not followed" if last.status < 400 else "an error that is no rate limit"
    return f"call {last.call} got {last.status}, {what}"


def _observe(sightings: list[Sighting]) -> Counter:
    first, last = sightings[0].reading, sightings[-1].reading
    return Counter(
        name=first.name,
        unit=first.unit,
        limit=first.limit if first.limit_stated else None,
        responses=len(sightings),
        first_call=sightings[0].call,
        last_call=sightings[-1].call,
        first_remaining=first.remaining,
        last_remaining=last.remaining,
        reset_s=None if last.reset is None else last.reset / SECOND,
        reset_at=last.reset_at and last.reset_at // SECOND,
    )


def _infer(number: int, sightings: list[Sighting]) -> Inference:
    reading, (window, mechanism, reason) = sightings[0].reading, shape_of(sightings)
    limit = spell_cap(reading.limit if reading.limit_stated else None, reading.unit, window)
    return Inference(number, limit, window and window / SECOND, mechanism, reason)


def _from_refusal(refused: Record, records: list[Record]) -> list[Inference]:
    """A cap that no counter shows: the calls that got through, in the time until the wait would end."""
    accepted, said = sum(record.accepted for record in records), refused.refusal
    if said is None or not accepted or said.kind not in ("requests_rate", "unknown_rate", "period_cap", "concurrency"):
        return []
    if said.limit and said.limit[0].isdigit():
        return [Inference(None, plain_name(said.limit), None, None, "the refusal names it")]
    if said.kind == "concurrency" or "tokens" in (said.limit or ""):
        return []
    span = math.inf if said.wait_s is None else (refused.sent_s + said.wait_s - _ROUNDING_OF_WAITS) * SECOND
    window = next((usual for usual in _USUAL_WINDOWS if usual >= span), None)
    reason = "if it counts requests and nothing else had used it"
    reason += "; the window is the shortest usual one that covers the wait" if window else ""
    return [Inference(None, spell_cap(accepted, "requests", window), window and window / SECOND, None, reason)]


def _spell_counter(counter: Counter) -> str:
    calls = f"call {counter.first_call}"
    left = f"{counter.last_remaining} left"
    if counter.responses > 1:
        calls = f"{counter.responses} responses, calls {counter.first_call} to {counter.last_call}"
        left = f"{counter.first_remaining} left, then {counter.last_remaining}"
    reset = f"resets in {spell_duration(round(counter.reset_s * SECOND))}" if counter.reset_s else ""
    facts = [spell_cap(counter.limit, counter.unit, None), "" if counter.last_remaining is None else left, reset]
    return f"{counter.name}: {'; '.join(filter(None, facts))} ({calls})"
