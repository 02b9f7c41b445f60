import anthropic
import openai
import pytest

from paceline.gateway.waits import longest_wait
from paceline.providers import read_limits

HELLO = [{"role": "user", "content": "hello"}]


def test_an_answer_says_how_long_it_queued_and_on_what(provider, front):
    sandbox = provider("1 request/300ms", family="none")
    door = front(sandbox, "1 request/300ms")
    first, second = door.call(), door.call()
    assert float(first.headers["x-paceline-queued"]) < 0.1 < float(second.headers["x-paceline-queued"])
    assert (second.headers["x-paceline-queued-on"], sandbox.stats.refused) == ("1 requests/300ms", 0)


def test_a_wait_past_the_sdks_timeout_is_its_own_rate_limit_error_at_once(sandbox, front):
    door = front(sandbox, "1 request/min")
    door.call(headers={"authorization": "Bearer k"})
    with pytest.raises(openai.RateLimitError) as caught:
        client = openai.OpenAI(base_url=f"{door.url}/v1", api_key="k", timeout=10)
        client.chat.completions.create(model="small", messages=HELLO)
    headers = caught.value.response.headers
    assert 50 <= int(headers["retry-after"]) <= 61
    assert headers["ratelimit-policy"] == '"1 requests/min";q=1;w=60'
    [reading] = read_limits("generic", dict(headers), 0)
    assert (reading.limit, reading.remaining, sandbox.stats.received) == (1, 0, 1)


def test_retry_after_counts_the_line_ahead(sandbox, front, stack):
    door = front(sandbox, "1 request/min")
    door.call()
    for _ in range(3):
        stack.callback(door.begin().close)
    door.until(waiting=3)
    headers = door.call(headers={"x-stainless-timeout": "100"}).headers
    assert 220 < int(headers["retry-after"]) <= 243
    assert headers["ratelimit"].startswith(f'"1 requests/min";r=0;t={headers["retry-after"]};')
    assert headers["ratelimit-policy"] == '"1 requests/min";q=1;w=60'


def test_a_long_pause_reaches_callers_with_its_length(sandbox, front):
    door = front(sandbox)
    sandbox.reply_next(429, {"retry-after": "40"}, {"error": {"message": "Rate limit reached"}})
    for _ in range(2):
        answer = door.call(headers={"x-paceline-max-wait": "5"})
        assert answer.status == 429 and 30 < int(answer.headers["retry-after"]) <= 45
        assert ";r=0;t=" in answer.headers["ratelimit"]
    assert sandbox.stats.received == 1


def test_retry_after_is_left_out_only_where_no_wait_will_help(sandbox, front, stack):
    door = front(sandbox, "1 concurrent", "100 tokens/min")
    huge = door.call(body={"model": "small", "messages": [{"role": "user", "content": "word " * 1000}]})
    assert (huge.status, huge.headers["retry-after"]) == (429, None)
    sandbox.stall_next(60)
    stack.callback(door.begin().close)
    door.until(in_flight=1)
    assert door.call(headers={"x-paceline-max-wait": "0"}).headers["retry-after"] == "1"


def test_anthropics_sdk_gets_anthropics_shape(sandbox, front):
    client = anthropic.Anthropic(base_url=front(sandbox, "1 request/min").url, api_key="k", timeout=10)
    client.messages.create(model="claude", max_tokens=16, messages=HELLO)
    with pytest.raises(anthropic.RateLimitError) as caught:
        client.messages.create(model="claude", max_tokens=16, messages=HELLO)
    assert (caught.value.body["type"], caught.value.body["error"]["type"]) == ("error", "rate_limit_error")


@pytest.mark.parametrize(
    ("headers", "ceiling", "expected"),
    [
        ({}, None, None),
        ({"x-stainless-timeout": "NOT_GIVEN", "x-stainless-read-timeout": "10"}, None, 9),
        ({"x-stainless-timeout": "600"}, 30, 30),
        ({"x-stainless-timeout": "10", "x-stainless-read-timeout": "600"}, None, 9),
        ({"x-server-timeout": "20"}, 30, 18),
        ({"x-stainless-timeout": "nan"}, 30, 30),
        ({"x-stainless-timeout": "-1"}, None, None),
    ],
)
def test_timeout_headers(headers, ceiling, expected):
    assert longest_wait(headers, ceiling) == expected


def test_a_caller_sets_its_longest_wait(sandbox, front):
    door = front(sandbox, "1 request/min")
    door.call()
    assert door.call(headers={"x-paceline-max-wait": "1"}).status == 429
    assert door.call(headers={"x-paceline-max-wait": "soon"}).status == 400


