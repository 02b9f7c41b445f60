"""Real processes on one store: crowded, killed, and with clocks that disagree."""

import asyncio
import itertools
import os
import signal
import time
from random import Random

import pytest
from stores.records import forking, in_children

from paceline import Limiter, read_status
from paceline.governor.clock import Clock
from paceline.quota import DAY, HOUR, SECOND


def left(store, unit):
    [pool] = read_status(store)
    return next(status.left for status in pool.caps if status.cap.unit == unit)


def test_five_concurrent_is_reached_and_never_exceeded_among_four_processes(store):
    inside, peak, ready = forking.Value("i"), forking.Value("i"), forking.Barrier(4)

    async def call(limiter):
        async with limiter.acquire(10, max_wait=60) as permit:
            with inside.get_lock():
                inside.value += 1
                peak.value = max(peak.value, inside.value)
            await asyncio.sleep(0.01)
            permit.settle(3)
            with inside.get_lock():
                inside.value -= 1

    async def calls():
        limiter = Limiter(["5 concurrent", "10k tokens/day"], name="job", store=store)
        ready.wait()
        await asyncio.gather(*(call(limiter) for _ in range(40)))
        with limiter.acquire(requests=0):  # a forked worker runs no exit handler, so see that all is recorded
            pass

    in_children(lambda: asyncio.run(calls()), 4)
    assert peak.value == 5
    assert left(store, "tokens") == 10_000 - 160 * 3


def test_the_slots_of_a_killed_process_come_back_and_its_spending_stands(store, clock_from_now):
    limits = ["3 concurrent", "100 tokens/day"]

    def victim():
        limiter = Limiter(limits, name="job", store=store)
        with limiter.acquire(10), limiter.acquire(10), limiter.acquire(10):
            os.kill(os.getpid(), signal.SIGKILL)

    run_until_killed(victim)
    clock = clock_from_now()
    limiter = Limiter(limits, name="job", store=store, clock=clock)
    assert limiter.try_acquire() is None
    clock.sleep(12)
    permits = [limiter.try_acquire(tokens) for tokens in (71, 70, 0, 0, 0)]
    assert [bool(permit) for permit in permits] == [False, True, True, True, False]


class Fatal(Clock):
    """Kills its process at one of its readings. Some of them are made while the store is locked."""

    def __init__(self, reading):
        super().__init__()
        readings = itertools.count()
        self.now = lambda: os.kill(os.getpid(), signal.SIGKILL) if next(readings) == reading else time.time_ns()


def test_processes_killed_at_each_step_of_a_call_leave_the_ledger_whole(store, clock_from_now):
    limits, done, victims = ["20 concurrent", "1000 requests/day"], forking.Value("i", lock=False), 16

    def victim(reading):
        limiter = Limiter(limits, name="job", store=store, clock=Fatal(reading), max_wait=20)
        while True:
            with limiter.acquire():
                done.value += 1

    for reading in Random(0).sample(range(victims), victims):
        run_until_killed(victim, reading)
    assert 0 < done.value <= 1000 - left(store, "requests") <= done.value + victims
    clock = clock_from_now()
    clock.sleep(12)
    limiter = Limiter(limits, name="job", store=store, clock=clock)
    permits = [limiter.try_acquire() for _ in range(20)]
    assert all(permits)


def test_a_process_killed_at_the_head_of_the_line_does_not_keep_its_place(store, clock_from_now):
    def victim():
        limiter = Limiter("100 tokens/4min", name="job", store=store)
        limiter.try_acquire(50).release()
        with limiter.acquire(100, on_wait=lambda _: os.kill(os.getpid(), signal.SIGKILL)):
            pass

    run_until_killed(victim)
    clock = clock_from_now()
    with Limiter("100 tokens/4min", name="job", store=store, clock=clock).acquire(50):
        assert 0 < clock.elapsed < 12


def test_a_slot_is_kept_for_as_long_as_its_work_lasts(store, clock_from_now):
    clock = clock_from_now()
    one, other = (Limiter("1 concurrent", name="job", store=store, clock=clock) for _ in range(2))
    with one.acquire():
        for _ in range(40):
            clock.sleep(7)
            assert other.try_acquire() is None
    assert other.try_acquire()


@pytest.mark.parametrize("limit", ["12 requests/hour", "12 requests/hour bucket"])
def test_machines_whose_clocks_differ_stay_within_the_cap(redis_server, limit):
    granted = forking.Value("i")

    def machine(wrong_by):
        true_time = time.time_ns
        time.time_ns = lambda: true_time() + wrong_by
        limiter = Limiter([limit, "1 concurrent"], name="job", store=redis_server.url, clock=Clock())
        for _ in range(4):
            if permit := limiter.try_acquire():
                granted.value += 1
                permit.release()

    for wrong_by in (0, -2 * HOUR, 3 * DAY, 40 * SECOND, 2 * HOUR):
        in_children(lambda wrong_by=wrong_by: machine(wrong_by))
    assert granted.value == 12


def run_until_killed(work, *arguments):
    process = forking.Process(target=work, args=arguments, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == -signal.SIGKILL
