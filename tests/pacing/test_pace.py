"""With nothing declared, a job meets no refusal and ends about when a client that knew everything would."""

import pytest
from pacing.provider import DAY, Limit, Provider, statuses

seeds = pytest.mark.parametrize("seed", range(2))
REQUESTS, TOKENS = Limit("requests", 1000), Limit("tokens", 40_000)
ANTHROPIC, CEREBRAS = {"family": "anthropic", "rule": "after"}, {"family": "cerebras", "rule": "refund"}
LONG = {"max_tokens": 2000}

# The limits, the provider's manner, and what the requests ask for.
QUOTAS = {
    "openai requests": ([Limit("requests", 60), Limit("tokens", 10**6)], {}, {}),
    "openai prompts": ([REQUESTS, TOKENS], {}, {}),
    "openai max_tokens": ([REQUESTS, Limit("tokens", 100_000)], {}, LONG),
    "openai unbounded": ([REQUESTS, TOKENS], {}, {"max_tokens": None}),
    "openai streams": ([REQUESTS, TOKENS], {}, {"stream": True}),
    "openai headers, requests by the day": ([Limit("requests", 1000, DAY), TOKENS], {}, {}),
    "openai headers, refunds": ([REQUESTS, TOKENS], {"rule": "refund"}, LONG),
    "openai headers, output once made": ([REQUESTS, TOKENS], {"rule": "after"}, LONG),
    "anthropic requests": ([Limit("requests", 60), Limit("input_tokens", 10**6)], ANTHROPIC, {}),
    "anthropic input": ([REQUESTS, Limit("input_tokens", 40_000), Limit("output_tokens", 10**6)], ANTHROPIC, LONG),
    "anthropic output": ([REQUESTS, Limit("input_tokens", 10**6), Limit("output_tokens", 10_000)], ANTHROPIC, LONG),
    "cerebras requests": ([Limit("requests", 60), Limit("tokens", 10**6)], CEREBRAS, {}),
    "cerebras tokens": ([REQUESTS, TOKENS, Limit("tokens", 10**6, DAY)], CEREBRAS, LONG),
    "mostly spent requests": ([Limit("requests", 300, spent=285)], {}, {}),
    "mostly spent tokens": ([REQUESTS, Limit("tokens", 100_000, spent=95_000)], {}, {}),
    "mostly spent anthropic": ([REQUESTS, Limit("input_tokens", 100_000, spent=95_000)], ANTHROPIC, {}),
    "mostly spent cerebras": ([REQUESTS, Limit("tokens", 100_000, spent=90_000)], CEREBRAS, LONG),
    "sliding requests": ([Limit("requests", 35, mechanism="sliding")], {}, {}),
    "sliding tokens": ([Limit("tokens", 25_000, mechanism="sliding")], {}, {}),
    "sliding, with no reset shown": ([Limit("requests", 35, mechanism="sliding")], CEREBRAS, {}),
    "fixed requests": ([Limit("requests", 35, mechanism="fixed")], {}, {}),
    "fixed tokens": ([Limit("tokens", 25_000, mechanism="fixed")], {}, {}),
    "fixed, of ten seconds": ([Limit("requests", 35, 10, "fixed")], {}, {}),
    "a bucket of two seconds": ([Limit("requests", 30, 2)], {}, {}),
    "a window that looks like a bucket at times": ([Limit("requests", 20, 2, "sliding")], {}, {}),
}


@seeds
@pytest.mark.parametrize(("limits", "manner", "asked"), QUOTAS.values(), ids=QUOTAS)
def test_headers_are_enough(limits, manner, asked, seed):
    provider = Provider(limits, seed=seed, **manner)
    assert statuses(provider.run(120, **asked)) == {200}
    assert provider.refused == []
    assert provider.clock.elapsed < provider.ideal() * 1.05 + 3


@seeds
@pytest.mark.parametrize("limit", [Limit("requests", 600, spent=550), Limit("tokens", 300_000, spent=280_000)])
def test_a_neighbour_is_left_its_share_and_no_more(limit, seed):
    provider = Provider([limit], seed=seed)
    provider.neighbour = 0.4
    assert statuses(provider.run(200)) == {200}
    assert provider.refused == []
    assert provider.clock.elapsed < provider.ideal() / 0.6 * 1.1


@pytest.mark.parametrize("seed", range(6))
def test_refill_that_a_full_bucket_spilt_is_not_counted(seed):
    provider = Provider([Limit("requests", 120)], seed=seed, latency=(1, 3))
    assert statuses(provider.run(140, callers=128)) == {200}
    assert provider.refused == []


@seeds
def test_each_model_has_a_pool_of_its_own(seed):
    provider = Provider([Limit("requests", 60)], seed=seed)
    pacer = provider.pacer()
    assert statuses(provider.run(80, pacer, models=["small", "large"])) == {200}
    assert provider.refused == []
    assert provider.clock.elapsed < provider.ideal() + 1
    assert sorted(pool.group for pool in pacer.pools()) == ["large", "small"]


@seeds
def test_a_share_leaves_the_rest_for_others(seed):
    provider = Provider([Limit("requests", 100)], seed=seed)
    assert statuses(provider.run(160, provider.pacer(share=0.8))) == {200}
    assert all(count <= 80 + 80 * at / 60 for count, at in enumerate(provider.served, 1))
    assert provider.clock.elapsed < 63


@seeds
def test_declared_limits_are_enough_for_a_silent_provider(seed):
    provider = Provider([Limit("requests", 20, 5, "sliding")], family="silent", seed=seed)
    assert statuses(provider.run(100, provider.pacer(limits="20 requests/5s"))) == {200}
    assert provider.refused == []
    assert provider.clock.elapsed < provider.ideal() + 3


def test_a_bucket_that_is_nearly_full_keeps_its_window():
    provider = Provider([Limit("requests", 600)])
    pacer = provider.pacer()
    provider.run(1, pacer)
    # Headers that are written as a call ends show a bucket that has partly refilled.
    shown = {"limit": "600", "remaining": "599", "reset": "2ms"}
    headers = {f"x-ratelimit-{role}-requests": value for role, value in shown.items()}
    provider.interrupt = lambda: provider.answer(headers, 500, 100, stream=False)
    provider.run(5, pacer, callers=1)
    assert [str(one.cap) for one in pacer.pools()[0].caps] == ["600 requests/min bucket"]


@pytest.mark.parametrize("cut_to", [30, 600])
def test_a_flood_far_from_its_caps_notices_a_limit_that_drops(cut_to):
    provider = Provider([Limit("requests", 10**6)], latency=(0.05, 0.1))

    def cut():
        if len(provider.served) == 600 and provider.quotas["small"][0].amount != cut_to:
            provider.quotas["small"] = [Limit("requests", cut_to)]
            provider.quotas["small"][0].spend(cut_to, provider.clock.elapsed)

    provider.interrupt = cut
    assert statuses(provider.run(700, callers=40)) == {200}
    assert len(provider.refused) <= 15  # those that were on their way
    assert provider.refused[-1] - provider.refused[0] < 0.1
    assert provider.clock.elapsed < provider.refused[0] + 100 * 60 / cut_to * 1.1 + 2
