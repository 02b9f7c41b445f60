"""A busy line that is far from its caps pays ahead. Too many calls for the model, so an exact ledger judges them."""

import asyncio
from random import Random

import pytest

from paceline import Limiter, VirtualClock
from paceline.quota import Cost, Ledger, parse_limits


@pytest.mark.parametrize("lines", [1, 2])
@pytest.mark.parametrize("mechanism", ["sliding", "bucket", "fixed", "calendar"])
def test_a_flood_that_runs_into_a_cap_overruns_nothing_and_is_charged_exactly(mechanism, lines, tmp_path):
    clock, chance = VirtualClock(guard=0.3), Random(lines)  # a line pays ahead for a part of the guard
    caps = parse_limits([f"2000 requests/10s {mechanism}", "1M tokens/day", "40 concurrent"])
    limiters = [Limiter(caps, name=str(tmp_path), store="memory", clock=clock) for _ in range(lines)]
    judge, used = Ledger.open(caps, exact=True), []

    async def worker(limiter):
        for _ in range(180):
            async with limiter.acquire(20) as permit:
                assert not judge.shortfalls(Cost(1), clock.now())
                judge.charge(Cost(1), clock.now())
                await asyncio.sleep(chance.uniform(0, 0.02))
                used.append(chance.randint(0, 30))
                permit.settle(used[-1])

    async def flood():
        await asyncio.sleep(9.9)
        await asyncio.gather(*(worker(limiters[number % lines]) for number in range(14)))

    clock.run(flood())
    assert clock.elapsed < 21
    clock.sleep(11)
    assert limiters[0].try_acquire(1_000_000 - sum(used) + 1) is None
    assert limiters[0].try_acquire(1_000_000 - sum(used))
