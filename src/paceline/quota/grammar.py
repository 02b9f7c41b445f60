"""The one way to write a limit: `20 requests/min`, `20rpm`, `1.5M input tokens/min bucket`, `8 concurrent`."""

import re
from collections.abc import Iterable
from fractions import Fraction
from typing import cast
from zoneinfo import available_timezones

from paceline.errors import InputError
from paceline.quota.caps import PER_MODEL, Cap, Mechanism, Unit
from paceline.quota.durations import DAY, HOUR, MILLISECOND, MINUTE, MONTH, SECOND

MAX_AMOUNT = 10**15
MAX_WINDOW = 366 * DAY
MAX_LENGTH = 200

_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_UNITS: dict[Unit, str] = {
    "requests": r"requests?|reqs?|calls?|r|q",
    "tokens": r"(?:total[ _-]?)?tok(?:en)?s?|t",
    "uncached_tokens": r"uncached[ _-]?tok(?:en)?s?|ut",
    "input_tokens": r"(?:input|prompt)[ _-]?tok(?:en)?s?|it",
    "output_tokens": r"(?:output|completion)[ _-]?tok(?:en)?s?|ot",
}
_PERIODS = {
    MILLISECOND: r"ms|milliseconds?",
    SECOND: r"s|secs?|seconds?",
    MINUTE: r"m|mins?|minutes?",
    HOUR: r"h|hrs?|hours?",
    DAY: r"d|days?",
    7 * DAY: r"w|weeks?",
    MONTH: r"mo|months?",
}
_LIMIT = rf"""
    (?P<number> [1-9]\d{{0,2}}(?:[,_ ]\d{{3}})+ | \d+(?:\.\d+)? ) \s? (?P<multiple>[kmb]?) \s?
    (?: (?:concurrent|in[ -]flight) (?:\s(?:requests?|calls?))?
      | (?P<unit>{"|".join(_UNITS.values())}) \s? (?:/|per|p|an?\s|every) \s?
        (?P<count>\d+(?:\.\d+)?)? \s? (?P<period>{"|".join(_PERIODS.values())})
        (?: ,?\s (?:token\s)? (?P<mechanism>sliding|bucket|fixed|calendar) (?:\swindow)?
            (?: \s (?!per\s|for\s) (?P<zone>[\w/+-]+) )? )?
    )
    (?: ,?\s (?: (?P<each>per\smodel) | for\s(?P<model>\S+) ) )?
"""
_EXAMPLES = "'20 requests/min', '20rpm', '1.5M input tokens/min bucket', '1k requests/day calendar UTC', '8 concurrent'"

type Limits = str | Cap | Iterable[str | Cap] | None


def parse_limit(text: str) -> Cap:
    """Read one limit, whatever its case and spacing, or raise InputError with a right example."""
    readable = isinstance(text, str) and len(text) <= MAX_LENGTH
    match = readable and re.fullmatch(_LIMIT, " ".join(text.split()), re.VERBOSE | re.IGNORECASE | re.ASCII)
    if not match:
        raise InputError(f"Cannot read the limit {text!r:.{MAX_LENGTH}}. Write it like one of: {_EXAMPLES}.")
    if not match["multiple"] and re.fullmatch(r"[1-9]\d{0,2}\.000", match["number"]):
        small, large = match["number"][:-4], match["number"].replace(".", ",")
        raise InputError(f"The limit {text!r} could mean {small} or {large}. Leave out the dot, as in '2k tokens/min'.")
    amount = Fraction(re.sub("[,_ ]", "", match["number"])) * _MULTIPLES[match["multiple"].lower()]
    if amount.denominator != 1 or not 1 <= amount <= MAX_AMOUNT:
        raise InputError(f"The limit {text!r} needs a whole amount from 1 to 10^15, as in '1 request/2s'.")
    model = PER_MODEL if match["each"] else match["model"] or ""
    if not match["unit"]:
        return Cap("concurrent", int(amount), model=model)
    unit = next(unit for unit, words in _UNITS.items() if re.fullmatch(words, match["unit"].lower()))
    period = next(period for period, words in _PERIODS.items() if re.fullmatch(words, match["period"].lower()))
    window = int(Fraction(match["count"] or 1) * period)
    if not MILLISECOND <= window <= MAX_WINDOW:
        raise InputError(f"The limit {text!r} needs a window from 1 ms to 366 days, as in '20 requests/5s'.")
    mechanism = cast("Mechanism | None", match["mechanism"] and match["mechanism"].lower())
    if match["zone"] and mechanism not in ("fixed", "calendar"):
        raise InputError(f"In {text!r}, only a calendar has a time zone, as in '1k requests/day calendar UTC'.")
    if match["zone"] or mechanism == "calendar":
        if window != MONTH and DAY % window:
            raise InputError(
                f"In {text!r}, a calendar window is a month, a day or an even part of a day, as in '9 rph calendar'."
            )
        return Cap(unit, int(amount), window, "calendar", _time_zone(match["zone"] or "UTC"), model)
    return Cap(unit, int(amount), window, mechanism, model=model)


def parse_limits(limits: Limits) -> tuple[Cap, ...]:
    """Read one limit or several, dropping repeats."""
    several = [limits] if isinstance(limits, str | Cap | int | float) else limits or ()
    return tuple(dict.fromkeys(limit if isinstance(limit, Cap) else parse_limit(limit) for limit in several))


def _time_zone(name: str) -> str:
    if name.upper() == "UTC":
        return "UTC"
    for zone in available_timezones():
        if zone.lower() == name.lower():
            return zone
    raise InputError(f"Unknown time zone {name!r}. Use an IANA name, as in '1k requests/day calendar Europe/Paris'.")
