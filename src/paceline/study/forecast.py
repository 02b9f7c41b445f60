"""A job under its terms, split into lanes: one for each model group, and one for the caps that they all share.

Rows for one model do not wait for another's, so each lane is scheduled alone and the slowest decides the finish.
"""

from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from paceline.quota import Cap, Cost, Ledger, Shortfall
from paceline.study.job import Job
from paceline.study.lots import Line, Lot
from paceline.study.schedule import EXACT, ROUGH, Schedule, Setting, schedule
from paceline.study.terms import Terms, is_shared


class Lane(Struct, frozen=True):
    group: str | None  # None for the whole account
    line: Line
    caps: Sequence[Cap]
    setting: Setting
    schedule: Schedule


class Forecast:
    def __init__(self, job: Job, terms: Terms, budget: int = EXACT) -> None:
        self.job, self.terms = job, terms
        self.too_large: dict[int, Cap] = {}  # by place in the job's sizes
        self.lots: dict[int, Lot] = {}
        self._caps: dict[str | None, list[Cap]] = {}
        self._places: dict[str | None, list[int]] = defaultdict(list)
        for place, size in enumerate(job.sizes):
            if job.counts[place]:
                group: str | None = size.request.group
                if group not in self._caps:
                    self._caps[group] = terms.caps_for(size.request)
                self._places[group].append(place)
                self._admit(place, terms.lot(size), self._caps[group])
        if len(self._places) > 1 and (shared := [cap for cap in terms.caps if is_shared(cap)]):
            self._caps[None], self._places[None] = shared, list(self.lots)

        self.lanes: list[Lane] = []
        for group, places in self._places.items():
            if fitting := [place for place in places if place not in self.too_large]:
                line, caps, setting = self._line(fitting), self._caps[group], terms.setting(group)
                steps = max(ROUGH, budget * len(line) // len(job))
                self.lanes.append(Lane(group, line, caps, setting, schedule(line, caps, setting, steps)))
        self.slowest = max(self.lanes, key=lambda lane: lane.schedule.ends, default=None)
        self.duration = self.slowest.schedule.ends - terms.start if self.slowest else 0
        self.left_out = sum(job.counts[place] for place in self.too_large)

    def sent_before(self, time: int) -> int:
        sent = {lane.group: lane.schedule.sent_before(time) for lane in self.lanes}
        return min(sent.pop(None, len(self.job)), sum(sent.values()))

    def first_refusal(self) -> tuple[int, list[Shortfall]] | None:
        """If every call were sent at once: the number of the first to be refused, and every cap that would be short."""
        refused: dict[int, dict[Cap, Shortfall]] = defaultdict(dict)
        for group, places in self._places.items():
            setting = self.terms.setting(group)
            ledger = Ledger([setting.open(cap) for cap in self._caps[group] if cap != self.terms.ceiling])
            if found := _first_short(self._line(places), ledger, setting.start):
                refused[self._row_number(set(places), found[0])] |= {one.cap: one for one in found[1]}
        return (first := min(refused), list(refused[first].values())) if refused else None

    def _admit(self, place: int, lot: Lot, caps: list[Cap]) -> None:
        for cap in caps:
            if getattr(lot.charged, cap.unit) > cap.amount:
                self.too_large.setdefault(place, cap)
            elif getattr(lot.needed, cap.unit) > cap.amount:  # only by its output, for which it cannot be refused
                lot = replace(lot, needed=lot.charged + Cost(concurrent=1))
        self.lots[place] = lot

    def _line(self, places: list[int]) -> Line:
        lots = [self.lots[place] for place in places]
        if len(places) == 1:
            return Line(lots, range(self.job.counts[places[0]]))
        if places == list(range(len(self.job.sizes))):
            return Line(lots, self.job.order)
        renumbered = {place: index for index, place in enumerate(places)}
        return Line(lots, array("I", map(renumbered.__getitem__, filter(renumbered.__contains__, self.job.order))))

    def _row_number(self, places: Collection[int], index: int) -> int:
        if len(places) == len(self.job.sizes):
            return index + 1
        return next(islice((row for row, place in enumerate(self.job.order, 1) if place in places), index, None))


def _first_short(line: Line, ledger: Ledger, now: int) -> tuple[int, list[Shortfall]] | None:
    def short(index: int) -> list[Shortfall]:
        return ledger.shortfalls(replace(line.lot(0, index + 1).charged, concurrent=index + 1), now)

    if not short(len(line) - 1):
        return None
    index = bisect_left(range(len(line)), True, key=lambda index: bool(short(index)))
    return index, short(index)
