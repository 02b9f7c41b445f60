"""Finds the line for each HTTP call. `pace`, `run` and `serve` all send through a pacer."""

from collections.abc import Callable, Iterable
from os import PathLike

from msgspec.structs import replace

from paceline.errors import InputError, StoreError
from paceline.governor.admission import Admission, as_wait
from paceline.governor.attempt import Attempt
from paceline.governor.book import Book
from paceline.governor.call import Call, OnRefusal, Pool, own_reply
from paceline.governor.clock import NEVER, REAL_TIME, Clock
from paceline.governor.exchange import Outgoing, Reply, Wait, Wire
from paceline.governor.gate import Gate
from paceline.governor.status import PoolStatus, status_of
from paceline.governor.terms import PoolTerms
from paceline.governor.ticket import listener, span_of
from paceline.learning.obstacle import STANDSTILL
from paceline.profiles_file import find_profile
from paceline.providers import read_request
from paceline.providers.model import Request
from paceline.quota import NOTHING, Cap, Cost, parse_limits
from paceline.stores import open_store

PRIORITY_HEADER, MAX_WAIT_HEADER = "x-paceline-priority", "x-paceline-max-wait"
MOST_IDLE_LINES = 1024
_MOST_PRIORITY = 1_000_000


class Pacer:
    def __init__(
        self,
        *,
        limits: str | Iterable[str | Cap] | None = None,
        profile: str | None = None,
        share: float = 1.0,
        max_wait: float | None = None,
        store: str | PathLike[str] | None = None,
        account: str | None = None,
        on_wait: Callable[[Wait], object] | None = None,
        on_refusal: OnRefusal | None = None,
        clock: Clock | None = None,
    ) -> None:
        if not isinstance(share, int | float) or not 0 < share <= 1:
            raise InputError(f"share is the part of each limit to use, above 0 and up to 1, not {share!r:.100}.")
        if account is not None and not (isinstance(account, str) and 0 < len(account) <= 200):
            raise InputError("account is a name of your choosing, of up to 200 characters.")
        published = find_profile(profile) if profile else None
        self._limits = parse_limits(limits) + (published.caps if published else ())
        self._metering = published.metering if published else None
        self.clock, self.max_wait, self._span = clock or REAL_TIME, max_wait, span_of(max_wait)
        self._share, self.account, self._on_wait, self._on_refusal = share, account, listener(on_wait), on_refusal
        self._where, self._store = store, open_store(store, Book)
        self._named_models = {cap.model.lower() for cap in self._limits}
        self._pools: dict[tuple[object, ...], Pool] = {}
        self._siblings: list[Pacer] = []

    async def send(self, outgoing: Outgoing, wire: Wire) -> Reply:
        """The whole life of a call. One that is given up comes back as a reply too, with its `failure`."""
        request = self._describe(outgoing)
        try:
            outgoing = without_own_headers(outgoing)
            asked = span_of(outgoing.max_wait)
        except InputError as error:
            return own_reply(request, error, status=400)
        if request is None:
            return await wire.send(outgoing, lambda: None)
        if self._on_wait and not outgoing.on_wait:
            outgoing = replace(outgoing, on_wait=self._on_wait)
        span = min(NEVER if asked is None else asked, NEVER if self._span is None else self._span)
        deadline = min(NEVER, self.clock.steady() + span)
        standstill = STANDSTILL if self._span is None else NEVER
        return await Call(self._pool(request, outgoing), outgoing, request, wire, deadline, standstill).run()

    def expected_wait(self, outgoing: Outgoing, after: Cost = NOTHING) -> Wait:
        """How long the call would queue if it joined now. The seconds are None if that is unknown, or for ever.

        `after` is the weight of more calls that would join before it, with their number as `concurrent`.
        """
        outgoing = without_own_headers(outgoing)
        if (request := self._describe(outgoing)) is None:
            return Wait("", 1, 0)
        pool = self._pool(request, outgoing)
        gate, attempt = pool.gate, Attempt(request, pool, outgoing.cached_tokens)
        attempt.priority = outgoing.priority
        ahead = gate.line.ahead_of(attempt, joined=False) + after
        try:
            return gate.look(lambda seen: as_wait(*seen.forecast(attempt, ahead, None), ahead, seen.now))
        except StoreError:
            return Wait("the store", ahead.concurrent + 1, None)

    def room(self, outgoing: Outgoing) -> int | None:
        """The input tokens that would fit now, or None if no cap on them is known."""

        def least_left(seen: Admission) -> int | None:
            meters = [
                meter for meter in seen.meters() if meter.cap.unit in ("tokens", "uncached_tokens", "input_tokens")
            ]
            return min((max(0, meter.cap.amount - meter.used(seen.now)) for meter in meters), default=None)

        try:
            request = self._describe(outgoing)
            return self._pool(request, outgoing).gate.look(least_left) if request else None
        except StoreError:
            return 0

    def pools(self) -> list[PoolStatus]:
        """The pools that this pacer has used, with their lines."""
        lines: dict[str, list[Gate]] = {}
        for pool in list(self._pools.values()):
            lines.setdefault(pool.gate.clerk.terms.keys[-1], []).append(pool.gate)
        return [status_of(gates) for gates in lines.values()] + [pool for one in self._siblings for pool in one.pools()]

    def sibling(self, limits: Iterable[str | Cap] | None) -> Pacer:
        """A pacer for another upstream: the same store and manners, and limits of its own."""
        sibling = Pacer(
            limits=limits,
            share=self._share,
            max_wait=self.max_wait,
            store=self._where,
            on_wait=self._on_wait,
            on_refusal=self._on_refusal,
            clock=self.clock,
        )
        self._siblings.append(sibling)
        return sibling

    def _describe(self, outgoing: Outgoing) -> Request | None:
        request = read_request(outgoing.method, outgoing.url, outgoing.headers, outgoing.body)
        if request and self._metering and request.metering.rule is None:  # a known provider behind a proxy
            return replace(request, metering=self._metering)
        return request

    def _pool(self, request: Request, outgoing: Outgoing) -> Pool:
        place = request.host, self.account or request.account, request.group
        model = request.model if request.model.lower() in self._named_models else ""
        key = place, model, outgoing.caller
        pool = self._pools.get(key)
        if pool is None:
            if len(self._pools) >= MOST_IDLE_LINES:
                self._drop_idle_pools()
            caller = (outgoing.caller.name, parse_limits(outgoing.caller.limits)) if outgoing.caller else None
            terms = PoolTerms(place, model, self._limits, self._share, caller)
            gate = Gate(self._store, terms, self.clock)
            pool = self._pools.setdefault(key, Pool(gate, self._describe, self._on_refusal))
        return pool

    def _drop_idle_pools(self) -> None:
        """Their books stay in the store, so nothing is forgotten."""
        for key, pool in list(self._pools.items())[: MOST_IDLE_LINES // 2]:
            if not pool.gate.line and not pool.gate.flights.tickets:
                self._pools.pop(key, None)


def without_own_headers(outgoing: Outgoing) -> Outgoing:
    if PRIORITY_HEADER not in outgoing.headers and MAX_WAIT_HEADER not in outgoing.headers:
        return outgoing
    headers = outgoing.headers.copy()
    try:
        priority = int(headers.pop(PRIORITY_HEADER, outgoing.priority))
        waits = [float(wait) for wait in (headers.pop(MAX_WAIT_HEADER, None), outgoing.max_wait) if wait is not None]
    except ValueError:
        priority = None
    if priority is None or abs(priority) > _MOST_PRIORITY:
        raise InputError(
            f"{PRIORITY_HEADER} is a whole number within a million of 0, and {MAX_WAIT_HEADER} is seconds."
        )
    return replace(outgoing, headers=headers, priority=priority, max_wait=min(waits, default=None))
