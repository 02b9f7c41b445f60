"""Caps, meters and the ledger: integer arithmetic, with time passed in as nanoseconds since the epoch."""

from paceline.quota.caps import NOTHING, PER_MODEL, Cap, Cost, Mechanism, Origin, Unit
from paceline.quota.durations import DAY, HOUR, MILLISECOND, MINUTE, MONTH, SECOND, spell_duration
from paceline.quota.grammar import Limits, parse_limit, parse_limits
from paceline.quota.ledger import Ledger, Shortfall, shortfall
from paceline.quota.meters import Bucket, Meter, Window, open_meter, reopen_meter

__all__ = [
    "DAY",
    "HOUR",
    "MILLISECOND",
    "MINUTE",
    "MONTH",
    "NOTHING",
    "PER_MODEL",
    "SECOND",
    "Bucket",
    "Cap",
    "Cost",
    "Ledger",
    "Limits",
    "Mechanism",
    "Meter",
    "Origin",
    "Shortfall",
    "Unit",
    "Window",
    "open_meter",
    "parse_limit",
    "parse_limits",
    "reopen_meter",
    "shortfall",
    "spell_duration",
]
