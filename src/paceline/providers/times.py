"""The ways in which providers write times. Results are nanoseconds, or None for text that is no sensible time."""

import re
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import lru_cache

from paceline.providers.model import Headers
from paceline.quota import DAY, HOUR, MILLISECOND, MINUTE, SECOND

LONGEST = 366 * DAY  # no wait, window or reset is believed from here on

_LONGEST_TEXT = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"ns": 1, "us": 1000, "µs": 1000, "ms": MILLISECOND, "s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY}
_NUMBER = re.compile(r"([0-9]+)(?:\.([0-9]+))?")
_TERM = re.compile(rf"{_NUMBER.pattern}({'|'.join(_UNITS)})")
_TERMS = re.compile(rf"(?:{_TERM.pattern})+")
_FIRST_EPOCH_SECOND = 10**9  # in 2001; a smaller number is a count of seconds


def _scaled(whole: str, fraction: str | None, unit: int) -> int:
    return int(whole + fraction) * unit // int(10 ** len(fraction)) if fraction else int(whole) * unit


def read_duration(text: str, unit: int = SECOND) -> int | None:
    """A Go duration (`12ms`, `2m59.56s`), or a bare number of `unit`."""
    text = text.strip()
    if len(text) > _LONGEST_TEXT:
        return None
    if number := _NUMBER.fullmatch(text):
        duration = _scaled(number[1], number[2], unit)
    elif _TERMS.fullmatch(text):
        duration = sum(_scaled(whole, fraction, _UNITS[name]) for whole, fraction, name in _TERM.findall(text))
    else:
        return None
    return duration if duration < LONGEST else None


@lru_cache(maxsize=64)
def read_instant(text: str) -> int | None:
    """An RFC 3339 stamp, an HTTP date, or seconds or milliseconds since the epoch."""
    text = text.strip()
    if len(text) > _LONGEST_TEXT:
        return None
    if number := _NUMBER.fullmatch(text):
        for unit in (SECOND, MILLISECOND):
            instant = _scaled(number[1], number[2], unit)
            if _FIRST_EPOCH_SECOND <= instant // SECOND < 9 * _FIRST_EPOCH_SECOND:
                return instant
        return None
    try:
        stamp = datetime.fromisoformat(text.upper()) if text[:4].isdigit() else parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return (stamp.replace(tzinfo=stamp.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000


def response_time(headers: Headers) -> int | None:
    """The provider's own clock. `Date` drops the fraction of its second, so a time counted from it errs late."""
    return read_instant(headers["date"]) if "date" in headers else None


def time_until(instant: int, start: int) -> int | None:
    """Zero for an instant that has passed."""
    return max(0, instant - start) if instant - start < LONGEST else None


def read_wait(text: str, start: int | None) -> int | None:
    """A time in any of these forms, counted from `start`. An instant is of no use without one."""
    if (duration := read_duration(text)) is not None:
        return duration
    instant = read_instant(text)
    return None if instant is None or start is None else time_until(instant, start)


def precision(text: str) -> int:
    """How coarse a time is: a bare number is as fine as its digits, and Go durations are written to a millisecond."""
    text = text.strip()
    if number := _NUMBER.fullmatch(text):
        return MILLISECOND if len(number[1]) > 10 else max(MILLISECOND, SECOND // int(10 ** len(number[2] or "")))
    return MILLISECOND if _TERMS.fullmatch(text) else SECOND
