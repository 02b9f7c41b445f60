"""Limits for any work, with no HTTP in sight."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from typing import Self

from paceline.errors import InputError, QuotaError
from paceline.governor.book import Book
from paceline.governor.clock import NEVER, REAL_TIME, Clock
from paceline.governor.exchange import Wait, run_blocking
from paceline.governor.gate import Gate
from paceline.governor.terms import Terms, key_of
from paceline.governor.ticket import Ticket, listener, span_of
from paceline.quota import Cap, Cost, parse_limits
from paceline.quota.grammar import MAX_AMOUNT
from paceline.stores import MemoryStore, open_store


class Limiter:
    """Admits work under some limits, by priority and then in order of arrival. Threads and event loops may share one.

    It lives in memory, unless it has a `name`: then all limiters of that name in the `store` share one quota.
    With no `max_wait`, work waits while the line moves, and fails at once if the line would stand for five minutes.
    """

    def __init__(
        self,
        limits: str | Iterable[str | Cap],
        *,
        name: str | None = None,
        store: str | PathLike[str] | None = None,
        max_wait: float | None = None,
        on_wait: Callable[[Wait], object] | None = None,
        clock: Clock = REAL_TIME,
    ) -> None:
        caps = parse_limits(limits)
        if scoped := next((cap for cap in caps if cap.model), None):
            raise InputError(f"A Limiter knows no models, so it cannot keep '{scoped}'. Make one for each model.")
        if store is not None and not name:
            raise InputError("A Limiter in a store needs a name to be found by: Limiter(..., name='emails').")
        if name is not None and not (isinstance(name, str) and len(name) <= 200):
            raise InputError("A Limiter's name is text, of up to 200 characters.")
        self._span, self._on_wait = span_of(max_wait), listener(on_wait)
        place = open_store(store, Book) if name else MemoryStore(Book)
        self._gate = Gate(place, Terms(key_of("limiter", name) if name else "the limiter", caps), clock)
        where = getattr(place, "path", store)  # the file itself, since a worker may start in another folder
        self._twin = partial(Limiter, caps, name=name, store=where, max_wait=max_wait, on_wait=on_wait)

    def __reduce__(self) -> tuple[Callable[[], Limiter], tuple[()]]:
        """Passed to another process, it draws on the same quota there."""
        if not self._gate.store.shared or self._gate.clock is not REAL_TIME:
            raise InputError(
                "A Limiter in memory or in virtual time cannot go to another process: each would spend the whole "
                "quota. Give it a name, so that they share one: Limiter(..., name='emails')."
            )
        return self._twin, ()

    def acquire(
        self,
        tokens: int = 0,
        *,
        input_tokens: int = 0,
        output_tokens: int = 0,
        requests: int = 1,
        priority: int = 0,
        max_wait: float | None = None,
        on_wait: Callable[[Wait], object] | None = None,
    ) -> Permit:
        """A permit that waits its turn on entering `with` or `async with`, or raises QuotaError.

        Plain `tokens` count against every cap on tokens; give `input_tokens` and `output_tokens` to tell them apart.
        A higher `priority` goes first.
        """
        ticket = Ticket(_cost(requests, tokens, input_tokens, output_tokens, 0))
        if priority:
            if not isinstance(priority, int):
                raise InputError(f"priority is a whole number, not {priority!r:.100}.")
            ticket.priority = priority
        if on_wait or self._on_wait:
            ticket.on_wait = listener(on_wait) or self._on_wait
        return Permit(self._gate, ticket, self._span if max_wait is None else span_of(max_wait))

    def try_acquire(
        self, tokens: int = 0, *, input_tokens: int = 0, output_tokens: int = 0, requests: int = 1, priority: int = 0
    ) -> Permit | None:
        """A permit that is already held, or None if there is no room now or someone is ahead in line."""
        permit = self.acquire(
            tokens,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            requests=requests,
            priority=priority,
            max_wait=0,
        )
        try:
            return permit.__enter__()
        except QuotaError as error:
            if error.kind == "too_large":  # None would invite trying for ever
                raise
            return None


class Permit:
    """The right to do one piece of work. It holds a slot until it is released, which leaving the `with` block does."""

    __slots__ = ("_asked", "_gate", "_settled", "_span", "_ticket")

    def __init__(self, gate: Gate, ticket: Ticket, span: int | None) -> None:
        self._gate, self._ticket, self._span = gate, ticket, span
        self._asked = self._settled = False

    def settle(self, tokens: int = 0, *, input_tokens: int = 0, output_tokens: int = 0, cached_tokens: int = 0) -> None:
        """Replace the tokens that were reserved with those really used. The slot is held until the block ends."""
        ticket = self._ticket
        if ticket.state != "granted" or self._settled:
            raise InputError("A permit is settled once, while it is held: inside its `with` block.")
        actual = _cost(ticket.cost.requests, tokens, input_tokens, output_tokens, cached_tokens)
        self._settled = True
        self._gate.settle(ticket, actual, ends=False)

    def release(self) -> None:
        """Free the slot. Unless it was settled, what was reserved stays spent."""
        if (ticket := self._ticket).state == "granted":
            self._gate.settle(ticket, None, ends=True)

    def __enter__(self) -> Self:
        if self._ask():
            run_blocking(self._gate.wait_turn(self._ticket))
        return self

    async def __aenter__(self) -> Self:
        self._ticket.blocking = False
        if self._ask():
            await self._gate.wait_turn(self._ticket)
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    async def __aexit__(self, *exception: object) -> None:
        self.release()

    def __del__(self) -> None:
        if self._ticket.state == "granted":
            self._gate.abandon(self._ticket, None)
        elif not self._asked:
            warnings.warn("Limiter.acquire() limits nothing outside `with` or `async with`", RuntimeWarning, 2)

    def _ask(self) -> bool:
        """Join the line, unless the permit is already held. True if there is a wait."""
        ticket = self._ticket
        if self._asked:
            if ticket.state != "granted":
                raise InputError("A permit is used once. Call acquire() again for more work.")
            return False
        self._asked = True
        if self._span is not None:
            ticket.deadline, ticket.standstill = min(NEVER, self._gate.clock.steady() + self._span), NEVER
        return not self._gate.join(ticket)


def _cost(requests: int, tokens: int, input_tokens: int, output_tokens: int, cached_tokens: int) -> Cost:
    try:
        valid = 0 <= (requests | tokens | input_tokens | output_tokens | cached_tokens) <= MAX_AMOUNT
    except TypeError:
        valid = False
    total = valid and tokens + input_tokens + output_tokens
    if not valid or cached_tokens > total:
        raise InputError("Requests and tokens are whole numbers, 0 or more, and cached tokens are part of the input.")
    if type(total + requests + cached_tokens) is not int:  # such as NumPy's, which overflow and cannot be stored
        return _cost(int(requests), int(tokens), int(input_tokens), int(output_tokens), int(cached_tokens))
    return Cost(requests, total, total - cached_tokens, tokens + input_tokens, tokens + output_tokens)
