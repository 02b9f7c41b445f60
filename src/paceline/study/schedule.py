"""When each call of a line would be sent, if each went the moment that the ledger had room for it.

A short line is played call by call. A long one is played in lots, so that the work stays near `budget` steps however
long it is. A cap too small to hold several lots cannot be metered that way: the steady pace that such caps allow is
measured on a sample of the line, and the lots are spaced by it.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from math import ceil
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from paceline.governor.clock import GUARD
from paceline.quota import DAY, NOTHING, SECOND, Cap, Cost, Ledger, Meter, Shortfall, open_meter, reopen_meter
from paceline.study.lots import Line, Lot
from paceline.study.refunds import bucket_stand_in, window_stand_ins

EXACT = 10_000  # the longest line that a plan plays call by call
ROUGH = 1_500  # the same, for the many runs behind its advice
FIRST_ANSWER = SECOND  # a cold pool sends one call, and waits this long at most for its answer

_LOTS_TO_A_CAP = 12
_ROUNDS_TO_A_SAMPLE = 30
_DEEP_REFUND, _MANY_CALLS = 4, 100
_NEXT_TO_NOTHING = 1e-3
_CALENDAR_RANGE = 1000 * 365 * DAY


class Setting(Struct, frozen=True):
    """Times are nanoseconds."""

    start: int
    latency: int = 0
    meters: Sequence[Meter] = ()  # what is already spent; a pool with none is cold
    stand_ins: Sequence[Meter] = ()  # the same, for caps that the schedule makes up

    def open(self, cap: Cap) -> Meter:
        alike = [old for old in self.meters if (old.cap.unit, old.cap.window) == (cap.unit, cap.window)]
        alike += [old for old in self.stand_ins if old.cap == cap]
        if not alike or not cap.window:
            return open_meter(cap, exact=True)
        return reopen_meter(max(alike, key=lambda old: old.cap == cap), cap, self.start)


class Step(NamedTuple):
    """`count` calls, the first at `at` and the rest at the schedule's `gap`, after `before` others."""

    at: int
    before: int
    count: int  # type: ignore[assignment]


class Schedule(Struct, frozen=True):
    steps: list[Step]
    gap: float
    ends: int  # when the last answer is in
    sampled: Sequence[Cap]  # the caps that are too small to read from `steps`

    def sent_before(self, time: int) -> int:
        index = bisect_right(self.steps, (time,))
        if not index:
            return 0
        at, before, count = self.steps[index - 1]
        return before + (min(count, ceil((time - at) / self.gap)) if self.gap else count)


def schedule(line: Line, caps: Sequence[Cap], setting: Setting, budget: int = EXACT) -> Schedule:
    """Every call of the line must be able to fit under every cap."""
    size = ceil(len(line) / budget)
    coarse = [cap for cap in caps if size > 1 and line.room(cap, settled=True) < _LOTS_TO_A_CAP * size]
    for cap in list(caps):
        in_flight, settled = line.room(cap), line.room(cap, settled=True)
        if size > 1 and in_flight < _LOTS_TO_A_CAP * size and max(_DEEP_REFUND * in_flight, _MANY_CALLS) < settled:
            stand_ins, setting = _counted_in_calls(cap, line, setting)
            caps = [*(other for other in caps if other != cap), *stand_ins]
    for cap in caps:
        if 2 * _ROUNDS_TO_A_SAMPLE * line.room(cap, settled=True) > len(line):  # a sample would be most of the line
            size = max(1, int(min(size, line.room(cap) / _LOTS_TO_A_CAP)))
    small = [cap for cap in caps if size > 1 and line.room(cap) < _LOTS_TO_A_CAP * size]
    gap = _steady_gap(line, small, setting, budget) if small else 0.0

    metered = [cap for cap in caps if cap not in small]
    if max([gap, *(cap.window / line.room(cap, settled=True) for cap in metered)]) * len(line) > _CALENDAR_RANGE:
        metered = [replace(cap, mechanism="fixed") if cap.mechanism == "calendar" else cap for cap in metered]
    steps = _play(line, Ledger([setting.open(cap) for cap in metered]), setting, size, gap)
    ends = steps[-1].at + round((steps[-1].count - 1) * gap) + setting.latency if steps else setting.start
    return Schedule(steps, gap, ends, coarse)


