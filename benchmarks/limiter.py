"""Acquire and settle on three caps, in each store, beside `limits` and token-throttle. A missing peer is left out.

    python -m benchmarks.limiter

"Near a cap" has a cap that is never reached, but leaves too little room to pay ahead, so the store decides every step.
"""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import count, cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import redis

from paceline import Limiter, VirtualClock
from tests.redis_server import RedisServer

FAR = ["1000M requests/min", "1000000M tokens/min", "100000M requests/day"]
NEAR = [*FAR[:2], "1000 requests/10ms"]
ROUNDS, SECONDS = 5, 0.3
Step = Callable[[], object]
names = map(str, count())


def paceline(limits: list[str], store: str | None) -> Step:
    limiter = Limiter(limits, name=store and next(names), store=store)

    def step() -> None:
        with limiter.acquire(tokens=100) as permit:
            permit.settle(tokens=90)

    return step


def three_hits(store: str | None) -> Step:
    import limits

    limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.storage_from_string(store or "memory://"))
    caps = [limits.parse(f"1000000000/{window}") for window in ("minute", "hour", "day")]
    return lambda: [limiter.hit(cap, "key") for cap in caps]


def token_throttle(store: str | None) -> Step:
    import token_throttle as peer

    if store is None:
        backend = peer.SyncMemoryBackendBuilder()
    elif store.startswith("redis"):
        backend = peer.SyncRedisBackendBuilder(redis.Redis.from_url(store), key_prefix="peer")
    else:
        backend = peer.SyncSqliteBackendBuilder(f"{store}.peer", key_prefix="peer")
    caps = [("requests", 10**9, 60), ("tokens", 10**12, 60), ("requests", 10**11, 86400)]
    quotas = [peer.Quota(metric=unit, limit=amount, per_seconds=window) for unit, amount, window in caps]
    limiter = peer.SyncRateLimiter(peer.PerModelConfig(quotas=peer.UsageQuotas(quotas)), backend=backend)

    def step() -> None:
        with limiter.reserve({"requests": 1, "tokens": 100}, model="m") as handle:
            handle.set_actual_usage({"requests": 1, "tokens": 90})

    return step


def microseconds(step: Step, seconds: float = SECONDS) -> float:
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        for _ in range(20):
            step()
        steps += 20
    return elapsed / steps * 1e6


def side_by_side(steps: dict[str, Step]) -> dict[str, float]:
    """They take turns, so that a noisy machine slows all alike."""
    rounds = [[microseconds(step) for step in steps.values()] for _ in range(ROUNDS)]
    return dict(zip(steps, map(median, zip(*rounds, strict=True)), strict=True))


def compare_stores(stores: dict[str, str | None]) -> None:
    for label, store in stores.items():
        steps = {"Paceline": paceline(FAR, store), "Paceline near a cap": paceline(NEAR, store)}
        if find_spec("limits") and label != "SQLite":
            steps["three hits in limits"] = three_hits(store)
        if find_spec("token_throttle"):
            steps["token-throttle"] = token_throttle(store)
        for name, cost in side_by_side(steps).items():
            print(f"{label:8}{name:24}{cost:10,.1f} µs")


def rate_of_one_process(limits: list[str], store: str, name: str) -> float:
    limiter = Limiter(limits, name=name, store=store)

    def step() -> None:
        with limiter.acquire(tokens=100) as permit:
            permit.settle(tokens=90)

    return 1e6 / microseconds(step, 2)


def share_one_pool(label: str, store: str) -> None:
    for case, limits in ("", FAR), (" near a cap", NEAR):
        with multiprocessing.get_context("spawn").Pool(4) as workers:
            workers.map(time.sleep, [1] * 4, chunksize=1)  # so that they start together
            rate = sum(workers.starmap(rate_of_one_process, [(limits, store, next(names))] * 4, chunksize=1))
        print(f"{label:8}{'four processes' + case:27}{rate:9,.0f} a second")


def with_calls_in_the_window(calls: int) -> float:
    clock = VirtualClock()
    limiter, started = Limiter(f"{calls} requests/min", clock=clock), time.perf_counter()
    for _ in range(30_000):
        with limiter.acquire():
            clock.sleep(60 / calls)
    return (time.perf_counter() - started) / 30_000 * 1e6


def with_waiters(waiters: int) -> float:
    clock = VirtualClock()
    limiter = Limiter("10 requests/s", clock=clock, on_wait=lambda wait: None)

    async def call() -> None:
        async with limiter.acquire():
            pass

    async def crowd() -> None:
        await asyncio.gather(*(call() for _ in range(waiters)))

    started = time.perf_counter()
    clock.run(crowd())
    return (time.perf_counter() - started) / waiters * 1e6


def with_pools(store: str, pools: int) -> float:
    steps = cycle([paceline(NEAR, store) for _ in range(pools)])
    return min(microseconds(lambda: next(steps)()) for _ in range(ROUNDS))


def import_milliseconds(statement: str) -> float:
    program = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return median(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(7)) * 1e3


def main() -> None:
    with TemporaryDirectory() as folder, RedisServer(folder) as server:
        os.environ["PACELINE_HOME"] = folder
        file = str(Path(folder, "ledger.sqlite"))
        compare_stores({"memory": None, "SQLite": file, "Redis": server.url})
        share_one_pool("SQLite", file)
        share_one_pool("Redis", server.url)
        for what, measure, usual in [
            ("calls in the window", with_calls_in_the_window, 1000),
            ("waiters", with_waiters, 1000),
            ("pools on SQLite", partial(with_pools, file), 100),
        ]:
            print(
                f"{usual:,} and {10 * usual:,} {what}: {measure(usual):,.0f} and {measure(10 * usual):,.0f} µs a call"
            )
    for statement in "import paceline", "from paceline import Limiter", "from paceline import pace":
        print(f"{statement:32}{import_milliseconds(statement):10.1f} ms")


if __name__ == "__main__":
    main()
