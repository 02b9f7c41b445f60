"""Seeded crowds of callers who wait, give up, are cancelled, settle and crash. The model then replays what they saw."""

import asyncio
from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from quota.model import Model, some_caps, some_tokens

from paceline import Limiter, QuotaError, VirtualClock
from paceline.quota import MILLISECOND, SECOND, Cost


class Caller:
    def __init__(self, chance, number):
        self.arrives, self.works = chance.uniform(0, 60), chance.expovariate(1 / 4)
        self.tokens, self.priority = some_tokens(chance), chance.choice([0, 0, 0, 1, -1])
        self.cost, self.rank = Cost.of_call(**self.tokens), (-self.priority, self.arrives, number)
        self.usage = chance.choice([None, some_tokens(chance)])
        if self.usage:
            self.usage["cached_tokens"] = chance.randint(0, self.usage["input_tokens"])
        self.max_wait = chance.choice([None, None, None, 0, chance.uniform(0, 60)])
        self.cancelled_after = chance.choice([None, None, None, chance.uniform(0, 30)])
        self.crashes = chance.random() < 0.2

    async def run(self, limiter, note):
        await asyncio.sleep(self.arrives)
        note("asks", self)
        with suppress(QuotaError, TimeoutError, ZeroDivisionError):
            try:
                async with (
                    asyncio.timeout(self.cancelled_after),
                    limiter.acquire(**self.tokens, priority=self.priority, max_wait=self.max_wait) as permit,
                ):
                    note("goes", self)
                    await asyncio.sleep(self.works / 2)
                    if self.usage:
                        note("settles", self)
                        permit.settle(**self.usage)
                    await asyncio.sleep(self.works / 2)
                    if self.crashes:
                        raise ZeroDivisionError
            except QuotaError:
                note("is refused", self)
            finally:
                note("leaves", self)


def replay(events, caps):
    model, asked, went, then = Model(caps), {}, {}, 0
    for now, what, caller in events:
        if asked and now > then:
            head = min(asked, key=lambda one: one.rank)
            assert not model.fits(head.cost, now - 1, len(went)), "it could have gone earlier"
        then = now
        if what == "asks":
            asked[caller] = now
        elif what == "goes":
            assert model.fits(caller.cost, now, len(went)), "a cap was overrun"
            passed = [one for one in asked if one.rank < caller.rank]
            assert all((now, "is refused", one) in events for one in passed), "it went out of turn"
            model.charge(caller.cost, now)
            went[caller] = now
        elif what == "settles":
            model.settle(caller.cost, Cost.of_call(**caller.usage), went[caller], now)
        elif what == "leaves":
            went.pop(caller, None)
        if what != "asks" and caller in asked:
            waited = now - asked.pop(caller)
            assert caller.max_wait is None or waited <= caller.max_wait * SECOND + MILLISECOND, "it waited too long"
            if what == "is refused" and caller.max_wait is None:
                assert any(getattr(caller.cost, cap.unit) > cap.amount for cap in caps), "it had only to wait"


@pytest.mark.parametrize(
    ("seed", "store"), [(seed, None) for seed in range(80)] + [(seed, "ledger.sqlite") for seed in range(80, 90)]
)
def test_every_call_goes_as_early_as_the_caps_allow_and_no_slot_leaks(seed, store, tmp_path):
    chance, clock, events = Random(seed), VirtualClock(), []
    caps = some_caps(chance)
    limiter = Limiter(caps, clock=clock, name=store, store=store and tmp_path / store)

    def note(what, caller):
        events.append((clock.now(), what, caller))

    async def crowd():
        async with asyncio.timeout(3600):
            await asyncio.gather(*(Caller(chance, number).run(limiter, note) for number in range(30)))

    clock.run(crowd())
    replay(events, caps)
    counts = Counter(what for _, what, _ in events)
    assert counts["goes"] > 0 and counts["leaves"] == 30

    clock.sleep(600)
    slots = Model(caps).slots or 1
    permits = [limiter.try_acquire(requests=0) for _ in range(slots)]
    assert all(permits), "a slot leaked"
