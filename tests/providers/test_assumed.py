"""Caps that no header shows, through `pace` and a transport that stands in for the provider's host."""

import groq
import httpx
import openai
import pytest

from paceline import pace


def test_groqs_requests_per_minute_are_assumed_from_its_other_headers():
    sent = []

    def answer(request):
        sent.append(request)
        headers = {
            "x-ratelimit-limit-requests": "1000",
            "x-ratelimit-remaining-requests": str(1000 - len(sent)),
            "x-ratelimit-limit-tokens": "8000",
            "x-ratelimit-remaining-tokens": str(8000 - 10 * len(sent)),
        }
        return httpx.Response(200, headers=headers, json={"usage": {"prompt_tokens": 5, "completion_tokens": 5}})

    http = httpx.Client(transport=httpx.MockTransport(answer))
    client = pace(groq.Groq(api_key="key", base_url="https://api.groq.com", http_client=http), max_wait=0)
    with pytest.raises(groq.RateLimitError, match="30 requests/min"):
        for _ in range(100):
            client.chat.completions.create(model="openai/gpt-oss-120b", messages=[], max_tokens=5)
    assert 30 <= len(sent) <= 33  # one more drips in every two seconds


def test_sambanovas_tokens_per_day_are_assumed_and_tried_only_once():
    sent = []

    def answer(request):
        sent.append(request)
        if len(sent) > 6:
            return httpx.Response(429, json={"error": {"message": "Rate limit exceeded"}})
        headers = {}
        for cap in ("requests", "requests-day"):
            headers |= {f"x-ratelimit-limit-{cap}": "20", f"x-ratelimit-remaining-{cap}": str(20 - len(sent))}
        return httpx.Response(200, headers=headers, json={"usage": {"prompt_tokens": 30_000, "completion_tokens": 5}})

    http = httpx.Client(transport=httpx.MockTransport(answer))
    client = pace(openai.OpenAI(api_key="key", base_url="https://api.sambanova.ai/v1", http_client=http))

    def ask():
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "word" * 30_000}], max_tokens=5)

    for _ in range(6):
        ask()
    with pytest.raises(openai.RateLimitError, match="Rate limit exceeded"):
        ask()
    with pytest.raises(openai.RateLimitError, match="200,000 tokens/day"):
        ask()
    assert len(sent) == 7
