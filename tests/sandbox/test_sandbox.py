import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from paceline.errors import InputError
from paceline.sandbox import Sandbox

HELLO = [{"role": "user", "content": "hello there"}]
HTTP = httpx.Client(trust_env=False)


def chat(sandbox, tokens=1, model="m", path="/v1/chat/completions", **fields):
    body = {"model": model, "messages": [{"role": "user", "content": "abcd" * tokens}], **fields}
    return HTTP.post(sandbox.url + path, json=body)


def message(sandbox, tokens=1, **fields):
    return chat(sandbox, tokens, path="/v1/messages", **fields)


def test_the_openai_sdk_reads_every_answer_whole_and_streamed():
    with Sandbox() as sandbox, openai.OpenAI(base_url=f"{sandbox.url}/v1", api_key="k") as client:
        whole = client.chat.completions.create(model="m", messages=HELLO, n=2, max_tokens=5)
        assert [choice.message.content for choice in whole.choices] == ["You said: hello there"] * 2
        assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (3, 10)
        with client.chat.completions.stream(
            model="m", messages=HELLO, stream_options={"include_usage": True}
        ) as chunks:
            final = chunks.get_final_completion()
        assert (final.choices[0].message.content, final.usage.total_tokens) == ("You said: hello there", 19)
        assert client.responses.create(model="m", input="hi").output_text == "You said: hi"
        with client.responses.stream(model="m", input=HELLO) as events:
            assert events.get_final_response().usage.output_tokens == 16
        assert (sandbox.stats.served, sandbox.stats.in_flight) == (4, 0)


def test_the_anthropic_sdk_reads_every_answer_whole_and_streamed():
    with Sandbox() as sandbox, anthropic.Anthropic(base_url=sandbox.url, api_key="k") as client:
        whole = client.messages.create(model="m", messages=HELLO, max_tokens=100)
        with client.messages.stream(model="m", messages=HELLO, max_tokens=100) as events:
            streamed = events.get_final_message()
    assert whole.content[0].text == streamed.content[0].text == "You said: hello there"
    assert whole.usage.output_tokens == streamed.usage.output_tokens == 16


def test_a_vector_depends_on_its_text_alone():
    with Sandbox() as sandbox, openai.OpenAI(base_url=f"{sandbox.url}/v1", api_key="k") as client:
        packed = client.embeddings.create(model="e", input=["a", "b"]).data
        plain = client.embeddings.create(model="e", input="b", encoding_format="float").data
        assert packed[0].embedding != packed[1].embedding == plain[0].embedding
        with pytest.raises(openai.BadRequestError, match=r"input\[1\]"):
            client.embeddings.create(model="e", input=["a", ""])


@pytest.mark.parametrize(
    ("rule", "charged"), [("refund", 116), ("sum", 400), ("larger", 300), ("after", 116), ("input", 100)]
)
def test_each_rule_charges_its_own_way(rule, charged):
    with Sandbox("1000 tokens/min", rule=rule) as sandbox:
        assert chat(sandbox, 100, max_tokens=300).headers["x-ratelimit-remaining-tokens"] == str(1000 - charged)


@pytest.mark.parametrize(
    ("family", "header", "words"),
    [
        ("openai", "x-ratelimit-remaining-requests", "requests per minute: Limit 1, Used 1, Requested 1"),
        ("anthropic", "anthropic-ratelimit-requests-remaining", "rate limit of 1 requests per minute"),
        ("cerebras", "x-ratelimit-remaining-requests-minute", "Requests per minute limit exceeded"),
    ],
)
def test_each_family_refuses_in_its_own_words(family, header, words):
    with Sandbox("1 request/min", family=family) as sandbox:
        served, refused = chat(sandbox), chat(sandbox)
    assert (served.status_code, served.headers[header]) == (200, "0")
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "60")
    assert words in refused.text


def test_a_silent_provider_gives_no_hint():
    with Sandbox("1 request/min", family="none") as sandbox:
        _, refused = chat(sandbox), chat(sandbox)
    assert refused.status_code == 429
    assert not [name for name in refused.headers if "ratelimit" in name or "retry" in name]


def test_waiting_as_advised_is_enough():
    with Sandbox("1 request/200ms bucket") as sandbox:
        chat(sandbox)
        time.sleep(int(chat(sandbox).headers["retry-after-ms"]) / 1000)
        assert chat(sandbox).status_code == 200


