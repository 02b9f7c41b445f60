import socket

import pytest

from paceline.errors import InputError
from paceline.sandbox import Sandbox
from paceline.savings.portability import url_for_model

DAY = ["30 requests/day per model"]


def models(sandbox):
    return [seen.json["model"] for seen in sandbox.requests]


def test_the_first_rule_that_applies_picks_the_model(client):
    rules = ["gpt-4o-mini under 50 tokens", "cheap if easy", lambda call: "coder" if "tools" in call.body else None]
    with Sandbox() as sandbox:
        paced, long = client(sandbox.url, route=rules), "word " * 100
        calls = [
            paced.chat(),
            paced.chat(long),
            paced.chat(long, {"x-paceline-hint": "easy"}),
            paced.chat(long, tools=[]),
        ]
        answers = [paced.run(call) for call in [*calls, paced.embed("short")]]
    assert models(sandbox) == ["gpt-4o-mini", "gpt-4o", "cheap", "coder", "text-embedding-3-small"]
    assert [each.mark("served-by") for each in answers] == [f"{name} at {sandbox.url[7:]}" for name in models(sandbox)]
    assert not any("x-paceline-hint" in seen.headers for seen in sandbox.requests)
    assert paced.tally.total().applied == 3
    assert paced.tally.total().dollars > 0


def test_a_call_whose_history_the_provider_holds_is_not_taken_for_a_short_one(virtual):
    paced = virtual(route="small under 500 tokens")
    paced.run(paced.post("responses", {"model": "big", "input": "And then?", "previous_response_id": "resp_1"}))
    assert paced.wire.seen[0]["model"] == "big"


@pytest.mark.parametrize(("choose", "complaint"), [(lambda call: 7, "not int"), (lambda call: 1 / 0, "ZeroDivision")])
def test_a_routing_function_that_goes_wrong_fails_its_call_unsent(virtual, choose, complaint):
    paced = virtual(route=choose)
    answer = paced.run(paced.chat())
    assert (answer.status, paced.wire.seen) == (400, [])
    assert complaint in answer.json["error"]["message"]


@pytest.mark.parametrize(
    "fields", [{"tools": [{"type": "mcp", "authorization": "secret"}]}, {"data_sources": [{"key": "secret"}]}]
)
def test_secrets_in_a_body_reach_no_other_upstream(virtual, fields):
    paced = virtual(["1 request/day"], spill="llama at http://other/v1")
    assert [each.status for each in paced.together([paced.chat(**fields) for _ in "ab"])] == [200, 429]


def test_a_model_named_in_the_path_is_replaced_there():
    assert url_for_model("https://h/v1beta/models/pro:generateContent", "lite").endswith("/lite:generateContent")
    assert url_for_model("https://h/openai/deployments/a/chat/completions?v=1", "b") == (
        "https://h/openai/deployments/b/chat/completions?v=1"
    )


@pytest.mark.parametrize("declared", [DAY, None])
def test_a_job_larger_than_one_models_day_finishes_on_the_second(client, declared):
    with Sandbox(DAY) as sandbox:
        paced = client(sandbox.url, declared, spill="second")
        answers = paced.together([paced.chat(str(n)) for n in range(50)])
    assert ({each.status for each in answers}, sandbox.stats.refused) == ({200}, 0)
    assert (models(sandbox).count("gpt-4o"), models(sandbox).count("second")) == (30, 20)
    assert [each.mark("served-by").split()[0] for each in answers] == [each.json["model"] for each in answers]


def test_a_short_wait_is_waited_and_with_no_room_anywhere_the_soonest_is(virtual):
    paced = virtual(["1 request/20s per model"], spill="second")
    answers = paced.together([paced.chat(str(n)) for n in range(8)])
    assert {each.status for each in answers} == {200}
    assert [each.mark("served-by").split()[0] for each in answers[:4]] == ["gpt-4o", "gpt-4o", "second", "second"]


def test_when_every_day_is_spent_the_call_fails_for_its_own_model(virtual):
    paced = virtual(["1 request/day per model"], spill="second")
    assert [each.status for each in paced.together([paced.chat(str(n)) for n in range(3)])] == [200, 200, 429]
    assert paced.clock.elapsed < 5


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("embeddings", {"input": "a"}),
        ("responses", {"previous_response_id": "resp_1"}),
        ("responses", {"input": [{"id": "msg_1"}], "store": False}),
        ("responses", {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        ("completions", {"prompt": [[15496, 995]]}),
        ("chat/completions", {"messages": [{"role": "assistant", "audio": {"id": "audio_1"}}]}),
        ("chat/completions", {"store": True}),
        ("chat/completions", {"logit_bias": {"1": 5}}),
        ("chat/completions", {"messages": [{"role": "user", "content": [{"file": {"file_id": "f"}}]}]}),
        ("messages", {"messages": [{"role": "assistant", "content": [{"type": "thinking", "signature": "s"}]}]}),
    ],
)
def test_a_call_that_depends_on_its_model_or_account_never_spills(virtual, path, fields):
    paced = virtual(["1 request/day per model"], spill="second")
    assert [each.status for each in paced.together([paced.post(path, {"model": "m"} | fields) for _ in "ab"])] == [
        200,
        429,
    ]


def test_another_upstream_gets_its_own_key_and_limits_and_nothing_of_the_first(client, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "second-key")
    secrets = dict.fromkeys(("x-api-key", "api-key", "cookie", "openai-organization", "x-custom"), "first-key")
    with Sandbox() as first, Sandbox() as other:
        spill = f"llama at {other.url}/v1 with OTHER_KEY within 3 requests/day"
        paced = client(first.url, ["1 request/day"], spill=spill)
        answers = [paced.run(paced.chat(str(n), secrets)) for n in range(5)]
    assert [each.status for each in answers] == [200, 200, 200, 200, 429]
    assert answers[1].mark("served-by") == f"llama at {other.url[7:]}"
    assert {seen.headers["authorization"] for seen in other.requests} == {"Bearer second-key"}
    assert "first-key" not in repr(other.requests)
    assert "second-key" not in repr(first.requests)


def test_callers_who_spill_under_one_key_still_share_no_answers(client):
    with Sandbox() as first, Sandbox() as other:
        paced = client(first.url, ["1 request/day"], spill=f"llama at {other.url}", cache=True)
        paced.run(paced.chat())
        answers = [paced.run(paced.chat(seed=1, headers={"authorization": key})) for key in "aba"]
    assert [each.mark("cache") for each in answers] == ["miss", "miss", "hit"]


def test_a_stand_in_that_is_down_or_rejects_the_call_does_not_fail_it(client, caplog):
    with Sandbox() as first, Sandbox() as other, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        other.reply_next(404)
        spill = [f"a at http://127.0.0.1:{deaf.getsockname()[1]}", f"b at {other.url}"]
        paced = client(first.url, ["1 request/400ms"], spill=spill, spill_after=0.1)
        answers = paced.together([paced.chat(), paced.chat()])
    assert [each.json["model"] for each in answers] == ["gpt-4o", "gpt-4o"]
    assert "cannot be reached" in caplog.text
    assert "HTTP 404" in caplog.text


@pytest.mark.parametrize(
    ("spill", "complaint"),
    [("m at groq", r"\$GROQ_API_KEY"), ("m at grok", "one of: .*groq"), ("m at http://api.groq.com", "https")],
)
def test_a_spill_over_that_cannot_work_is_refused_up_front(client, monkeypatch, spill, complaint):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    with pytest.raises(InputError, match=complaint):
        client("http://llm", spill=spill)
