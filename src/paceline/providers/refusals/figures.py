"""The cap, the counts and the wait that a message names. Text here has been through `glossary.plain`."""

import re
from decimal import Decimal

from msgspec import Struct

from paceline.providers.times import LONGEST, read_instant
from paceline.quota import DAY, HOUR, MILLISECOND, MINUTE, MONTH, SECOND, Unit

_PERIODS = {
    r"ms|milliseconds?": MILLISECOND,
    r"seconds?|secs?|s": SECOND,
    r"months?|mo": MONTH,
    r"minutes?|mins?|m": MINUTE,
    r"hours?|hrs?|h": HOUR,
    r"days?|d": DAY,
    r"weeks?": 7 * DAY,
}
_PERIOD = f"(?:{'|'.join(_PERIODS)})(?![a-z])"
_NUMBER = r"(?<![0-9.])[0-9]{1,15}(?:\.[0-9]{1,12})?"
_SPAN = rf"(?:{_NUMBER} ?{_PERIOD}(?:\(s\))?(?:,? and |,? )?){{1,4}}"
_AMOUNT = rf"({_NUMBER}(?:k\b|m\b(?= [a-z ]{{0,9}}tokens))?)(?![0-9]|-[0-9]| ?{_PERIOD})"
_UNIT = r"(?:(input|prompt|output|completion|generated|uncached) )?(token|request)s?\b"
_UNIT_KINDS: dict[str, Unit] = {
    "input": "input_tokens",
    "prompt": "input_tokens",
    "output": "output_tokens",
    "completion": "output_tokens",
    "generated": "output_tokens",
    "uncached": "uncached_tokens",
}

# Advice speaks of other caps than the one that was hit: "add credit to unlock 1000 requests per day".
_ADVICE = re.compile(
    r"\b(?:please (?!note)|visit |upgrade |contact |consider |add [0-9$]|to (?:increase|unlock|raise|get)|need more"
    r"|you (?:can|may) (?:also |increase|upgrade|request|see)|for (?:higher|more)|if |unless |we recommend)"
    r"(?:[^.\n]|\.(?=\w)){0,300}"
)
_WAITS = [
    rf"\b(?:retry|retrying|again|resets?|wait|waiting|available|back|refresh(?:es)?|replenished)\b"
    rf"[a-z ]{{0,16}}[ :=~]{{1,3}}({_SPAN})",
    rf"({_SPAN}) ?later",
]
_CLOCK = re.compile(r" in ([0-9]{1,3}):([0-9]{2}):([0-9]{2})\b")
_WINDOWS = [
    rf"(?:\bper |\bevery |\beach |(?<=[a-z0-9 ])/ ?)(?:({_NUMBER}) ?)?({_PERIOD})",
    rf"\b(?:requests?|tokens?|times) (?:an?|in an?|in|within|over|for)(?: the)?(?: last| past)? "
    rf"(?:({_NUMBER}) ?)?({_PERIOD})",
    rf"({_NUMBER}) ?({_PERIOD})[^a-z0-9.]{{0,4}}"
    r"(?:rolling |usage |rate |token |request )?(?:limit|window|quota|within|cap)",
    r"\bduration (?=s\W{1,3}([0-9]{1,8}))(s)",
    r"\b()(minute|hour|day|week|month) (?:rate |token |request )?(?:limit|quota)",
    r"\b(?:for the|by|this) ()(minute|hour|day|month)\b",
]
_UNIT_BEFORE_WINDOW = rf"(?:{_AMOUNT} (?:[a-z]{{1,9}} )??)?{_UNIT}(?:(?!token|request)[^.,:]){{0,32}}$"
# With no window beside it, `request` or `token` names a unit only in these phrases: "this request" names none.
_UNIT_ALONE = [
    rf"{_UNIT} (?:rate|limit|quota|count|usage|budget|allowance|throughput|per|too (?:freq|quick|fast))",
    rf"(?:number of (?:request )?|too many (?=\w{{0,10}} ?tokens)|reached max "
    rf"|(?:limit|quota) (?:of|on|for) (?:[0-9]{{1,15}} )?(?=\w+s\b)){_UNIT}",
]
_LIMITS = [
    rf"\b(?:limit|quota)(?: is| of| was)?\W{{1,3}}{_AMOUNT}",
    rf"\b(?:limited to|max size\W|maximum of) {_AMOUNT}",
    rf"\bmax(?:imum)? (?:(?:requests|tokens) per \w{{1,7}}|concurren\w{{1,2}})\W{{1,3}}{_AMOUNT}",
]
_USED = rf"\b(?:used|current usage|current)\W{{1,3}}{_AMOUNT}"
_REQUESTED = rf"\brequested\W{{1,3}}{_AMOUNT}"
_USED_OF_LIMIT = rf"\((?:actual|used|current)/limit\)\W{{1,3}}{_AMOUNT} ?/ ?{_AMOUNT}"