def test_limits_cover_a_model_or_the_account():
    with Sandbox(["1 request/min per model", "3 requests/min", "5 tokens/min for tiny"]) as sandbox:
        assert "Request too large for tiny" in chat(sandbox, 6, "tiny").text
        assert [chat(sandbox, 6, model).status_code for model in "aabcd"] == [200, 429, 200, 200, 429]


def test_calls_past_the_slots_are_refused():
    with Sandbox("2 concurrent", latency=0.3) as sandbox, ThreadPoolExecutor(5) as threads:
        statuses = sorted(threads.map(lambda _: chat(sandbox).status_code, range(5)))
        assert statuses == [200, 200, 429, 429, 429]
        assert (sandbox.stats.peak_in_flight, sandbox.stats.in_flight) == (2, 0)


@pytest.mark.parametrize("mechanism", ["sliding", "bucket"])
def test_changed_limits_remember_what_was_spent(mechanism):
    with Sandbox("1 request/min") as sandbox:
        chat(sandbox)
        sandbox.set_limits(f"2 requests/min {mechanism}")
        assert [chat(sandbox).status_code for _ in range(2)] == [200, 429]


def test_a_marked_prefix_is_free_once_the_first_response_has_begun():
    system = [{"type": "text", "text": "abcd" * 4000, "cache_control": {"type": "ephemeral"}}]
    with Sandbox("100k input tokens/min", latency=0.2) as sandbox, ThreadPoolExecutor(2) as threads:
        for cold in threads.map(lambda _: message(sandbox, 500, system=system).json()["usage"], range(2)):
            assert (cold["cache_creation_input_tokens"], cold["cache_read_input_tokens"]) == (4000, 0)
        sandbox.latency = 0
        warm = message(sandbox, 1000, system=system)
        assert (warm.json()["usage"]["input_tokens"], warm.json()["usage"]["cache_read_input_tokens"]) == (1000, 4000)
        assert warm.headers["anthropic-ratelimit-input-tokens-remaining"] == "90000"
        assert message(sandbox, system="abcd" * 4000).json()["usage"]["cache_read_input_tokens"] == 0


def test_an_openai_prefix_is_cached_unasked_and_still_counts():
    with Sandbox("10k tokens/min") as sandbox:
        replies = [chat(sandbox, tokens) for tokens in (2000, 3000)]
    assert [reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies] == [0, 1920]
    assert replies[1].headers["x-ratelimit-remaining-tokens"] == "5000"


def test_scripted_replies_and_faults_come_in_order():
    with Sandbox(keep=3) as sandbox:
        sandbox.reply_next(503, {"retry-after": "7"}, {"error": "busy"})
        sandbox.drop_next()
        sandbox.drop_next(after_events=2)
        sandbox.stall_next(30)
        busy = chat(sandbox)
        assert (busy.status_code, busy.headers["retry-after"], busy.json()) == (503, "7", {"error": "busy"})
        assert busy.headers["content-type"] == "application/json"
        with pytest.raises(httpx.RemoteProtocolError, match="without sending a response"):
            chat(sandbox)
        with pytest.raises(httpx.RemoteProtocolError, match="complete message body"):
            chat(sandbox, stream=True)
        with pytest.raises(httpx.ReadTimeout):
            HTTP.post(f"{sandbox.url}/v1/responses", json={"model": "m", "input": "a"}, timeout=0.1)
        assert (sandbox.stats.received, sandbox.stats.served) == (4, 3)
        assert [seen.status for seen in sandbox.requests] == [None, 200, None]
        assert sandbox.requests[-1].json["input"] == "a"


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b'{"model": "m"}', b'{"model": "m", "messages": [1]}'])
def test_a_malformed_request_gets_a_400(body):
    with Sandbox() as sandbox:
        assert HTTP.post(f"{sandbox.url}/v1/chat/completions", content=body).status_code == 400


@pytest.mark.parametrize("options", [{"family": "acme"}, {"rule": "x"}, {"latency": -1}, {"port": 70_000}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Sandbox(**options)


def test_a_port_in_use_is_an_error_not_a_hang():
    with Sandbox() as first, pytest.raises(OSError, match="in use"), Sandbox(port=first.port):
        pass


def test_the_command_serves_until_stopped_and_then_reports():
    command = [sys.executable, "-m", "paceline", "sandbox", "--port", "0", "--limit", "1rpm", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().split()[2].rstrip(",")
            for _ in range(2):
                HTTP.post(f"{url}/v1/chat/completions", json={"model": "m", "messages": HELLO})
        finally:
            process.send_signal(signal.SIGINT)
        report = json.load(process.stdout)
    assert (report["served"], report["refused"], process.returncode) == (1, 1, 0)
