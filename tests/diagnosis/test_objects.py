import asyncio

import aiohttp
import httpx
import httpx2
import pytest
import requests

from paceline import Limiter, QuotaError, explain

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


def call(sdk, url):
    options = {"api_key": "any", "base_url": url, "max_retries": 0}
    if sdk == "anthropic":
        __import__(sdk).Anthropic(**options).messages.create(max_tokens=5, **HELLO)
    elif sdk == "cerebras":
        from cerebras.cloud.sdk import Cerebras

        Cerebras(warm_tcp_connection=False, **options).chat.completions.create(**HELLO)
    elif sdk == "cohere":
        __import__(sdk).ClientV2(api_key="any", base_url=url).chat(request_options={"max_retries": 0}, **HELLO)
    elif sdk == "mistral":
        from mistralai.client import Mistral

        Mistral(api_key="any", server_url=url).chat.complete(**HELLO)
    elif sdk == "genai":
        from google import genai

        with genai.Client(api_key="any", http_options={"base_url": url}) as client:
            client.models.generate_content(model="m", contents="Hi")
    else:
        getattr(__import__(sdk.lower()), sdk)(**options).chat.completions.create(**HELLO)


@pytest.fixture
def url(serve):
    return serve(lambda _: (429, {"retry-after": 900}, {"error": {"message": "All 70 tokens per day are gone."}})).url


def summary(source):
    found = explain(source)
    return found.kind, found.wait_s, found.limit


SPENT = ("period_cap", 900, "70 tokens/day")


@pytest.mark.parametrize("sdk", ["OpenAI", "Groq", "Together", "anthropic", "cerebras", "cohere", "mistral", "genai"])
def test_each_sdks_exception_and_its_text(sdk, url):
    with pytest.raises(Exception, match="70 tokens") as caught:
        call(sdk, url)
    assert summary(caught.value) == SPENT
    assert explain(str(caught.value)).limit == "70 tokens/day"
    assert explain(repr(caught.value)).kind != "not_a_limit"  # some reprs hold only the class


@pytest.mark.parametrize("library", [httpx, httpx2, requests])
def test_a_response_and_its_error_however_wrapped(library, url):
    response = library.get(url)
    with pytest.raises(Exception, match="429") as caught:
        response.raise_for_status()
    wrapper = RuntimeError("the chain failed")
    wrapper.__cause__ = caught.value
    assert summary(response) == summary(caught.value) == summary(ExceptionGroup("tasks", [wrapper])) == SPENT


def test_an_unread_body_is_left_unread(url):
    with httpx.stream("GET", url) as response:
        assert summary(response) == ("unknown_rate", 900, None)
        assert b"70 tokens" in response.read()


def test_aiohttp(url):
    async def fetch():
        async with aiohttp.request("GET", url) as response:
            await response.read()
            return response

    response = asyncio.run(fetch())
    assert summary(response) == SPENT
    with pytest.raises(aiohttp.ClientResponseError) as caught:
        response.raise_for_status()
    assert explain(caught.value).wait_s == 900


def test_pacelines_own_error():
    with pytest.raises(QuotaError) as caught, Limiter("100 tokens/min").acquire(tokens=200):
        pass
    assert summary(caught.value) == ("too_large", None, "100 tokens/min")


def test_any_other_exception_is_read_as_text():
    assert explain(RuntimeError("ThrottlingException: over 5 calls per second")).kind == "requests_rate"
    assert explain(ZeroDivisionError("division by zero")).kind == "not_a_limit"
