"""Plain httpx and httpx2 clients: what goes out and what comes back is as it would be unpaced."""

import asyncio
import gzip
import io
import json
import tracemalloc

import httpx
import httpx2
import pytest

from paceline import pace
from paceline.clients.http_clients import Pacing, pace_in_place
from paceline.errors import QuotaError
from paceline.governor.exchange import Outgoing, Reply, run_blocking
from paceline.sandbox import Sandbox
from paceline.wires.httpx_wire import HttpxWire

CHAT = "/v1/chat/completions"
ASK = {"model": "m", "messages": [{"role": "user", "content": "héllo"}], "max_tokens": 5}


@pytest.fixture(params=[httpx, httpx2], ids=["httpx", "httpx2"])
def library(request):
    return request.param


def exchange(client, url, **request):
    """One POST on a sync or async client: the response, and its body as it came off the wire."""
    if not hasattr(client, "aclose"):
        with client, client.stream("POST", url, **request) as response:
            return response, b"".join(response.iter_raw())

    async def post():
        async with client, client.stream("POST", url, **request) as response:
            return response, b"".join([piece async for piece in response.aiter_raw()])

    return asyncio.run(post())


@pytest.mark.parametrize("kind", ["Client", "AsyncClient"])
@pytest.mark.parametrize("compressed", [False, True])
def test_both_directions_are_unchanged(library, kind, compressed, sandbox):
    body = json.dumps({"text": "é" * 5000}).encode()
    body = gzip.compress(body) if compressed else body
    fields = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("X-Name", "é"), ("Date", "Mon, 01 Jan 2024 00:00:00 GMT")]
    sandbox.reply_next(201, fields + [("Content-Encoding", "gzip")] * compressed, [body[:20], body[20:]], times=2)
    request = {"content": b' {"model" : "m"}\n', "headers": [("X-Twice", "1"), ("X-Twice", "2")]}
    plain, paced = getattr(library, kind)(), pace(getattr(library, kind)())
    (expected, _), (response, raw) = (exchange(c, f"{sandbox.url}{CHAT}?q=%2F+", **request) for c in (plain, paced))
    assert (response.status_code, response.headers.raw, raw) == (201, expected.headers.raw, body)
    assert (response.reason_phrase, response.extensions.keys()) == ("Created", expected.extensions.keys())
    assert dict(paced.cookies) == {"a": "1", "b": "2"}
    first, second = ((seen.path, list(seen.headers.items()), seen.body) for seen in sandbox.requests)
    assert first == second


def test_usage_is_read_from_a_compressed_body(library, sandbox):
    answer = {"usage": {"prompt_tokens": 999, "completion_tokens": 1, "total_tokens": 1000}}
    headers = {"content-encoding": "gzip", "content-type": "application/json"}
    sandbox.reply_next(200, headers, gzip.compress(json.dumps(answer).encode()))
    client = pace(library.Client(base_url=sandbox.url), limits="1000 tokens/day")
    assert client.post(CHAT, json=ASK).json() == answer
    assert client.post(CHAT, json=ASK).status_code == 429


def test_a_call_that_is_given_up_comes_back_as_a_429(library, sandbox):
    client = pace(library.Client(base_url=sandbox.url), limits="1 request/day")
    _, response = client.get("/things"), client.get("/things")
    failure = response.extensions["paceline_failure"]
    assert (response.status_code, sandbox.stats.received) == (429, 1)
    assert isinstance(failure, QuotaError) and failure.kind == "period_cap"


def test_auth_hooks_redirects_and_the_users_trace_are_kept(library, sandbox):
    hooked, traced = [], []
    hooks = {"response": [lambda response: hooked.append(response.status_code)]}
    client = library.Client(base_url=sandbox.url, auth=("user", "secret"), event_hooks=hooks, follow_redirects=True)
    sandbox.reply_next(307, {"location": CHAT})
    response = pace(client).post("/old", json=ASK, extensions={"trace": lambda event, _: traced.append(event)})
    assert response.json()["choices"] and hooked == [307, 200]
    assert traced.count("http11.send_request_body.complete") == 2
    assert all(seen.headers["authorization"].startswith("Basic ") for seen in sandbox.requests)


