"""Reusing a long prefix: notice that calls share it, let one of them warm it, and forecast what the rest will read.

A forecast rests only on usage that the provider reported for the same prefix, so a provider that does not cache, or
wants a longer prefix, is never undercharged.
"""

import threading
from collections import OrderedDict

from paceline.governor.exchange import Reply
from paceline.governor.signal import Signal
from paceline.providers import StreamReader, read_usage
from paceline.providers.model import Usage
from paceline.savings.call import Call, Relay, Step, marked, with_body
from paceline.savings.prefixes import SHORTEST, Prefix, has_marks, needs_marks, prefixes_of, with_mark
from paceline.savings.tally import Tally

LIFETIME = 270.0  # seconds from its last use for which a prefix is taken to be warm: a little under five minutes
LONGEST_WAIT = 60.0  # seconds, for other calls to warm it
MOST_GUESSES = 3  # system prompts marked at first sight and never seen again, since a mark costs a quarter more
REMEMBERED = 50_000


class Known:
    """What has been seen of one prefix."""

    __slots__ = ("cached", "calls", "warm_until", "warming")

    def __init__(self) -> None:
        self.calls = 0
        self.cached = 0  # the tokens that the provider last said it holds
        self.warm_until = 0.0
        self.warming: Signal | None = None


type Candidate = tuple[Prefix, Known]


class Warming:
    def __init__(self, onward: Step, tally: Tally) -> None:
        self._onward, self._tally = onward, tally
        self._lock = threading.Lock()
        self._known: OrderedDict[bytes, Known] = OrderedDict()
        self._guesses = 0

    async def __call__(self, call: Call) -> Reply:
        candidates = self._notice(call)
        if not candidates:
            return await self._onward(call)
        arrived, patience = call.now, call.patience
        until = arrived + (LONGEST_WAIT if patience is None else min(LONGEST_WAIT, patience / 2))
        warmed = Signal()
        while True:
            with self._lock:
                other = next((known.warming for _, known in candidates if known.warming), None)
                if not other or other.is_set or call.now >= until:
                    warm, cold = self._choose(candidates, call.now)
                    if cold and not cold[1].warming:
                        cold[1].warming = warmed
                    break
            await call.wait(other, until - call.now)
        try:
            waited = call.now - arrived
            reply = await self._send(call, warm, cold)
            reply.queued += waited
            return reply
        finally:
            with self._lock:
                if cold and cold[1].warming is warmed:
                    cold[1].warming = None
            warmed.set()

    def _notice(self, call: Call) -> list[Candidate]:
        prefixes = prefixes_of(call.request, call.body)
        audience, candidates = call.audience if prefixes else b"", []
        with self._lock:
            for prefix in prefixes:
                known = self._known.setdefault(audience + prefix.digest, Known())
                self._known.move_to_end(audience + prefix.digest)
                known.calls += 1
                candidates.append((prefix, known))
            while len(self._known) > REMEMBERED:
                self._known.popitem(last=False)
        return candidates

    def _choose(self, candidates: list[Candidate], now: float) -> tuple[Candidate | None, Candidate | None]:
        """The longest prefix that is warm, and a longer one that is worth warming."""
        longest_first = candidates[::-1]
        warm = next((each for each in longest_first if each[1].warm_until > now), None)
        shared = next((each for each in longest_first if each[1].calls > 1 or each[0].marked), None)
        if shared:
            self._guesses = 0
        elif self._guesses < MOST_GUESSES:
            shared = next((each for each in longest_first if each[0].instructs), None)
            self._guesses += bool(shared)
        gain = (shared[0].tokens if shared else 0) - (warm[0].tokens if warm else 0)
        return warm, shared if gain >= SHORTEST else None

    async def _send(self, call: Call, warm: Candidate | None, cold: Candidate | None) -> Reply:
        used = cold or warm
        if not used:
            return await self._onward(call)
        reads = warm
        if needs_marks(call.request) and not has_marks(call.outgoing.body):
            if cold and warm and warm[0].offset:  # the text will be parted elsewhere, so the old prefix is not found
                reads = None
            body = with_mark(call.body, used[0])
            call = call.rewritten(with_mark(body, reads[0]) if cold and reads else body)
        sent_at = call.now
        reply = await self._onward(call.amended(cached_tokens=min(reads[0].tokens, reads[1].cached) if reads else 0))
        if reply.status != 200:
            return reply
        marked(reply, "prefix", "warming" if cold else "warm")
        used[1].warm_until = sent_at + reply.queued + LIFETIME
        if not call.request.stream:
            answer = await reply.read()
            self._settle(call, used[1], reply.usage or read_usage(answer))
            return with_body(reply, answer)
        first = await _first_piece(reply) if cold else b""
        reader = StreamReader(call.request.provider)
        reader.feed(first)
        _learn(used[1], reader.usage)
        return Relay(reply, lambda: self._settle(call, used[1], reply.usage), first)

    def _settle(self, call: Call, known: Known, usage: Usage | None) -> None:
        _learn(known, usage)
        if usage and (usage.cached_tokens or usage.cache_write_tokens):
            self._tally.add("reuse_prefix", call.request, usage)


def _learn(known: Known, usage: Usage | None) -> None:
    if usage and usage.input_tokens is not None:
        known.cached = usage.cached_tokens + usage.cache_write_tokens


async def _first_piece(reply: Reply) -> bytes:
    """A prefix can be read once the answer has begun, and Anthropic's first event says how much of it is held."""
    try:
        return await reply.chunk()
    except BaseException:
        await reply.close()
        raise
