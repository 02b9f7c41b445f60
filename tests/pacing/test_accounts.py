"""A key turns out to belong to an account that responses name."""

import pytest
from pacing.provider import Limit, Provider, statuses


def named(limits=(), **manner):
    provider = Provider(limits, **manner)
    provider.extra_headers = {"openai-organization": "acme"}
    return provider


@pytest.mark.parametrize("latency", [0.05, 2])
def test_the_call_that_names_the_account_is_charged_once(latency):
    provider = named(latency=(latency, latency))
    replies = provider.run(12, provider.pacer(limits="10 requests/day"), callers=1)
    assert [reply.status for reply in replies] == [200] * 10 + [429] * 2


def test_the_call_that_names_the_account_gets_its_refund():
    provider = named(rule="refund", latency=(2, 2))
    pacer = provider.pacer(limits="10k tokens/min")
    assert statuses(provider.run(4, pacer, callers=1, prompt=100, max_tokens=8000)) == {200}
    assert provider.clock.elapsed < 10


def test_a_line_for_another_model_follows_the_account_and_keeps_its_slots():
    provider = named()
    assert statuses(provider.run(5, provider.pacer(limits="2 concurrent"), models=["a", "b", "c"])) == {200}
    assert max(provider.flying) == 2


@pytest.mark.parametrize("declared", [True, False])
def test_a_rotated_key_keeps_the_spent_day(declared):
    provider = named([] if declared else [Limit("requests", 10, 86400, "fixed")])
    pacer = provider.pacer(limits=["10 requests/day"] * declared)
    assert statuses(provider.run(9, pacer, key="old")) == {200}
    replies = provider.run(5, pacer, key="new", callers=1)
    assert [reply.status for reply in replies] == [200] + [429] * 4
    assert (len(provider.served), provider.refused) == (10, [])
    assert replies[-1].failure.kind == "period_cap"


def test_an_account_that_the_user_names_needs_no_call_to_be_recognised():
    provider = Provider()
    replies = [provider.run(1, provider.pacer(limits="3 requests/day", account="acme"), key=key) for key in range(5)]
    assert [reply.status for [reply] in replies] == [200, 200, 200, 429, 429]
