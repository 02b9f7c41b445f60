"""Real recorded exchanges, checked against a plain reading of each with the standard library."""

import json

import pytest

from paceline.providers import StreamReader, read_limits, read_request, read_usage
from paceline.providers.model import Usage


@pytest.fixture
def exchanges(cases):
    return [json.loads(line) for line in (cases / "traffic.jsonl").read_bytes().splitlines()]


def request_of(exchange):
    return read_request("POST", exchange["url"], {}, json.dumps(exchange["request"]).encode())


def reported(body):
    """Every usage object in the body, later fields over earlier ones."""
    found = {}

    def note(fields):
        found.update(fields.get("usage") or fields.get("usageMetadata") or {})
        return fields

    for document in [line[5:] for line in body.split("\n") if line.startswith("data: {")] or [body]:
        json.loads(document, object_hook=note)
    return found


def expected_usage(url, counts):
    if "cohere" in url:
        prompt, output = counts["tokens"]["input_tokens"], counts["tokens"]["output_tokens"]
        cached = counts.get("cached_tokens", 0)
    elif "googleapis" in url:
        prompt, cached = counts["promptTokenCount"] + counts.get("toolUsePromptTokenCount", 0), 0
        output = counts["totalTokenCount"] - prompt
    elif url.endswith("/messages"):
        cached, written = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
        return Usage(counts["input_tokens"] + cached + written, counts["output_tokens"], cached, written)
    else:
        name = "input_tokens" if url.endswith("/responses") else "prompt_tokens"
        prompt, cached = counts[name], (counts.get(f"{name}_details") or {}).get("cached_tokens", 0)
        output = counts["total_tokens"] - prompt
    return Usage(prompt, output, min(cached, prompt))


def test_every_exchange_gives_the_usage_that_it_holds(exchanges):
    for exchange in exchanges:
        request, body, counts = request_of(exchange), exchange["body"].encode(), reported(exchange["body"])
        usage = expected_usage(exchange["url"], counts) if counts else None
        assert (request is None) == ("batchGenerate" in exchange["url"])
        for size in (13, len(body)):
            reader = StreamReader()
            for start in range(0, len(body), size):
                reader.feed(body[start : start + size])
            assert reader.usage == usage, exchange["cassette"]
            assert reader.refusal is None or exchange["status"] != 200
        if not (request and request.stream):
            assert read_usage(body) == usage, exchange["cassette"]


def test_every_exchange_gives_the_limits_that_it_holds(exchanges):
    seen = 0
    for exchange in filter(request_of, exchanges):
        headers, provider = exchange["headers"], request_of(exchange).provider
        held = [
            (int(headers[name.replace("remaining", "limit")]), int(value))
            for name, value in headers.items()
            if "remaining" in name and name != "anthropic-ratelimit-tokens-remaining" and value != "-1"
        ]
        for host in (provider, "generic"):
            assert sorted((each.limit, each.remaining) for each in read_limits(host, headers, 0)) == sorted(held)
        seen += len(held)
    assert seen > 100
