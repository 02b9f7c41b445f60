"""The life of a call under a real SDK: many callers, faults, and clients that share things."""

import asyncio
import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx2
import openai
import pytest

from paceline import pace
from paceline.sandbox import Sandbox

ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 20}


def sync_client(sandbox, **options):
    return openai.OpenAI(base_url=f"{sandbox.url}/v1", api_key="key", **options)


def async_client(sandbox, **options):
    return openai.AsyncOpenAI(base_url=f"{sandbox.url}/v1", api_key="key", **options)


def ask(client, **options):
    return client.chat.completions.create(**ASK, **options)


def calls_until_spent(client):
    for finished in range(20):
        try:
            ask(client)
        except openai.RateLimitError:
            return finished
    return "never spent"


def test_threads_meet_no_refusal(sandbox):
    limits = ["15 requests/300ms", "4 concurrent"]
    sandbox.set_limits(limits)
    client = pace(sync_client(sandbox, max_retries=0), limits=limits)
    with ThreadPoolExecutor(16) as threads:
        list(threads.map(lambda _: ask(client), range(45)))
    assert (sandbox.stats.served, sandbox.stats.refused) == (45, 0)


def test_a_gather_learns_the_limit_and_meets_no_refusal(sandbox):
    sandbox.set_limits("20 requests/500ms bucket")

    async def job():
        async with pace(async_client(sandbox, max_retries=0)) as client:
            await asyncio.gather(*(ask(client) for _ in range(50)))

    asyncio.run(job())
    assert (sandbox.stats.served, sandbox.stats.refused) == (50, 0)


def test_responses_and_embeddings_are_charged(sandbox):
    client = pace(sync_client(sandbox), limits="2 requests/day")
    assert client.responses.create(model="m", input="hi").output_text == "You said: hi"
    assert len(client.embeddings.create(model="e", input=["a", "b"]).data) == 2
    assert calls_until_spent(client) == 0


def test_a_refusal_is_retried_by_paceline_alone(sandbox):
    sandbox.reply_next(429, {"retry-after-ms": "20"}, {"error": {"message": "Slow down."}})
    ask(pace(sync_client(sandbox)))
    assert [seen.headers["x-stainless-retry-count"] for seen in sandbox.requests] == ["0", "0"]


def test_one_refusal_for_a_day_fails_at_once_but_does_not_lock_out_the_next_run(sandbox):
    sandbox.reply_next(429, {"retry-after": "86400"}, {"error": {"message": "Too many requests."}})
    client = pace(sync_client(sandbox))
    assert calls_until_spent(client) == calls_until_spent(client) == 0
    assert sandbox.stats.received == 1
    assert ask(pace(sync_client(sandbox))).choices
    assert ask(client).choices


def test_callers_that_time_out_in_flight_or_in_line_free_their_places(sandbox):
    async def job():
        async with pace(async_client(sandbox), limits="1 concurrent", max_wait=5) as client:
            calls = [asyncio.create_task(ask(client)) for _ in range(5)]
            while not sandbox.stats.received:
                await asyncio.sleep(0.01)
            for call in calls:
                call.cancel()
            return await ask(client)

    sandbox.stall_next(30)
    assert asyncio.run(job()).choices
    assert sandbox.stats.received == 2


@pytest.mark.parametrize("max_retries", [0, 1])
@pytest.mark.parametrize("fault", ["dropped", "timed out", "500"])
def test_a_call_that_may_have_been_billed_is_resent_only_by_the_users_setting(sandbox, fault, max_retries, monkeypatch):
    monkeypatch.setattr("openai._base_client.INITIAL_RETRY_DELAY", 0.001)
    if fault == "dropped":
        sandbox.drop_next(times=5)
    elif fault == "timed out":
        sandbox.stall_next(30, times=5)
    else:
        sandbox.reply_next(500, body={"error": {"message": "Oops."}}, times=5)
    client = pace(sync_client(sandbox, max_retries=max_retries, timeout=0.2), limits="1 concurrent", max_wait=2)
    expected = {"dropped": openai.APIConnectionError, "timed out": openai.APITimeoutError}
    with pytest.raises(expected.get(fault, openai.InternalServerError)):
        ask(client)
    assert sandbox.stats.received == 1 + max_retries


def test_a_stream_that_breaks_is_not_resent_and_frees_its_slot(sandbox):
    client = pace(sync_client(sandbox), limits="1 concurrent", max_wait=2)
    sandbox.drop_next(after_events=2)
    with pytest.raises((httpx2.RemoteProtocolError, openai.APIConnectionError)):
        list(ask(client, stream=True))
    ask(client)
    assert sandbox.stats.received == 2


def test_the_timeout_covers_the_wire_and_not_the_line(sandbox):
    client = pace(sync_client(sandbox, timeout=0.3, max_retries=0), limits="1 request/600ms")
    assert ask(client).id != ask(client).id


