"""When the request cap binds, embedding calls that are waiting go as one.

Calls that could be merged wait in a party, and only its first member stands in the pacer's line. When its turn comes
it takes along as many as fit, and the next member steps up. A request that the provider rejects is halved until the
bad input is alone. One that may have run is not sent again: each who rode on it gets the failure.
"""

import threading
from collections import Counter, OrderedDict
from itertools import islice
from typing import Any

from msgspec.structs import replace

from paceline.governor.exchange import Outgoing, Reply, Wait
from paceline.governor.signal import Signal
from paceline.providers import read_usage
from paceline.quota import NOTHING, Cost
from paceline.savings.call import Call, Step, marked, with_body
from paceline.savings.embeddings import Size, deal, inputs_of, largest_request, options_of
from paceline.savings.tally import Tally

BLAMES_AN_INPUT = (400, 413, 422)
MOST_FAILURES = 2  # of merged requests; then a call's retry goes alone, since some servers meet a bad input with a 500
REMEMBERED = 100_000  # calls that have failed


class Member:
    def __init__(self, call: Call, inputs: list[Any]) -> None:
        self.call, self.inputs = call, inputs
        self.size = Size(len(inputs), call.request.prompt)
        self.weight = Cost(1, call.request.characters, 0, call.request.prompt, concurrent=1)  # as a line counts it
        self.party: Party | None = None  # None while it rides along on another's request
        self.woken = Signal()
        self.outcome: Reply | Exception | None = None
        self.gone = False


class Party:
    def __init__(self, key: object = None) -> None:
        self.key = key  # None for what is left of a rejected request, which nobody else joins
        self.members: OrderedDict[Member, None] = OrderedDict()
        self.weight = NOTHING
        self.merges = key is None  # once the request cap has held it back, for as long as anyone is in it

    @property
    def first(self) -> Member:
        return next(iter(self.members))


class Merging:
    def __init__(self, onward: Step, tally: Tally) -> None:
        self._onward, self._tally = onward, tally
        self._lock = threading.Lock()
        self._parties: dict[object, Party] = {}
        self._failures: Counter[int] = Counter()  # by the hash of a call's body
        self._takes_no_lists: set[str] = set()  # hosts

    async def __call__(self, call: Call) -> Reply:
        inputs = inputs_of(call.request, call.body)
        suspect = self._failures and self._failures[hash(call.outgoing.body)] >= MOST_FAILURES
        if not inputs or suspect or call.request.host in self._takes_no_lists:
            return await self._onward(call)
        me, arrived = Member(call, inputs), call.now
        key = (call.audience, options_of(call.body, inputs), call.terms)
        with self._lock:
            self._join(me, self._parties.setdefault(key, Party(key)))
        try:
            while not me.outcome:
                with self._lock:
                    me.woken = Signal()
                    party = me.party if me.party and me.party.first is me else None
                if party:
                    await self._lead(me, party, call.now - arrived)
                elif not me.outcome:
                    await call.wait(me.woken)
        finally:
            with self._lock:
                me.gone = True
                self._leave(me)
        if isinstance(me.outcome, Exception):
            raise me.outcome
        return me.outcome

    async def _lead(self, me: Member, party: Party, waited: float) -> None:
        """Send one request. Afterwards each who rode on it has an outcome, or is back in a party."""
        call, riders = me.call, [me]

        def on_turn() -> Outgoing:
            if len(party.members) > 1 and not party.merges:
                party.merges = _last_wait(party, me, 1).unit == "requests"
            room = call.pacer.room(call.outgoing) if party.merges else 0
            with self._lock:
                riders[:] = _as_many_as_fit(party, room)
                for rider in reversed(riders):
                    self._leave(rider)
            inputs = [*rider.inputs for rider in riders]
            return (call.rewritten(call.body | {"input": inputs}) if len(riders) > 1 else call).outgoing

        try:
            if party.key and len(party.members) > 1 and "tokens" in (_last_wait(party, me).unit or ""):
                with self._lock:  # merging would not help, so each takes its own place in the line
                    self._leave(me)
                reply = await self._onward(call)
            else:
                reply = await self._onward(call.amended(on_turn=on_turn))
            reply.queued += waited
            if len(riders) == 1:
                me.outcome = reply
            else:
                self._deal(riders, reply, await reply.read())
        except Exception as error:
            self._fail(riders, [error] * len(riders))
        except BaseException:  # cancelled, which is no fault of the others
            self._regroup(riders[1:])
            raise

    def _deal(self, riders: list[Member], reply: Reply, body: bytes) -> None:
        if reply.status == 200 and (answers := deal(body, [rider.size for rider in riders])):
            for rider, answer in zip(riders, answers, strict=True):
                own = marked(with_body(reply, answer), "merged", str(len(riders)))
                own.usage = read_usage(answer)
                own.refusals = reply.refusals if rider is riders[0] else 0
                self._tally.add("merge", rider.call.request, calls=int(rider is not riders[0]))
                self._tell(rider, own)
        elif reply.status == 200:
            self._takes_no_lists.add(riders[0].call.request.host)
            for rider in riders:
                self._regroup([rider])
        elif reply.status in BLAMES_AN_INPUT or (reply.refusal and reply.refusal.kind == "too_large"):
            self._regroup(riders[: len(riders) // 2])
            self._regroup(riders[len(riders) // 2 :])
        elif reply.failure:  # refused, and the others may have more patience
            self._tell(riders[0], with_body(reply, body))
            self._regroup(riders[1:])
        else:
            self._fail(riders, [with_body(reply, body) for _ in riders])

    def _fail(self, riders: list[Member], outcomes: list[Reply | Exception]) -> None:
        if len(self._failures) > REMEMBERED:
            self._failures.clear()
        if len(riders) > 1:
            self._failures.update(hash(rider.call.outgoing.body) for rider in riders)
        for rider, outcome in zip(riders, outcomes, strict=True):
            self._tell(rider, outcome)

    def _tell(self, member: Member, outcome: Reply | Exception) -> None:
        with self._lock:
            member.outcome = outcome
            member.woken.set()

    def _regroup(self, riders: list[Member]) -> None:
        party = Party()
        with self._lock:
            for rider in riders:
                if not rider.gone:
                    self._join(rider, party)

    def _join(self, member: Member, party: Party) -> None:
        member.party = party
        party.members[member] = None
        party.weight += member.weight
        party.first.woken.set()

    def _leave(self, member: Member) -> None:
        party, member.party = member.party, None
        if party:
            del party.members[member]
            party.weight -= member.weight
            if party.members:
                party.first.woken.set()
            else:
                self._parties.pop(party.key, None)


def _last_wait(party: Party, first: Member, admitted: int = 0) -> Wait:
    """What would hold up the party's last call if each went alone. `admitted` of them are charged already."""
    call = first.call
    return call.pacer.expected_wait(call.outgoing, party.weight - first.weight.times(1 + admitted))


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
