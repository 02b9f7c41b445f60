import asyncio
import random

import pytest

from paceline.sandbox import Sandbox
from paceline.savings.embeddings import Size, deal

SCARCE = ["2 requests/200ms bucket"]


def inputs_of(body):
    return body["input"] if isinstance(body["input"], list) else [body["input"]]


def test_each_caller_gets_its_own_vectors_and_its_share_of_the_usage(client):
    inputs = [f"text {n} " * (n % 7 + 1) if n % 3 else [f"a{n}", f"b{n}"] for n in range(300)] + [[1, 2], [[3], [4]]]
    with Sandbox() as free, Sandbox(SCARCE) as sandbox:
        plain, paced = client(free.url), client(sandbox.url, SCARCE, merge=True)
        expected = plain.together([plain.embed(each) for each in inputs])
        answers = paced.together([paced.embed(each) for each in inputs])
    assert [each.json["data"] for each in answers] == [each.json["data"] for each in expected]
    assert sum(each.json["usage"]["prompt_tokens"] for each in answers) == sandbox.stats.input_tokens
    assert (sandbox.stats.refused, paced.tally.total().calls) == (0, len(inputs) - sandbox.stats.received)
    assert sandbox.stats.received <= 10


def test_one_bad_input_fails_only_its_own_caller(client):
    limits = ["2 requests/40ms bucket"]
    with Sandbox(limits) as sandbox:
        paced = client(sandbox.url, limits, merge=True)
        answers = paced.together([paced.embed("" if n == 40 else f"text {n}") for n in range(90)])
    assert [n for n, each in enumerate(answers) if each.status != 200] == [40]
    assert "input[0]" in answers[40].json["error"]["message"]
    assert sandbox.stats.received <= 20


def test_different_keys_and_options_never_merge(client):
    with Sandbox() as sandbox:
        paced = client(sandbox.url, SCARCE, merge=True)
        kinds = [(key, size) for key in "ab" for size in (4, 8)] * 10
        paced.together([paced.embed(f"{key}{size}", {"authorization": key}, dimensions=size) for key, size in kinds])
    for seen in sandbox.requests:
        assert set(inputs_of(seen.json)) == {f"{seen.headers['authorization']}{seen.json['dimensions']}"}
    assert sandbox.stats.received < 12


@pytest.mark.parametrize("limits", [[], ["1000 requests/min", "2000 tokens/min bucket"], ["2 concurrent"]])
def test_nothing_is_merged_unless_the_request_cap_binds(virtual, limits):
    paced = virtual(limits, merge=True)
    assert {each.status for each in paced.together([paced.embed(f"{n:400}") for n in range(60)])} == {200}
    assert len(paced.wire.seen) == 60


def test_a_party_larger_than_what_is_left_merges_before_the_cap_is_spent(virtual):
    paced = virtual(["600 requests/min bucket"], merge=True)
    assert {each.status for each in paced.together([paced.embed(str(n)) for n in range(1000)])} == {200}
    assert len(paced.wire.seen) < 600


def test_a_merged_request_stays_within_the_token_cap_and_the_providers_limit(virtual):
    paced = virtual(["1 request/min", "3000 tokens/min"], merge=True)
    assert {each.status for each in paced.together([paced.embed(f"{n:400}") for n in range(60)])} == {200}
    assert 10 < max(len(inputs_of(body)) for body in paced.wire.seen) <= 30

    paced = virtual(["1 request/min"], merge=True)
    paced.together([paced.embed(str(n)) for n in range(251)])
    assert [len(body["input"]) for body in paced.wire.seen[1:]] == [100, 100, 50]


def test_max_wait_bounds_the_whole_wait_of_a_call_at_the_back(virtual):
    paced = virtual(["1 request/10s"], merge=True, max_wait=25)
    answers = paced.together([paced.embed(str(n)) for n in range(400)])
    assert [each.status for each in answers] == [200] * 201 + [429] * 199
    assert paced.clock.elapsed <= 26


@pytest.mark.parametrize("seed", range(40))
def test_whatever_befalls_others_a_call_ends_with_its_own_vector_or_its_own_failure(virtual, seed):
    chance, paced = random.Random(seed), virtual(["1 request/2s"], merge=True)
    paced.wire.script = [chance.choice([200, 200, 400, 500, ConnectionResetError()]) for _ in range(8)]
    patiences = [chance.choice([1000, 1000, chance.uniform(0, 9)]) for _ in range(60)]

    async def call(n):
        await asyncio.sleep(chance.uniform(0, 5))
        return await asyncio.wait_for(paced.embed(str(n)), patiences[n])

    for n, answer in enumerate(paced.together([call(n) for n in range(60)])):
        if isinstance(answer, TimeoutError):
            assert patiences[n] < 1000
        elif not isinstance(answer, ConnectionResetError) and answer.status == 200:
            assert answer.json["data"] == [{"index": 0, "embedding": [str(n)]}]
        else:
            assert any(str(n) in inputs_of(body) for body in paced.wire.seen[:8])


@pytest.mark.parametrize("mishap", [500, ConnectionResetError()])
def test_a_merged_request_that_may_have_run_is_not_sent_again(virtual, mishap):
    paced = virtual(["1 request/10s"], merge=True)
    paced.wire.script = [200, mishap]
    _, *riders = paced.together([paced.embed(str(n)) for n in range(9)])
    assert {getattr(each, "status", each) for each in riders} == {mishap}
    assert len(paced.wire.seen) == 2


def test_calls_that_failed_together_twice_are_retried_alone(virtual):
    paced = virtual(["1 request/10s"], merge=True)
    paced.wire.script = [200, 500, 500, 500]

    async def with_two_retries(text):
        for _ in range(3):
            if (answer := await paced.embed(text)).status == 200:
                break
        return answer.status

    assert sorted(paced.together([with_two_retries(str(n)) for n in range(9)])) == [200] * 8 + [500]


def test_a_server_that_answers_a_list_wrongly_gets_no_more_of_them(client):
    with Sandbox() as sandbox:
        for _ in range(2):
            sandbox.reply_next(200, body={"data": [{"index": 0, "embedding": [0.5]}]})
        paced = client(sandbox.url, "1 request/20ms", merge=True)
        answers = [paced.together([paced.embed(str(n)) for n in range(5)]) for _ in range(2)]
    assert [len(each.json["data"][0]["embedding"]) > 1 for each in answers[0]] == [False] + [True] * 4
    assert [len(inputs_of(seen.json)) for seen in sandbox.requests] == [1, 4] + [1] * 9


@pytest.mark.parametrize("answer", [b'{"data":[{"index":0}]}', b'{"data":[{"index":1},{"index":1}]}', b"[]", b"<"])
def test_vectors_that_do_not_add_up_are_given_to_nobody(answer):
    assert deal(answer, [Size(1, 1), Size(1, 1)]) is None


def test_usage_nested_too_deep_to_share_is_not_dealt():
    usage = b'{"a":' * 2000 + b"1" + b"}" * 2000
    assert deal(b'{"data":[{"index":0},{"index":1}],"usage":%s}' % usage, [Size(1, 1), Size(1, 1)]) is None
