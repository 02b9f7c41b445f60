import gzip
import http.client
import json
import socket

import anthropic
import openai
import pytest

HELLO = [{"role": "user", "content": "hello"}]
STREAM = {"model": "small", "messages": HELLO, "stream": True}


def test_bytes_pass_unchanged_both_ways(sandbox, front):
    body = b'{ "model":"small",\n"messages":[{"role":"user","content":"h\\u00e9"}] }'
    sandbox.reply_next(201, {"x-request-id": "r1", "content-type": "x/y"}, b"\x00\xff answer")
    answer = front(sandbox).call("/v1/chat/completions?a=%2F+b", body, {"authorization": "Bearer own", "x-mine": "1"})
    [seen] = sandbox.requests
    assert (seen.path, seen.body) == ("/v1/chat/completions?a=%2F+b", body)
    assert (seen.headers["authorization"], seen.headers["x-mine"]) == ("Bearer own", "1")
    assert (answer.status, answer.body, answer.headers["x-request-id"]) == (201, b"\x00\xff answer", "r1")


def test_what_is_for_one_hop_stays_there(sandbox, front):
    sandbox.reply_next(200, {"set-cookie": "a=1"}, {})
    headers = {"cookie": "session=1", "connection": "x-hop", "x-hop": "1", "x-paceline-priority": "2"}
    answer = front(sandbox).call(headers=headers)
    assert not sandbox.requests[0].headers.keys() & {"cookie", "x-hop", "x-paceline-priority"}
    assert sandbox.requests[0].headers["host"] == sandbox.url.removeprefix("http://")
    assert "set-cookie" not in answer.headers


def test_official_sdks_work_whole_and_streamed(sandbox, front):
    door = front(sandbox)
    chat = openai.OpenAI(base_url=f"{door.url}/v1", api_key="k").chat.completions
    assert "hello" in chat.create(model="small", messages=HELLO).choices[0].message.content
    assert "hello" in "".join(part.choices[0].delta.content or "" for part in chat.create(**STREAM) if part.choices)
    messages = anthropic.Anthropic(base_url=door.url, api_key="k").messages
    with messages.stream(model="claude", max_tokens=16, messages=HELLO) as stream:
        assert "hello" in stream.get_final_text()


@pytest.mark.parametrize("size", [0, 10, 3_000_000])
def test_large_and_compressed_answers_arrive_whole(sandbox, front, size):
    door, body = front(sandbox), b"x" * size
    sandbox.reply_next(200, {}, body)
    sandbox.reply_next(200, {"content-encoding": "gzip"}, gzip.compress(body))
    assert door.get("/v1/files/f/content").body == body
    answer = door.get("/v1/files/f/content", {"accept-encoding": "gzip"})
    assert (answer.body, answer.headers["content-encoding"]) == (body, None)


def test_a_chunked_upload_arrives_whole(sandbox, front):
    sandbox.reply_next(200, {}, {})
    assert front(sandbox).call("/v1/files", iter([b"a" * 300_000, b"b"])).status == 200
    assert sandbox.requests[0].body == b"a" * 300_000 + b"b"


def test_a_sender_that_asks_first_is_told_to_go_on(sandbox, front):
    connection = front(sandbox).begin("/v1/files", None, {"expect": "100-continue", "content-length": "2"}, "POST")
    assert connection.sock.recv(100).startswith(b"HTTP/1.1 100 ")
    connection.close()


def test_a_stream_passes_chunk_by_chunk_and_a_hang_up_frees_its_slot(sandbox, front):
    door = front(sandbox, "1 concurrent")
    sandbox.stall_next(60, after_events=1)
    connection = door.begin(body=STREAM)
    response = connection.getresponse()
    assert response.readline().startswith(b"data: ")
    door.until(in_flight=1)
    response.close()
    connection.close()
    assert door.call().status == 200


def test_a_stream_of_known_length_is_not_held_back(provider, front):
    sandbox = provider(event_gap=60)
    sandbox.reply_next(200, {"content-type": "text/event-stream", "content-length": "4"}, [b"1\n", b"2\n"])
    connection = front(sandbox).begin(body=STREAM)
    with connection.getresponse() as response:
        assert response.readline() == b"1\n"
    connection.close()


def test_a_caller_that_hangs_up_leaves_the_line_unsent(sandbox, front):
    door = front(sandbox, "1 request/min")
    door.call()
    connection = door.begin()
    door.until(waiting=1)
    connection.close()
    door.until(waiting=0, in_flight=0)
    assert sandbox.stats.received == 1


def test_a_cut_stream_does_not_look_whole(sandbox, front):
    door = front(sandbox, "1 concurrent")
    sandbox.drop_next(after_events=2)
    with pytest.raises(http.client.IncompleteRead):
        door.call(body=STREAM)
    assert door.call().status == 200


def test_a_dropped_call_is_a_502_and_is_not_sent_again(sandbox, front):
    door = front(sandbox, "1 concurrent")
    sandbox.drop_next()
    assert (door.call().status, sandbox.stats.received) == (502, 1)
    assert door.call().status == 200


def test_an_upstream_that_is_down_is_named(start):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        answer = start(f'[upstreams.main]\nurl = "{url}"').call("/v1/chat/completions?key=secret")
    assert answer.status == 502
    assert url in answer.json["error"]["message"] and b"secret" not in answer.body


def test_a_refusal_is_retried_out_of_the_callers_sight(sandbox, front):
    door = front(sandbox)
    sandbox.reply_next(429, {"retry-after-ms": "50"}, {"error": {"message": "Rate limit reached"}})
    assert door.call().status == 200
    assert door.until(refused=1)["refusals"][0]["cure"]


def test_a_body_over_the_limit_is_refused_unsent(sandbox, front):
    door, body = front(sandbox, top="max_body_mb = 1"), json.dumps({"model": "x" * 2**20}).encode()
    for sent in (body, iter([body])):
        answer = door.call(body=sent)
        assert answer.status == 413 and "max_body_mb" in answer.json["error"]["message"]
    assert sandbox.stats.received == 0


def test_a_stream_that_is_left_after_its_last_event_was_answered(sandbox, front):
    door = front(sandbox)
    events = door.call(body=STREAM).body.count(b"data: ")
    sandbox.stall_next(60, after_events=events)
    connection = door.begin(body=STREAM)
    with connection.getresponse() as response:
        assert b"data: [DONE]\n" in response
    connection.close()
    door.until(answered=2, in_flight=0)
