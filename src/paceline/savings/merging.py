"""When the request cap binds, embedding calls that are waiting go as one.

Calls that could be merged wait in a party, and only its first member stands in the pacer's line. When its turn comes
it takes along as many as fit, and the next member steps up. A party that the provider rejects is halved until the bad
input is alone. If a merged request fails for any other reason, only the member that sent it gets the failure.
"""

import threading
from collections import OrderedDict
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from paceline.governor.exchange import Outgoing, Reply
from paceline.governor.signal import Signal
from paceline.providers import read_usage
from paceline.savings.call import Call, Step, marked, with_body
from paceline.savings.embeddings import Size, deal, inputs_of, largest_request, options_of
from paceline.savings.tally import Tally

MOST_MISHAPS = 2  # failed requests that a call rides along on before it goes alone
BLAMES_AN_INPUT = (400, 413, 422)


class Member:
    def __init__(self, call: Call, inputs: list[Any]) -> None:
        self.call, self.inputs = call, inputs
        self.size = Size(len(inputs), call.request.prompt)
        self.party: Party | None = None  # None while it rides along on another's request
        self.woken = Signal()
        self.reply: Reply | None = None
        self.mishaps = 0
        self.gone = False


class Party:
    def __init__(self, key: object = None) -> None:
        self.key = key  # None for what is left of a failed request, which nobody else joins
        self.members: OrderedDict[Member, None] = OrderedDict()

    @property
    def first(self) -> Member:
        return next(iter(self.members))


class Merging:
    def __init__(self, onward: Step, tally: Tally) -> None:
        self._onward, self._tally = onward, tally
        self._lock = threading.Lock()
        self._parties: dict[object, Party] = {}

    async def __call__(self, call: Call) -> Reply:
        inputs = inputs_of(call.request, call.body)
        if not inputs:
            return await self._onward(call)
        me, arrived = Member(call, inputs), call.now
        key = (call.audience, options_of(call.body, inputs), call.terms)
        with self._lock:
            self._join(me, self._parties.setdefault(key, Party(key)))
        try:
            while not me.reply:
                with self._lock:
                    me.woken = Signal()
                    party = me.party if me.party and me.party.first is me else None
                if party:
                    await self._lead(me, party, call.now - arrived)
                elif not me.reply:
                    await call.wait(me.woken)
            return me.reply
        finally:
            with self._lock:
                me.gone = True
                self._leave(me)

    async def _lead(self, me: Member, party: Party, waited: float) -> None:
        """Send one request. Afterwards each who rode on it has a reply, or is back in a party."""
        call, riders = me.call, [me]
        wait = call.pacer.expected_wait(call.outgoing)
        merges = party.key is None or (wait.unit == "requests" and wait.seconds != 0)

        def on_turn() -> Outgoing:
            room = call.pacer.room(call.outgoing) if merges else 0
            with self._lock:
                riders[:] = _as_many_as_fit(party, room)
                for rider in reversed(riders):
                    self._leave(rider)
            inputs = list(chain.from_iterable(rider.inputs for rider in riders))
            return (call.rewritten(call.body | {"input": inputs}) if len(riders) > 1 else call).outgoing

        try:
            if not merges and wait.seconds and wait.unit != "concurrent":  # tokens bind, so nobody need wait for us
                with self._lock:
                    self._leave(me)
                reply = await self._onward(call)
            else:
                reply = await self._onward(call.amended(on_turn=on_turn))
            if len(riders) == 1:
                reply.queued += waited
                me.reply = reply
            else:
                self._deal(riders, reply, await reply.read())
        finally:
            self._regroup([rider for rider in riders[1:] if not rider.reply and not rider.party], mishap=True)

    def _deal(self, riders: list[Member], reply: Reply, body: bytes) -> None:
        answers = deal(body, [rider.size for rider in riders]) if reply.status == 200 else None
        if answers:
            for rider, answer in zip(riders, answers, strict=True):
                own = marked(with_body(reply, answer), "merged", str(len(riders)))
                own.usage = read_usage(answer)
                own.refusals = reply.refusals if rider is riders[0] else 0
                self._tally.add("merge", rider.call.request, calls=int(rider is not riders[0]))
                with self._lock:
                    rider.reply = own
                    rider.woken.set()
        elif reply.status == 200:  # a server that does not answer a list in kind
            for rider in riders:
                self._regroup([rider])
        elif reply.status in BLAMES_AN_INPUT or (reply.refusal and reply.refusal.kind == "too_large"):
            self._regroup(riders[: len(riders) // 2])
            self._regroup(riders[len(riders) // 2 :])
        else:
            riders[0].reply = with_body(reply, body)

    def _regroup(self, riders: list[Member], *, mishap: bool = False) -> None:
        together = Party()
        with self._lock:
            for rider in riders:
                rider.mishaps += mishap
                if not rider.gone:
                    self._join(rider, together if rider.mishaps < MOST_MISHAPS else Party())

    def _join(self, member: Member, party: Party) -> None:
        member.party = party
        party.members[member] = None
        party.first.woken.set()

    def _leave(self, member: Member) -> None:
        party, member.party = member.party, None
        if party:
            del party.members[member]
            if party.members:
                party.first.woken.set()
            else:
                self._parties.pop(party.key, None)


def _as_many_as_fit(party: Party, room: int | None) -> list[Member]:
    largest = largest_request(party.first.call.request.provider)
    if room is not None:
        largest = replace(largest, tokens=min(largest.tokens, room))
    riders, inputs, tokens = [party.first], party.first.size.inputs, party.first.size.tokens
    for member in islice(party.members, 1, None):
        inputs, tokens = inputs + member.size.inputs, tokens + max(1, member.size.tokens)
        if inputs > largest.inputs or tokens > largest.tokens:
            break
        riders.append(member)
    return riders
