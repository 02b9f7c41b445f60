"""The switches under the official SDKs, from threads and from tasks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from paceline import pace
from paceline.sandbox import Sandbox

ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "one two"}]}


@pytest.fixture
def sandbox():
    with Sandbox(latency=0.03) as sandbox:
        yield sandbox


def paced(sandbox, kind=openai.OpenAI, **switches):
    return pace(kind(base_url=f"{sandbox.url}/v1", api_key="key"), **switches)


def in_threads(work, items):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(work, items))


def test_threads_share_a_stream_that_the_sdk_closes_at_its_last_event(sandbox):
    with paced(sandbox, cache=True) as client:

        def text(_):
            stream = client.chat.completions.create(**ASK, seed=1, stream=True)
            return "".join(chunk.choices[0].delta.content or "" for chunk in stream)

        assert set(in_threads(text, range(48))) == {"You said: one two"}
    assert sandbox.stats.received == 1


def test_named_accounts_share_no_answers_even_under_one_placeholder_key(sandbox):
    for account in "aba":
        with paced(sandbox, cache=True, account=account) as client:
            client.chat.completions.create(**ASK, seed=1)
    assert sandbox.stats.received == 2


def test_threads_merge(sandbox):
    with paced(sandbox, merge=True, limits="1 request/100ms") as client:
        vectors = in_threads(lambda n: client.embeddings.create(model="e", input=str(n)).data[0].embedding, range(48))
        assert sandbox.stats.received <= 16
        together = client.embeddings.create(model="e", input=[str(n) for n in range(48)])
    assert vectors == [each.embedding for each in together.data]


def test_threads_wait_for_a_warm_prefix(sandbox):
    with pace(anthropic.Anthropic(base_url=sandbox.url, api_key="key"), reuse_prefix=True) as client:
        answers = in_threads(lambda _: client.messages.create(**ASK, system="word " * 2000), range(16))
    assert sorted(answer.usage.cache_read_input_tokens for answer in answers) == [0] + [2500] * 15


def test_every_switch_at_once(sandbox):
    history = [{"role": ("user", "assistant")[n % 2], "content": f"{n:400}"} for n in range(41)]
    switches = {
        "cache": True,
        "merge": True,
        "reuse_prefix": True,
        "trim": 2000,
        "route": "small for m",
        "spill": "spare",
    }

    async def job():
        async with paced(sandbox, openai.AsyncOpenAI, limits="1 request/day per model", **switches) as client:
            create = client.chat.completions.create
            return [await create(**ASK | {"messages": history}, seed=seed) for seed in (1, 2, 1, 2)]

    assert [answer.model for answer in asyncio.run(job())] == ["small", "spare"] * 2
    assert [len(seen.json["messages"]) < 20 for seen in sandbox.requests] == [True, True]


def test_a_prompt_that_cannot_fit_is_the_sdks_own_error(sandbox):
    with paced(sandbox, trim=1) as client, pytest.raises(openai.BadRequestError, match="cannot be trimmed"):
        client.chat.completions.create(**ASK)


def test_a_switch_that_has_nothing_to_do_leaves_the_bytes_alone(sandbox):
    idle = {"cache": True, "merge": True, "reuse_prefix": True, "trim": 999, "route": "x if easy", "spill": "y"}
    with openai.OpenAI(base_url=f"{sandbox.url}/v1", api_key="key") as plain:
        for client in (plain, paced(sandbox), paced(sandbox, **idle)):
            client.chat.completions.create(**ASK)
    assert len({(seen.body, tuple(seen.headers.items())) for seen in sandbox.requests}) == 1