def _counted_in_calls(cap: Cap, line: Line, setting: Setting) -> tuple[list[Cap], Setting]:
    charge, cost = cap.amount / line.room(cap), max(_NEXT_TO_NOTHING, cap.amount / line.room(cap, settled=True))
    used = setting.open(cap).used(setting.start)
    if cap.mechanism == "bucket":
        return [bucket_stand_in(cap, charge, cost, setting.latency, max(0, cap.amount - used), len(line))], setting
    stand_ins = window_stand_ins(cap, charge, cost, setting.latency)
    meter = open_meter(stand_ins[0])
    meter.charge(setting.start, used * meter.cap.amount // cap.amount, setting.start)
    return stand_ins, replace(setting, stand_ins=(*setting.stand_ins, meter))


def _play(line: Line, ledger: Ledger, setting: Setting, size: int, gap: float) -> list[Step]:
    now, latency, journey = setting.start, setting.latency, min(setting.latency, GUARD)
    sent, total, held = 0, len(line), NOTHING
    steps: list[Step] = []
    flying: deque[tuple[int, Lot, Cost]] = deque()
    while sent < total:
        while flying and flying[0][0] + latency <= now:
            left_at, lot, hold = flying.popleft()
            ledger.settle(lot.charged, lot.spent, left_at + journey, left_at + latency)
            held -= hold

        count = min(size, total - sent) if sent or setting.meters else 1
        lot = line.lot(sent, count)
        # A sliding window gives back each piece as it took it, so lots can crumble into single calls.
        crumb = size // 4 if len(steps) * size > 2 * total else 1
        while (short := ledger.shortfalls(lot.needed, now, held)) and (fewer := _fewer(count, short, crumb)) < count:
            count, lot = fewer, line.lot(sent, fewer)
        if short:
            clears = [one.clears for one in short if one.clears is not None]
            chances = [max(clears)] if len(clears) == len(short) else []
            now = min([*chances, flying[0][0] + latency] if flying else chances)
            continue

        ledger.charge(lot.charged, now, now + journey)
        flying.append((now, lot, hold := lot.needed - lot.charged))
        held += hold
        steps.append(Step(now, sent, count))
        now += round(count * gap) if sent or setting.meters else max(round(gap), min(latency, FIRST_ANSWER))
        sent += count
    return steps


def _fewer(count: int, short: list[Shortfall], least: int) -> int:
    """The part of a lot that fits now. A bucket loses nothing by waiting for all of it, unless that cannot come."""
    parts = [count * one.left // (one.needed or 1) for one in short if one.cap.mechanism != "bucket" or one.never]
    return max(1, 0 if any(one.never for one in short) else least, min(parts)) if count > 1 and parts else count


def _steady_gap(line: Line, caps: Sequence[Cap], setting: Setting, budget: int) -> float:
    """The time that a call takes of these caps, once the first burst is over."""
    one_round = ceil(max(line.room(cap, settled=True) for cap in caps))
    count = min(len(line) // 2, max(_ROUNDS_TO_A_SAMPLE * one_round, budget // 2))
    lead_in = max(1, count // 4)
    steps = schedule(line.sample(count, lead_in), caps, Setting(setting.start, setting.latency), budget).steps
    rough = (steps[-1].at - steps[0].at) / (lead_in + count)

    def after_a_wait(place: int) -> Step:
        """Calls go in bursts, so measure from the start of one to the start of another."""
        last = bisect_right(steps, place, key=lambda step: step.before)
        near = [step for step in steps[:last] if step.before >= steps[last - 1].before - 2 * one_round]
        return max(near, key=lambda step: step.at - rough * step.before)

    first, second = after_a_wait(lead_in), after_a_wait(lead_in + count)
    return (second.at - first.at) / max(1, second.before - first.before)
