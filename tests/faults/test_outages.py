"""A store that is away, slow, locked or full, as a caller sees it: nothing goes unrecorded, and nobody hangs."""

import asyncio
import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pytest
from stores.records import in_children

from paceline import Limiter, StoreError
from paceline.governor.clock import Clock

LIMITS = ["2 concurrent", "100 tokens/day"]


class Hurried(Clock):
    """Real time, which a test may skip forward."""

    def __init__(self):
        super().__init__()
        now, steady, self.skipped = self.now, self.steady, 0
        self.now, self.steady = (lambda: now() + self.skipped * 10**9), (lambda: steady() + self.skipped * 10**9)


@pytest.fixture(params=["redis stopped", "redis frozen", "sqlite locked"])
def trouble(request, tmp_path):
    """A store, and a block during which it does not answer."""
    if request.param == "sqlite locked":
        return tmp_path / "ledger.sqlite", lambda: locked(tmp_path / "ledger.sqlite")
    server = request.getfixturevalue("redis_server")
    return server.url, server.frozen if request.param == "redis frozen" else lambda: stopped(server)


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


def spend(limiter, tokens, **options):
    with limiter.acquire(tokens, **options):
        pass


def assert_free(limiter, tokens):
    """Exactly these tokens are left, and both slots."""
    with limiter.acquire(1, max_wait=20):
        assert limiter.try_acquire(tokens) is None
        assert limiter.try_acquire(tokens - 1)


def test_a_short_outage_is_waited_out_and_loses_nothing(trouble):
    store, outage = trouble
    limiter = Limiter(LIMITS, name="job", store=store)
    held = limiter.try_acquire(50)
    with ThreadPoolExecutor() as threads:
        with outage():
            ending = threads.submit(lambda: (held.settle(20), held.release()))
            waiting = threads.submit(spend, limiter, 10)
            assert not wait([waiting], timeout=0.4).done
        ending.result(), waiting.result()
    assert_free(limiter, 70)


@pytest.mark.parametrize("trouble", ["redis stopped", "sqlite locked"], indirect=True)
def test_a_long_outage_fails_the_call_with_its_cause_and_later_calls_go_on(trouble):
    (store, outage), clock = trouble, Hurried()
    limiter = Limiter(LIMITS, name="job", store=store, clock=clock)
    spend(Limiter(LIMITS, name="job", store=store), 30)
    with ThreadPoolExecutor() as threads, outage():
        waiting = threads.submit(spend, limiter, 10)
        while not wait([waiting], timeout=0.1).done and clock.skipped < 600:
            clock.skipped += 11
        with pytest.raises(StoreError, match=r"is not available|is locked"):
            waiting.result(timeout=0)
    assert_free(limiter, 70)


def test_an_outage_does_not_stop_an_event_loop_and_a_cancelled_call_costs_nothing(trouble):
    store, outage = trouble
    limiter = Limiter(LIMITS, name="job", store=store)
    spend(limiter, 30)

    async def call():
        async with limiter.acquire(10):
            pytest.fail("it went without the ledger")

    async def main():
        task = asyncio.create_task(call())
        for _ in range(20):
            await asyncio.sleep(0.005)
        assert task.cancel()

    with outage():
        asyncio.run(main())
    assert_free(limiter, 70)


def test_max_wait_holds_while_redis_is_stopped(redis_server):
    limiter = Limiter(LIMITS, name="job", store=redis_server.url)

    async def call():
        async with asyncio.timeout(8), limiter.acquire(10, max_wait=0.1):
            pass

    with stopped(redis_server), pytest.raises(StoreError, match="Redis"):
        asyncio.run(call())
    assert_free(limiter, 100)


def test_slots_in_use_and_a_spent_day_outlast_a_redis_that_restarts_empty(redis_server):
    limiter = Limiter(LIMITS, name="job", store=redis_server.url)
    with limiter.acquire(60), limiter.acquire():
        redis_server.restart()
        assert limiter.try_acquire() is None
    assert_free(limiter, 40)


def test_a_full_disk_sends_nothing_and_loses_no_usage_and_no_slot(tmp_path):
    def child():
        limiter = Limiter(LIMITS, name="job", store=tmp_path / "ledger.sqlite")
        with limiter.acquire(30) as permit:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
            permit.settle(80)
        with pytest.raises(StoreError, match="disk may be full"):
            limiter.try_acquire(10)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
        assert_free(limiter, 20)

    in_children(child)
