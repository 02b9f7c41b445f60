from contextlib import suppress
from random import Random

import pytest
from quota.model import LONG_WINDOWS, some_caps

from paceline import InputError
from paceline.quota import (
    DAY,
    HOUR,
    MILLISECOND,
    MINUTE,
    MONTH,
    PER_MODEL,
    SECOND,
    Cap,
    parse_limit,
    parse_limits,
    spell_duration,
)

SPELLINGS = {
    Cap("requests", 20, MINUTE): [
        *("20 requests/min", "20rpm", "20 RPM", " 20  Requests / Minute\r\n", "20 req per min", "20 calls a minute"),
        *("20 requests/60s", "20.0 requests/min", "20\N{NO-BREAK SPACE}requests/min", "20 qpm"),
    ],
    Cap("requests", 20, 5 * SECOND): ["20 requests/5s", "20 requests every 5 seconds", "20 requests / 5 sec"],
    Cap("requests", 1, 250 * MILLISECOND): ["1 request/250ms", "1 request/0.25s"],
    Cap("requests", 5, HOUR): ["5 requests an hour", "5rph"],
    Cap("tokens", 200_000, DAY): ["200k tokens/day", "200K TPD", "200,000 tok/d", "200_000 tpd", "200 000 tokens/24h"],
    Cap("tokens", 10**9, MONTH): ["1B tokens/month", "1000M total tokens/mo"],
    Cap("input_tokens", 1_500_000, MINUTE): ["1.5M input tokens/min", "1.500m ITPM", "1500k prompt_tokens/m"],
    Cap("output_tokens", 8000, MINUTE, "bucket"): ["8k OTPM bucket", "8k completion tokens/min, token bucket"],
    Cap("uncached_tokens", 9, 7 * DAY, "fixed"): ["9 uncached tokens/week fixed window"],
    Cap("concurrent", 8): ["8 concurrent", "8 Concurrent Requests", "8 in flight"],
    Cap("concurrent", 8, model=PER_MODEL): ["8 concurrent per model"],
    Cap("requests", 9, MINUTE, "sliding", model="org/Big-1.5"): ["9 rpm sliding for org/Big-1.5"],
    Cap("requests", 9, DAY, "calendar"): ["9 rpd calendar", "9 rpd calendar utc", "9 rpd fixed UTC"],
    Cap("requests", 9, DAY, "calendar", "America/Los_Angeles", PER_MODEL): [
        "9 requests/day calendar america/los_angeles per model"
    ],
}


@pytest.mark.parametrize("cap", SPELLINGS, ids=str)
def test_a_limit_is_read_however_it_is_typed(cap):
    assert {text: parse_limit(text) for text in [str(cap), *SPELLINGS[cap]] if parse_limit(text) != cap} == {}


@pytest.mark.parametrize(
    ("text", "why"),
    [
        *[(text, "Cannot read") for text in ("", "20", "20/min", "20 requests", "20 reqeusts/min", "-1 rpm", 20)],
        *[(text, "Cannot read") for text in ("8 concurrent/min", "1,5k tpm", "20rpm 30tpm", "9" * 10**6 + "rpm")],
        ("20 token\N{LATIN SMALL LETTER LONG S}/min", "Cannot read"),
        *[(text, "whole amount") for text in ("0 rpm", "0.5 requests/s", "2000000B tpm")],
        ("200.000 tokens/day", "200 or 200,000"),
        *[(text, "needs a window") for text in ("1 request/0s", "1 request/400 days")],
        ("9 rpd bucket UTC", "only a calendar"),
        ("9 requests/7h calendar", "even part of a day"),
        ("9 rpd calendar Pacific", "Unknown time zone"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_slip_is_explained_with_an_example_that_works(text, why):
    with pytest.raises(InputError, match=why) as caught:
        parse_limit(text)
    assert len(str(caught.value)) < 500
    assert parse_limit(str(caught.value).split("'")[-2])


def test_one_limit_or_several():
    twenty = Cap("requests", 20, MINUTE)
    assert parse_limits("20rpm") == parse_limits(twenty) == parse_limits(iter(["20 RPM", twenty])) == (twenty,)
    assert parse_limits(None) == parse_limits([]) == ()


def test_any_cap_is_read_back_from_its_own_words():
    chance = Random(0)
    caps = [cap for _ in range(20) for cap in some_caps(chance) + some_caps(chance, LONG_WINDOWS)]
    assert [parse_limit(str(cap)) for cap in caps] == caps


def test_a_mangled_limit_is_read_or_refused_and_never_crashes():
    chance, texts = Random(0), [text for cap, texts in SPELLINGS.items() if cap.zone == "UTC" for text in texts]
    for _ in range(3000):
        letters = list(chance.choice(texts))
        letters[chance.randrange(len(letters))] = chance.choice(["", *"0.,/ kms-\0\u017f\u0131\u212a\u0663"])
        with suppress(InputError):
            cap = parse_limit("".join(letters))
            assert parse_limit(str(cap)).amount == cap.amount >= 1


@pytest.mark.parametrize(
    ("seconds", "words"),
    [
        *[(0, "0 s"), (0.00005, "0.001 s"), (0.25, "0.25 s"), (9.99, "10 s"), (59.6, "1 min"), (185, "3 min 5 s")],
        *[(3605, "1 h"), (86_400, "1 day"), (187_260, "2 days 4 h")],
    ],
)
def test_a_wait_is_said_as_a_person_would(seconds, words):
    assert spell_duration(round(seconds * SECOND)) == words