def test_an_open_stream_holds_its_slot_and_arrives_as_it_is_made(sandbox):
    client = pace(sync_client(sandbox), limits="1 concurrent", max_wait=0.1)
    sandbox.stall_next(30, after_events=2)
    with ask(client, stream=True) as stream:
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "You "]
        with pytest.raises(openai.RateLimitError, match="1 concurrent"):
            ask(client)
    ask(client)


@pytest.mark.parametrize("events_read", [0, 1])
def test_a_stream_that_is_dropped_halfway_frees_its_slot(sandbox, events_read):
    client = pace(anthropic.Anthropic(base_url=sandbox.url, api_key="key"), limits="1 concurrent", max_wait=5)
    sandbox.stall_next(30, after_events=2)
    stream = client.messages.create(**ASK, stream=True)
    for _ in range(events_read):
        next(stream)
    del stream
    assert client.messages.create(**ASK).content


@pytest.mark.parametrize("ending", ["closed", "dropped", "cancelled"])
def test_an_async_stream_frees_its_slot_however_it_ends(sandbox, ending):
    async def begin(client):
        stream = await ask(client, stream=True)
        async for _ in stream:
            if ending == "closed":
                await stream.close()
            if ending == "cancelled":
                asyncio.current_task().cancel()
            else:
                break

    async def job():
        async with pace(async_client(sandbox), limits="1 concurrent", max_wait=5) as client:
            await asyncio.wait([asyncio.create_task(begin(client))])
            return await ask(client)

    sandbox.stall_next(30, after_events=2)
    assert asyncio.run(job()).choices


def test_the_slots_of_a_killed_process_come_back(sandbox):
    code = f"""
import openai, paceline
client = paceline.pace(openai.OpenAI(base_url="{sandbox.url}/v1", api_key="key"), limits="1 concurrent")
stream = client.chat.completions.create(**{ASK}, stream=True)
print(flush=True)
list(stream)
"""
    sandbox.stall_next(100, after_events=1)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            with pytest.raises(openai.RateLimitError, match="1 concurrent"):
                ask(pace(sync_client(sandbox), limits="1 concurrent", max_wait=0.2))
        finally:
            holder.kill()
    assert ask(pace(sync_client(sandbox), limits="1 concurrent", max_wait=20)).choices


def test_priority_orders_the_line_and_its_header_is_not_sent(sandbox):
    async def job():
        async with pace(async_client(sandbox), limits="1 concurrent", priority=1) as client:
            holding = await ask(client, stream=True)
            urgencies = {"low": {"x-paceline-priority": "0"}, "usual": {}, "high": {"x-paceline-priority": "2"}}
            waiting = [asyncio.create_task(ask(client, user=n, extra_headers=h)) for n, h in urgencies.items()]
            await asyncio.sleep(0.2)
            await holding.close()
            await asyncio.gather(*waiting)

    sandbox.stall_next(30, after_events=1)
    asyncio.run(job())
    assert [seen.json["user"] for seen in sandbox.requests[1:]] == ["high", "usual", "low"]
    assert not any("x-paceline-priority" in seen.headers for seen in sandbox.requests)


def test_pacing_twice_charges_once_and_the_later_settings_win(sandbox):
    assert calls_until_spent(pace(pace(sync_client(sandbox), limits="2 requests/day"), limits="4 requests/day")) == 4


def test_an_sdk_over_a_paced_http_client_is_charged_once(sandbox):
    http = pace(httpx2.Client(), limits="2 requests/day")
    assert calls_until_spent(pace(sync_client(sandbox, http_client=http), limits="4 requests/day")) == 4


def test_copies_stay_paced_and_a_client_that_shares_the_connections_does_not(sandbox):
    plain = sync_client(sandbox)
    paced = pace(plain.with_options(timeout=5), limits="1 request/day")
    ask(paced.with_options(max_retries=1))
    assert calls_until_spent(paced.copy()) == calls_until_spent(paced) == 0
    assert calls_until_spent(paced.copy().with_options(http_client=httpx2.Client())) == 0
    del paced
    gc.collect()
    assert calls_until_spent(plain) == "never spent"


def test_the_sdks_own_http_client_lives_until_it_is_closed(sandbox):
    with pace(sync_client(sandbox)) as client:
        gc.collect()
        ask(client)
        assert not client.is_closed()
    assert client.is_closed()


def test_a_refused_connection_costs_no_quota():
    with Sandbox() as gone:
        client = pace(sync_client(gone, max_retries=0), limits="1 request/day")
    with pytest.raises(openai.APIConnectionError):
        ask(client)
    with Sandbox(port=gone.port):
        assert calls_until_spent(client) == 1
