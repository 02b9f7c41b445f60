"""Sending a call to another model: by a rule, or because its own has no room."""

import logging
import math
import os
from collections.abc import Iterator
from urllib.parse import quote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from paceline.errors import InputError, QuotaError
from paceline.governor.call import own_reply
from paceline.governor.exchange import Reply
from paceline.governor.pacer import Pacer
from paceline.providers import PROVIDERS, provider_for
from paceline.savings import portability
from paceline.savings.call import Call, Relay, Step, marked
from paceline.savings.rules import Chooser, Question, Target
from paceline.savings.tally import Tally

SERVED_BY = "x-paceline-served-by"
NOT_WORTH_A_WAIT = ("too_large", "out_of_credit", "overloaded")

log = logging.getLogger("paceline")


class Routing:
    def __init__(self, onward: Step, tally: Tally, choosers: list[Chooser]) -> None:
        self._onward, self._tally, self._choosers = onward, tally, choosers

    async def __call__(self, call: Call) -> Reply:
        try:
            model = self._choose(call)
        except InputError as error:  # an SDK would take an exception for a broken connection, and try again
            return own_reply(call.request, error, status=400)
        sent = call if model == call.request.model else _to_model(call, model)
        reply = await self._onward(sent)
        if SERVED_BY not in reply.headers:
            _sign(reply, sent)
        if sent is call or reply.status != 200:
            return reply
        return Relay(reply, lambda: self._tally.add("route", sent.request, reply.usage, asked=call.request.model))

    def _choose(self, call: Call) -> str:
        request = call.request
        if portability.needs_its_model(request, call.body, call.outgoing.body):
            return request.model
        question = Question(request.model, request.prompt, call.hint, call.body)
        try:
            model = next(filter(None, (choose(question) for choose in self._choosers)), request.model)
        except Exception as error:
            raise InputError(f"The routing function raised {type(error).__name__}. The call was not sent.") from error
        if not isinstance(model, str):
            raise InputError(f"A routing function returns a model's name or None, not {type(model).__name__}.")
        return model


class Upstream(Struct, frozen=True):
    base_url: str
    key_variable: str | None  # read for each call, so that the key may change and is never in a repr
    pacer: Pacer


class Spilling:
    def __init__(self, onward: Step, tally: Tally, targets: list[Target], after: float, pacer: Pacer) -> None:
        self._onward, self._tally, self._after = onward, tally, after
        self._targets = [(target, _open_upstream(target, pacer)) for target in targets]
        self._warned: set[tuple[str, str]] = set()

    async def __call__(self, call: Call) -> Reply:
        may_spill = portability.may_spill(call.request, call.body, call.outgoing.body)
        if not may_spill or not any(self._serves(target, call) for target, _ in self._targets):
            return _sign(await self._onward(call), call)
        own = await self._onward(call.within(self._after))
        if not isinstance(own.failure, QuotaError):
            return _sign(own, call)
        full = [(own.failure, call)]
        for other in self._others(call):
            reply = await self._try(other.within(self._after))
            if reply and isinstance(reply.failure, QuotaError):
                full.append((reply.failure, other))
            elif reply:
                await own.close()
                return reply
        # Nobody has room soon, so wait on the call's own terms for whoever has room first.
        full = [(failure, each) for failure, each in full if failure.kind not in NOT_WORTH_A_WAIT]
        if not full:
            return own
        await own.close()
        _, soonest = min(full, key=lambda pair: math.inf if pair[0].wait is None else pair[0].wait)
        reply = None if soonest is call else await self._try(soonest)
        return reply if reply and not reply.failure else _sign(await self._onward(call), call)

    async def _try(self, other: Call) -> Reply | None:
        """None if the stand-in is down or rejects the call, which must not fail a call that could have waited."""
        try:
            reply = await self._onward(other)
        except Exception as error:
            if not other.wire.never_left(error):
                raise
            self._warn(other, "cannot be reached")
            return None
        if reply.status == 200:
            self._tally.add("spill", other.request)
            return _sign(reply, other)
        await reply.close()
        if isinstance(reply.failure, QuotaError):
            return reply
        self._warn(other, f"answered HTTP {reply.status}")
        return None

    def _serves(self, target: Target, call: Call) -> bool:
        if target.asked not in (None, call.request.model):
            return False
        if target.upstream:
            return portability.can_change_upstream(call.request, call.body)
        return target.model != call.request.model

    def _others(self, call: Call) -> Iterator[Call]:
        for target, upstream in self._targets:
            if self._serves(target, call):
                yield _to_upstream(call, target.model, upstream) if upstream else _to_model(call, target.model)

    def _warn(self, other: Call, what: str) -> None:
        where = (other.request.model, other.request.host)
        if where not in self._warned:
            self._warned.add(where)
            log.warning("A call could not spill to %s at %s, which %s.", *where, what)


def _open_upstream(target: Target, pacer: Pacer) -> Upstream | None:
    if not target.upstream:
        return None
    named = PROVIDERS.get(target.upstream.lower())
    base_url = named.base_url + portability.COMPATIBLE_PATHS.get(named.name, "") if named else target.upstream
    parts = urlsplit(base_url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.username:
        names = ", ".join(name for name, provider in PROVIDERS.items() if provider.base_url and provider.llm)
        raise InputError(
            f"The upstream of the spill-over to {target.model!r} is neither a plain base URL, such as "
            f"https://host/v1, nor one of: {names}."
        )
    owner = provider_for(parts.netloc.lower())
    if owner.hosts and parts.scheme != "https":
        raise InputError(f"{owner.title} is reached over https. A key is never sent to it in the clear.")
    variable = target.key_variable or owner.key_variable
    if variable and not os.environ.get(variable, "").strip():
        raise InputError(f"The spill-over to {target.model!r} at {parts.netloc} needs its key in ${variable}.")
    return Upstream(base_url, variable, pacer.sibling(target.limits))


def _to_model(call: Call, model: str) -> Call:
    body = call.body | {"model": model} if "model" in call.body else call.body
    return call.rewritten(body, url=portability.url_for_model(call.outgoing.url, model))


def _to_upstream(call: Call, model: str, upstream: Upstream) -> Call:
    api = call.request.api
    key = os.environ.get(upstream.key_variable, "").strip() if upstream.key_variable else None
    headers = portability.headers_at_upstream(call.outgoing.headers, api, key)
    url = portability.url_at_upstream(upstream.base_url, api)
    moved = call.rewritten(call.body | {"model": model}, url=url, headers=headers)
    return replace(moved, pacer=upstream.pacer, origin=call.audience)


def _sign(reply: Reply, call: Call) -> Reply:
    if reply.failure:
        return reply
    return marked(reply, "served-by", f"{quote(call.request.model, safe='/:@+')} at {call.request.host}")
