"""Identical calls reach the API once: those in flight wait for the first, and later ones come from disk.

A follower gets the leader's answer only when it is whole. So if the leader is cancelled or cut off, or stops reading
its stream, the followers have lost nothing but time, and one of them leads instead.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from paceline.governor.exchange import Reply
from paceline.governor.signal import Signal
from paceline.providers.model import Usage
from paceline.savings.call import Call, Relay, Step, marked, with_body
from paceline.savings.completeness import is_whole
from paceline.savings.identity import identity, is_cacheable, is_repeatable
from paceline.savings.options import Savings
from paceline.savings.shelf import LARGEST_ANSWER, Answer, open_shelf
from paceline.savings.tally import Tally

MOST_LEADERS = 3  # after so many have failed it, a call goes alone, so that an outage is not met one call at a time
STALL = 2.0  # seconds that a leader's caller may sit on a stream that others wait for
REMEMBERED = 10_000  # sampled calls, to notice that they repeat
SAME_FOR_ANYONE = (400, 401, 403, 404, 413, 422)

log = logging.getLogger("paceline")


class Flight:
    """One call on its way, and what those who wait for it get."""

    def __init__(self) -> None:
        self.landed = Signal()
        self.answer: Answer | None = None
        self.error: tuple[Reply, bytes] | None = None
        self.idle = 0.0  # seconds for which its stream was left unread, before `idle_since`
        self.idle_since: float | None = None

    def idle_at(self, now: float) -> float:
        since = self.idle_since
        return self.idle + (0 if since is None else now - since)


class Recording(Relay):
    """A stream that keeps what passes. The flight does not refer to it, so that one which is dropped is collected."""

    def __init__(self, source: Reply, call: Call, flight: Flight, on_end: Callable[[bytes], None]) -> None:
        recorded = bytearray()
        super().__init__(source, lambda: on_end(bytes(recorded)))
        self._call, self._flight, self._recorded = call, flight, recorded
        flight.idle_since = call.now

    async def chunk(self) -> bytes:
        flight = self._flight
        flight.idle, flight.idle_since = flight.idle_at(self._call.now), None
        try:
            piece = await super().chunk()
        finally:
            flight.idle_since = self._call.now
        if len(self._recorded) <= LARGEST_ANSWER:
            self._recorded += piece
        return piece


class Caching:
    def __init__(self, onward: Step, tally: Tally, savings: Savings) -> None:
        self._onward, self._tally, self._savings = onward, tally, savings
        self._shelf = open_shelf()
        self._flights: dict[object, Flight] = {}
        self._sampled: set[bytes] = set()

    async def __call__(self, call: Call) -> Reply:
        control = call.outgoing.headers.get("cache-control", "").lower()
        key = None
        if is_cacheable(call.request, call.body) and "no-store" not in control:
            with suppress(RecursionError):
                key = identity(call.outgoing.body, call.audience)
        if key is None or not self._covers(call, key):
            return marked(await self._onward(call), "cache", "skip")
        place, arrived = (key, call.terms), call.now
        for _ in range(0 if "no-cache" in control else MOST_LEADERS):
            if answer := self._shelf.get(key, self._savings.cache_age):
                return self._replay(call, answer, "hit")
            mine = Flight()
            flight = self._flights.setdefault(place, mine)
            if flight is mine:
                return await self._lead(call, key, mine)
            await self._follow(call, key, flight)
            if flight.answer or flight.error:
                reply = self._replay(call, flight.answer, "shared") if flight.answer else _shared_error(flight)
                reply.queued = call.now - arrived
                return reply
        return await self._lead(call, key, Flight(), fresh=True)

    def _covers(self, call: Call, key: bytes) -> bool:
        if self._savings.cache == "all" or is_repeatable(call.request, call.body):
            return True
        if call.outgoing.headers.get("x-stainless-retry-count", "0") != "0":
            return False
        if key in self._sampled:
            self._tally.repeats += 1
            if self._tally.repeats == 1:
                log.warning("%s", self._tally.advice)
        elif len(self._sampled) >= REMEMBERED:
            self._sampled = set()
        self._sampled.add(key)
        return False

    async def _follow(self, call: Call, key: bytes, flight: Flight) -> None:
        while not await call.wait(flight.landed, STALL / 2 if call.request.stream else None):
            if flight.idle_at(call.now) > STALL:
                self._land(call, key, flight)

    async def _lead(self, call: Call, key: bytes, flight: Flight, *, fresh: bool = False) -> Reply:
        try:
            # Another thread's flight may have landed between our look at the shelf and our taking its place.
            if not fresh and (answer := self._shelf.get(key, self._savings.cache_age)):
                flight.answer = answer
                return self._replay(call, answer, "hit")
            reply = marked(await self._onward(call), "cache", "miss")
            if reply.status == 200 and call.request.stream:
                return self._record(call, key, flight, reply)
            body = await reply.read()
            if reply.failure or reply.status in SAME_FOR_ANYONE:
                flight.error = (reply, body)
            else:
                self._keep(call, key, flight, reply, body)
            return with_body(reply, body)
        finally:
            if flight.idle_since is None:  # a stream lands when it is closed
                self._land(call, key, flight)

    def _record(self, call: Call, key: bytes, flight: Flight, reply: Reply) -> Reply:
        def on_end(recorded: bytes) -> None:
            # SDKs close a stream at its last event, without reading on to its end, so the content has to tell.
            self._keep(call, key, flight, reply, recorded)
            self._land(call, key, flight)

        return Recording(reply, call, flight, on_end)

    def _keep(self, call: Call, key: bytes, flight: Flight, reply: Reply, body: bytes) -> None:
        if reply.status == 200 and not reply.refusal and is_whole(body):
            content_type = reply.headers.get("content-type", "application/json")
            flight.answer = Answer(key, content_type, body, reply.usage or Usage(call.request.prompt), time.time())
            self._shelf.put(flight.answer, self._savings.cache_age, self._savings.cache_size)

    def _land(self, call: Call, key: bytes, flight: Flight) -> None:
        if self._flights.get((key, call.terms)) is flight:
            self._flights.pop((key, call.terms), None)
        flight.landed.set()

    def _replay(self, call: Call, answer: Answer, how: str) -> Reply:
        self._tally.add("cache", call.request, answer.usage, calls=1)
        headers = {
            "content-type": answer.content_type,
            "content-length": str(len(answer.body)),
            "age": str(max(0, int(time.time() - answer.written))),
        }
        return marked(Reply(200, headers, answer.body), "cache", how)


def _shared_error(flight: Flight) -> Reply:
    assert flight.error
    reply = with_body(*flight.error)
    reply.refusals = 0  # the leader has reported them
    return marked(reply, "cache", "shared")