def test_a_proxy_and_a_mount_are_kept(library, sandbox):
    mounts = {"http://localhost": library.MockTransport(lambda request: library.Response(200, text="mounted"))}
    with Sandbox() as proxy:
        client = pace(library.Client(proxy=proxy.url, mounts=mounts), limits="1 request/day")
        assert client.post(sandbox.url + CHAT, json=ASK).status_code == 200
        assert (proxy.stats.served, sandbox.stats.received) == (1, 0)
    mounted = f"http://localhost:{sandbox.port}/"
    assert client.get(mounted).text == "mounted"
    assert client.get(mounted).status_code == 429


def test_large_uploads_and_downloads_are_not_held_in_memory(library):
    megabyte = 2**20

    class Mirror(library.BaseTransport):
        def handle_request(self, request):
            size = sum(map(len, request.stream))
            return library.Response(200, content=(bytes(megabyte) for _ in range(size // megabyte)))

    client = pace(library.Client(transport=Mirror()))
    tracemalloc.start()
    with client.stream("POST", "http://127.0.0.1/files", content=(bytes(megabyte) for _ in range(100))) as response:
        received = sum(map(len, response.iter_bytes()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert received == 100 * megabyte
    assert peak < 20 * megabyte


def test_a_refused_upload_is_resent_only_if_it_can_be_read_again(library, sandbox):
    client = pace(library.Client(base_url=sandbox.url))
    sandbox.reply_next(429, {"retry-after-ms": "10"})
    sandbox.reply_next(200)
    assert client.post("/audio", files={"file": io.BytesIO(b"sound")}).status_code == 200
    sandbox.reply_next(429, {"retry-after-ms": "10"})
    assert client.post("/audio", content=iter([b"sound"])).status_code == 429
    assert [b"sound" in seen.body for seen in sandbox.requests] == [True] * 3


def test_a_changed_request_and_a_changed_reply_go_as_changed(library, sandbox):
    async def reroute(request, wire):
        headers = {name: value for name, value in request.headers.items() if name not in ("host", "authorization")}
        reply = await wire.send(Outgoing("POST", other.url + CHAT, headers, b"longer body"), lambda: None)
        return Reply(reply.status, reply.headers | {"x-note": "changed"}, (await reply.read()).upper())

    with Sandbox() as other:
        fields = [("content-encoding", "gzip"), ("set-cookie", "a=1"), ("set-cookie", "b=2")]
        other.reply_next(200, fields, gzip.compress(b"answer"))
        client = pace_in_place(library.Client(auth=("user", "secret")), Pacing(reroute))
        response = client.post(sandbox.url, content=b"short")
    (seen,) = other.requests
    assert (seen.body, seen.headers["host"]) == (b"longer body", f"127.0.0.1:{other.port}")
    assert "authorization" not in seen.headers
    assert (response.text, response.headers["x-note"]) == ("ANSWER", "changed")
    assert response.headers.get_list("set-cookie") == ["a=1", "b=2"]


def test_the_wire_reports_sending_only_when_it_can_see_it(library, sandbox):
    request, sent = library.Request("POST", sandbox.url + CHAT, json=ASK), []
    with library.HTTPTransport() as transport:
        wire = HttpxWire(library, request, lambda url: transport, blocking=True)
        run_blocking(wire.send(wire.outgoing(0), lambda: sent.append(True)))
    assert wire.reports_sending and sent == [True]
    assert wire.never_left(library.ConnectTimeout("")) and not wire.never_left(library.ReadTimeout(""))
    blind = HttpxWire(library, request, lambda url: library.MockTransport(print), blocking=True)
    assert not blind.reports_sending and not blind.never_left(library.ConnectTimeout(""))
