"""A time of day that jumps, a laptop that sleeps, and the calendar's odd days."""

import asyncio
from datetime import datetime
from random import Random
from zoneinfo import ZoneInfo

import pytest
from quota.model import START, Model

from paceline import Limiter, QuotaError, VirtualClock
from paceline.quota import SECOND, Cost, parse_limits

NAMES = pytest.mark.parametrize("name", [None, "job"], ids=["memory", "sqlite"])
MECHANISMS = pytest.mark.parametrize("mechanism", ["sliding", "bucket", "fixed"])
JUMPS = (-86_400, -3600, -20, -2, 2, 20, 3600, 86_400)


class Laptop(VirtualClock):
    """While its lid is closed time passes, but nothing runs."""

    missed = None

    def alarm(self, ring, lane):
        return super().alarm(lambda: ring() if self.missed is None else self.missed.append(ring), lane)

    def close_lid_for(self, seconds):
        self.missed = []
        self.sleep(seconds)
        missed, self.missed = self.missed, None
        for ring in missed:
            ring()


def assert_within(limit, times):
    model = Model(parse_limits(limit))
    for time in times:
        assert model.fits(Cost(1), START + time)
        model.charge(Cost(1), START + time)


def times_of(calls, limiter, clock, meanwhile):
    """When each of some calls that ask at once goes."""

    async def call():
        async with limiter.acquire():
            return clock.steady()

    async def everyone():
        return await asyncio.gather(meanwhile(), *(call() for _ in range(calls)))

    return clock.run(everyone())[1:]


@NAMES
@MECHANISMS
@pytest.mark.parametrize("seed", range(3))
def test_jumps_of_the_clock_free_no_quota_and_only_a_small_one_may_cost_its_length(seed, mechanism, name):
    clock, chance, limit = VirtualClock(), Random(seed), f"3 requests/min {mechanism}"
    jumps = chance.choices(JUMPS, k=8)

    async def jump_about():
        for jump in jumps:
            await asyncio.sleep(chance.uniform(0, 30))
            clock.jump(jump)

    times = times_of(12, Limiter(limit, name=name, clock=clock), clock, jump_about)
    assert_within(limit, times)
    assert times[-1] <= (180 + sum(abs(jump) for jump in jumps if abs(jump) < 60)) * SECOND


@NAMES
@pytest.mark.parametrize("jump", JUMPS)
def test_a_jump_moves_no_deadline_no_slot_and_no_refund(jump, name):
    clock = VirtualClock()
    one = Limiter(["1 concurrent", "100 tokens/min"], name=name, clock=clock)
    with one.acquire(100) as permit:
        clock.jump(jump)
        with pytest.raises(QuotaError), one.acquire(max_wait=5):
            pass
        assert clock.elapsed == 5
        permit.settle(40)
    assert [bool(one.try_acquire(tokens)) for tokens in (61, 60)] == [False, True]


@pytest.mark.parametrize("jump", [-86_400, -20, 20, 86_400])
def test_two_programs_that_both_see_a_jump_allow_for_it_once(jump):
    clock = VirtualClock()
    one, other = (Limiter("2 requests/min", name="job", clock=clock) for _ in range(2))
    assert one.try_acquire() and other.try_acquire()
    clock.sleep(10)
    clock.jump(jump)
    assert not one.try_acquire() and not other.try_acquire()
    with other.acquire():
        assert clock.elapsed == 60


def test_a_program_that_starts_after_the_clock_was_set_back_is_not_locked_out():
    clock = VirtualClock()
    Limiter("1 request/min", name="job", clock=clock).try_acquire().release()
    clock.jump(-86_400)
    with Limiter("1 request/min", name="job", clock=clock).acquire():
        assert clock.elapsed == 60


def test_a_calendar_day_is_not_spent_twice_when_the_clock_is_set_back():
    clock = VirtualClock(datetime.fromisoformat("2030-01-02T00:30Z"))
    limiter = Limiter("1 request/day calendar", clock=clock)
    assert limiter.try_acquire()
    clock.jump(-3600)
    assert not limiter.try_acquire()
    clock.sleep(7200)
    assert not limiter.try_acquire()


@NAMES
@MECHANISMS
def test_a_laptop_wakes_to_a_fresh_window_and_not_to_a_backlog_of_them(mechanism, name):
    clock, limit = Laptop(), f"3 requests/min {mechanism}"

    async def nap():
        await asyncio.sleep(10)
        clock.close_lid_for(8 * 3600)

    times = times_of(12, Limiter(limit, name=name, clock=clock), clock, nap)
    assert times[3:6] == [(8 * 3600 + 10) * SECOND] * 3
    assert_within(limit, times)


def test_work_in_flight_still_holds_its_slot_when_a_laptop_wakes():
    clock = Laptop()
    one, other = (Limiter("1 concurrent", name="job", clock=clock) for _ in range(2))
    with one.acquire():
        clock.close_lid_for(8 * 3600)
        assert not one.try_acquire() and not other.try_acquire()
    assert other.try_acquire()


@pytest.mark.parametrize(
    ("window", "zone", "start", "hours"),
    [
        ("day", "America/Los_Angeles", "2030-03-09 12:00", [12, 23, 24]),
        ("day", "America/Los_Angeles", "2030-11-02 12:00", [12, 25, 24]),
        ("day", "America/Santiago", "2030-09-07 12:00", [12, 23, 24]),  # a day with no midnight
        ("day", "America/Havana", "2030-11-02 12:00", [12, 25, 24]),  # and one with two
        ("day", "Australia/Lord_Howe", "2030-10-05 12:00", [12, 23.5, 24]),
        ("6h", "Europe/Paris", "2030-03-30 23:00", [1, 5, 6]),
        ("6h", "Europe/Paris", "2030-10-26 23:00", [1, 7, 6]),
        ("hour", "Europe/Paris", "2030-10-27 01:30", [0.5, 1, 1, 1]),
        ("hour", "Asia/Kathmandu", "2030-01-01 10:45", [0.25, 1]),
        ("month", "UTC", "2030-12-31 23:00", [1, 31 * 24, 28 * 24, 31 * 24, 30 * 24]),
        ("month", "Europe/Paris", "2032-01-31 23:00", [1, 29 * 24, 31 * 24 - 1]),
    ],
)
def test_a_calendar_window_follows_daylight_saving_and_the_lengths_of_months(window, zone, start, hours):
    clock, waits = VirtualClock(datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone))), []
    limiter = Limiter(f"1 request/{window} calendar {zone}", max_wait=float("inf"), clock=clock)
    for _ in range(len(hours) + 1):
        asked = clock.elapsed
        with limiter.acquire():
            waits.append((clock.elapsed - asked) / 3600)
    assert waits == [0, *hours]
