import asyncio
import json

import pytest

from paceline.sandbox import Sandbox

MANUAL = "".join(f"Rule {n:03}: be exact and be brief here.\n" for n in range(440))  # about 4,000 tokens
MARK = {"type": "ephemeral"}


def ask(paced, question, path="messages", **fields):
    body = {"model": "claude-sonnet-4-5", "max_tokens": 16, "messages": [{"role": "user", "content": question}]}
    return paced.post(path, body | fields)


def marks(seen):
    return seen.body.count(b"cache_control")


@pytest.mark.parametrize("stream", [False, True])
def test_one_call_warms_the_prefix_and_the_rest_fit_a_minute_that_they_would_have_overrun(client, stream):
    limits = ["400k input tokens/min bucket"]
    with Sandbox(limits, latency=0.05) as sandbox:
        paced = client(sandbox.url, limits, reuse_prefix=True, max_wait=20)
        answers = paced.together([ask(paced, f"{n:800}", system=MANUAL, stream=stream) for n in range(200)])
    assert [each.mark("prefix") for each in answers] == ["warming"] + ["warm"] * 199
    assert (sandbox.stats.refused, sandbox.stats.cached_tokens) == (0, 199 * len(MANUAL) // 4)
    assert sandbox.requests[-1].json["system"] == [{"type": "text", "text": MANUAL, "cache_control": MARK}]
    assert paced.tally.total().tokens == sandbox.stats.cached_tokens
    assert paced.tally.total().dollars > 1


def test_a_document_at_the_start_of_one_message_is_found_and_parted_from_the_question(client):
    with Sandbox() as sandbox:
        paced = client(sandbox.url, reuse_prefix=True)
        paced.together([ask(paced, f"{MANUAL}Question {n}") for n in range(10)])
    assert sandbox.stats.cached_tokens > 8 * 3700
    contents = [seen.json["messages"][0]["content"] for seen in sandbox.requests]
    texts = {each if isinstance(each, str) else "".join(block["text"] for block in each) for each in contents}
    assert texts == {f"{MANUAL}Question {n}" for n in range(10)}


def test_a_growing_conversation_reads_most_of_itself_from_the_cache(client):
    history = []
    with Sandbox() as sandbox:
        paced = client(sandbox.url, reuse_prefix=True)
        for n in range(20):
            history.append({"role": "user", "content": f"{n:3000}"})
            assert paced.run(ask(paced, "", system=MANUAL, messages=list(history))).status == 200
            history.append({"role": "assistant", "content": "Yes."})
    assert sandbox.stats.cached_tokens > 0.75 * sandbox.stats.input_tokens


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("messages", {"system": [{"type": "text", "text": MANUAL, "cache_control": MARK | {"ttl": "1h"}}]}),
        ("chat/completions", {"messages": [{"role": "system", "content": MANUAL}]}),
    ],
)
def test_the_users_own_marks_and_providers_that_need_none_are_warmed_but_left_alone(client, path, fields):
    with Sandbox(latency=0.02) as sandbox:
        paced = client(sandbox.url, reuse_prefix=True)
        paced.together([ask(paced, "Why?", path, **fields) for _ in range(10)])
    assert {seen.body for seen in sandbox.requests} == {json.dumps(sandbox.requests[0].json).encode()}
    assert sandbox.stats.cached_tokens > 9 * 3900


def test_short_prefixes_are_not_marked_and_unshared_ones_soon_stop_being(client):
    with Sandbox() as sandbox:
        paced = client(sandbox.url, reuse_prefix=True)
        paced.together([ask(paced, "Why?", system="Be brief.") for _ in range(5)])
        assert not any(map(marks, sandbox.requests))
        paced.together([ask(paced, "Why?", system=f"{n} {MANUAL}") for n in range(20)])
    assert sum(map(marks, sandbox.requests)) == 3


def test_a_provider_that_counts_cached_tokens_is_not_overrun(client):
    limits = ["30k tokens/500ms bucket"]
    with Sandbox(limits) as sandbox:
        paced = client(sandbox.url, limits, reuse_prefix=True)
        answers = paced.together([paced.chat(f"{MANUAL}{n}", max_tokens=16) for n in range(14)])
    assert ({each.status for each in answers}, sandbox.stats.refused) == ({200}, 0)


def test_a_warmer_that_fails_or_is_cancelled_hands_over(virtual):
    paced = virtual(reuse_prefix=True)
    paced.wire.script = [200, 500]
    calls = [asyncio.wait_for(ask(paced, str(n), system=MANUAL), 99 if n else 0.5) for n in range(5)]
    cancelled, failed, *rest = paced.together(calls)
    assert (type(cancelled), failed.status) == (TimeoutError, 500)
    assert [each.mark("prefix") for each in rest] == ["warming", "warm", "warm"]
