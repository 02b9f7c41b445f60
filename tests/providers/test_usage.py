import json
import tracemalloc

import pytest

from paceline.providers import StreamReader, read_usage, streams
from paceline.providers.model import Usage

CHAT = {"prompt_tokens": 90, "completion_tokens": 7, "total_tokens": 97}
RESPONSES = {"input_tokens": 90, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}
MESSAGES = {"input_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 20, "output_tokens": 7}
GEMINI = {"promptTokenCount": 90, "candidatesTokenCount": 3, "thoughtsTokenCount": 4, "cachedContentTokenCount": 60}
COHERE = {"billed_units": {"input_tokens": 5, "output_tokens": 2}, "tokens": {"input_tokens": 90.0, "output_tokens": 7}}
TRICKY = 'an "error": {"usage": {"prompt_tokens": 1}} in \\ prose }{ 世界'


def sse(*events, end="\n"):
    return "".join(f": comment{end}event: e{end}data: {json.dumps(each)}{end}{end}" for each in events).encode()


def fed(stream, size=2**30):
    reader = StreamReader("generic")
    for start in range(0, len(stream), size):
        reader.feed(stream[start : start + size])
    return reader


@pytest.mark.parametrize(
    ("body", "usage"),
    [
        ({"usage": CHAT | {"prompt_tokens_details": {"cached_tokens": 60}}}, Usage(90, 7, 60)),
        ({"usage": CHAT | {"prompt_cache_hit_tokens": 60}}, Usage(90, 7, 60)),
        ({"usage": CHAT | {"prompt_tokens_details": {"cached_tokens": 161}}}, Usage(90, 7, 90)),
        ({"usage": CHAT | {"total_tokens": 150}}, Usage(90, 60)),
        ({"usage": RESPONSES}, Usage(90, 7, 60)),
        ({"usage": MESSAGES, "content": [{"input": {"usage": CHAT}}]}, Usage(90, 7, 60, 20)),
        ({"usageMetadata": GEMINI}, Usage(90, 7, 60)),
        ([{"usageMetadata": {"promptTokenCount": 90}}, {"usageMetadata": GEMINI}], Usage(90, 7, 60)),
        ({"usage": {"total_input_tokens": 90, "total_output_tokens": 3, "total_thought_tokens": 4}}, Usage(90, 7)),
        ({"usage": COHERE, "message": {"content": []}}, Usage(90, 7)),
        ({"meta": {"billed_units": {"input_tokens": 90}}}, Usage(90)),
        ({"usage": {"prompt_tokens": 90, "total_tokens": 90}}, Usage(90, 0)),
        ({"usage": {"total_tokens": 90}}, Usage(90)),
        ({"usage": None}, None),
        ({"usage": dict.fromkeys(CHAT, 0)}, None),
        ({"usage": {"prompt_tokens": -5}}, None),
        ({"usage": {"prompt_tokens": 10**30}}, None),
        ({"usage": {"type": "duration", "seconds": 4}}, None),
    ],
)
def test_usage_in_every_shape(body, usage):
    assert read_usage(json.dumps(body).encode()) == usage


def test_embeddings_are_not_built():
    body = json.dumps({"data": [{"embedding": [0.125] * 200_000}], "usage": CHAT}).encode()
    tracemalloc.start()
    usage, peak = read_usage(body), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert usage == Usage(90, 7)
    assert peak < len(body) / 10


CHUNK = {"choices": [{"delta": {"content": TRICKY}}], "usage": None}
OPENING = {"type": "message_start", "message": {"usage": MESSAGES | {"output_tokens": 1}}}
CLOSING = {"type": "message_delta", "delta": {}, "usage": {"input_tokens": None, "output_tokens": 7}}
PARTS = [
    {"candidates": [{"content": {"parts": [{"text": TRICKY}]}}], "usageMetadata": {"promptTokenCount": 90}},
    {"candidates": [{"finishReason": "STOP"}], "usageMetadata": GEMINI},
]
STREAMS = {
    "chat": (sse(CHUNK, {"usage": CHAT}) + b"data: [DONE]\n\n", Usage(90, 7)),
    "chat without usage": (sse(CHUNK, CHUNK), None),
    "no last newline": (sse(CHUNK, {"usage": CHAT}).rstrip(), Usage(90, 7)),
    "groq, twice": (sse({"x_groq": {"usage": CHAT}}, {"usage": CHAT}, end="\r\n"), Usage(90, 7)),
    "responses": (
        sse({"delta": TRICKY}, {"response": {"error": None, "usage": RESPONSES}}, end="\r"),
        Usage(90, 7, 60),
    ),
    "messages": (sse(OPENING, CLOSING), Usage(90, 7, 60, 20)),
    "messages, cut": (sse(OPENING, CLOSING)[:-9], Usage(90, None, 60, 20)),
    "gemini": (sse(*PARTS, end="\r\n"), Usage(90, 7, 60)),
    "gemini, cut": (sse(PARTS[0]), Usage(90, None)),
    "gemini array": (json.dumps(PARTS, indent=2, ensure_ascii=False).encode(), Usage(90, 7, 60)),
    "cohere": (b"\xef\xbb\xbf" + sse({"type": "message-end", "delta": {"usage": COHERE}}), Usage(90, 7)),
    "json lines": (b'{"text": "}"}\n' + json.dumps({"response": {"meta": COHERE}}).encode(), Usage(90, 7)),
    "no stream after all": (b"\n\n" + json.dumps({"usage": COHERE, "message": {}}).encode(), Usage(90, 7)),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_reads_the_same_however_it_is_cut(name):
    stream, usage = STREAMS[name]
    for size in (*range(1, 40), len(stream)):
        reader = fed(stream, size)
        assert (reader.usage, reader.refusal) == (usage, None)


@pytest.mark.parametrize(
    ("stream", "kind"),
    [
        (sse(OPENING, {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}), "overloaded"),
        (sse({"error": {"code": "rate_limit_exceeded", "message": "on tokens per min (TPM)"}}), "tokens_rate"),
        (b'[{"error": {"code": 503, "status": "UNAVAILABLE", "message": "The model is overloaded."}}]', "overloaded"),
    ],
)
def test_a_refusal_inside_a_stream_is_noticed(stream, kind):
    assert {fed(stream, size).refusal.kind for size in (1, 7, 1000)} == {kind}


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        (b'data: {"text": "', b'"}\n' + sse({"usage": CHAT})),
        (b'[{"text": "', b'"},%s]' % json.dumps({"usage": CHAT}).encode()),
    ],
)
def test_an_endless_event_is_skipped_in_bounded_memory(monkeypatch, opening, closing):
    monkeypatch.setattr(streams, "LARGEST_EVENT", 10_000)
    reader = fed(opening)
    tracemalloc.start()
    for _ in range(1000):
        reader.feed(b"x" * 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    reader.feed(closing)
    assert peak < 50_000
    assert reader.usage == Usage(90, 7)
