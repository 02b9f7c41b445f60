"""Each official SDK, sync and async, over a socket."""

import asyncio
import inspect
import json
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

import anthropic
import cohere
import groq
import httpx
import openai
import pytest
import together
from cerebras.cloud import sdk as cerebras
from google import genai
from google.genai import _interactions as interactions
from mistralai.client import Mistral
from mistralai.client import errors as mistral_errors
from mistralai.client.utils import BackoffStrategy, RetryConfig

from paceline import pace
from paceline.errors import InputError

ASK = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
ANSWER = "You said: hi"


def sse(*events):
    return [f"data: {json.dumps(event)}\n\n".encode() for event in events]


def script_cohere(sandbox, stream):
    usage = {"tokens": {"input_tokens": 1, "output_tokens": 4}}
    if stream:
        delta = {"type": "content-delta", "delta": {"message": {"content": {"text": ANSWER}}}}
        events = sse(delta, {"type": "message-end", "delta": {"usage": usage}})
        sandbox.reply_next(200, {"content-type": "text/event-stream"}, events)
    else:
        message = {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]}
        sandbox.reply_next(200, body={"id": "1", "finish_reason": "COMPLETE", "message": message, "usage": usage})


def script_gemini(sandbox, stream):
    body = {
        "candidates": [{"content": {"role": "model", "parts": [{"text": ANSWER}]}}],
        "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 4},
    }
    sandbox.reply_next(200, {"content-type": "text/event-stream"} if stream else {}, sse(body) if stream else body)


def chat(client, stream):
    return client.chat.completions.create(**ASK, stream=stream)


def messages(client, stream):
    return client.messages.create(**ASK, max_tokens=50, stream=stream)


def cohere_chat(client, stream):
    return (client.chat_stream if stream else client.chat)(**ASK)


def mistral_chat(client, stream):
    return (client.chat.stream if stream else client.chat.complete)(**ASK)


def mistral_chat_async(client, stream):
    return (client.chat.stream_async if stream else client.chat.complete_async)(**ASK)


def generate(client, stream):
    return (client.models.generate_content_stream if stream else client.models.generate_content)(
        model="m", contents="hi"
    )


def at(kind, path="", key="base_url", **options):
    return lambda url: kind(api_key="key", **{key: url + path}, **options)


def gemini(url, **options):
    return genai.Client(api_key="key", http_options={"base_url": url, **options})


def openai_on_aiohttp(url):
    return openai.AsyncOpenAI(api_key="key", base_url=f"{url}/v1", http_client=openai.DefaultAioHttpClient())


def openai_on_httpx(url):
    return openai.OpenAI(api_key="key", base_url=f"{url}/v1", http_client=httpx.Client())


@dataclass
class Sdk:
    make: Callable
    call: Callable
    error: type
    script: Callable = lambda sandbox, stream: None


AZURE = {"key": "azure_endpoint", "api_version": "2025-01-01"}
RETRYING = {"key": "server_url", "retry_config": RetryConfig("backoff", BackoffStrategy(500, 9000, 2, 60_000), True)}
COLD = {"warm_tcp_connection": False}
SDKS = {
    "openai": Sdk(at(openai.OpenAI, "/v1"), chat, openai.RateLimitError),
    "openai async": Sdk(at(openai.AsyncOpenAI, "/v1"), chat, openai.RateLimitError),
    "openai aiohttp": Sdk(openai_on_aiohttp, chat, openai.RateLimitError),
    "openai httpx": Sdk(openai_on_httpx, chat, openai.RateLimitError),
    "azure": Sdk(at(openai.AzureOpenAI, **AZURE), chat, openai.RateLimitError),
    "azure async": Sdk(at(openai.AsyncAzureOpenAI, **AZURE), chat, openai.RateLimitError),
    "anthropic": Sdk(at(anthropic.Anthropic), messages, anthropic.RateLimitError),
    "anthropic async": Sdk(at(anthropic.AsyncAnthropic), messages, anthropic.RateLimitError),
    "groq": Sdk(at(groq.Groq), chat, groq.RateLimitError),
    "groq async": Sdk(at(groq.AsyncGroq), chat, groq.RateLimitError),
    "cerebras": Sdk(at(cerebras.Cerebras, **COLD), chat, cerebras.RateLimitError),
    "cerebras async": Sdk(at(cerebras.AsyncCerebras, **COLD), chat, cerebras.RateLimitError),
    "together": Sdk(at(together.Together, "/v1"), chat, together.RateLimitError),
    "together async": Sdk(at(together.AsyncTogether, "/v1"), chat, together.RateLimitError),
    "cohere": Sdk(at(cohere.ClientV2), cohere_chat, cohere.TooManyRequestsError, script_cohere),
    "cohere async": Sdk(at(cohere.AsyncClientV2), cohere_chat, cohere.TooManyRequestsError, script_cohere),
    "mistral": Sdk(at(Mistral, key="server_url"), mistral_chat, mistral_errors.SDKError),
    "mistral async": Sdk(at(Mistral, key="server_url"), mistral_chat_async, mistral_errors.SDKError),
    "mistral retrying": Sdk(at(Mistral, **RETRYING), mistral_chat, mistral_errors.SDKError),
    "genai": Sdk(gemini, generate, genai.errors.ClientError, script_gemini),
    "genai async": Sdk(gemini, lambda client, s: generate(client.aio, s), genai.errors.ClientError, script_gemini),
}


