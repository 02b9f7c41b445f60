"""`explain`: from a refusal in any form to the limit, the evidence, the wait and the cure."""

import traceback
from collections.abc import Iterable, Mapping

from msgspec import Struct

from paceline.diagnosis.advice import WORSE, savings_for
from paceline.diagnosis.paste import read_paste
from paceline.diagnosis.response import Response, as_text, from_object, from_record
from paceline.errors import InputError, Kind
from paceline.providers import PROVIDERS, read_limits
from paceline.providers.cures import CURES, MEANINGS
from paceline.providers.model import Reading, Refusal
from paceline.providers.refusals import classify
from paceline.quota import SECOND, spell_duration
from paceline.quota.durations import spell_window

MAX_INPUT = 20_000_000

_UNITS: dict[Kind, str] = {"requests_rate": "requests", "tokens_rate": "tokens"}
_LAST_EVENTS = 5  # an error ends a stream


class Explanation(Struct, frozen=True):
    """Which limit a response is about. It quotes nothing of the response, so it is safe to log."""

    kind: Kind
    wait_s: float | None  # as the response advises, else from its `Date` to the spent cap's reset
    meaning: str
    status: int | None
    limit: str | None  # as much of the cap as is known: `30,000 tokens/min`, `tokens/day`
    used: int | None
    requested: int | None
    evidence: list[str]
    counters: list[str]  # what the headers show of each cap
    cure: str
    worse: str
    savings: dict[str, str]  # the options of `pace` that ease this limit, and what each does

    def __str__(self) -> str:
        counts = [f"{name} {count:,}" for name, count in [("used", self.used), ("requested", self.requested)] if count]
        rows = {
            "Limit": [", ".join([self.limit, *counts])] if self.limit else [],
            "Evidence": self.evidence,
            "Headers": self.counters,
            "Wait": [] if self.kind == "not_a_limit" else [self._spell_wait()],
            "Cure": [self.cure],
            "Worse": [self.worse],
            "Savings": [f"{name}: {effect}" for name, effect in self.savings.items()],
        }
        lines = [
            f"  {'' if index else title:<10}{line}" for title, row in rows.items() for index, line in enumerate(row)
        ]
        return "\n".join([f"{self.meaning} ({self.kind})", *lines])

    def _spell_wait(self) -> str:
        hopeless = self.kind in ("too_large", "out_of_credit")
        if self.wait_s is None:
            return "waiting will not help" if hopeless else "the response does not say"
        wait = spell_duration(round(self.wait_s * SECOND))
        if self.kind == "period_cap" and self.wait_s < 60:
            return f"{wait} is advised, but the allowance may stay spent for much longer"
        return f"{wait} is advised, but waiting will not help" if hopeless else wait


def explain(source: object, *, provider: str | None = None) -> Explanation:
    """Say which limit a refusal is about, how long to wait, and the cure.

    Args:
        source: An SDK's exception; an httpx, requests or aiohttp response; a `{"status", "headers", "body"}` mapping;
            or text, such as curl's output, a traceback or a log.
        provider: Whose response it is, where no URL in it says so. It decides what ambiguous headers mean.
    """
    if provider is not None and provider.lower() not in PROVIDERS:
        raise InputError(f"There is no provider called {provider!r:.60}. Choose from: {', '.join(PROVIDERS)}.")
    found = []
    for response in _responses(source):
        response.provider = provider.lower() if provider else response.provider
        found.append(_describe(response, _classify(response)))
        if found[-1].kind not in ("unknown_rate", "not_a_limit"):
            return found[-1]
    return max(found, key=lambda each: (each.kind != "not_a_limit", each.wait_s is not None, each.status is not None))


def spell_cap(amount: int | None, unit: str | None, window: int | None) -> str:
    """As much of a cap as is known."""
    words = f"{'' if amount is None else f'{amount:,}'} {unit or ''}".replace("_", " ").strip()
    if window and not unit:
        return f"{words} per {spell_window(window)}".strip()
    return f"{words}/{spell_window(window)}" if window else words


def _responses(source: object) -> Iterable[Response]:
    if isinstance(source, str | bytes):
        if len(source) > MAX_INPUT:
            raise InputError(f"That is over {MAX_INPUT // 10**6} MB. Give the end of it, as `tail -n 1000` does.")
        if not (text := as_text(source).lstrip("\ufeff").strip()):
            raise InputError("There is nothing to explain. Give an error, a traceback or the output of `curl -i`.")
        return read_paste(text)
    if response := from_record(source) or from_object(source):
        return [response]
    if isinstance(source, BaseException):
        return read_paste("".join(traceback.format_exception(source)))
    if isinstance(source, Mapping | list):
        return read_paste(as_text(source))
    raise InputError(f"Cannot explain a {type(source).__name__}. Give an exception, a response, or text.")


def _classify(response: Response) -> Refusal:
    bodies = [response.body]
    if response.status == 200:
        bodies += [line for line in response.body.splitlines() if line.startswith("data:")][-_LAST_EVENTS:]
    verdicts = [classify(response.status, response.headers, body, provider=response.provider) for body in bodies]
    return next((each for each in verdicts if each.kind != "not_a_limit"), verdicts[0])


def _describe(response: Response, refusal: Refusal) -> Explanation:
    kind, unit = refusal.kind, refusal.unit or _UNITS.get(refusal.kind)
    return Explanation(
        kind=kind,
        wait_s=None if refusal.wait is None else refusal.wait / SECOND,
        meaning=MEANINGS[kind],
        status=response.status,
        limit=spell_cap(refusal.limit, unit, refusal.window) or None,
        used=refusal.used,
        requested=refusal.requested,
        evidence=list(refusal.evidence),
        counters=[_spell_reading(each) for each in read_limits(response.provider, response.headers, 0)],
        cure=CURES[kind],
        worse=WORSE[kind],
        savings=savings_for(kind, unit) if refusal.limit != 0 else {},
    )


def _spell_reading(reading: Reading) -> str:
    cap = spell_cap(reading.limit if reading.limit_stated else None, reading.unit, reading.window)
    left = "" if reading.remaining is None else f": {reading.remaining:,} left"
    return cap + left + (f", resets in {spell_duration(reading.reset)}" if reading.reset else "")