class Figures(Struct):
    unit: Unit | None = None
    window: int | None = None
    limit: int | None = None
    used: int | None = None
    requested: int | None = None


def without_advice(text: str) -> str:
    return _ADVICE.sub("", text)


def read_figures(text: str) -> Figures:
    """What the text says of the first cap that it names."""
    for row in re.finditer(rf"[a-z ]{{0,40}}{_USED_OF_LIMIT}", text):  # a table of caps: the one that is full
        if (_whole(row[1]) or 0) >= (_whole(row[2]) or 0):
            text = row[0]
            break
    figures = Figures(used=_amount(_USED, text), requested=_amount(_REQUESTED, text))
    if named := _earliest(_WINDOWS, text):
        window = _length(named[1] or "1", named[2])
        figures.window = window if SECOND <= window <= LONGEST else None
        lead_in = text[max(0, named.start() - 60) : named.start(2)]
        if beside := re.search(_UNIT_BEFORE_WINDOW, lead_in):
            figures.unit, figures.limit = _unit(beside[2], beside[3]), _whole(beside[1])
    phrases = [*_UNIT_ALONE, rf"{_UNIT}(?<=tokens)"] if named else _UNIT_ALONE
    if figures.unit is None and (alone := _earliest(phrases, text)):
        figures.unit = _unit(alone[1], alone[2])
    if both := re.search(_USED_OF_LIMIT, text):
        figures.used, figures.limit = _whole(both[1]), _whole(both[2])
    elif figures.limit is None and (stated := _earliest(_LIMITS, text)):
        figures.limit = _whole(stated[1])
    return figures


def read_wait(text: str) -> int | None:
    """The wait in `try again in 9m38.016s` or `retry after 1 hour and 5 minutes`."""
    found = _earliest(_WAITS, _CLOCK.sub(r" in \1h\2m\3s", text))
    if not found:
        return None
    return min(LONGEST, sum(_length(*part) for part in re.findall(rf"({_NUMBER}) ?({_PERIOD})", found[1])))


def read_stamp(message: str) -> int | None:
    """The instant in `resets on 2026-04-01 at 00:00 UTC`. One without a zone could be anywhere's, and is left."""
    found = re.search(
        r"(\d{4}-\d\d-\d\d)(?:T| at | )(\d\d:\d\d(?::\d\d)?)(?:\.\d{1,9})? ?(?:Z|UTC\b(?![+-])|([+-]\d\d:?\d\d))",
        message,
    )
    return read_instant(f"{found[1]}T{found[2]}{found[3] or 'Z'}") if found else None


def _earliest(patterns: list[str], text: str) -> re.Match[str] | None:
    return min(filter(None, (re.search(pattern, text) for pattern in patterns)), key=re.Match.start, default=None)


def _length(count: str, period: str) -> int:
    return int(Decimal(count) * next(length for words, length in _PERIODS.items() if re.fullmatch(words, period)))


def _unit(qualifier: str | None, noun: str) -> Unit:
    return "requests" if noun == "request" else _UNIT_KINDS.get(qualifier or "", "tokens")


def _amount(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return _whole(found[1]) if found else None


def _whole(amount: str | None) -> int | None:
    return int(Decimal(amount.replace("k", "e3").replace("m", "e6"))) if amount else None
