"""The life of one call: wait, send, read the response, then settle or try again."""

import logging
from collections.abc import Callable
from functools import partial
from math import ceil

from paceline.errors import PacelineError, QuotaError
from paceline.governor.attempt import Acquaintance, Attempt
from paceline.governor.book import Book
from paceline.governor.exchange import Outgoing, Reply, Wire
from paceline.governor.gate import Gate
from paceline.governor.metered import Metered, read_ahead
from paceline.governor.terms import FROM_KEY, PoolTerms
from paceline.learning.caution import backoff
from paceline.providers import error_body, named_account, read_limits, read_usage
from paceline.providers.cures import CURES
from paceline.providers.model import Refusal, Request, Usage
from paceline.providers.profiles import assumed_caps
from paceline.providers.refusals import classify, refusal_inside
from paceline.quota import SECOND, spell_duration

MOST_ATTEMPTS = 10
MOST_ATTEMPTS_WHEN_OVERLOADED = 6
_LONGEST_ERROR = 1 << 20  # bytes of a body that are read in search of a refusal
_LONGEST_ANSWER = 1 << 28  # and in search of usage
_SURELY_UNRUN = (429, 498, 503, 529)  # any other 5xx may come from a proxy, after the model ran
_LIMIT_WORDS = ("ratelimit", "rate-limit", "retry", "call-limit", "call-remaining", "tokenlimit")

log = logging.getLogger("paceline.refusals")
type OnRefusal = Callable[[str, Refusal], object]


class Pool(Acquaintance):
    """One line to a pool, with what its calls need to know of the pacer."""

    def __init__(
        self, gate: Gate, describe: Callable[[Outgoing], Request | None], on_refusal: OnRefusal | None
    ) -> None:
        self.gate, self.describe, self._on_refusal = gate, describe, on_refusal

    def tell_of_refusal(self, reply: Reply) -> None:
        assert reply.refusal
        name, kind = self.gate.name, reply.refusal.kind
        shown = {key: value[:100] for key, value in reply.headers.items() if any(word in key for word in _LIMIT_WORDS)}
        log.warning("%s refused a call: %s, HTTP %d, %s", name, kind, reply.status, shown or "no limit headers")
        if self._on_refusal:
            self._on_refusal(name, reply.refusal)


