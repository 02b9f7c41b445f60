"""Timelines to check by hand. A row is the second at which a call asks, its tokens, and the second at which it fits."""

import pytest
from quota.model import START

from paceline.quota import SECOND, Cost, Ledger, parse_limits

TIMELINES = {
    "100 tokens/min sliding": [(0, 60, 0), (20, 40, 20), (30, 1, 60), (30, 61, 80), (60, 60, 60), (61, 41, 120)],
    "100 tokens/min": [(0, 60, 0), (20, 40, 20), (59, 60, 60), (60, 61, 80)],
    "120 tokens/min bucket": [(0, 120, 0), (0, 1, 0.5), (10, 30, 15), (10, 20, 10), (600, 120, 600), (600, 2, 601)],
    "100 tokens/min fixed": [(10, 60, 10), (50, 40, 50), (69, 1, 70), (85, 100, 85), (130, 1, 145)],
    "100 tokens/min calendar": [(10, 60, 10), (50, 40, 50), (59, 1, 60), (85, 100, 85), (100, 1, 120)],
}


def at(seconds):
    return START + round(seconds * SECOND)


def ledger_of(*limits):
    return Ledger.open(parse_limits(limits))


def fits_at(ledger, tokens, seconds):
    found = ledger.shortfalls(Cost.of_call(tokens), at(seconds))
    return max(((short.clears - START) / SECOND for short in found), default=seconds)


@pytest.mark.parametrize("limit", TIMELINES)
def test_each_mechanism(limit):
    ledger = ledger_of(limit)
    for asks, tokens, fits in TIMELINES[limit]:
        assert (asks, tokens, fits_at(ledger, tokens, asks)) == (asks, tokens, fits)
        if fits == asks:
            ledger.charge(Cost.of_call(tokens), at(asks))


def test_a_refusal_names_every_cap_that_is_short_and_charges_none():
    ledger = ledger_of("1 request/s", "500 input tokens/min", "900 tokens/day", "50 output tokens/min")
    ledger.charge(Cost.of_call(400), at(0))
    for _ in range(2):
        assert [(one.cap.name, one.left, one.clears) for one in ledger.shortfalls(Cost.of_call(200, 51), at(0))] == [
            ("1 requests/s", 0, at(1)),
            ("500 input tokens/min", 100, at(60)),
            ("50 output tokens/min", 50, None),
        ]


def test_cached_tokens_are_free_only_under_a_cap_on_uncached_tokens():
    ledger = ledger_of("100 tokens/min", "100 uncached tokens/min", "100 input tokens/min")
    found = ledger.shortfalls(Cost.of_call(150, cached_tokens=50), at(0))
    assert [short.cap.unit for short in found] == ["tokens", "input_tokens"]


def test_slots_are_freed_by_no_passing_of_time():
    ledger = ledger_of("2 concurrent")
    assert not ledger.shortfalls(Cost(1), at(0), held=Cost(concurrent=2))
    [short] = ledger.shortfalls(Cost(1), at(0), held=Cost(concurrent=3))
    assert (short.clears, short.never) == (None, False)


@pytest.mark.parametrize(
    ("settled_at", "used", "tokens", "fits"),
    [(10, 30, 70, 10), (10, 30, 71, 60), (10, 95, 10, 60), (70, 30, 100, 70), (70, 95, 86, 130)],
    ids=["a refund", "no more than the refund", "a surcharge", "a late refund", "a late surcharge"],
)
def test_settling_a_reservation_of_80(settled_at, used, tokens, fits):
    ledger = ledger_of("100 tokens/min")
    ledger.charge(Cost.of_call(80), at(0))
    ledger.settle(Cost.of_call(80), Cost.of_call(used), at(0), at(settled_at))
    assert fits_at(ledger, tokens, settled_at) == fits


@pytest.mark.parametrize("mechanism", ["sliding", "fixed", "calendar"])
def test_a_late_refund_is_not_taken_from_another_call(mechanism):
    ledger = ledger_of(f"100 tokens/min {mechanism}")
    ledger.charge(Cost.of_call(100), at(0))
    assert fits_at(ledger, 100, 60) == 60
    ledger.charge(Cost.of_call(100), at(60))
    ledger.settle(Cost.of_call(100), Cost.of_call(0), at(0), at(61))
    assert fits_at(ledger, 1, 61) == 120


def test_a_refund_just_after_its_charge_cleared_is_not_taken_from_the_next_call():
    ledger = ledger_of("100 tokens/min")
    ledger.charge(Cost.of_call(50), at(0))
    ledger.charge(Cost.of_call(50), at(0.4))
    assert fits_at(ledger, 50, 60.1) == 60.1
    ledger.settle(Cost.of_call(50), Cost.of_call(0), at(0), at(60.1))
    assert fits_at(ledger, 100, 60.1) == 60.4


@pytest.mark.parametrize("mechanism", ["sliding", "bucket", "fixed"])
def test_a_charge_starts_to_clear_when_the_call_arrives(mechanism):
    ledger = ledger_of(f"100 tokens/min {mechanism}")
    ledger.charge(Cost.of_call(100), at(0), arrives=at(0.3))
    assert fits_at(ledger, 100, 0) == 60.3


def test_a_bucket_loses_nothing_to_rounding():
    ledger, now = ledger_of("7 requests/s bucket"), at(0)
    for _ in range(7 + 7000):
        now = max([now, *(short.clears for short in ledger.shortfalls(Cost(1), now))])
        ledger.charge(Cost(1), now)
    assert now == at(1000)


def test_a_refund_finds_a_call_that_was_charged_to_the_next_fixed_window():
    ledger, journey = Ledger.open(parse_limits("100 tokens/10s fixed")), 300 * SECOND // 1000
    ledger.charge(Cost(1, 10), 0, journey)
    late = 98 * SECOND // 10
    ledger.charge(Cost(1, 90), late, late + journey)
    ledger.settle(Cost(1, 90), Cost(1, 20), late + journey, late + journey)

    assert ledger.meters[0].used(11 * SECOND) == 20
