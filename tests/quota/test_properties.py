"""The ledger against the brute-force model, on seeded runs of charges, refunds and surcharges."""

from random import Random

import pytest
from msgspec import msgpack
from quota.model import LONG_WINDOWS, START, Model, some_caps, some_tokens

from paceline.quota import MILLISECOND, MINUTE, SECOND, Cap, Cost, Ledger


def some_cost(chance):
    tokens = some_tokens(chance)
    return Cost.of_call(**tokens, cached_tokens=chance.randint(0, tokens["input_tokens"]))


@pytest.mark.parametrize("seed", range(120))
def test_the_ledger_agrees_with_the_model_to_the_nanosecond(seed):
    chance = Random(seed)
    caps = some_caps(chance) if seed % 4 else some_caps(chance, LONG_WINDOWS)
    ledger, model, now, unsettled = Ledger.open(caps, exact=True), Model(caps), START, []
    for _ in range(40):
        now += chance.choice([0, 1, chance.randint(0, chance.choice(caps).window // 4)])
        if unsettled and chance.random() < 0.3:
            reserved, at = unsettled.pop(chance.randrange(len(unsettled)))
            actual = some_cost(chance)
            ledger.settle(reserved, actual, at, now)
            model.settle(reserved, actual, at, now)
            continue
        cost = some_cost(chance)
        found = ledger.shortfalls(cost, now)
        assert [short.cap for short in found] == model.short(cost, now)
        for short in found:
            assert short.left == max(0, model.left(short.cap, now) // 1)
            assert short.never == (short.needed > short.cap.amount) == (short.clears is None)
            if not short.never:
                assert model.left(short.cap, short.clears - 1) < short.needed <= model.left(short.cap, short.clears)
        if not any(short.never for short in found):
            now = max([now, *(short.clears for short in found)])
            assert ledger.shortfalls(cost, now) == []
            ledger.charge(cost, now)
            model.charge(cost, now)
            unsettled.append((cost, now))


@pytest.mark.parametrize("seed", range(4))
def test_a_crowded_window_is_never_early_and_at_most_a_hundredth_late(seed):
    chance, cap = Random(seed), Cap("tokens", 60_000, MINUTE)
    ledger, model, now, unsettled = Ledger.open([cap]), Model([cap]), START, []
    for _ in range(600):
        cost, now = some_cost(chance), now + chance.randint(0, 300 * MILLISECOND)
        for short in ledger.shortfalls(cost, now):
            if short.clears - MINUTE // 100 > now:
                assert not model.fits(cost, short.clears - MINUTE // 100)
            now = short.clears
        assert model.fits(cost, now)
        ledger.charge(cost, now)
        model.charge(cost, now)
        unsettled.append((cost, now))
        if chance.random() < 0.5:
            reserved, at = unsettled.pop(chance.randrange(len(unsettled)))
            actual = Cost.of_call(reserved.input_tokens)
            ledger.settle(reserved, actual, at, now)
            model.settle(reserved, actual, at, now)


@pytest.mark.parametrize("mechanism", ["sliding", "bucket", "fixed", "calendar"])
def test_a_ledger_stays_small_however_many_calls_it_holds(mechanism):
    ledger = Ledger.open([Cap("requests", 10**6, MINUTE, mechanism)])
    for call in range(20_000):
        now = START + call * SECOND // 200
        assert not ledger.shortfalls(Cost(1), now)
        ledger.charge(Cost(1), now)
    assert len(msgpack.encode(ledger)) < 3000
