import pytest

from paceline.providers import read_limits
from paceline.providers.times import precision, read_duration, read_instant, read_wait
from paceline.quota import DAY, HOUR, MILLISECOND, MINUTE, MONTH, SECOND

NOON = 1_798_804_800  # 2027-01-01
DATE = "Fri, 01 Jan 2027 12:00:00 GMT"


def read(headers, provider="generic", now=0):
    return {reading.name: reading for reading in read_limits(provider, headers, now)}


def trio(name, *values, form="x-ratelimit-{role}-{name}"):
    roles = zip(("limit", "remaining", "reset"), values, strict=False)
    return {form.format(role=role, name=name).rstrip("-"): str(value) for role, value in roles}


def anthropic(name, limit, remaining):
    return trio(name, limit, remaining, "2027-01-01T12:00:07Z", form="anthropic-ratelimit-{name}-{role}")


def shape(reading):
    return reading.unit, reading.limit, reading.remaining, reading.window, reading.mechanism


@pytest.mark.parametrize(
    ("text", "wait", "step"),
    [
        ("12ms", 12 * MILLISECOND, MILLISECOND),
        ("2m59.56s", 179_560 * MILLISECOND, MILLISECOND),
        ("1h0m0s", HOUR, MILLISECOND),
        (" 7 ", 7 * SECOND, SECOND),
        ("1.5", 1500 * MILLISECOND, 100 * MILLISECOND),
        (f"{NOON + 9}", 9 * SECOND, SECOND),
        (f"{NOON + 9}250", 9250 * MILLISECOND, MILLISECOND),
        ("2027-01-01T13:00:09+01:00", 9 * SECOND, SECOND),
        ("Fri, 01 Jan 2027 12:00:09 GMT", 9 * SECOND, SECOND),
        ("2026-01-01T00:00:00Z", 0, SECOND),
    ],
)
def test_every_way_of_writing_a_time(text, wait, step):
    assert (read_wait(text, NOON * SECOND), precision(text)) == (wait, step)


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1e9", "soon", "9" * 5000, "400d", "9999-01-01T00:00:00Z"])
def test_nonsense_is_no_time(text):
    assert read_wait(text, NOON * SECOND) is None


def test_a_duration_and_an_instant_are_never_confused():
    assert read_duration(str(NOON)) is read_instant("86400") is None
    assert read_duration("250", MILLISECOND) == 250 * MILLISECOND


@pytest.mark.parametrize(
    ("provider", "requests", "tokens", "mechanism", "rule"),
    [
        ("generic", None, None, None, None),
        ("openai", None, MINUTE, "bucket", "larger"),
        ("groq", DAY, MINUTE, "bucket", "refund"),
        ("xai", MINUTE, MINUTE, None, None),
    ],
)
def test_the_same_names_mean_different_windows(provider, requests, tokens, mechanism, rule):
    readings = read(trio("requests", 1000, 999, "1m26.4s") | trio("tokens", 8000, 7000, "7.5s"), provider)
    assert shape(readings["requests"]) == ("requests", 1000, 999, requests, mechanism)
    assert shape(readings["tokens"]) == ("tokens", 8000, 7000, tokens, mechanism)
    assert (readings["requests"].reset, readings["tokens"].rule) == (86_400 * MILLISECOND, rule)
    assert readings["tokens"].counts_this_call == (provider != "xai")


@pytest.mark.parametrize("prefix", ["", "llm_provider-"])
def test_anthropics_names_are_read_at_any_host_and_by_its_clock(prefix):
    headers = {prefix + name: value for name, value in anthropic("input-tokens", 50_000, 44_000).items()}
    reading = read(headers | {"date": DATE}, now=(NOON + 500) * SECOND)["input-tokens"]
    assert shape(reading) == ("input_tokens", 50_000, 44_000, MINUTE, "bucket")
    assert (reading.reset, reading.reset_step, reading.rounding, reading.rule) == (7 * SECOND, SECOND, 500, "after")
    assert read(headers, now=(NOON + 2) * SECOND)["input-tokens"].reset == 5 * SECOND


@pytest.mark.parametrize(("limit", "remaining", "kept"), [(60, 53, False), (10, 9, False), (30, 22, True)])
def test_anthropics_total_is_a_cap_only_if_it_is_no_sum_or_copy(limit, remaining, kept):
    headers = (
        anthropic("input-tokens", 50, 44) | anthropic("output-tokens", 10, 9) | anthropic("tokens", limit, remaining)
    )
    assert ("tokens" in read(headers)) == kept


def test_only_cerebras_names_claim_a_bucket():
    minute = trio("tokens-minute", 30_000, 100)
    cerebras = read(minute | trio("requests-day", 2400, 7))
    assert shape(cerebras["requests-day"]) == ("requests", 2400, 7, DAY, "bucket")
    assert cerebras["tokens-minute"].rule == "refund"
    for mistral in (read(minute | trio("req-minute", 100, 98)), read(minute, "mistral"), read(minute)):
        assert shape(mistral["tokens-minute"]) == ("tokens", 30_000, 100, MINUTE, None)
        assert mistral["tokens-minute"].rule is None


