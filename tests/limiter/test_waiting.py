"""Who goes when, who gives up, and what they are told."""

import asyncio
import cProfile
import pstats

import pytest

from paceline import Limiter, QuotaError, VirtualClock


def play(clock, limiter, *rows):
    """A row is when a caller asks, how long it works, and its options. Returns when each went, or else failed."""

    async def call(asks, works, options):
        await asyncio.sleep(asks)
        try:
            async with limiter.acquire(**options):
                went = round(clock.elapsed, 6)
                await asyncio.sleep(works)
            return went
        except QuotaError:
            return f"failed at {clock.elapsed:g}"

    async def everyone():
        return await asyncio.gather(*(call(*row) for row in rows))

    return clock.run(everyone())


def test_a_large_call_is_not_starved_by_small_ones(clock):
    limiter = Limiter("100 tokens/min", clock=clock)
    rows = (0, 0, {"tokens": 50}), (1, 0, {"tokens": 100}), (2, 0, {"tokens": 1})
    assert play(clock, limiter, *rows) == [0, 60, 120]


def test_priority_goes_first_and_equals_go_in_order_of_arrival(clock):
    rows = [(second, 10, {"priority": priority}) for second, priority in enumerate([0, -1, 0, 5, 5, 9])]
    assert play(clock, Limiter("1 concurrent", clock=clock), *rows) == [0, 50, 40, 20, 30, 10]


def test_a_wait_that_is_known_to_be_too_long_fails_at_once(clock):
    limiter = Limiter("1 request/10s", max_wait=25, clock=clock)
    rows = *[(0, 0, {})] * 4, (1, 0, {"max_wait": 29})
    assert play(clock, limiter, *rows) == [0, 10, 20, "failed at 0", 30]


def test_a_wait_of_unknown_length_fails_at_max_wait(clock):
    rows = (0, 10, {}), (1, 0, {}), (2, 0, {"max_wait": 3}), (3, 0, {"max_wait": 8})
    assert play(clock, Limiter("1 concurrent", clock=clock), *rows) == [0, 10, "failed at 5", 10]


def test_a_line_that_moves_may_be_of_any_length(clock):
    assert play(clock, Limiter("1 request/4min", clock=clock), *[(0, 0, {})] * 100)[-1] == 99 * 240


def test_a_spent_day_fails_at_once_with_the_cap_the_numbers_and_the_time(clock):
    limiter = Limiter(["20 requests/min", "200k tokens/day"], clock=clock)
    assert play(clock, limiter, *[(0, 0, {"tokens": 19_000})] * 10) == [0] * 10
    with pytest.raises(QuotaError) as caught, limiter.acquire(19_000):
        pass
    error = caught.value
    assert (error.kind, error.cap, error.wait, clock.elapsed) == ("period_cap", "200,000 tokens/day", 86_400, 0)
    assert all(fact in str(error) for fact in ("10,000 left", "19,000", "2030-01-02 00:00:00", "max_wait"))
    with limiter.acquire(19_000, max_wait=float("inf")):
        assert clock.elapsed == 86_400


def test_a_day_that_refills_is_waited_for(clock):
    limiter = Limiter("9600 tokens/day bucket", clock=clock)
    assert play(clock, limiter, (0, 0, {"tokens": 9600}), (0, 0, {"tokens": 1})) == [0, 9]


def test_a_call_that_can_never_fit_fails_at_once_even_from_the_back_of_the_line(clock):
    rows = [(0, 0, {"tokens": tokens}) for tokens in (100, 100, 101, 100)]
    assert play(clock, Limiter("100 tokens/min", clock=clock), *rows) == [0, 60, "failed at 0", 120]


@pytest.mark.parametrize(("used", "outcome"), [(40, 5), (41, "failed at 5")])
def test_a_spent_day_waits_for_a_refund_that_may_come(clock, used, outcome):
    limiter = Limiter("100 tokens/day", clock=clock)
    permit = limiter.try_acquire(100)

    def settle_soon(_):
        asyncio.get_running_loop().call_later(5, lambda: (permit.settle(used), permit.release()))

    assert play(clock, limiter, (0, 0, {"tokens": 60, "on_wait": settle_soon})) == [outcome]


