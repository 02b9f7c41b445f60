"""Weigh a response: is it a refusal at all, and then which kind. Codes and headers come first, phrases last."""

import re
from typing import get_args

from paceline.errors import Kind
from paceline.providers.model import Headers, Reading, Refusal
from paceline.providers.refusals import rules
from paceline.providers.refusals.envelope import Envelope, open_envelope
from paceline.providers.refusals.facts import Facts, gather
from paceline.providers.refusals.figures import Figures
from paceline.providers.refusals.inside import error_inside
from paceline.providers.refusals.rules import Rule, first
from paceline.quota import DAY, HOUR, MINUTE, Cap, spell_duration

_OWN_CODES: dict[str, Kind] = {f"paceline {kind.replace('_', ' ')}": kind for kind in get_args(Kind)}
_QUOTED = re.compile(r"""(?<!\w)(['"`])[^'"`\n]{1,200}\1""")
_LONGEST_SHORT_WINDOW = 15 * MINUTE
_MOST_LIKELY_REQUESTS = 10_000  # a larger limit that names no unit may well be on tokens

type Verdict = tuple[Kind, str]


def classify(
    status: int | None, headers: Headers, body: bytes | str, *, provider: str = "generic", now: int | None = None
) -> Refusal:
    """Which limit, if any, a response is about. `now` stands in for a missing `Date`. Never raises."""
    if status is not None and status < 400:
        inside = refusal_inside(body.encode(errors="replace") if isinstance(body, str) else body, headers, provider)
        return inside or Refusal("not_a_limit", evidence=(f"status {status} is no refusal",))
    return _weigh(status, headers, open_envelope(body), provider, now)


def refusal_inside(body: bytes, headers: Headers, provider: str = "generic") -> Refusal | None:
    """The refusal that a 200 body or one stream event really is. What a model wrote is never looked at."""
    error = error_inside(body)
    if not error:
        return None
    # The headers were written before the error arose, and a `retry-after` on a 200 advises nothing.
    date = {"date": headers["date"]} if "date" in headers else {}
    refusal = _weigh(200, date, open_envelope(error), provider, None)
    return None if refusal.kind == "not_a_limit" else refusal


def _weigh(status: int | None, headers: Headers, envelope: Envelope, provider: str, now: int | None) -> Refusal:
    facts = gather(headers, envelope, provider, now)
    refused, why = _is_refusal(status, envelope, facts)
    if not refused:
        return Refusal("not_a_limit", evidence=(why,))
    if status != 429 and envelope.statuses:
        status = min(envelope.statuses)  # a proxy's own status says less than the one that it passes on
    kind, reason = _by_code(envelope, facts) or _by_cap(status, envelope, facts) or _by_hint(status, envelope, facts)
    evidence = tuple(dict.fromkeys(filter(None, [why, reason, *facts.evidence])))
    if kind in ("overloaded", "out_of_credit"):
        return Refusal(kind, facts.advised, exact_wait=facts.exact_wait, evidence=evidence)
    named, cap = facts.named, facts.cap
    if kind == "concurrency":
        named = Figures("concurrent", limit=None if named.window else named.limit)
        cap = Cap("concurrent", named.limit, origin="learned") if named.limit else None
    return Refusal(
        kind,
        wait=facts.advised if facts.advised is not None or kind == "too_large" else facts.reset,
        unit=named.unit,
        window=named.window,
        limit=named.limit,
        used=named.used,
        requested=named.requested,
        exact_wait=facts.exact_wait,
        cap=cap,
        evidence=evidence,
    )


def _is_refusal(status: int | None, envelope: Envelope, facts: Facts) -> tuple[bool, str]:
    """Calling an error a refusal pauses a pool or sends a call twice, so an ordinary status needs proof."""
    codes = "\n".join(envelope.codes)
    if first([rules.CARD_DECLINED], codes):
        return False, rules.CARD_DECLINED.says
    decisive = first(rules.CODES, codes)
    lookalike = None if decisive or _own_kind(envelope) else first(rules.LOOKALIKES, f"{facts.statement}\n{codes}")
    own_words = _QUOTED.sub(" ", facts.statement) if status else facts.statement
    phrase = first([*rules.CAUSES, rules.REFUSED], own_words)
    # These two types name the unit of a refusal, but prove none.
    code = decisive or first(rules.LOOSE_CODES, "\n".join(set(envelope.codes) - {"tokens", "requests"}))
    if status in rules.STATUSES:
        misused = status == 503 or (status == 429 and lookalike is rules.NO_ACCESS and facts.advised is None)
        if lookalike and misused and not (phrase or code):
            return False, lookalike.says
        return True, f"status {status}"
    unpaid = lookalike is rules.NO_ACCESS and phrase and phrase.kind == "out_of_credit"  # often sent as "no permission"
    if lookalike and not unpaid:
        return False, lookalike.says
    if _own_kind(envelope):
        return True, ""
    if envelope.statuses:
        return True, f"status {envelope.statuses[0]} inside the body"
    if code:
        return True, f"the error code: {code.says}"
    if status in (None, 403) and (facts.spent or facts.retry_after is not None):
        return True, "the headers show a limit"
    if phrase and (status not in (401, 404) or phrase.kind == "out_of_credit"):
        return True, f"the message: {phrase.says}"
    if status is None and _names_a_limit(facts) and (facts.advised or first([rules.COMPLAINT], own_words)):
        return True, "the message: a limit was hit"
    if status == 413 and facts.named.limit and "tokens" in envelope.text:
        return True, "status 413, with a size in tokens"
    return False, "no status, code, header or phrase of a refusal"


