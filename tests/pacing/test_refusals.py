"""What no header shows costs a few refusals to learn. What cannot succeed fails at once, and locks nobody out."""

import pytest
from pacing.provider import DAY, HOUR, MINUTE, Limit, Provider, error, statuses

seeds = pytest.mark.parametrize("seed", range(2))
AMPLE = Limit("requests", 14_400)

# The limits, the family of headers, the most refusals, and the most time as a multiple of the ideal.
HIDDEN = {
    "a minute enforced by the second": (
        [Limit("requests", 600), Limit("requests", 10, 1, shown=False, poses_as=Limit("requests", 600))],
        "openai",
        5,
        1.15,
    ),
    "named requests": ([Limit("requests", 14_400, DAY), Limit("requests", 30, shown=False)], "openai", 5, 1.05),
    "named window": ([AMPLE, Limit("requests", 50, 30, "sliding", shown=False)], "openai", 6, 1.1),
    "named tokens": ([AMPLE, Limit("tokens", 40_000, shown=False)], "openai", 12, 1.5),
    "a silent bucket": ([Limit("requests", 60)], "silent", 25, 1.15),
    "a silent minute": ([Limit("requests", 35, mechanism="sliding")], "silent", 25, 1.1),
    "five silent seconds": ([Limit("requests", 20, 5, "sliding")], "silent", 20, 1.8),
}


@seeds
@pytest.mark.parametrize(("limits", "family", "refusals", "ratio"), HIDDEN.values(), ids=HIDDEN)
def test_a_hidden_cap_is_learned(limits, family, refusals, ratio, seed):
    provider = Provider(limits, family=family, seed=seed)
    assert statuses(provider.run(130)) == {200}
    assert len(provider.refused) <= refusals
    assert provider.clock.elapsed < provider.ideal() * ratio


@seeds
def test_hidden_concurrency_is_learned_and_rises_again(seed):
    provider = Provider([AMPLE], slots=6, seed=seed)
    pacer = provider.pacer()
    assert statuses(provider.run(150, pacer)) == {200}
    assert len(provider.refused) <= 10
    assert provider.clock.elapsed < 150 * 0.62 / 6 * 1.1 + 2
    provider.slots = 20
    assert statuses(provider.run(400, pacer)) == {200}
    assert max(provider.flying) == 20


@seeds
@pytest.mark.parametrize("status", [503, 529])
def test_overload_is_retried_and_lowers_no_limit(status, seed):
    provider = Provider([AMPLE], seed=seed)
    pacer = provider.pacer()
    provider.interrupt = lambda: error(status, "Overloaded") if 1 < provider.clock.elapsed < 3 else None
    assert statuses(provider.run(200, pacer)) == {200}
    assert provider.refused
    assert [one.cap.name for one in pacer.pools()[0].caps] == ["14,400 requests/min"]
    assert max(provider.flying[-100:]) >= 40


def refuse_for(seconds):
    return lambda: error(429, "Too many requests.", {"retry-after": str(seconds)})


def no_credit():
    return error(429, "You exceeded your current quota, please check your plan.", code="insufficient_quota")


def sent_at(provider, pacer, *moments):
    """Makes a call at each moment from now, and says which of them reached the provider."""
    start, sent = provider.clock.elapsed, []
    for moment in moments:
        provider.clock.sleep(start + moment - provider.clock.elapsed)
        before = len(provider.served + provider.refused)
        provider.run(1, pacer, callers=1)
        sent += [moment] * (len(provider.served + provider.refused) - before)
    return sent


long_blocks = pytest.mark.parametrize("block", [refuse_for(DAY), no_credit], ids=["a day", "no credit"])


@long_blocks
def test_a_long_block_fails_the_line_at_once_and_is_tested_ever_more_rarely(block):
    provider = Provider([AMPLE])
    pacer, provider.interrupt = provider.pacer(), block
    replies = provider.run(30, pacer)
    assert (statuses(replies), len(provider.refused)) == ({429}, 1)
    assert {reply.failure.kind for reply in replies} == {"out_of_credit" if block is no_credit else "period_cap"}
    assert {reply.headers["x-should-retry"] for reply in replies} == {"false"}
    assert provider.clock.elapsed < 1
    assert sent_at(provider, pacer, *range(25, 600, 25)) == [75, 200, 450]


@long_blocks
def test_a_trial_that_succeeds_lifts_a_long_block(block):
    provider = Provider([AMPLE])
    pacer, provider.interrupt = provider.pacer(), block
    provider.run(1, pacer)
    provider.interrupt = lambda: None
    assert statuses(provider.run(5, pacer)) == {429}
    provider.clock.sleep(MINUTE)
    assert statuses(provider.run(30, pacer)) == {200}


@long_blocks
def test_a_new_process_may_test_a_long_block_at_once(block):
    provider = Provider([AMPLE])
    provider.interrupt = block
    provider.run(1)
    provider.interrupt = lambda: None
    assert statuses(provider.run(30)) == {200}


def test_a_block_that_ran_its_course_does_not_put_off_the_next_ones_trial():
    provider = Provider([AMPLE])
    pacer = provider.pacer()
    provider.interrupt = lambda: refuse_for(round(2 * HOUR - provider.clock.elapsed))()
    sent_at(provider, pacer, *range(0, HOUR, 300))
    provider.interrupt = lambda: None
    assert sent_at(provider, pacer, 2 * HOUR) == [2 * HOUR]
    provider.interrupt = refuse_for(DAY)
    assert sent_at(provider, pacer, 0, 30, 70) == [0, 70]


def test_yesterdays_last_refusal_does_not_make_a_short_wait_long():
    provider = Provider([AMPLE])
    pacer, provider.interrupt = provider.pacer(), refuse_for(HOUR)
    provider.run(1, pacer)
    provider.clock.sleep(DAY)
    provider.interrupt = lambda: refuse_for(2)() if len(provider.refused) < 2 else None
    assert statuses(provider.run(10, pacer)) == {200}


@pytest.mark.parametrize("shown", [True, False])
def test_a_call_that_is_too_large_fails_at_once_and_pauses_nobody(shown):
    provider = Provider([AMPLE, Limit("tokens", 30_000, shown=shown)])
    pacer = provider.pacer()
    provider.run(1, pacer)
    for _ in range(3):
        [reply] = provider.run(1, pacer, prompt=60_000)
        assert (reply.status, reply.failure.kind, reply.failure.wait) == (429, "too_large", None)
    assert len(provider.refused) == (0 if shown else 1)
    assert statuses(provider.run(20, pacer)) == {200}
    assert provider.clock.elapsed < 3