def test_on_wait_is_told_the_cap_the_place_and_the_time_once(clock, caplog):
    told = []
    limiter = Limiter(["2 requests/min", "9 concurrent"], on_wait=told.append, clock=clock)
    assert play(clock, limiter, *[(second, 0, {}) for second in range(5)]) == [0, 1, 60, 61, 120]
    assert [(wait.cap, wait.place, round(wait.seconds)) for wait in told] == [
        ("2 requests/min", 1, 58),
        ("2 requests/min", 2, 58),
        ("2 requests/min", 3, 116),
    ]
    assert not caplog.records


def test_on_wait_may_be_async_and_does_not_guess_when_a_slot_will_be_free(clock):
    told = []

    async def tell(wait):
        await asyncio.sleep(0)
        told.append((wait.cap, wait.place, wait.seconds))

    assert play(clock, Limiter("1 concurrent", clock=clock), (0, 9, {}), (1, 0, {"on_wait": tell})) == [0, 9]
    assert told == [("1 concurrent", 1, None)]


def test_an_on_wait_that_raises_takes_only_its_own_call_out_of_line(clock):
    limiter = Limiter("1 request/min", clock=clock)
    limiter.try_acquire().release()
    with pytest.raises(ZeroDivisionError), limiter.acquire(on_wait=lambda wait: 1 / 0):
        pass
    assert play(clock, limiter, (0, 0, {})) == [60]


@pytest.mark.parametrize(("limit", "calls", "lines"), [("10 requests/min", 50, 1), ("10 requests/s", 20, 0)])
def test_a_long_wait_logs_one_line_for_all_callers(clock, caplog, limit, calls, lines):
    play(clock, Limiter(limit, clock=clock), *[(0, 0, {})] * calls)
    assert [limit in message and "about 1 min" in message for message in caplog.messages] == [True] * lines


def test_a_long_wait_for_a_slot_is_not_silent(clock, caplog):
    play(clock, Limiter("1 concurrent", name="mail", clock=clock), (0, 60, {}), (0, 0, {}))
    assert ["1 concurrent" in message for message in caplog.messages] == [True]


def test_ten_thousand_waiters_are_served_in_order_and_each_costs_what_one_of_two_hundred_does():
    def work_in_a_line_of(count):
        """The function calls that it takes for a hundred to join it and a hundred to go."""
        clock, served = VirtualClock(), []
        limiter = Limiter(["10 requests/s bucket", "1M tokens/min", "50 concurrent"], max_wait=10**6, clock=clock)

        async def call(number):
            async with limiter.acquire(100):
                served.append(number)

        async def everyone():
            first = asyncio.gather(*map(call, range(count - 100)))
            await asyncio.sleep(0)
            with cProfile.Profile() as profile:
                last = asyncio.gather(*map(call, range(count - 100, count)))
                await asyncio.sleep(10)
            await asyncio.gather(first, last)
            return pstats.Stats(profile).total_calls

        work = clock.run(everyone())
        assert served == list(range(count))
        assert clock.elapsed == pytest.approx((count - 10) / 10)
        return work

    assert work_in_a_line_of(10_000) < 1.2 * work_in_a_line_of(200)


def test_waiters_do_not_poll(clock):
    limiter = Limiter("1 request/4min", clock=clock)

    async def idle():
        waiters = [asyncio.create_task(limiter.acquire().__aenter__()) for _ in range(1000)]
        await asyncio.sleep(10)
        with cProfile.Profile() as profile:
            await asyncio.sleep(200)
        assert sum(waiter.done() for waiter in waiters) == 1
        return pstats.Stats(profile).total_calls

    assert clock.run(idle()) < 200


@pytest.mark.parametrize(
    ("mechanism", "last_two"),
    [("sliding", [70, 90]), ("bucket", [30, 50]), ("fixed", [70, 70]), ("calendar", [60, 60])],
)
def test_the_manuals_timeline(clock, mechanism, last_two):
    rows = [(second, 0, {}) for second in (10, 30, 30, 30, 30)]
    assert sorted(play(clock, Limiter(f"3 requests/min {mechanism}", clock=clock), *rows))[3:] == last_two
