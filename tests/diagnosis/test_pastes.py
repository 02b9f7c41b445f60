import json
import random
from typing import get_args

import pytest

from paceline import InputError, explain
from paceline.errors import Kind
from paceline.providers.refusals import classify, refusal_inside

SAID = "Over the cap on tokens per minute: Limit 9000, Used 8800, Requested 500."
BODY = json.dumps({"error": {"message": SAID}})
FRAMES = """Traceback (most recent call last):
  File "jobs/daily_limit.py", line 503, in run
    ask()  # insufficient credits?
    ^^^^^
"""

# Each is a refusal for tokens that advises 12 seconds.
PASTES = {
    "record": json.dumps({"status": 429, "headers": {"Retry-After": 12}, "body": BODY}),
    "batch row": json.dumps({"response": {"status_code": 429, "body": {"error": f"{SAID} Retry in 12s"}}}),
    "curl -i": f"HTTP/1.1 100 Continue\n\nHTTP/2 429\nRetry-After: 12\nx-note: daily\n\n{BODY}",
    "curl -i with its command": f"$ curl -i http://x \\\n  -d 'monthly quota'\nHTTP/2 429\nretry-after: 12\n\n{BODY}",
    "curl -v": f"* TLS\n> POST /daily\n>\n< HTTP/2 429\n< retry-after: 12\n<\n{{ [9 bytes data]\n{BODY}\n* Closing",
    "curl's meter": f"{'     0' * 8} --:--:-- --:--:-- --:--:--     0HTTP/2 429\nretry-after: 12\n\n{BODY}",
    "indented": f"    HTTP/2 429\n    retry-after: 12\n\n    {BODY}",
    "fenced": f"```\nHTTP/2 429\nretry-after: 12\n\n{BODY}\n```",
    "bare headers": "x-ratelimit-limit-tokens: 900\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 12s",
    "browser's headers": "x-ratelimit-limit-tokens:\n900\nx-ratelimit-remaining-tokens:\n0\nretry-after:\n12",
    "header dict": "{'x-ratelimit-limit-tokens': '900', 'x-ratelimit-remaining-tokens': '0', 'retry-after': '12'}",
    "headers as JSON": '{"X-RateLimit-Limit-Tokens": 900, "X-RateLimit-Remaining-Tokens": 0, "Retry-After": 12}',
    "message": f"{SAID} Try again in 12s.",
    "traceback": f"{FRAMES}sdk.RateLimitError: Error code: 429 - { {'error': SAID, 'retry_after': 12, 'x': None} }",
    "chained": f"{FRAMES}E: 429 {SAID} Wait 12s.\n\nDuring handling of the above:\n\n{FRAMES}RetryError: gave up",
    "notebook": f"Cell In[3], line 2\n      1 daily = 1\n----> 2 ask()\n\nRateLimitError: {SAID} Wait 12s.",
    "pytest": f"E       sdk.RateLimitError: {SAID} Wait 12s.",
    "repr": f"ApiError(headers={{'retry-after': '12'}}, status_code=429, body={json.loads(BODY)})",
    "node": f"""RateLimitError: 429
    at retryDaily (file:///app/sdk.mjs:503:9) {{
  status: 429,
  requestBodyValues: {{ system: 'out of credits' }},
  headers: Headers {{ 'retry-after': '12', server: [Getter] }},
  error: {{ message: '{SAID}', param: null }}
}}""",
    "coloured": f"\x1b[31mError\x1b[0m: \x1b[1m429\x1b[0m {SAID} Wait 12s.",
    "log": f"""2027-01-05 10:00:00,001 ERROR 402 insufficient balance
2027-01-05 11:00:00,001 DEBUG HTTP Response: "429 Too Many Requests" Headers([('retry-after', '12')])
2027-01-05 11:00:00,002 ERROR Error code: 429 - {BODY}
2027-01-05 11:00:00,003 INFO Retrying request to /chat in 0.4 seconds
2027-01-05 11:00:01,000 INFO rate limit set to 500 requests per day""",
    "JSON log": '{"msg": "start"}\n' + json.dumps({"msg": f"status 429: {SAID} Wait 12s."}) + '\n{"msg": "end"}',
    "stamped": f"2027-01-05T10:00:00Z HTTP/2 429\n2027-01-05T10:00:00Z retry-after: 12\n2027-01-05T10:00:00Z {BODY}",
    "stream": f'HTTP/2 200\n\ndata: {{}}\n\ndata: {{"error": {{"code": 429, "message": "{SAID} Wait 12s"}}}}',
}


