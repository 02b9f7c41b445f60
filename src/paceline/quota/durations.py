"""Lengths of time in nanoseconds, and how to say them."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

MILLISECOND = 1_000_000
SECOND = 1000 * MILLISECOND
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MONTH = 31 * DAY  # the longest month, so that a rolling month is safe under a calendar one

PERIODS = {"month": MONTH, "day": DAY, "hour": HOUR, "min": MINUTE, "s": SECOND, "ms": MILLISECOND}


def spell_window(window: int) -> str:
    """As a limit writes it: `min`, `5s`."""
    for name, length in PERIODS.items():
        if window % length == 0:
            return name if window == length else f"{window // length}{name}"
    return f"{window / SECOND:.3f}s"


def spell_duration(duration: int) -> str:
    """As a person says it: `12 s`, `3 min 5 s`, `2 days 4 h`."""
    if duration < 10 * SECOND:
        return f"{(duration and max(duration, MILLISECOND)) / SECOND:.2g} s"
    minutes, seconds = divmod(round(duration / SECOND), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "day" if days == 1 else "days"), (hours, "h"), (minutes, "min"), (seconds, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return " ".join(f"{count:,} {name}" for count, name in parts[first : first + 2] if count)


def calendar_end(at: int, window: int, zone: str) -> int:
    """When the calendar window that holds `at` ends. One longer than an hour follows daylight saving."""
    local = datetime.fromtimestamp(at // SECOND, ZoneInfo(zone))
    midnight = datetime(local.year, local.month, local.day, tzinfo=local.tzinfo)
    if window == MONTH:
        return int((midnight.replace(day=28) + timedelta(days=4)).replace(day=1).timestamp()) * SECOND
    if window > HOUR:
        length = timedelta(microseconds=window // 1000)
        end = midnight + ((local - midnight) // length + 1) * length
        return int(end.replace(fold=local.fold).timestamp()) * SECOND
    offset = (local.utcoffset() or timedelta()) // timedelta(seconds=1) * SECOND
    return at + window - (at + offset) % window
