import json
import os
import time
from pathlib import Path

import httpx
import pytest

from paceline import explain, pace
from paceline.diagnosis.archive import Heading, Record
from paceline.diagnosis.report import report_on
from paceline.sandbox import Sandbox

SAMPLE = Path(__file__).with_name("archive-1.jsonl")
OK = (200, {}, {})
CHAT = json.dumps({"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "private words"}]})


@pytest.fixture
def probe(paceline):
    return lambda *arguments: json.loads(paceline("probe", *arguments, "--yes", "--json")[1])


@pytest.fixture(params=[{"x-ratelimit-resource": "core"}, {}], ids=["resource named", "bare"])
def github(serve, request):
    """60 an hour, of which one is gone. The second response comes from another region's counter."""
    reset = int(time.time()) + 3590

    def answer(call):
        used, ends = (17, reset - 2153) if call == 2 else (min(60, call + 1), reset)
        counter = {"limit": 60, "used": used, "remaining": 60 - used, "reset": ends}
        headers = {f"x-ratelimit-{name}": value for name, value in counter.items()} | request.param
        return (200, headers, {}) if call < 60 else (403, headers, {"message": "Hourly rate limit exceeded."})

    return serve(answer)


def test_github_shows_two_counters_and_a_403(github, probe, paceline):
    report = probe(github.url, "-o", "burst.jsonl")
    seen, main = report["observed"], report["inferred"][0]
    assert (seen["refused"]["call"], seen["refused"]["status"], len(github.seen)) == (60, 403, 60)
    assert [(each["responses"], each["last_remaining"]) for each in seen["counters"]] == [(59, 0), (1, 43)]
    assert main["limit"] == "60 requests/hour"
    assert probe("burst.jsonl") == report
    observed, inferred = paceline("probe", "burst.jsonl")[1].split("Inferred")
    assert "call 60 was refused with 403" in observed and "2 counters" in observed
    assert "requests/hour" in inferred and "requests/hour" not in observed


def test_a_paced_client_never_sends_the_call_that_github_would_refuse(github):
    with pace(httpx.Client(), store="memory") as client:
        responses = [client.get(github.url) for _ in range(61)]
    assert [each.status_code for each in responses] == [200] * 59 + [429] * 2
    assert len(github.seen) == 59
    assert explain(responses[-1]).kind == "period_cap"


def test_a_bucket_is_inferred_from_the_sandbox(probe):
    with Sandbox(["12 requests/day bucket"]) as sandbox:
        report = probe(f"{sandbox.url}/v1/chat/completions", "-d", CHAT)
    assert report["observed"]["refused"]["call"] == 13
    assert [(each["limit"], each["mechanism"]) for each in report["inferred"]] == [("12 requests/day", "bucket")]


@pytest.mark.parametrize("limit", ["5 requests/min", "7 requests/10s"])
def test_what_is_seen_outranks_what_is_documented(probe, limit):
    with Sandbox([f"{limit} sliding"]) as sandbox:  # with Anthropic's headers, which are a minute's bucket's
        (inferred,) = probe(f"{sandbox.url}/v1/messages", "-d", CHAT)["inferred"]
    assert (inferred["limit"], "sliding" in inferred["mechanism"]) == (limit, True)


@pytest.mark.parametrize(
    ("reset", "mechanism"),
    [(lambda call: 61 - call, "fixed"), (lambda call: 60, "sliding"), (lambda call: 3 * call, "bucket")],
)
def test_the_mechanism_shows_in_how_the_reset_moves(reset, mechanism):
    def record(call):
        counter = {"limit": 20, "remaining": 20 - call, "reset": reset(call)}
        return Record(call, call, 0, 200, {f"x-ratelimit-{name}": str(value) for name, value in counter.items()})

    (inferred,) = report_on(Heading(1), [record(call) for call in range(1, 16)]).inferred
    assert (inferred.window_s, inferred.mechanism) == (60, mechanism)


def test_a_window_that_renews_is_still_one_counter():
    def record(at):
        counter = {"limit": 50, "remaining": 49 - at % 10, "reset": 1_800_000_010 + at // 10 * 10}
        return Record(at + 1, at, 0, 200, {f"x-ratelimit-{name}": str(value) for name, value in counter.items()})

    assert len(report_on(Heading(1, started=1_800_000_000), list(map(record, range(30)))).observed.counters) == 1


def test_without_counters_the_refusal_is_the_evidence(serve, probe):
    report = probe(serve(lambda call: OK if call <= 7 else (429, {"retry-after": 40}, {})).url)
    assert (report["observed"]["counters"], report["inferred"][0]["limit"]) == ([], "7 requests/min")


@pytest.mark.parametrize("answer", [b"", b"\n", b"no\n"])
def test_nothing_is_sent_without_consent(serve, paceline, tmp_path, answer):
    server = serve(lambda _: OK)
    code, _, said = paceline("probe", f"{server.url}/v1/chat/completions", "-d", CHAT, stdin=answer)
    assert (code, server.seen, list(tmp_path.iterdir())) == (2, [], [])
    assert "up to 100 POST requests" in said and "500 of output" in said and "--yes" in said


def test_it_stops_at_its_bound_on_calls(serve, paceline):
    server = serve(lambda _: OK)
    code, out, _ = paceline("probe", server.url, "--max-calls", 9, "--concurrency", 4, stdin=b"Y\n")
    assert (code, len(server.seen), "the calls ran out" in out) == (0, 9, True)


def test_it_stops_at_its_bound_on_time(serve, probe):
    server = serve(lambda _: time.sleep(1))
    assert "the time ran out" in probe(server.url, "--max-seconds", 0.05)["observed"]["stopped"]


@pytest.mark.parametrize(
    ("answer", "says"),
    [((401, {}, {}), "no rate limit"), ((302, {"location": "/next"}, {}), "not followed"), (None, "no response")],
)
def test_any_other_failure_stops_it_at_once(serve, paceline, answer, says):
    server = serve(lambda _: answer)
    code, out, _ = paceline("probe", server.url, "--yes")
    assert (code, len(server.seen), says in out) == (1, 1, True)


def test_no_secret_is_kept_or_printed(serve, paceline, monkeypatch, tmp_path):
    monkeypatch.setenv("MY_KEY", "hush-in-header")
    echoes = {
        "set-cookie": "hush",
        "x-ratelimit-key": "hush",
        "x-ratelimit-scope": "hush-in-header",
        "x-ratelimit-bucket": "hush-in-query",
        "ratelimit": '"all";r=0;t=5;pk=:hush:',
    }
    server = serve(lambda _: (429, echoes, {"error": "hush: private words"}))
    _, out, said = paceline("probe", f"{server.url}/hush?key=hush-in-query", "-y", "-d", CHAT, "--key-env", "MY_KEY")
    (archive,) = tmp_path.glob("probe-*.jsonl")
    assert server.seen[0]["authorization"] == "Bearer hush-in-header"
    assert "r=0;t=5" in archive.read_text()
    assert not any(word in out + said + archive.read_text() for word in ("hush", "private"))
    assert os.name == "nt" or archive.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--max-calls", "10001"], "at most 10,000"),
        (["--max-seconds", "nan"], "above 0"),
        (["-H", "hush"], "A header is"),
        (["--key-env", "sk-hush"], "environment variable"),
        (["-o", SAMPLE], "never overwritten"),
    ],
)
def test_bad_options_send_nothing(serve, paceline, options, says):
    server = serve(lambda _: OK)
    code, _, said = paceline("probe", server.url, "--yes", *options)
    assert (code, server.seen, says in said, "hush" in said) == (2, [], True, False)


def test_the_kept_archive_opens_however_it_was_saved(probe, tmp_path):
    (tmp_path / "saved.jsonl").write_text(f"\n{SAMPLE.read_text()}\n", "utf-16", newline="\r\n")
    report = probe(SAMPLE)
    assert (report["observed"]["refused"]["call"], report["inferred"][0]["limit"]) == (3, "2 requests/min")
    assert probe("saved.jsonl") == report


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "not the archive"),
        ('{"paceline_probe": 2}', "format 2"),
        ('{"paceline_probe": 1}\n{"call": 1, "sent', "Line 2"),
        ('{"paceline_probe": 1}\n{"call": 1, "sent_s": 1e300, "took_s": 0, "status": 200}', "Line 2"),
    ],
)
def test_a_bad_archive_is_named(paceline, tmp_path, text, says):
    (tmp_path / "bad.jsonl").write_text(text)
    code, _, said = paceline("probe", "bad.jsonl")
    assert (code, says in said) == (2, True)