@pytest.mark.parametrize("form", PASTES)
def test_what_people_paste(form):
    found = explain(PASTES[form])
    assert (found.kind, found.wait_s) == ("tokens_rate", 12)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("MaxRetryError: Max retries exceeded (ResponseError('too many 429 error responses'))", "unknown_rate"),
        ("requests.exceptions.HTTPError: 429 Client Error: Too Many Requests for url: http://x/daily", "unknown_rate"),
        ("sdk.RateLimitError: no luck", "unknown_rate"),
        ("429", "unknown_rate"),
        ("Retry-After: 30", "unknown_rate"),
        ("AxiosError: Request failed with status code 503", "overloaded"),
        (f"{FRAMES}KeyError: 'choices'", "not_a_limit"),
        ("RecursionError: maximum recursion depth exceeded", "not_a_limit"),
        ("INFO processed 429 rows", "not_a_limit"),
        ("HTTP/2 200\nx-ratelimit-limit: 5\nx-ratelimit-remaining: 0\n\n{}", "not_a_limit"),
        ("x-ratelimit-limit: 5\nx-ratelimit-remaining: 4", "not_a_limit"),
        ('{"choices": [{"message": {"content": "Error code: 429 means too many requests."}}]}', "not_a_limit"),
    ],
)
def test_little_to_go_on(text, kind):
    assert explain(text).kind == kind


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_as_windows_saves_it(paceline, tmp_path, encoding):
    (tmp_path / "error.txt").write_text(f"\n{PASTES['curl -i']} é\n", encoding, newline="\r\n")
    assert json.loads(paceline("explain", "error.txt", "--json")[1])["wait_s"] == 12


def test_the_answer_gives_the_limit_the_wait_the_cure_and_the_savings(paceline):
    code, out, _ = paceline("explain", "-", stdin=PASTES["curl -i"].encode())
    assert code == 0
    for part in ["9,000 tokens/min, used 8,800, requested 500", "12 s", "lower max_tokens", "Batching", "--trim"]:
        assert part in out


@pytest.mark.parametrize(
    ("message", "savings"),
    [
        ("9 requests per minute", ["cache", "merge", "route"]),
        ("9 tokens per minute", ["cache", "trim", "reuse_prefix", "route"]),
        ("9 requests per day", ["cache", "merge", "spill"]),
        ("out of credits", []),
    ],
)
def test_the_savings_fit_the_limit(message, savings):
    assert list(explain({"status": 429, "body": message}).savings) == savings


def test_the_provider_decides_what_its_headers_mean():
    headers = "HTTP/2 429\nx-ratelimit-limit-requests: 1000\nx-ratelimit-remaining-requests: 0\nretry-after: 80"
    assert (explain(headers).kind, explain(headers, provider="Groq").kind) == ("requests_rate", "period_cap")


def test_nothing_of_the_input_is_repeated():
    found = explain(f"HTTP/2 429\nauthorization: sk-hush\nx-ratelimit-resource: hush\n\nKey sk-hush: {SAID}")
    assert "hush" not in f"{found} {found!r}"


@pytest.mark.parametrize(
    ("given", "says"), [(" \n", "nothing"), ("x" * 20_000_001, "20 MB"), (3.5, "a float")], ids=range(3)
)
def test_bad_input_is_named(given, says):
    with pytest.raises(InputError, match=says):
        explain(given)


def test_a_missing_file_is_a_clear_error(paceline):
    code, _, error = paceline("explain", "429 for key sk-hush")
    assert (code, "pipe it in" in error, "hush" in error) == (2, True, False)


@pytest.mark.parametrize("seed", range(2))
def test_no_mutation_raises(seed):
    draw = random.Random(seed)
    scraps = [*"{}[]()'\"\\:,=\n\x00\ud800²٣", "9" * 400, "1e999", "-1", "[" * 2000, '{"a":' * 1200, "\\ud800", "{a:{"]
    for _ in range(250):
        text = draw.choice(list(PASTES.values()))
        for _ in range(draw.randint(1, 6)):
            at = draw.randrange(len(text) + 1)
            other = draw.choice([*scraps, draw.choice(list(PASTES.values()))[draw.randrange(80) :]])
            text = text[:at] + other + text[at + draw.randrange(8) :]
        body = text.encode(errors="replace")
        header = draw.choice(["retry-after", "retry-after-ms", "date", "x-ratelimit-reset"])
        status = draw.choice([None, 200, 400, 403, 413, 429, 503])
        refusal_inside(body, {})
        assert classify(status, {header: draw.choice(scraps)}, body).kind in get_args(Kind)
        assert str(explain(f"x{text}" if not text.strip("\0\n") else text))
