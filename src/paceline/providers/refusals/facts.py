"""Join what the headers, the fields and the message say: which cap is spent, and for how long."""

import re

from msgspec import Struct

from paceline.providers.catalog import GENERIC, PROVIDERS
from paceline.providers.limits import read_limits
from paceline.providers.model import Headers, Reading
from paceline.providers.refusals import rules
from paceline.providers.refusals.envelope import Envelope
from paceline.providers.refusals.figures import Figures, read_figures, read_stamp, read_wait, without_advice
from paceline.providers.refusals.glossary import plain
from paceline.providers.times import LONGEST, read_duration, response_time, time_until
from paceline.providers.times import read_wait as read_time
from paceline.quota import HOUR, MILLISECOND, Cap, Mechanism, spell_duration
from paceline.quota.durations import spell_window

_WAIT_FIELD = re.compile(
    r"(?:retry (?:after|delay|in)|(?:quota )?resets? (?:in|after|delay|(?=sec)))(?: ?sec\w*| s|( ms))?"
)
_RESET_FIELD = re.compile(r"(?:quota )?resets?(?: at| time(?: ?stamp)?)?")
_CLEAR_DEFICIT = 20


class Facts(Struct):
    provider: str
    statement: str  # the message without its advice
    named: Figures
    spent: Reading | None  # the cap that the headers show to be empty
    retry_after: int | None
    exact_wait: int | None
    advised: int | None
    reset: int | None
    cap: Cap | None
    evidence: list[str]


def gather(headers: Headers, envelope: Envelope, provider: str, now: int | None) -> Facts:
    headers = {**envelope.headers, **headers}
    now = response_time(headers) or now
    provider = _signed_by(envelope) if provider == "generic" else provider
    statement = without_advice(envelope.text)
    named, evidence = _name_cap(envelope, statement, headers)

    readings = read_limits(provider, headers, now or 0)
    spent = _spent(readings, named, provider)
    if spent:
        evidence.append(f"the headers show the cap on {spent.unit.replace('_', ' ')} to be spent")
        if named.unit != spent.unit or spent.window not in (None, named.window or spent.window):
            named = Figures(window=None if named.unit else named.window)
        named.unit, named.window = spent.unit, spent.window or named.window
    shown = spent or next((r for r in readings if r.window and (r.unit, r.window) == (named.unit, named.window)), None)
    if named.limit is None and shown and shown.limit_stated:
        named.limit = shown.limit

    retry_after = _retry_after(headers, now)
    exact_wait = read_wait(envelope.text)
    waits = {"Retry-After": retry_after, "the message": exact_wait, "the body": _field_wait(envelope)}
    source, advised = next(((source, wait) for source, wait in waits.items() if wait is not None), ("", None))
    reset = shown.reset if shown and shown.reset else _stated_reset(envelope, headers, now)
    if advised is not None:
        evidence.append(f"{source} advises a wait of {spell_duration(advised)}")
    cap = _learned_cap(named, provider, shown, exact_wait)
    return Facts(provider, statement, named, spent, retry_after, exact_wait, advised, reset, cap, evidence)


def _signed_by(envelope: Envelope) -> str:
    words = "\n".join([envelope.text, *envelope.codes, *(quota for quota, _ in envelope.quotas)])
    return next((name for name, pattern in rules.SIGNATURES.items() if re.search(pattern, words)), "generic")


def _name_cap(envelope: Envelope, statement: str, headers: Headers) -> tuple[Figures, list[str]]:
    if envelope.quotas:
        source, violated = "the quota id", [_read_quota(*quota) for quota in envelope.quotas[:8]]
        named = max(violated, key=lambda figures: figures.window or 0)
        # A model with no quota at all violates its minute and its day together, and neither has a value.
        valueless = all(each.limit is None for each in violated) and len({each.window for each in violated}) > 1
        if named.limit is None:
            named.limit = 0 if valueless else read_figures(statement).limit if len(violated) == 1 else None
    else:
        source, named = "the error", read_figures(statement)
        labels = read_figures(plain(". ".join([headers.get("x-ratelimit-type", "")[:80], *envelope.codes[:12]])))
        named.window = named.window or labels.window
        named.unit = named.unit or (labels.unit if labels.window else None)
    words = [(named.unit or "").replace("_", " "), f"per {spell_window(named.window)}" if named.window else ""]
    return named, [f"{source} names a limit: {' '.join(filter(None, words))}"] if any(words) else []


