"""Every way in to a permit, and every way out."""

import asyncio

import pytest

from paceline import InputError, Limiter, QuotaError


async def use(limiter, clock, tokens=0):
    async with limiter.acquire(tokens):
        return clock.elapsed


def test_try_acquire_never_waits_and_a_miss_costs_nothing(clock):
    limiter = Limiter(["2 requests/min", "100 tokens/min"], clock=clock)
    with limiter.try_acquire(60):
        assert [limiter.try_acquire(41) for _ in range(5)] == [None] * 5
    assert limiter.try_acquire(40)
    assert clock.elapsed == 0
    with pytest.raises(QuotaError, match="Waiting will not help"):
        limiter.try_acquire(101)


def test_try_acquire_passes_the_line_only_with_a_higher_priority(clock):
    limiter = Limiter("100 tokens/min", clock=clock)

    async def main():
        await use(limiter, clock, 50)
        waiter = asyncio.create_task(use(limiter, clock, 100))
        await asyncio.sleep(1)
        assert limiter.try_acquire(1) is None
        limiter.try_acquire(1, priority=1).release()
        return await waiter

    assert clock.run(main()) == 61


def test_cancelling_the_head_lets_the_next_go_at_once(clock):
    limiter = Limiter("100 tokens/min", clock=clock)

    async def main():
        _, large, small = [asyncio.create_task(use(limiter, clock, tokens)) for tokens in (50, 100, 50)]
        await asyncio.sleep(5)
        large.cancel()
        return await small

    assert clock.run(main()) == 5


@pytest.mark.parametrize("cancel_first", [True, False])
def test_a_caller_cancelled_just_as_its_turn_comes_spends_nothing(clock, cancel_first):
    limiter = Limiter(["1 concurrent", "2 requests/day"], clock=clock)

    async def main():
        holder, waiter = limiter.try_acquire(), asyncio.create_task(use(limiter, clock))
        await asyncio.sleep(1)
        for step in (waiter.cancel, holder.release) if cancel_first else (holder.release, waiter.cancel):
            step()
        await asyncio.wait([waiter])
        assert waiter.cancelled()

    clock.run(main())
    assert limiter.try_acquire()


def test_work_that_fails_frees_its_slot_and_keeps_its_charge(clock):
    limiter = Limiter(["1 concurrent", "100 tokens/min"], clock=clock)
    with pytest.raises(KeyboardInterrupt), limiter.acquire(70):
        raise KeyboardInterrupt
    assert limiter.try_acquire(31) is None
    assert limiter.try_acquire(30)


def test_a_permit_that_is_dropped_frees_its_slot(clock):
    limiter = Limiter("1 concurrent", clock=clock)
    assert all(bool(limiter.try_acquire()) for _ in range(3))


def test_releasing_twice_frees_one_slot(clock):
    limiter = Limiter("2 concurrent", clock=clock)
    with limiter.acquire():
        with limiter.acquire() as permit:
            permit.release()
        with limiter.acquire():
            assert limiter.try_acquire() is None


def test_settling_gives_back_tokens_at_once_and_keeps_the_slot(clock):
    limiter = Limiter(["100 tokens/min", "2 concurrent"], clock=clock)
    with limiter.acquire(100) as permit:
        permit.settle(10)
        with limiter.try_acquire(90):
            assert limiter.try_acquire() is None


@pytest.mark.parametrize("unit", ["tokens", "uncached tokens", "input tokens", "output tokens"])
def test_plain_tokens_count_against_every_cap_on_tokens(clock, unit):
    limiter = Limiter(f"100 {unit}/min", clock=clock)
    assert [bool(limiter.try_acquire(tokens)) for tokens in (60, 41, 40)] == [True, False, True]


def test_one_permit_may_stand_for_several_requests(clock):
    limiter = Limiter("10 requests/min", clock=clock)
    assert [bool(limiter.try_acquire(requests=count)) for count in (7, 4, 3)] == [True, False, True]


def test_a_permit_is_used_once_and_settled_once(clock):
    with Limiter("9 tokens/min", clock=clock).acquire(5) as permit:
        permit.settle(0)
        with pytest.raises(InputError, match="settled once"):
            permit.settle(1)
    with pytest.raises(InputError, match="used once"), permit:
        pass


def test_a_permit_that_is_never_entered_warns():
    with pytest.warns(RuntimeWarning, match="with"):
        Limiter("1 rpm").acquire()


@pytest.mark.parametrize(
    "options",
    [
        *({"tokens": bad} for bad in (-1, 1.5, "9", None, 10**30)),
        *({"max_wait": bad} for bad in (-1, "9", float("nan"))),
        {"priority": "high"},
        {"on_wait": "print"},
    ],
    ids=str,
)
def test_a_bad_argument_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Limiter("1 rpm").acquire(**options)


@pytest.mark.parametrize(
    ("limits", "options", "why"),
    [
        ("1 rpn", {}, "Cannot read"),
        ("1 rpm per model", {}, "no models"),
        ("1 rpm", {"store": "memory"}, "needs a name"),
        ("1 rpm", {"name": 7}, "name"),
        ("1 rpm", {"on_wait": "print"}, "on_wait"),
    ],
)
def test_a_bad_limiter_is_refused(limits, options, why):
    with pytest.raises(InputError, match=why):
        Limiter(limits, **options)
