"""The switches in their order.

Trimming comes first, so that a route sees the size that is really sent. The cache comes after routing and spilling,
so that it keeps each answer under the model that gave it.
"""

import os

from msgspec.structs import replace

from paceline.errors import InputError
from paceline.governor.exchange import Outgoing, Reply, Wire
from paceline.governor.pacer import Pacer, without_own_headers
from paceline.governor.ticket import span_of
from paceline.providers import read_request
from paceline.savings.caching import Caching
from paceline.savings.call import Call, Step
from paceline.savings.identity import read_body
from paceline.savings.merging import Merging
from paceline.savings.options import Savings
from paceline.savings.routing import Routing, Spilling
from paceline.savings.rules import parse_routes, parse_targets
from paceline.savings.tally import Tally
from paceline.savings.trimming import Trimming
from paceline.savings.warming import Warming

HINT = "x-paceline-hint"


class Chain:
    """A Handler. What it cannot read as a call to a model goes to the pacer untouched."""

    def __init__(self, pacer: Pacer, savings: Savings, tally: Tally) -> None:
        step: Step = _send
        if savings.merge:
            step = Merging(step, tally)
        if savings.reuse_prefix:
            step = Warming(step, tally)
        if savings.cache:
            step = Caching(step, tally, savings)
        if savings.spill:
            step = Spilling(step, tally, parse_targets(savings.spill), savings.spill_after, pacer)
        if savings.route:
            step = Routing(step, tally, parse_routes(savings.route))
        if savings.trim:
            step = Trimming(step, tally, savings.trim)
        self._pacer, self._first = pacer, step

    async def __call__(self, outgoing: Outgoing, wire: Wire) -> Reply:
        body = read_body(outgoing.body) if outgoing.method == "POST" else None
        request = read_request(outgoing.method, outgoing.url, outgoing.headers, outgoing.body) if body else None
        if not body or not request or request.api == "http":
            return await self._pacer.send(outgoing, wire)
        try:
            outgoing = without_own_headers(outgoing)
            span_of(outgoing.max_wait)
        except InputError:
            return await self._pacer.send(outgoing, wire)  # which says what is wrong
        headers = outgoing.headers.copy()
        hint = headers.pop(HINT, "").strip()
        # After a fork, nobody may wait for a call that only the parent is making.
        terms = (os.getpid(), wire.blocking, outgoing.priority, headers.get("x-stainless-read-timeout"))
        call = Call(replace(outgoing, headers=headers), request, body, wire, self._pacer, hint, terms=terms)
        waits = [wait for wait in (outgoing.max_wait, self._pacer.max_wait) if wait is not None]
        return await self._first(call.within(min(waits)) if waits else call)


async def _send(call: Call) -> Reply:
    return await call.pacer.send(replace(call.outgoing, max_wait=call.patience), call.wire)