async def outcome(result, stream):
    """What a call returned, whether it is sync or async."""
    result = await result if inspect.isawaitable(result) else result
    if not stream:
        return repr(result)
    return repr([event async for event in result] if hasattr(result, "__aiter__") else list(result))


@pytest.mark.parametrize("name", SDKS)
def test_an_sdk_is_paced_streams_and_fails_once_on_a_spent_day(name, sandbox):
    sdk, waits = SDKS[name], []

    async def use():
        unpaced = sdk.make(sandbox.url)
        client = pace(unpaced, limits=["1 request/150ms", "3 requests/day"], on_wait=waits.append)
        assert type(client) is type(unpaced)
        for stream in (False, True, False):
            sdk.script(sandbox, stream)
            assert "You " in await outcome(sdk.call(client, stream), stream)
        for stream in (False, True):
            with pytest.raises(sdk.error, match="3 requests/day"):
                async with asyncio.timeout(5):  # any retry would sleep for longer
                    await outcome(sdk.call(client, stream), stream)
        if inspect.iscoroutinefunction(getattr(type(client), "close", None)):
            await client.close()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("time.sleep", lambda seconds: pytest.fail("the SDK slept before a retry"))
        asyncio.run(use())
    first, second, third = (seen.at for seen in sandbox.requests)
    assert min(second - first, third - second) >= 0.15


def test_genai_is_paced_on_every_event_loop_and_leaves_a_given_client_alone(sandbox):
    shared = httpx.Client()
    client = pace(gemini(sandbox.url, httpx_client=shared), limits="2 requests/day")
    for _ in range(2):
        script_gemini(sandbox, False)
        assert asyncio.run(generate(client.aio, False)).text == ANSWER
    with pytest.raises(genai.errors.ClientError, match="2 requests/day"):
        generate(client, False)
    assert shared.get(f"{sandbox.url}/v1/models").status_code == 200


def test_genai_interactions_fail_at_once_on_a_spent_day(sandbox, monkeypatch):
    client = gemini(sandbox.url, httpx_client=httpx.Client())
    assert client.interactions  # made before the client is paced
    pace(client, limits="1 request/day")
    sandbox.reply_next(200, body={"id": "1", "status": "completed"})
    client.interactions.create(model="m", input="hi")
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("the SDK slept before a retry"))
    with pytest.raises(interactions.RateLimitError, match="1 request"):
        client.interactions.create(model="m", input="hi")
    with pytest.raises(interactions.RateLimitError, match="1 request"):
        asyncio.run(asyncio.wait_for(client.aio.interactions.create(model="m", input="hi"), 30))
    assert sandbox.stats.received == 1


def test_genai_settings_that_would_be_lost_are_an_error(sandbox):
    with pytest.raises(InputError, match="httpx_async_client"):
        pace(gemini(sandbox.url, async_client_args={"read_bufsize": 2**20}))


def test_anything_else_is_an_error(sandbox):
    client = openai.OpenAI(api_key="key", base_url=sandbox.url)
    for other in (None, "gpt", openai, openai.OpenAI, client.chat, client.chat.completions.create, object()):
        with pytest.raises(InputError, match=r"Cannot pace .* pace\(OpenAI\(\)\)"):
            pace(other)


def test_importing_pace_loads_nothing_heavy():
    code = "import sys; from paceline import pace; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "paceline" in loaded
    assert not {"openai", "anthropic", "httpx", "httpx2", "aiohttp", "rich", "cyclopts", "redis"} & set(loaded)