def test_asking_tells_the_wait_and_spends_nothing(sandbox, front):
    door, ask = front(sandbox, "1 request/min"), "/paceline/wait/v1/chat/completions"
    assert door.call(ask).json["seconds"] == 0
    assert door.call().status == 200
    wait = door.call(ask).json
    assert 50 < wait["seconds"] < 61
    assert door.call("/paceline/wait").status == 404
    assert (wait["cap"], sandbox.stats.received) == ("1 requests/min", 1)


def test_asking_heeds_priority(sandbox, front, stack):
    door, ask = front(sandbox, "1 request/min"), "/paceline/wait/v1/chat/completions"
    door.call()
    stack.callback(door.begin().close)
    door.until(waiting=1)
    assert [door.call(ask, headers={"x-paceline-priority": rank}).json["place"] for rank in "01"] == [2, 1]


def test_a_full_line_answers_at_once(sandbox, front, stack):
    door = front(sandbox, "1 request/min", top="max_calls = 2")
    door.call()
    for _ in range(2):
        stack.callback(door.begin().close)
    door.until(waiting=2)
    answer = door.call()
    assert answer.status == 429 and "line is full" in answer.json["error"]["message"]
    assert int(answer.headers["retry-after"]) >= 50 and "r=0" in answer.headers["ratelimit"]
    assert answer.headers["ratelimit-policy"] == '"2 concurrent";q=2;qu="concurrent-requests"'


def test_queued_bytes_are_bounded_and_given_back(sandbox, front):
    door = front(sandbox, "1 request/min", top="max_body_mb = 1\nmax_queued_mb = 1", more="models = 'small'")
    large = {"model": "small", "messages": [{"role": "user", "content": "x" * 600_000}]}
    door.call()
    held = door.begin(body=large)
    door.until(waiting=1)
    assert "line is full" in door.call(body=large).json["error"]["message"]
    held.close()
    door.until(waiting=0)
    held = door.begin(body=large)
    door.until(waiting=1)
    held.close()


def test_priority_goes_first(sandbox, front):
    door = front(sandbox, "1 concurrent")
    sandbox.stall_next(60)
    blocker = door.begin()
    door.until(in_flight=1)
    low = door.begin(headers={"x-who": "low"})
    door.until(waiting=1)
    high = door.begin(headers={"x-who": "high", "x-paceline-priority": "1"})
    door.until(waiting=2)
    blocker.close()
    assert door.finish(low).status == door.finish(high).status == 200
    assert [seen.headers["x-who"] for seen in sandbox.requests[1:]] == ["high", "low"]


class TestCallers:
    @pytest.fixture(autouse=True)
    def tokens(self, monkeypatch):
        for name in ("BATCH", "CHAT", "KEY"):
            monkeypatch.setenv(name, f"{name}-secret")

    callers = 'key_env = "KEY"\n[callers.batch]\ntoken_env = "BATCH"\n[callers.chat]\ntoken_env = "CHAT"\n'

    def as_(self, name, **more):
        return {"authorization": f"Bearer {name.upper()}-secret", "x-who": name, **more}

    def test_a_batch_cannot_starve_a_chat(self, sandbox, front):
        door = front(sandbox, "1 concurrent", more=self.callers)
        sandbox.stall_next(60)
        blocker = door.begin(headers=self.as_("batch"))
        door.until(self.as_("chat"), in_flight=1)
        calls = [door.begin(headers=self.as_("batch", **{"x-paceline-priority": "9"})) for _ in range(20)]
        door.until(self.as_("chat"), waiting=20)
        calls.append(door.begin(headers=self.as_("chat")))
        door.until(self.as_("chat"), waiting=21)
        blocker.close()
        assert {door.finish(call).status for call in calls} == {200}
        assert [seen.headers["x-who"] for seen in sandbox.requests].index("chat") <= 2

    def test_one_callers_limit_holds_up_nobody_else(self, sandbox, front, stack):
        door = front(sandbox, more=self.callers + 'limits = "1 request/min"')
        door.call(headers=self.as_("chat"))
        stack.callback(door.begin(headers=self.as_("chat")).close)
        door.until(self.as_("chat"), waiting=1)
        assert [door.call(headers=self.as_("batch")).status for _ in range(3)] == [200] * 3

    def test_one_caller_cannot_fill_the_line_for_another(self, sandbox, front, stack):
        door = front(sandbox, top="max_calls = 2", more=self.callers)
        sandbox.stall_next(60)
        stack.callback(door.begin(headers=self.as_("batch")).close)
        door.until(self.as_("chat"), in_flight=1)
        assert door.call(headers=self.as_("batch")).status == 429
        assert door.call(headers=self.as_("chat")).status == 200

    def test_callers_do_not_share_cached_answers(self, sandbox, front):
        door = front(sandbox, more=self.callers + "[savings]\ncache = 'all'")
        for token in ("CHAT-secret", "BATCH-secret", "CHAT-secret"):
            door.call(headers={"authorization": f"Bearer {token}"})
        assert sandbox.stats.received == 2
