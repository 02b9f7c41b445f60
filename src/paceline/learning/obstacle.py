"""Anything that keeps a call from going now: a cap that is short, a pause, a pool that is still being felt out."""

from msgspec import Struct

from paceline.errors import Kind
from paceline.quota import MINUTE, Cap, Shortfall, Unit

STANDSTILL = 5 * MINUTE  # a line that would stand still for longer fails its calls instead


class Obstacle(Struct):
    name: str
    kind: Kind
    clears: int | None  # None: not before another call ends
    final: bool = False  # waiting will not help
    shortfall: Shortfall | None = None
    doubtful: bool = False  # it rests on one refusal or on an assumption, so a trial call may test it
    recheck: int | None = None  # when it may give way early
    brief: bool = False  # Paceline's own caution, which is no reason to fail a call or to tell anyone
    timed: bool = True  # False if `clears` is only when we will look again
    unit: Unit | None = None
    scope: int = -1  # which of a call's books it stands in; the pool's is the last

    @classmethod
    def of(cls, short: Shortfall, cap: Cap | None = None, scope: int = -1) -> Obstacle:
        """`cap` is the one to name, where the meter runs on an adjusted copy of it."""
        if cap is not None:
            short = Shortfall(cap, short.needed, short.left, short.clears)
        kind: Kind = "too_large" if short.never else short.cap.kind
        return cls(short.cap.name, kind, short.clears, short.never, short, unit=short.cap.unit, scope=scope)

    def outlasts(self, moment: int) -> bool:
        return self.final or (self.clears is not None and self.clears > moment and not self.brief)
