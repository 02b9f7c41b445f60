"""What a run of consecutive calls costs, for runs of any length."""

import random
import struct
from array import array
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from math import inf

from msgspec import Struct
from msgspec.structs import astuple

from paceline.quota import Cap, Cost

_UNITS = len(Cost.__struct_fields__)
_FIELDS = struct.Struct(f"<{3 * _UNITS}Q")
_STRIDE = 32  # calls between two running sums


class Lot(Struct, frozen=True, gc=False):
    """One call, or several that go together."""

    charged: Cost  # when it is sent
    needed: Cost  # the room that it waits for: the charge, its slot, and output that it has yet to make
    spent: Cost  # once it has ended

    def pack(self) -> int:
        """As one long integer, so that `sum` adds up a million lots without a Python loop."""
        fields = _FIELDS.pack(*astuple(self.charged), *astuple(self.needed), *astuple(self.spent))
        return int.from_bytes(fields, "little")

    @staticmethod
    def unpack(packed: int) -> Lot:
        fields = _FIELDS.unpack(packed.to_bytes(_FIELDS.size, "little"))
        return Lot(Cost(*fields[:_UNITS]), Cost(*fields[_UNITS:-_UNITS]), Cost(*fields[-_UNITS:]))


class Line:
    """Calls in the order that they go. `order` holds each one's place in `lots`, and is unread if all are alike."""

    def __init__(self, lots: Sequence[Lot], order: Sequence[int], packed: Sequence[int] = ()) -> None:
        self.lots, self.order = lots, order
        self.packed = packed or [lot.pack() for lot in lots]

    def __len__(self) -> int:
        return len(self.order)

    def lot(self, start: int, count: int) -> Lot:
        if len(self.lots) == 1:
            return self.lots[0] if count == 1 else Lot.unpack(self.packed[0] * count)
        if count == 1:
            return self.lots[self.order[start]]
        return Lot.unpack(self._sum_before(start + count) - self._sum_before(start))

    @cached_property
    def total(self) -> Lot:
        return self.lot(0, len(self))

    def room(self, cap: Cap, *, settled: bool = False) -> float:
        """How many average calls the cap holds at once: in flight, or once they have ended."""
        cost = self.total.spent if settled and cap.window else self.total.needed
        share: int = getattr(cost, cap.unit)
        return cap.amount * len(self) / share if share else inf

    def sample(self, count: int, lead_in: int) -> Line:
        """`count` calls from all along the line, in order, after the last `lead_in` of them."""
        if len(self.lots) == 1:
            return Line(self.lots, range(lead_in + count), self.packed)
        chosen = array("I", map(self.order.__getitem__, sorted(random.Random(0).sample(range(len(self)), count))))
        return Line(self.lots, chosen[-lead_in:] + chosen, self.packed)

    def _sum_before(self, place: int) -> int:
        return self._running_sums[place // _STRIDE] + self._sum(place - place % _STRIDE, place)

    @cached_property
    def _running_sums(self) -> list[int]:
        return [0, *accumulate(self._sum(start, start + _STRIDE) for start in range(0, len(self), _STRIDE))]

    def _sum(self, start: int, end: int) -> int:
        return sum(map(self.packed.__getitem__, self.order[start:end]))