def _read_quota(quota: str, value: str) -> Figures:
    figures = read_figures(quota)
    figures.limit = int(value) if re.fullmatch("[0-9]{1,15}", value) else None
    return figures


def _spent(readings: list[Reading], named: Figures, provider: str) -> Reading | None:
    """The empty cap that is the reason. A short one may be empty by chance while the message names another."""
    if provider == "mistral" and len(readings) == 1:
        return readings[0]  # its refusals carry only the cap that was hit
    empty = [reading for reading in readings if reading.remaining == 0]
    if named.window:
        empty = [
            each
            for each in empty
            if (named.unit in (None, each.unit) and each.window in (None, named.window))
            or (each.window or 0) >= max(HOUR, named.window + 1)
        ]
    return max(empty, key=lambda each: (each.window or 0, each.reset or 0, each.unit == named.unit), default=None)


def _retry_after(headers: Headers, now: int | None) -> int | None:
    """Azure sends `retry-after-ms: 0` beside `retry-after: 1`, so the finer header counts only above zero."""
    text = headers.get("retry-after", "")
    seconds = read_time(text, now)
    if seconds is None:
        seconds = read_time(text.partition(",")[0], None)  # a proxy repeated the header
    if seconds is None and re.fullmatch("[0-9]{8,9}", text):
        seconds = LONGEST
    fine = read_duration(headers.get("retry-after-ms") or headers.get("x-ms-retry-after-ms", ""), MILLISECOND)
    return fine or seconds


def _field_wait(envelope: Envelope) -> int | None:
    for key, value in envelope.fields.items():
        if found := _WAIT_FIELD.fullmatch(key):
            wait = read_duration(value, MILLISECOND) if found[1] else read_duration(value)
            if wait is not None:
                return wait
    return None


def _stated_reset(envelope: Envelope, headers: Headers, now: int | None) -> int | None:
    """A reset that belongs to no counter: in a field, in the message, or in a header that stands alone."""
    times = [value for key, value in envelope.fields.items() if _RESET_FIELD.fullmatch(key)]
    if "x-ratelimit-remaining" not in headers:
        times += [headers.get("x-ratelimit-reset", ""), headers.get("anthropic-ratelimit-unified-reset", "")]
    if reset := next(filter(None, (read_time(text, now) for text in times)), None):
        return reset
    instant = read_stamp(" ".join(envelope.messages)[:2000])
    return (time_until(instant, now) or None) if instant and now else None


def _learned_cap(named: Figures, provider: str, shown: Reading | None, wait: int | None) -> Cap | None:
    if not (named.unit and named.window and named.limit):
        return None
    if zone := rules.CALENDARS.get((provider, named.window)):
        return Cap(named.unit, named.limit, named.window, "calendar", zone, origin="learned")
    mechanism: Mechanism | None = (
        PROVIDERS.get(provider, GENERIC).mechanisms.get("*") or (shown and shown.mechanism) or None
    )
    if wait and named.used is not None and named.requested:
        deficit, each = named.used + named.requested - named.limit, named.window / named.limit
        # `Used` is rounded. For a small deficit, a slack of one unit would let a sliding window pass for a bucket.
        if abs(deficit * each - wait) <= MILLISECOND + (each if deficit >= _CLEAR_DEFICIT else 0):
            mechanism = "bucket"
    return Cap(named.unit, named.limit, named.window, mechanism, origin="learned")
