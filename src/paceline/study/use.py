"""How much of a cap a job uses: in all, and moment by moment."""

from collections.abc import Iterator
from heapq import merge

from msgspec import Struct

from paceline.quota import SECOND, Cap
from paceline.study.forecast import Lane
from paceline.study.schedule import ROUGH, schedule

_MOMENTS = 1000


class CapUse(Struct, frozen=True, omit_defaults=True):
    cap: str
    origin: str
    needed: int  # by the whole job; for a concurrency cap, its calls
    seconds_alone: float  # that the job would take under this cap and no other
    binds: bool  # whether, even alone, it would make a call wait
    over_time: tuple[tuple[float, float], ...] = ()  # (seconds, share in use), with `trace`


def cap_uses(lane: Lane, trace: bool) -> dict[Cap, CapUse]:
    """The tightest first: the one that alone would take longest, or else be fullest."""
    uses = {}
    unhindered = schedule(lane.line, [], lane.setting, ROUGH).ends - lane.setting.start
    for cap in lane.caps:
        alone = min(schedule(lane.line, [cap], lane.setting, ROUGH).ends, lane.schedule.ends) - lane.setting.start
        needed = getattr(lane.line.total.spent, cap.unit) if cap.window else len(lane.line)
        over_time = tuple(_over_time(lane, cap)) if trace else ()
        uses[cap] = CapUse(cap.name, cap.origin, needed, alone / SECOND, alone > unhindered, over_time)
    return dict(sorted(uses.items(), key=lambda pair: (-pair[1].seconds_alone, lane.line.room(pair[0], settled=True))))


def _over_time(lane: Lane, cap: Cap) -> Iterator[tuple[float, float]]:
    """Play the schedule's settled costs into one meter, and read it at each send and at even moments between."""
    start, plan = lane.setting.start, lane.schedule
    moments = [(start + (plan.ends - start) * index // _MOMENTS, 0, 0) for index in range(_MOMENTS + 1)]
    meter = lane.setting.open(cap)
    for at, before, count in merge(plan.steps, moments):
        seconds = (at - start) / SECOND
        if cap in plan.sampled or not cap.window:  # known only by the calls sent in the window that has just passed
            span = cap.window or lane.setting.latency
            recent = plan.sent_before(at + 1) - plan.sent_before(at + 1 - span)
            yield seconds, min(1.0, recent / lane.line.room(cap, settled=True))
            continue
        yield seconds, meter.used(at) / cap.amount
        if count:
            meter.charge(at, getattr(lane.line.lot(before, count).spent, cap.unit), at)
            yield seconds, meter.used(at) / cap.amount
