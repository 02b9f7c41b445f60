import asyncio
import os
from pathlib import Path

import pytest

from paceline.sandbox import Sandbox
from paceline.savings import read_saved
from paceline.savings.shelf import open_shelf

STREAM = {"model": "m", "messages": [], "temperature": 0, "stream": True}


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.mark.parametrize("together", [True, False])
def test_a_thousand_calls_with_a_hundred_bodies_make_a_hundred_and_then_none(client, sandbox, together):
    def job(paced):
        async def in_turn():
            return [await paced.chat(f"secret {n % 100}", temperature=0) for n in range(1000)]

        if together:
            return paced.together([paced.chat(f"secret {n % 100}", temperature=0) for n in range(1000)])
        return paced.run(in_turn())

    first, second = (client(sandbox.url, limits, cache=True, account="ours") for limits in (None, "1 request/day"))
    answers = job(first)
    assert [each.json["choices"][0]["message"]["content"] for each in answers] == [
        f"You said: secret {n % 100}" for n in range(1000)
    ]
    assert [each.mark("cache") for each in answers].count("miss") == sandbox.stats.received == 100
    open_shelf().flush()
    assert [(each.body, each.mark("cache")) for each in job(second)] == [(each.body, "hit") for each in answers]
    assert sandbox.stats.received == 100

    spent = sandbox.stats.input_tokens + sandbox.stats.output_tokens
    assert (first.tally.total().calls, first.tally.total().tokens) == (900, 9 * spent)
    assert first.tally.total().dollars > 0
    first.tally.flush()
    second.tally.flush()
    assert [(saved.switch, saved.calls) for saved in read_saved()] == [("cache", 1900)]
    assert not any(b"first-key" in file.read_bytes() for file in Path(os.environ["PACELINE_HOME"]).iterdir())


def test_sampled_calls_are_all_sent_and_the_user_is_told_once(client, sandbox, caplog):
    paced = client(sandbox.url, cache=True)
    assert {each.mark("cache") for each in paced.together([paced.chat() for _ in range(5)])} == {"skip"}
    assert sandbox.stats.received == 5
    assert "4 repeated calls" in paced.tally.advice
    assert sum('cache="all"' in message for message in caplog.messages) == 1

    paced = client(sandbox.url, cache="all")
    paced.together([paced.chat() for _ in range(5)])
    assert sandbox.stats.received == 6


def test_callers_with_different_keys_never_share(client, sandbox):
    paced = client(sandbox.url, cache=True)
    answers = paced.together([paced.chat(seed=1, headers={"authorization": f"Bearer {n}"}) for n in range(3)])
    assert len({each.json["id"] for each in answers}) == 3


def test_no_cache_refreshes_and_no_store_bypasses(client, sandbox):
    paced = client(sandbox.url, cache=True)
    controls = ["", "no-store", "", "No-Cache", ""]
    ids = [paced.run(paced.chat(seed=1, headers={"cache-control": each})).json["id"][-1] for each in controls]
    assert ids == ["1", "2", "1", "3", "3"]


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses"])
def test_a_stream_is_shared_and_replayed_unless_it_was_cut(client, sandbox, path):
    paced, turns = client(sandbox.url, cache=True), [{"role": "user", "content": "one two three"}]
    body = STREAM | {"input" if path == "responses" else "messages": turns, "max_tokens": 9}
    sandbox.drop_next(after_events=2)
    cut, *others = paced.together([paced.post(path, body) for _ in range(5)])
    assert isinstance(cut, Exception)
    later = paced.run(paced.post(path, body))
    assert {each.body for each in others} == {later.body}
    assert (later.mark("cache"), later.headers["content-type"]) == ("hit", "text/event-stream")
    assert sandbox.stats.received == 2


@pytest.mark.parametrize("mishap", [500, ConnectionResetError()])
def test_a_leader_that_fails_fails_alone(virtual, mishap):
    paced = virtual(cache=True)
    paced.wire.script = [mishap]
    _, *others = paced.together([paced.embed("a") for _ in range(20)])
    assert {each.status for each in others} == {200}
    assert len(paced.wire.seen) == 2


def test_an_outage_is_not_met_one_call_at_a_time(virtual):
    paced = virtual(cache=True)
    paced.wire.script = [500] * 100
    assert {each.status for each in paced.together([paced.embed("a") for _ in range(100)])} == {500}
    assert paced.clock.elapsed < 10


def test_a_rejection_is_shared_in_flight_but_never_stored(virtual):
    paced = virtual(cache=True)
    paced.wire.script = [400]
    assert {each.status for each in paced.together([paced.embed("a") for _ in range(9)])} == {400}
    assert paced.run(paced.embed("a")).status == 200
    assert len(paced.wire.seen) == 2


def test_a_cancelled_leader_hands_over(virtual):
    paced = virtual(cache=True)
    leader, *others = paced.together([asyncio.wait_for(paced.embed("a"), limit) for limit in (0.5, 9, 9)])
    assert isinstance(leader, TimeoutError)
    assert [each.mark("cache") for each in others] == ["miss", "shared"]


@pytest.mark.parametrize("closes", [True, False])
def test_a_leader_that_abandons_its_stream_holds_nobody_for_long(virtual, closes):
    paced = virtual(cache=True)

    async def job():
        abandoned = await paced.open("chat/completions", STREAM)
        if closes:
            await abandoned.close()
        answer = await paced.post("chat/completions", STREAM)
        await abandoned.close()
        return answer

    assert paced.run(job()).body.endswith(b"[DONE]\n\n")
    assert paced.clock.elapsed < 6


def test_a_body_nested_too_deep_to_compare_is_sent_uncached(virtual):
    paced, deep = virtual(cache=True), []
    for _ in range(600):
        deep = [deep]
    assert paced.run(paced.embed("a", extra=deep)).status == 200


def test_a_call_does_not_wait_for_one_with_a_longer_timeout(virtual):
    paced = virtual(cache=True)
    answers = paced.together([paced.embed("a", {"x-stainless-read-timeout": each}) for each in ("600", "2", "2")])
    assert [each.mark("cache") for each in answers] == ["miss", "miss", "shared"]
