import asyncio
import socket
import time

import pytest

from paceline.batch import run_batch_async, runner
from paceline.batch.forecast import quota_seconds
from paceline.batch.gate import FIRST
from paceline.errors import InputError, QuotaError
from paceline.governor.call import own_reply
from paceline.governor.pacer import Pacer
from paceline.governor.status import CapStatus, PoolStatus
from paceline.quota import Cost, Ledger, parse_limits

JSON = {"content-type": "application/json"}


def test_each_format_is_sent_as_written_and_answered_in_one(job):
    rows = [job.row("a"), {"custom_id": "b", "params": job.body("b", "claude-x")}, job.body("c")]
    summary = job.write(rows).run(concurrency=1, ordered=True)

    assert [seen.json for seen in job.sandbox.requests if "chat" in seen.path] == [rows[0]["body"], rows[2]]
    assert list(job.results()) == ["a", "b", "3"]
    assert job.results()["b"]["response"]["body"]["content"][0]["text"] == "You said: b"
    assert {line["response"]["status_code"] for line in job.results().values()} == {200}
    stats = job.sandbox.stats
    assert (summary.ok, summary.input_tokens, summary.output_tokens) == (True, stats.input_tokens, stats.output_tokens)


def test_a_row_that_asks_for_a_stream_gets_the_whole_answer(job):
    job.write([job.row("a", stream=True, stream_options={"include_usage": True})]).run()
    assert job.answers() == {"a": "a"}
    assert job.sandbox.requests[0].json == job.body("a")


def test_a_broken_row_is_named_before_anything_is_sent(job):
    with pytest.raises(InputError, match="line 3"):
        job.write([*job.rows(2), job.row("r0")]).run()
    assert not job.sent()
    assert not job.output.exists()


@pytest.mark.parametrize(
    ("kind", "body", "saved", "code"),
    [
        ("application/json", '{\n "a": 1.10,\n "b": "x y"\n}', {"a": 1.1, "b": "x y"}, None),
        ("application/json", '{"a": "x\u2028y\x85"}', {"a": "x\u2028y\x85"}, None),
        ("audio/mpeg", b"\xff\xfb", {"base64": "//s="}, None),
        ("text/html", "<p>Log in\n", "<p>Log in\n", "bad_response"),
        ("application/json", '{"cut', '{"cut', "bad_response"),
        ("application/json", '{"error": "no"}', {"error": "no"}, "http_200"),
    ],
)
def test_any_body_is_kept_on_one_line(job, kind, body, saved, code):
    job.sandbox.reply_next(200, {"content-type": kind}, body)
    result = job.write(job.rows(1)).run() and job.results()["r0"]
    assert result["response"]["body"] == saved
    assert (result["error"] or {}).get("code") == code


def test_a_call_that_may_have_run_is_retried_only_as_often_as_stated(job):
    job.sandbox.drop_next()
    job.sandbox.reply_next(500)
    assert job.write(job.rows(1)).run().retries == 2
    job.sandbox.stall_next(5, times=2)
    summary = job.write(job.rows(2)).run(retries=1, timeout=0.05)
    assert (summary.errors, len(job.sent())) == ({"timeout": 1}, 5)


@pytest.mark.parametrize(
    ("status", "error", "reason"),
    [
        (401, {"message": "Who?"}, "key"),
        (403, {"message": "Forbidden"}, "key"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "key"),
        (402, {"message": "Pay."}, "credit"),
        (429, {"code": "insufficient_quota", "message": "You exceeded your current quota."}, "credit"),
    ],
)
def test_a_bad_key_or_an_empty_balance_stops_the_run_and_fails_no_row(job, status, error, reason):
    job.sandbox.reply_next(status, JSON, {"error": error}, times=1000)
    summary = job.write(job.rows(300)).run()
    assert (summary.stopped.reason, summary.failed, summary.unsent) == (reason, 0, 300)
    assert len(job.sent()) <= 5


def test_a_row_that_a_firewall_blocks_fails_alone(job):
    job.sandbox.reply_next(403, {"content-type": "text/html"}, "<h1>Blocked</h1>")
    summary = job.write(job.rows(5)).run()
    assert (summary.stopped, summary.succeeded, summary.errors) == (None, 4, {"http_403": 1})


