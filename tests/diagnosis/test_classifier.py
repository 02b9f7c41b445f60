import json

import pytest

from paceline.providers.refusals import classify, refusal_inside
from paceline.quota import DAY, MINUTE, SECOND

DATE = {"date": "Tue, 05 Jan 2027 12:00:00 GMT"}
NOON = 1_799_150_400


@pytest.mark.parametrize(
    ("status", "body", "kind", "wait"),
    [
        (429, "Easy there: 40 RPM is the most. Try again in 1.5s.", "requests_rate", 1.5),
        (429, "Key blocked. Limit type: requests. Current limit: 9", "requests_rate", None),
        (429, "Key blocked. Limit type: tokens. Current limit: 900", "tokens_rate", None),
        (429, "Calls per second (used/limit): 1/5, tokens per minute (used/limit): 910/900", "tokens_rate", None),
        (429, "Hit the limit of 900000 per 60s.", "unknown_rate", None),
        (429, "Only 4 simultaneous jobs are allowed.", "concurrency", None),
        (429, "That was the last of your 80 calls a day. Back in 2 hours and 5 minutes.", "period_cap", 7500),
        (403, "Out of monthly quota; it is replenished in 01:00:30.", "period_cap", 3630),
        (429, "今日调用次数已达上限", "period_cap", None),
        (429, "Demasiadas solicitudes por minuto.", "requests_rate", None),
        (429, "Tokens per minute: limit 500, requested 800.", "too_large", None),
        (429, "This plan's requests per day quota: 0", "too_large", None),
        (400, "The wallet has insufficient funds.", "out_of_credit", None),
        (403, "No permission: this team is out of credits.", "out_of_credit", None),
        (401, "There are 3 credits left, and this call needs 9.", "out_of_credit", None),
        (429, "No messages left. The count resets at midnight.", "period_cap", None),
        (429, "Our GPUs are under heavy load.", "overloaded", None),
        (529, "", "overloaded", None),
        (429, {"retry_after": 4}, "unknown_rate", 4),
        (500, "Upstream said: {'error': {'code': 'credits_exhausted', 'note': None}}", "out_of_credit", None),
        (429, '{"error": {"retry_after": 7, "message": "Cut short at 9 tokens per minute and th', "tokens_rate", 7),
        (400, "The prompt overflows the context window.", "not_a_limit", None),
        (400, "Input went past the model token limit: exceeded by 12.", "not_a_limit", None),
        (400, {"error": "bad field", "input": "Rate limit exceeded"}, "not_a_limit", None),
        (402, {"error": {"type": "card_error"}}, "not_a_limit", None),
        (500, "Failed to read the rate limit store: limit exceeded", "not_a_limit", None),
        (403, "Forbidden", "not_a_limit", None),
    ],
)
def test_a_message_is_read_by_what_it_says(status, body, kind, wait):
    refusal = classify(status, {}, body if isinstance(body, str) else json.dumps(body))
    assert (refusal.kind, refusal.wait) == (kind, wait and wait * SECOND)


def test_headers_outrank_the_message():
    spent = {"x-ratelimit-limit-tokens": "900", "x-ratelimit-remaining-tokens": "0", "retry-after": "8"}
    refusal = classify(429, spent, "Requests come too fast. Try again in 3s.")
    assert (refusal.kind, refusal.wait, refusal.exact_wait) == ("tokens_rate", 8 * SECOND, 3 * SECOND)


def test_a_reset_counts_from_the_date_and_is_no_wait_without_one():
    spent = {"x-ratelimit-limit": "60", "x-ratelimit-remaining": "0", "x-ratelimit-reset": str(NOON + 3000)}
    assert classify(403, spent | DATE, "").kind == "period_cap"
    assert classify(403, spent | DATE, "").wait == 3000 * SECOND
    assert classify(403, spent, "").wait is None


def test_a_wait_that_fits_a_bucket_teaches_the_mechanism():
    cap = classify(429, {}, "Tokens per minute: limit 6000, used 5900, requested 400. Retry in 3s.").cap
    assert (cap.amount, cap.window, cap.mechanism) == (6000, MINUTE, "bucket")


def test_a_daily_quota_id_outranks_a_short_delay():
    details = [{"violations": [{"quotaId": "CallsPerDayPerProject", "quotaValue": "50"}]}, {"retryDelay": "9s"}]
    refusal = classify(429, {}, json.dumps({"error": {"details": details}}))
    assert (refusal.kind, refusal.window, refusal.limit, refusal.wait) == ("period_cap", DAY, 50, 9 * SECOND)


def test_an_error_inside_a_200_counts_but_an_answer_about_one_does_not():
    error = {"error": {"code": 429, "message": "Rate limit exceeded"}}
    assert refusal_inside(json.dumps(error).encode(), {}).kind == "unknown_rate"
    answer = {"choices": [{"message": {"content": json.dumps(error)}}]}
    assert refusal_inside(json.dumps(answer).encode(), {}) is None


def test_outside_cases_through_the_command(cases, paceline):
    wrong = []
    for line in (cases / "refusals.jsonl").read_text().splitlines():
        case = json.loads(line)
        given = {key: case[key] for key in ("status", "headers", "body")}
        found = json.loads(paceline("explain", "--json", stdin=json.dumps(given).encode())[1])
        expect = case["expect"]
        kinds = [expect["kind"], *expect.get("also", [])]
        if found["kind"] not in kinds or found["wait_s"] != pytest.approx(expect["wait_s"], abs=1):
            wrong.append(case["id"])
    assert wrong == []
