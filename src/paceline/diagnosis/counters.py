"""The counters behind a probe's headers, and the window and the mechanism that would explain each."""

import re
from statistics import mode
from typing import NamedTuple

from msgspec.structs import replace

from paceline.learning.inference import infer_shape
from paceline.providers.model import Reading
from paceline.quota import MILLISECOND, SECOND

_SAME_STAMP = 2 * SECOND
_NAMES_A_WINDOW = re.compile("second|minute|hour|day|month")


class Sighting(NamedTuple):
    call: int
    at: int  # from the start of the probe
    reading: Reading

    @property
    def resets_at(self) -> int:
        return self.at + (self.reading.reset or 0)


class Shape(NamedTuple):
    window: int | None
    mechanism: str | None
    reason: str


def tell_apart(sightings: list[Sighting]) -> list[list[Sighting]]:
    """One set of headers may speak for several counters, as regions do. A reset that stands still identifies each."""
    stamps = [each.reading.reset_at for each in sightings]
    if None in stamps or 3 * len(set(stamps)) > 2 * len(stamps):
        return [sightings]
    counters: list[list[Sighting]] = []
    for each in sightings:
        stamp = each.reading.reset_at or 0
        same = (seen for seen in counters if abs((seen[-1].reading.reset_at or 0) - stamp) <= _SAME_STAMP)
        renewed = (seen for seen in counters if seen[-1].resets_at - _SAME_STAMP <= each.at)
        if counter := next(same, None) or next(renewed, None):
            counter.append(each)
        else:
            counters.append([each])
    return counters


def shape_of(sightings: list[Sighting]) -> Shape:
    stated = sightings[0].reading
    if stated.mechanism == "bucket" and any(_unlike_a_bucket(each.reading) for each in sightings):
        # A proxy borrows a provider's headers, so what that provider documents does not hold.
        window = stated.window if _NAMES_A_WINDOW.search(stated.name) else None
        unstated = [each._replace(reading=replace(each.reading, window=window, mechanism=None)) for each in sightings]
        return shape_of(unstated)
    if stated.window and stated.mechanism:
        return Shape(stated.window, stated.mechanism, "both are documented for these headers")
    shapes = [shape for each in sightings if (shape := infer_shape(each.reading))]
    if not shapes:
        return Shape(stated.window, stated.mechanism, "the headers give no reset to judge by")
    if (common := mode(shapes))[1] == "bucket" and 2 * shapes.count(common) > len(shapes):
        return Shape(common[0], "bucket", "the reset grew in proportion to what was used")

    window = max((window for window, mechanism in shapes if mechanism != "bucket"), default=common[0])
    length = "" if stated.window else "; the window is the shortest usual one that covers the reset"
    timed = [each for each in sightings if each.reading.reset]
    timed = [each for each in timed if each.at < timed[0].resets_at - stated.reset_step]
    elapsed = timed[-1].at - timed[0].at if timed else 0
    if elapsed < max(4 * stated.reset_step, 50 * MILLISECOND):
        return Shape(window, stated.mechanism or "fixed or sliding", f"too brief a burst to see the reset move{length}")
    if 2 * (timed[-1].resets_at - timed[0].resets_at) > elapsed:
        return Shape(window, "sliding", f"the reset moved on with each call{length}")
    return Shape(window, "fixed", f"the reset stood still, as a sliding window's may too{length}")


def _unlike_a_bucket(reading: Reading) -> bool:
    """A bucket takes as large a share of its window to fill as is missing from it."""
    if not (reading.window and reading.reset and reading.remaining):
        return False
    return abs(reading.reset / reading.window - (1 - reading.remaining / reading.limit)) > 0.5
