"""Seeded damage to real shapes. No reader may raise, or give a number that a ledger cannot hold."""

import json
import os
import random

import httpx
import pytest

from paceline import pace
from paceline.providers import PROVIDERS, StreamReader, named_account, read_limits, read_request, read_usage
from paceline.providers.bodies import Blob, Body, Part
from paceline.providers.calibration import Calibration
from paceline.providers.charging import final
from paceline.providers.model import Usage
from paceline.providers.times import LONGEST
from paceline.providers.usage import Counts, Report

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "3000"))
VALUES = [None, True, 0, 1, -1, 7, 900, 0.5, 1e11, 1e300, 10**40, "", "text", "image", "error", "世\ud800", [], {}]
WORDS = [
    *("", "0", "-1", "7", "100", "nan", "1e999", "9" * 15, "9" * 5000, "²", "٣", "\ud800", "\x00"),
    *("6m0s", "1.", "9999h", "core", '"', ";", ","),
    *("1800000000", "1800000000000", "2027-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "2027-13-45"),
    *("Fri, 01 Jan 2027 12:00:00 GMT", "1 Jan 99999999999 1:1 +9999", "Bearer eyJ.e30.x", "eyJ.%."),
    *('"a";r=5;t=9', '"a";q=9;w=0', ";w=60", ";w=0.0000000001", ';qu="concurrent-requests"', "limit=5, remaining=9"),
]  # fmt: skip
HEADERS = [
    *("date", "age", "ratelimit", "ratelimit-policy", "x-ratelimit-resource", "authorization", "openai-organization"),
    *(
        form.format(role)
        for role in ("limit", "remaining", "reset", "used", "renewalperiod", "policy")
        for form in ("x-ratelimit-{}", "ratelimit-{}", "x-ratelimit-{}-tokens", "anthropic-ratelimit-tokens-{}")
    ),
]
URLS = ["https://api.openai.com/v1/chat/completions", "http://u:p@[::1]:9/v1/models/m:generateContent?key=k"]


def document(rng, names, depth=0):
    if depth and (depth > 3 or rng.random() < 0.5):
        return rng.choice(VALUES)
    if depth and rng.random() < 0.3:
        return [document(rng, names, depth + 1) for _ in range(rng.randrange(3))]
    return {name: document(rng, names, depth + 1) for name in rng.sample(names, rng.randrange(4))}


def damaged(rng, data):
    at = rng.randrange(len(data) + 1)
    junk = rng.choice([rng.randbytes(3), b"\\", b'"', b"\n", b"{", b"[", b"%"])
    return rng.choice([data, data, data[:at], data[:at] + junk + data[at:]])


def sensible(*numbers, below=10**15):
    return all(number is None or (type(number) is int and 0 <= number < below) for number in numbers)


def strange_headers(rng):
    return {name: "".join(rng.choices(WORDS, k=rng.choice([1, 1, 2, 3]))) for name in rng.sample(HEADERS, 16)}


def test_headers():
    rng, read = random.Random(1), 0
    for _ in range(ROUNDS):
        headers = strange_headers(rng)
        readings = read_limits(rng.choice(list(PROVIDERS)), headers, 1_799_999_000 * 10**9)
        assert len({reading.name for reading in readings}) == len(readings) <= 16
        for each in readings:
            assert sensible(each.limit)
            assert sensible(each.remaining, below=each.limit + 1)
            assert sensible(each.window, each.reset, below=LONGEST)
            assert each.window != 0
        assert (named_account(headers) or "").isprintable()
        assert read_request("POST", URLS[0], headers, b"{}").account.isprintable()
        read += len(readings)
    assert read > ROUNDS / 10


def test_requests_and_what_is_learned_from_them():
    rng, calibration = random.Random(2), Calibration()
    names = [*Body.__struct_fields__, *Part.__struct_fields__, *Blob.__struct_fields__]
    for _ in range(ROUNDS):
        prompt = rng.choice([{}, {"input": []}, {"input": [document(rng, names, 1)]}])
        body = damaged(rng, json.dumps(document(rng, names) | prompt).encode())
        url = damaged(rng, rng.choice(URLS).encode()).decode(errors="surrogateescape")
        if request := read_request("POST", url, {}, body):
            low, high = calibration.predict(request)
            usage = Usage(*rng.choices([None, 0, 1, 50, 9000, 10**11], k=2))
            assert low <= high
            assert sensible(low, high, calibration.expected_output(request), final("sum", request, high, usage).tokens)
            assert (request.host + request.group + request.account).isprintable()
            calibration.learn(request, usage)


def test_bodies_and_streams():
    rng, read = random.Random(3), 0
    for _ in range(ROUNDS):
        counts = {name: rng.choice(VALUES[:9]) for name in rng.sample(Counts.__struct_fields__, 2)}
        events = [document(rng, [*Report.__struct_fields__, "error", "code"]), {"usage": counts}]
        bodies = [damaged(rng, json.dumps(event).encode()) for event in events]
        stream, reader = rng.choice([b"data: %s\n\ndata: %s\n\n", b"[%s,%s]"]) % tuple(bodies), StreamReader()
        while stream:
            cut = rng.randint(0, 60)
            reader.feed(stream[:cut])
            stream = stream[cut:]
        for usage in filter(None, [reader.usage, *map(read_usage, bodies)]):
            assert sensible(usage.input_tokens, usage.output_tokens, usage.cache_write_tokens)
            assert sensible(usage.cached_tokens, below=(usage.input_tokens or 0) + 1)
            read += 1
    assert read > ROUNDS / 20


def test_a_response_that_cannot_be_read_reaches_the_caller_unchanged():
    rng, answers = random.Random(4), []
    client = pace(httpx.Client(transport=httpx.MockTransport(lambda request: answers.pop())), store="memory")
    for number in range(ROUNDS // 10):
        stream = rng.random() < 0.5
        body = damaged(rng, json.dumps(document(rng, list(Report.__struct_fields__))).encode())
        body = b"data: %s\n\n" % body if stream else body
        headers = {name.encode(): value.encode(errors="replace") for name, value in strange_headers(rng).items()}
        headers[b"content-type"] = b"text/event-stream" if stream else b"application/json"
        answers.append(httpx.Response(200, headers=headers, content=iter([body[:9], body[9:]])))
        response = client.post(URLS[0], json={"model": f"fuzz-{number}", "stream": stream})
        assert (response.status_code, response.content) == (200, body)
        assert headers.items() <= set(response.headers.raw)


@pytest.mark.parametrize("opening", [b"[", b'{"message":', b'{"content":', b'{"error":'])
@pytest.mark.parametrize("depth", [400, 900, 2000, 20_000, 400_000])
def test_deep_nesting(opening, depth):
    body = opening * depth + b'"error"' + (b"]" if opening == b"[" else b"}") * depth
    reader = StreamReader()
    reader.feed(b"data: " + body + b"\n")
    assert read_usage(body) is reader.usage is None
    assert read_request("POST", URLS[0], {}, body).prompt < len(body)
