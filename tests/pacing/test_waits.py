"""What a call is told of its wait, and when it gives up."""

import asyncio

import pytest
from pacing.provider import Limit, Provider, statuses

from paceline import Limiter, VirtualClock
from paceline.governor.exchange import Reply

QUOTAS = {
    "bucket": ([Limit("requests", 30)], {}),
    "sliding": ([Limit("requests", 30, mechanism="sliding")], {}),
    "tokens": ([Limit("tokens", 20_000)], {}),
    "refunds": ([Limit("requests", 1000), Limit("tokens", 20_000)], {"family": "cerebras", "rule": "refund"}),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("limits", "manner"), QUOTAS.values(), ids=QUOTAS)
def test_the_expected_wait_is_near_the_real_one(limits, manner, seed):
    provider = Provider(limits, seed=seed, **manner)
    pacer, pairs = provider.pacer(), []
    provider.run(40, pacer)

    async def call():
        told = []
        reply = await provider.call(pacer, on_wait=told.append)
        pairs.extend((wait.seconds, reply.queued) for wait in told[:1])

    async def job():
        await asyncio.gather(*(call() for _ in range(60)))

    provider.clock.run(job())
    assert len(pairs) >= 40
    assert [(told, real) for told, real in pairs if abs(told - real) > 2 + real / 7] == []


def test_cached_input_that_is_exempt_does_not_lengthen_the_forecast():
    class Warm(Provider):
        async def send(self, request, sent):
            await asyncio.sleep(0.1)
            usage = b'{"input_tokens": 200, "cache_read_input_tokens": 4000, "output_tokens": 9}'
            return Reply(200, {"content-type": "application/json"}, b'{"type": "message", "usage": %s}' % usage)

    provider = Warm(family="anthropic")
    provider.host = "api.anthropic.com"  # no socket is opened
    pacer = provider.pacer(limits="20k input tokens/min bucket", max_wait=60, account="warm")
    assert statuses(provider.run(150, pacer, callers=150, prompt=4200, cached_tokens=4000)) == {200}


def test_a_wait_for_a_refund_that_never_comes_ends_when_the_cap_clears():
    clock = VirtualClock()
    limiter = Limiter("100 tokens/hour", clock=clock)

    async def main():
        async with asyncio.timeout(7200), limiter.acquire(100), limiter.acquire(100):
            assert clock.elapsed == 3600

    clock.run(main())
