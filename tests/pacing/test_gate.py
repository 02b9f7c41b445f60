"""The gate among threads, interrupts and a store in trouble."""

import asyncio
import itertools
import sys
import threading
import time
from contextlib import suppress

import pytest
from pacing.provider import Provider
from redis_server import redis_server  # noqa: F401

from paceline import Limiter, StoreError, VirtualClock
from paceline.governor.clock import Clock
from paceline.stores import MemoryStore, StoreBusyError


@pytest.mark.parametrize("reserved", [0, 1])
def test_a_busy_line_stops_once_calls_that_reserved_too_little_have_spent_the_cap(reserved):
    limiter = Limiter("1M tokens/min", clock=VirtualClock(guard=0.3))
    for _ in range(500):
        with limiter.acquire(reserved):
            pass
    spent = 0
    while permit := limiter.try_acquire(reserved):
        with permit:
            permit.settle(100_000)
        spent += 100_000
    assert spent <= 1_100_000


@pytest.mark.parametrize("blocking", [True, False])
def test_max_wait_holds_while_redis_is_frozen(redis_server, blocking):  # noqa: F811
    limiter = Limiter(["1 concurrent", "2 requests/day"], name="job", store=redis_server.url)
    limiter.try_acquire().release()
    permit, started = limiter.acquire(max_wait=0.1), time.monotonic()
    with redis_server.frozen(), pytest.raises(StoreError, match="did not answer"):
        permit.__enter__() if blocking else asyncio.run(permit.__aenter__())
    assert time.monotonic() - started < 5
    with limiter.acquire(max_wait=20):  # the call that gave up cost nothing
        pass


def test_usage_that_redis_has_no_memory_for_is_recorded_later(redis_server):  # noqa: F811
    limiter = Limiter("100 tokens/day", name="job", store=redis_server.url)
    with limiter.acquire(10) as permit:
        redis_server.client.config_set("maxmemory", 1)
        permit.settle(80)
    with pytest.raises(StoreError, match="cannot take writes"):
        limiter.try_acquire(1)
    redis_server.client.config_set("maxmemory", 0)
    assert limiter.try_acquire(21) is None
    assert limiter.try_acquire(20)


def test_a_cancelled_head_gives_up_its_claim_though_the_store_was_busy(monkeypatch, tmp_path):
    clock = VirtualClock()
    large, small = (Limiter("100 tokens/min", name=str(tmp_path), store="memory", clock=clock) for _ in range(2))

    def busy(*_):
        raise StoreBusyError("busy")

    async def main():
        small.try_acquire(50).release()
        head = asyncio.create_task(large.acquire(100, priority=1).__aenter__())
        await asyncio.sleep(1)
        with monkeypatch.context() as patch:
            patch.setattr(MemoryStore, "update", busy)
            head.cancel()
            await asyncio.wait([head])
        async with asyncio.timeout(1), small.acquire(50):
            pass

    clock.run(main())


def test_a_line_that_is_never_idle_does_not_keep_the_alarm_from_another(monkeypatch, tmp_path):
    busy, quiet = (Limiter("1000 requests/s", name=f"{tmp_path}{n}", store="memory") for n in range(2))
    update, served = MemoryStore.update, threading.Event()

    def update_and_be_asked_again(store, keys, change, patience):
        if keys == busy._gate.clerk.terms.keys and not served.is_set():
            busy._gate._post(lambda: None, blocking=False)
        return update(store, keys, change, patience)

    async def main():
        async with busy.acquire(), asyncio.timeout(5), quiet.acquire():
            pass

    monkeypatch.setattr(MemoryStore, "remote", True)  # so that the alarm's thread runs every transaction
    monkeypatch.setattr(MemoryStore, "update", update_and_be_asked_again)
    try:
        asyncio.run(main())
    finally:
        served.set()


def test_many_requests_for_one_alarm_ring_it_once():
    clock, rings, go, done = Clock(), [], threading.Event(), threading.Event()
    clock.alarm(go.wait, "lane").ring_by(0)
    alarm = clock.alarm(lambda: rings.append(1), "lane")
    for _ in range(100):
        alarm.ring_by(1)
    clock.alarm(done.set, "lane").ring_by(2)
    go.set()
    assert done.wait(20)
    assert rings == [1]


def interrupt_at(step, folder):
    """A profile function that raises as Ctrl-C does: where code in `folder` enters a function or gets a C result."""
    steps = itertools.count()

    def profile(frame, event, _):
        if event in ("call", "c_return") and folder in frame.f_code.co_filename and next(steps) == step:
            raise KeyboardInterrupt

    return profile


@pytest.mark.filterwarnings("ignore")  # of permits that were cut short
def test_ctrl_c_at_any_point_leaves_a_limiter_working():
    for step in range(150):
        clock = VirtualClock()
        limiter = Limiter("1 concurrent", clock=clock)
        try:
            sys.setprofile(interrupt_at(step, "governor"))
            with suppress(KeyboardInterrupt), limiter.acquire():
                pass
        finally:
            sys.setprofile(None)

        async def next_call(limiter=limiter):
            async with asyncio.timeout(60), limiter.acquire():
                pass

        clock.run(next_call())


def test_ctrl_c_while_an_answer_is_parsed_frees_the_slot(monkeypatch):
    def interrupted(body):
        raise KeyboardInterrupt

    provider = Provider()
    pacer = provider.pacer(limits="1 concurrent")
    monkeypatch.setattr("paceline.governor.call.read_usage", interrupted)
    with pytest.raises(KeyboardInterrupt):
        provider.clock.run(provider.call(pacer))
    assert pacer.pools()[0].in_flight == 0