class Call:
    def __init__(
        self,
        pool: Pool,
        outgoing: Outgoing,
        request: Request,
        wire: Wire,
        deadline: int,
        standstill: int,
    ) -> None:
        self._pool, self._gate = pool, pool.gate
        self._outgoing, self._request, self._wire = outgoing, request, wire
        self._deadline, self._standstill = deadline, standstill
        self._refusals, self._queued, self._queued_on = 0, 0, ""

    async def run(self) -> Reply:
        reply = None
        while True:
            try:
                attempt = await self._take_turn()
            except PacelineError as error:
                return self._finish(reply or own_reply(self._request, error), error)
            try:
                reply = await self._send(attempt)
            except BaseException as error:  # ignored if the call has reported its own end
                self._gate.report(attempt, partial(attempt.end, ran=not self._wire.never_left(error)), ends=True)
                raise
            refusal = reply.refusal
            if refusal is None:
                return self._finish(reply, None)
            self._refusals += 1
            self._pool.tell_of_refusal(reply)
            if refusal.kind == "overloaded" and reply.status >= 500 and reply.status not in _SURELY_UNRUN:
                return self._finish(reply, None)
            delay = self._delay(refusal)
            if delay is None:
                return self._finish(reply, self._refused_for_good(refusal))
            if delay:
                await self._gate.clock.pause(delay / SECOND, self._wire.blocking)

    async def _take_turn(self) -> Attempt:
        gate, outgoing = self._gate, self._outgoing
        attempt = Attempt(self._request, self._pool, outgoing.cached_tokens)
        attempt.blocking, attempt.unsent, attempt.retry = (
            self._wire.blocking,
            self._wire.reports_sending,
            self._refusals > 0,
        )
        attempt.priority, attempt.takes_turns, attempt.on_wait = (
            outgoing.priority,
            bool(outgoing.caller),
            outgoing.on_wait,
        )
        attempt.deadline, attempt.standstill = self._deadline, self._standstill
        joined = gate.clock.steady()
        try:
            if not gate.join(attempt):
                await gate.wait_turn(attempt)
        finally:
            self._queued += gate.clock.steady() - joined
            self._queued_on = attempt.waited_on or self._queued_on
        return attempt

    async def _send(self, attempt: Attempt) -> Reply:
        gate, wire = self._gate, self._wire
        if on_turn := self._outgoing.on_turn:
            self._outgoing = on_turn()
            self._outgoing.on_turn, self._request = None, self._pool.describe(self._outgoing) or self._request
            gate.amend(attempt, partial(attempt.become, request=self._request, reserved=attempt.cost))
        reply = await wire.send(self._outgoing, partial(gate.departed, attempt))
        attempt.unsent = False
        request, status = self._request, reply.status
        kind = reply.headers.get("content-type", "").partition(";")[0].rstrip()
        is_json = kind.endswith(("/json", "+json")) and request.api != "http" and not request.stream
        try:
            most = _LONGEST_ERROR if status >= 400 else _LONGEST_ANSWER * is_json
            body, whole = await read_ahead(reply, most) if most else (b"", False)
        except BaseException:
            self._report(attempt, reply, None, None, ends=True)
            await reply.close()
            raise
        if not whole:
            self._report(attempt, reply, None, None, ends=False)
            return Metered(reply, body, gate, attempt, self._pool.tell_of_refusal)
        answer = Reply(status, reply.headers, body)
        if status < 400:
            answer.refusal, answer.usage = refusal_inside(body, reply.headers, request.provider), read_usage(body)
        else:
            verdict = classify(status, reply.headers, body, provider=request.provider, now=gate.clock.now())
            answer.refusal = None if verdict.kind == "not_a_limit" else verdict
        self._report(attempt, answer, answer.usage, answer.refusal, ends=True)
        await reply.close()
        return answer

    def _report(self, attempt: Attempt, reply: Reply, usage: Usage | None, refusal: Refusal | None, ends: bool) -> None:
        pool, gate, request, status = self._pool, self._gate, self._request, reply.status
        readings = read_limits(request.provider, reply.headers, gate.clock.now())
        if status < 300 and not refusal and not attempt.teaches(readings):
            if ends:
                gate.settle(attempt, attempt.cost_of(usage), ends=True)
            return
        assumed = () if pool.answered or status >= 400 else assumed_caps(request.provider, request.model, readings)
        pool.answered, pool.refused = pool.answered or status < 400, pool.refused or refusal is not None
        ran = status not in _SURELY_UNRUN if refusal and status >= 500 else not refusal and not 300 <= status < 500
        ran = ran or bool(usage and usage.output_tokens)
        counted = refusal is None or refusal.kind == "overloaded" or request.metering.refusals_count

        def note(books: list[Book], now: int) -> None:
            attempt.answered(books, now, readings, assumed, usage, refusal, status < 400)
            if ends:
                attempt.end(books, now, ran=ran, counted=counted, usage=usage)

        terms = gate.clerk.terms
        unnamed = isinstance(terms, PoolTerms) and terms.account.startswith(FROM_KEY)
        gate.report(attempt, note, ends=ends, account=(unnamed and named_account(reply.headers)) or "")

    def _delay(self, refusal: Refusal) -> int | None:
        """How long this call alone should rest before it rejoins the line. None if it should not try again."""
        most = MOST_ATTEMPTS_WHEN_OVERLOADED if refusal.kind == "overloaded" else MOST_ATTEMPTS
        if refusal.kind in ("too_large", "out_of_credit") or self._refusals >= most or not self._outgoing.replayable:
            return None
        if refusal.kind == "overloaded":
            delay = refusal.wait or backoff(self._refusals - 1)
        elif refusal.kind == "concurrency":
            delay = refusal.wait or (backoff(self._refusals - 3) if self._refusals > 2 else 0)
        else:
            return 0  # the whole pool rests, and the line says whether that is too long
        return delay if delay <= min(self._standstill, self._deadline - self._gate.clock.steady()) else None

    def _refused_for_good(self, refusal: Refusal) -> QuotaError:
        hopeless = refusal.kind in ("too_large", "out_of_credit")
        wait = None if hopeless else refusal.wait
        times = "" if self._refusals == 1 else f" {self._refusals} times"
        advised = f" It advises waiting {spell_duration(wait)}." if wait else ""
        message = f"{self._gate.name} refused this call{times} ({refusal.kind}).{advised} {CURES[refusal.kind]}"
        return QuotaError(message, refusal.kind, refusal.cap.name if refusal.cap else "", wait and wait / SECOND)

    def _finish(self, reply: Reply, failure: PacelineError | None) -> Reply:
        if failure:
            reply.failure, reply.headers = failure, reply.headers | {"x-should-retry": "false"}
        reply.refusals = self._refusals - (reply.refusal is not None)
        reply.queued, reply.queued_on = self._queued / SECOND, self._queued_on
        return reply


def own_reply(request: Request | None, error: PacelineError, status: int = 503) -> Reply:
    """Paceline's answer in the provider's shape, so that an SDK raises its own error, and does not retry."""
    headers, code = {"content-type": "application/json", "x-should-retry": "false"}, "paceline_error"
    if isinstance(error, QuotaError):
        status, code = 429, f"paceline_{error.kind}"
        if error.wait is not None:
            headers["retry-after"] = str(max(1, ceil(error.wait)))
    reply = Reply(status, headers, error_body(request, status, str(error), code))
    reply.failure = error
    return reply
