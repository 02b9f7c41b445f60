import json

import pytest

from paceline.governor.exchange import Caller, Outgoing
from paceline.providers import read_request
from paceline.savings.completeness import is_whole
from paceline.savings.identity import audience, identity, is_cacheable, is_repeatable

URL = "https://api.openai.com/v1/chat/completions"


def of(url=URL, caller=None, **headers):
    headers = {"authorization": "Bearer a"} | {name.replace("_", "-"): value for name, value in headers.items()}
    return audience(Outgoing("POST", url, headers, b"", caller=caller))


def test_spelling_does_not_change_a_bodys_identity():
    plain = b'{"model":"m","temperature":0,"messages":[{"role":"user","content":"\xc3\xa9"}]}'
    other = b'{"messages": [{"content": "\\u00e9", "role": "user"}], "stream": false, "stop": null,\n'
    assert identity(plain) == identity(other + b'"temperature": 0.0, "model": "m"}')


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"seed": 1}, {"seed": True}),
        ({"seed": 2**70}, {"seed": 2**70 + 1}),
        ({"stream": True}, {}),
        ({"guided_json": {"properties": {"a": {}, "b": {}}}}, {"guided_json": {"properties": {"b": {}, "a": {}}}}),
        ({"input": ["a", "b"]}, {"input": ["b", "a"]}),
        (
            {"tools": [{"properties": {"why": {}, "answer": {}}}]},
            {"tools": [{"properties": {"answer": {}, "why": {}}}]},
        ),
    ],
)
def test_meaning_does(one, other):
    assert identity(json.dumps(one).encode()) != identity(json.dumps(other).encode())


def test_anything_that_may_be_a_credential_or_change_the_answer_parts_audiences():
    audiences = [
        of(),
        of(authorization="Bearer b"),
        of(URL + "?key=b"),
        of(caller=Caller("team")),
        of(caller=Caller("other")),
        of(openai_project="p"),
        of(anthropic_beta="b"),
        of(x_our_own_token="t"),
        of(cookie="session=1"),
        of(host="other-tenant.example"),
        of(x_forwarded_host="other-tenant.example"),
    ]
    assert len(set(audiences)) == len(audiences)


def test_tracing_retries_and_edge_cookies_do_not():
    assert of() == of(x_stainless_retry_count="1", traceparent="00-1", user_agent="u", cookie="__cf_bm=1; _cfuvid=2")


@pytest.mark.parametrize(
    ("path", "body", "repeatable"),
    [
        ("embeddings", {}, True),
        ("chat/completions", {}, False),
        ("chat/completions", {"temperature": 0.7}, False),
        ("chat/completions", {"temperature": 0}, True),
        ("chat/completions", {"seed": 0}, True),
        ("chat/completions", {"seed": -1}, False),
        ("chat/completions", {"seed": None}, False),
        ("chat/completions", {"temperature": 0, "tools": [{"type": "function"}]}, True),
        ("chat/completions", {"temperature": 0, "data_sources": [{"type": "azure_search"}]}, False),
        ("responses", {"temperature": 0, "tools": [{"type": "web_search"}]}, False),
        ("models/m:generateContent", {"generationConfig": {"temperature": 0}}, True),
    ],
)
def test_which_calls_ask_for_a_repeatable_answer(path, body, repeatable):
    assert is_repeatable(read_request("POST", f"https://api.openai.com/v1/{path}", {}, b"{}"), body) is repeatable


def test_a_call_that_adds_to_state_at_the_provider_is_never_cached():
    request = read_request("POST", "https://api.openai.com/v1/responses", {}, b"{}")
    assert is_cacheable(request, {})
    assert not is_cacheable(request, {"conversation": "conv_1"})
    assert not is_cacheable(request, {"background": True})
    assert not is_cacheable(read_request("POST", "https://shop.example/orders", {}, b"{}"), {"seed": 1})


@pytest.mark.parametrize(
    ("body", "whole"),
    [
        (b'{"choices":[{"finish_reason":"stop"}],"error":null}', True),
        (b'{"choices":[{"finish_reason":"st', False),
        (b'{"error":{"message":"busy"}}', False),
        (b'{"choices":[{"finish_reason":"error"}]}', False),
        (b'{"status":"failed"}', False),
        (b"<html>", False),
        (b"", False),
        (b"{}", False),
        (b'{"choices":[]}', False),
        (b'{"detail":"Upstream timed out"}', False),
        (b'{"object":"error","message":"Out of memory"}', False),
        (b'{"choices":[{"finish_reason":"abort"}]}', False),
        (b'data: {"choices":[{"finish_reason":"stop"}]}\r\n\r\ndata: {"choices":[]}\r\n\r\ndata: [DONE]\r\n\r\n', True),
        (b'data: {"choices":[{"delta":{"content":"Half"}}]}\n\ndata: [DONE]\n\n', False),
        (b'data: {"choices":[{"index":0,"finish_reason":"stop"},{"index":1}]}\n\ndata: [DONE]\n\n', False),
        (b'data: {"choices":[]}\n\n', False),
        (b'data: {"error":{"code":502}}\n\ndata: [DONE]\n\n', False),
        (b'event: a\ndata: {"type":"message_delta","delta":{}}\n\nevent: b\ndata: {"type":"message_stop"}\n\n', True),
        (b'data: {"type":"message_delta"}\n\ndata: {"type":"error"}\n\n', False),
        (b'data: {"type":"x.delta","delta":"hi"}\n\ndata: {"type":"response.completed"}\n\n', True),
        (b'data: {"candidates":[{}]}\n\ndata: {"candidates":[{"finishReason":"STOP"}]}\n\n', True),
        (b'[{"candidates":[{}]}]', False),
    ],
)
def test_only_a_whole_and_successful_answer_may_be_kept(body, whole):
    assert is_whole(body) is whole


def test_every_recorded_answer_of_a_model_may_be_kept(cases):
    calls = map(json.loads, (cases / "traffic.jsonl").read_text().splitlines())
    bodies = [call["body"] for call in calls if call["status"] == 200 and "batch" not in call["url"].lower()]
    assert len(bodies) > 100
    assert all(is_whole((body if isinstance(body, str) else json.dumps(body)).encode()) for body in bodies)
