"""Each saving works through the gateway, and is counted. What they do in detail is tested with the savings."""

HELLO = [{"role": "user", "content": "hello"}]


def saved(door):
    return {row["switch"]: row for row in door.get("/paceline/state").json["saved"]}


def test_cache(sandbox, front):
    door = front(sandbox, more="[savings]\ncache = true")
    body = {"model": "small", "messages": HELLO, "temperature": 0}
    first, second = door.call(body=body), door.call(body=body)
    assert (second.body, second.headers["x-paceline-cache"], sandbox.stats.received) == (first.body, "hit", 1)
    assert saved(door)["cache"]["calls"] == saved(door)["total"]["calls"] == 1
    assert b'paceline_saved_calls_total{switch="cache"} 1' in door.get("/metrics").body


def test_merge(sandbox, front):
    door = front(sandbox, "1 request/500ms", more="[savings]\nmerge = true")
    calls = [door.begin("/v1/embeddings", {"model": "embed", "input": f"text {number}"}) for number in range(10)]
    assert len({str(door.finish(call).json["data"]) for call in calls}) == 10
    assert saved(door)["merge"]["calls"] == 10 - sandbox.stats.received > 0


def test_trim_and_route(sandbox, front):
    door = front(sandbox, more="[savings]\ntrim = 100\nroute = 'small under 200 tokens'")
    old = [{"role": "user", "content": "word " * 500}, {"role": "assistant", "content": "yes"}]
    answer = door.call(body={"model": "large", "messages": old + HELLO})
    assert answer.headers["x-paceline-served-by"].startswith("small at ")
    assert b"word" not in sandbox.requests[0].body
    assert saved(door).keys() == {"trim", "route", "total"}


def test_reuse_prefix(sandbox, front):
    door = front(sandbox, more="[savings]\nreuse_prefix = true")
    for question in "abc":
        body = {"model": "claude", "max_tokens": 16, "system": "A long rule. " * 2000}
        door.call("/v1/messages", body | {"messages": [{"role": "user", "content": question}]})
    assert b"cache_control" in sandbox.requests[-1].body
    assert saved(door)["reuse_prefix"]["tokens"] > 1000


def test_spill_to_an_upstream_of_the_file_uses_its_key_and_limits(provider, start, monkeypatch):
    monkeypatch.setenv("KEY", "stored")
    main, spare = provider(), provider()
    door = start(f"""
        upstreams.main = {{ url = "{main.url}/v1", limits = "1 request/day", default = true }}
        upstreams.spare = {{ url = "{spare.url}/v1", limits = "2 requests/day", key_env = "KEY" }}
        savings.spill = "llama at spare"
    """)
    own = {"authorization": "Bearer own"}
    assert [door.call(headers=own).status, door.call(headers=own).status] == [200, 200]
    assert [door.call("/spare/v1/chat/completions").status, door.call(headers=own).status] == [200, 429]
    assert [seen.headers["authorization"] for seen in spare.requests] == ["Bearer stored"] * 2


def test_gateways_with_different_tokens_share_no_answers(sandbox, front):
    for token in ("one", "two"):
        front(sandbox, more="[savings]\ncache = 'all'", token=token).call(headers={"x-paceline-token": token})
    assert sandbox.stats.received == 2