def test_a_server_that_is_out_of_reach_stops_the_run(job):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        summary = job.write(job.rows(100)).run(base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
    assert (summary.stopped.reason, summary.failed) == ("unreachable", 0)


def test_a_server_that_fails_everything_stops_the_run_but_bad_rows_never_block_it(job):
    bad = [row | {"url": "/v1/nowhere/chat"} for row in job.rows(70, prefix="bad")]
    first = job.write(bad + job.rows(5)).run(concurrency=1)
    assert (first.stopped.reason, first.failed) == ("failing", runner.MOST_FAILURES)
    second = job.run(concurrency=1)
    assert (second.stopped, second.failed, second.succeeded) == (None, 70, 5)


def test_a_row_that_can_never_fit_fails_alone(job):
    summary = job.write([job.row("huge", "x" * 80_000), *job.rows(3)]).run(limits=["5k tokens/min"])
    assert (summary.errors, summary.succeeded, summary.stopped) == ({"too_large": 1}, 3, None)


def test_a_spent_day_leaves_its_rows_and_lets_other_models_finish(job):
    rows = job.rows(200, "a", model="spent") + job.rows(50, "b", model="free")
    summary = job.write(rows).run(limits=["3 requests/day for spent"])
    assert (summary.succeeded, summary.failed, summary.unsent, summary.stopped.reason) == (53, 0, 197, "quota")
    assert summary.stopped.resets_at == pytest.approx(time.time() + 86400, abs=60)


def test_a_day_is_not_taken_for_spent_while_calls_in_flight_may_be_refunded(job, monkeypatch):
    send = Pacer.send

    async def full_while_busy(pacer, outgoing, wire):
        if wire.inside:
            return own_reply(None, QuotaError("Spent.", "period_cap", "2,000 tokens/day", 86400))
        return await send(pacer, outgoing, wire)

    monkeypatch.setattr(Pacer, "send", full_while_busy)
    assert job.write(job.rows(5)).run().ok


def test_wait_sleeps_through_a_spent_quota(job, monkeypatch):
    monkeypatch.setattr("paceline.governor.pacer.STANDSTILL", 0)
    assert job.write(job.rows(3)).run(limits=["2 requests/500ms"], wait=True).ok


def test_a_model_that_waits_holds_up_no_other_and_cancelling_loses_nothing(job):
    job.write(job.rows(500, "a", model="slow") + job.rows(100, "b", model="fast"))
    options = {"base_url": job.sandbox.url, "limits": ["1 requests/min for slow"], "concurrency": 4}

    async def main():
        run = asyncio.create_task(run_batch_async(job.input, job.output, **options))
        await asyncio.to_thread(job.wait_for, lambda: job.sandbox.stats.received == 101)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run

    asyncio.run(main())
    assert len(job.answers()) == 101


def test_the_blocking_function_names_its_twin_in_a_running_loop(job):
    async def main():
        job.write(job.rows(1)).run()

    with pytest.raises(InputError, match="run_batch_async"):
        asyncio.run(main())


def test_concurrency_is_a_ceiling_over_all_models(job):
    job.sandbox.latency = 0.02
    job.write([job.row(f"r{number}", model=f"m{number % 7}") for number in range(70)]).run(concurrency=5)
    assert job.sandbox.stats.peak_in_flight == 5


def test_unset_the_ceiling_rises_while_it_holds_calls_back(job, monkeypatch):
    monkeypatch.setattr("paceline.batch.gate.FIRST", 4)
    monkeypatch.setattr("paceline.batch.gate._QUICK", 0.01)
    job.sandbox.latency = 0.15
    job.write(job.rows(60)).run()
    assert 8 < job.sandbox.stats.peak_in_flight < FIRST


def test_max_cost_is_never_passed_however_often_the_job_is_run(job):
    job.sandbox.output_tokens = 500
    job.write(job.rows(100, model="gpt-4o", max_tokens=1000))
    for _ in range(2):
        assert job.run(max_cost=0.1).stopped.reason == "cost"
    stats = job.sandbox.stats
    assert 0.085 < (stats.input_tokens * 2.5 + stats.output_tokens * 10) / 1e6 <= 0.1
    assert job.run(max_cost=1).ok


def test_max_cost_counts_a_lost_call_at_its_worst(job):
    job.sandbox.drop_next(times=100)
    summary = job.write(job.rows(9, model="gpt-4o", max_tokens=1000)).run(max_cost=0.035, retries=9)
    assert (len(job.sent()), summary.stopped.reason) == (3, "cost")


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"model": "unheard-of"}, "no price"),
        ({"model": "gpt-4o", "max_tokens": None}, "bound"),
        ({"model": "gpt-4o", "service_tier": "priority"}, "no price"),
    ],
)
def test_max_cost_refuses_what_it_cannot_bound(job, fields, why):
    with pytest.raises(InputError, match=f"line 1.*{why}"):
        job.write(job.rows(1, **fields)).run(max_cost=1)


def test_the_cache_sends_identical_rows_once(job):
    rows = [job.row(f"r{number}", f"text {number % 10}", temperature=0) for number in range(100)]
    summary = job.write(rows).run(cache=True)
    assert (len(job.sent()), len(job.answers()), summary.saved[0].calls) == (10, 100, 90)
    assert summary.input_tokens == job.sandbox.stats.input_tokens


def test_merging_gathers_more_rows_than_the_ceiling(job):
    job.write({"model": "embed", "input": f"text {number}"} for number in range(500))
    summary = job.run(merge=True, limits=["1 requests/100ms"], concurrency=2)
    assert summary.ok
    assert job.sandbox.stats.received < 10


@pytest.mark.parametrize(
    ("limit", "seconds"), [("100 requests/day", 3600 + 2 * 86400), ("100 requests/day bucket", 2.5 * 86400)]
)
def test_the_finish_time_knows_the_quota(limit, seconds):
    caps = [CapStatus(parse_limits(limit)[0], left=50, clears_in=3600)]
    pool = PoolStatus("pool", "host", "account", "m", caps, 0, 0, "", 0, Ledger())
    assert quota_seconds([pool], {"m": Cost(requests=200), "other": Cost(requests=100)}) == seconds
    assert quota_seconds([pool], {"m": Cost(requests=50)}) == 0