@pytest.mark.parametrize(
    ("headers", "shapes"),
    [
        (
            trio("tokens", 900, 800, 0) | {"x-ratelimit-renewalperiod-tokens": "10"},
            [("tokens", 900, 800, 10 * SECOND, None)],
        ),
        (
            trio("requests", 20, 19) | trio("requests-day", 50, 3),
            [("requests", 20, 19, MINUTE, None), ("requests", 50, 3, DAY, None)],
        ),
        (trio("req-minute", 0, 0) | trio("audio-seconds-minute", 9, 9), [("requests", 0, 0, MINUTE, None)]),
        (
            trio("tokens-prompt", 9) | trio("tokens-generated", 4),
            [("input_tokens", 9, None, MINUTE, None), ("output_tokens", 4, None, MINUTE, None)],
        ),
        (trio("", 70, 60, form="x-tokenlimit-{role}"), [("tokens", 70, 60, None, None)]),
        (trio("", 70, 60, form="x-rate-limit-{role}"), [("requests", 70, 60, None, None)]),
        (trio("hour", 70, 60), [("requests", 70, 60, HOUR, None)]),
        (
            {
                "x-trial-endpoint-call-limit": "20",
                "x-trial-endpoint-call-remaining": "4",
                "x-endpoint-monthly-call-limit": "1000",
            },
            [("requests", 20, 4, MINUTE, None), ("requests", 1000, None, MONTH, None)],
        ),
    ],
    ids=["azure", "sambanova", "mistral", "fireworks", "together", "hyphenated", "window-only", "cohere"],
)
def test_other_families(headers, shapes):
    assert [shape(reading) for reading in read(headers).values()] == shapes


def test_togethers_limits_are_by_the_second_but_a_call_may_take_more_tokens():
    readings = read(trio("", 10, 9) | trio("", 3000, 0, form="x-tokenlimit-{role}"), "together")
    assert shape(readings["requests"]) == ("requests", 10, 9, SECOND, None)
    assert shape(readings["tokens"]) == ("tokens", 180_000, None, MINUTE, None)


def test_what_may_be_left_of_azures_ten_seconds_is_not_taken_for_the_minute():
    assert read(trio("requests", 120, 19), "azure")["requests"].remaining is None
    assert read(trio("requests", 120, 119), "azure")["requests"].remaining == 119
    stated = trio("requests", 120, 19) | {"x-ratelimit-renewalperiod-requests": "60"}
    assert read(stated, "azure")["requests"].remaining == 19


def test_githubs_counters_are_told_apart_by_resource_and_reset():
    headers = trio("", 60, 58, NOON + 900) | {"x-ratelimit-resource": "core", "date": DATE}
    core = read(headers)["core"]
    assert shape(core) == ("requests", 60, 58, HOUR, "fixed")
    assert (core.reset, core.reset_at) == (900 * SECOND, (NOON + 900) * SECOND)
    assert read(headers | {"x-ratelimit-resource": "search"})["search"].window == MINUTE


def test_openrouters_caps_share_headers_but_not_a_name():
    day, minute = (read(trio("", limit, 0, f"{NOON + 30}000"), "openrouter", NOON * SECOND) for limit in (50, 20))
    assert day.keys() != minute.keys()
    assert [reading.reset for reading in day.values()] == [30 * SECOND]


@pytest.mark.parametrize(
    "headers",
    [
        trio("", "100, 100;w=60", 50, 30, form="ratelimit-{role}"),
        trio("", 100, 50, 30, form="ratelimit-{role}") | {"ratelimit-policy": "100;w=60"},
        {"ratelimit": "limit=100, remaining=50, reset=30", "ratelimit-policy": "100;w=60"},
        {
            "ratelimit": '"a, b";r=50;t=30',
            "ratelimit-policy": '"a, b";q=100;w=60;pk=:cGs=:, "up";q=9;qu="content-bytes"',
        },
        {"ratelimit": '"day"; a=50; w=30', "ratelimit-policy": '"day"; q=100; w=60'} | trio("", 100, 50, NOON),
    ],
    ids=["draft-3", "draft-6", "draft-7", "draft-8", "draft-12-beside-older-headers"],
)
def test_every_ietf_draft(headers):
    (reading,) = read(headers).values()
    assert (*shape(reading), reading.reset) == ("requests", 100, 50, MINUTE, None, 30 * SECOND)


def test_each_ietf_policy_is_a_cap():
    policies = '"a";q=5;w=1, "b";q=900;w=86400, "c";q=4;qu="concurrent-requests"'
    readings = read({"ratelimit-policy": policies, "ratelimit": '"b";r=7;t=60'}).values()
    assert [shape(each)[:4] for each in readings] == [
        ("requests", 5, None, SECOND),
        ("requests", 900, 7, DAY),
        ("concurrent", 4, None, None),
    ]


@pytest.mark.parametrize(
    "headers", [{"ratelimit": '"a";r=8;t=30'}, {"x-ratelimit-remaining": "8", "x-ratelimit-reset": "30"}]
)
def test_what_remains_is_read_even_without_a_limit(headers):
    (reading,) = read(headers).values()
    assert (reading.limit, reading.limit_stated, reading.remaining, reading.reset) == (9, False, 8, 30 * SECOND)


@pytest.mark.parametrize("value", ["-1", "NaN", "", "1e400", "9" * 16, "²"])
def test_an_unknown_or_senseless_number_is_not_believed(value):
    assert read(trio("tokens", value, value, 0), "azure") == {}
    assert read(trio("tokens", 100, value))["tokens"].remaining is None


def test_placeholders_and_cached_responses_are_ignored():
    assert read(trio("tokens", 0, 0)) == {}
    assert read(trio("tokens", 100, 101))["tokens"].remaining is None
    assert read(trio("tokens", 100, 5) | {"age": "40"}) == {}
    assert len(read({"ratelimit-policy": ", ".join(f"5;w={seconds}" for seconds in range(1, 99))})) == 16