def _names_a_limit(facts: Facts) -> bool:
    hinted = first([rules.CONCURRENCY, *rules.HINTS], facts.statement)
    return bool(facts.named.window or hinted or "rate limit" in facts.statement)


def _own_kind(envelope: Envelope) -> Kind | None:
    return next((_OWN_CODES[code] for code in envelope.codes if code in _OWN_CODES), None)


def _by_code(envelope: Envelope, facts: Facts) -> Verdict | None:
    if kind := _own_kind(envelope):
        return kind, "the error code: Paceline gave the call up"
    if code := first(rules.CODES, "\n".join(envelope.codes)):
        return code.kind, f"the error code: {code.says}"
    fields = envelope.fields
    if "provider name" in fields and fields.get("is byok") != "True" and 429 in envelope.statuses:
        return "overloaded", "a router passed on the refusal of a provider behind it"
    return None


def _by_cap(status: int | None, envelope: Envelope, facts: Facts) -> Verdict | None:
    """By the cap that the quota id, the headers or the message names, unless the message gives another cause."""
    named = facts.named
    if named.limit == 0:
        return "too_large", "the limit is 0: this plan has no quota for the model"
    if named.limit and named.requested and named.requested > named.limit and named.unit != "requests":
        return "too_large", "the call asks for more than the whole limit"
    cause = None if envelope.quotas else first(rules.CAUSES, envelope.text)
    if cause and not (cause.kind == "overloaded" and (facts.spent or named.limit or (named.window or 0) >= HOUR)):
        return _said(cause)
    if status in (503, 529, 498):
        return None
    if status == 413:
        return "too_large", "status 413"
    if named.unit == "concurrent" or (not facts.spent and first([rules.CONCURRENCY], facts.statement)):
        return "concurrency", "" if facts.spent else _said(rules.CONCURRENCY)[1]
    if named.window and named.window >= HOUR:
        return "period_cap", ""
    if status == 402:
        return None
    if named.window is None and facts.spent and (facts.reset or 0) > _LONGEST_SHORT_WINDOW:
        return "period_cap", f"the spent cap resets in {spell_duration(facts.reset or 0)}"
    if named.window is None and facts.advised == DAY and named.unit == "tokens":
        return "too_large", "a wait of exactly a day on a token rate, which Azure advises for a call that never fits"
    if named.window is None and (facts.advised or 0) >= HOUR:
        return "period_cap", "the wait is an hour or more"
    if named.unit and not _is_bare_counter(facts.spent, named.window):
        return "requests_rate" if named.unit == "requests" else "tokens_rate", ""
    return None


def _is_bare_counter(spent: Reading | None, window: int | None) -> bool:
    """`X-RateLimit-Remaining: 0` alone could be a second's cap or a month's."""
    return bool(spent and window is None and spent.reset is None and spent.unit not in spent.name)


def _by_hint(status: int | None, envelope: Envelope, facts: Facts) -> Verdict:
    by_status = rules.STATUSES.get(status or 0, "unknown_rate")
    if by_status != "unknown_rate":
        return by_status, ""
    codes = "\n".join(envelope.codes)
    code = first(rules.LOOSE_CODES, codes)
    if code and code.kind != "unknown_rate":
        return code.kind, f"the error code: {code.says}"
    hint = first(rules.HINTS, envelope.text)
    # Google words every quota error as if it were about billing.
    if hint and not (hint.kind == "out_of_credit" and (facts.advised is not None or "resource exhausted" in codes)):
        return _said(hint)
    if facts.provider == "deepseek":
        return "concurrency", "DeepSeek limits only the calls in flight"
    plausible = (facts.named.limit or 0) <= _MOST_LIKELY_REQUESTS
    if facts.named.window and plausible and not re.search(r"spend|cost|character|byte|audio", facts.statement):
        return "requests_rate", "a short window, and no word of tokens"
    return "unknown_rate", "nothing says which limit"


def _said(rule: Rule) -> Verdict:
    return rule.kind, f"the message: {rule.says}"
