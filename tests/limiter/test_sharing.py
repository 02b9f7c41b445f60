"""One quota among threads, event loops, forks and later runs. Threads and processes need real time."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from stores.records import in_children

from paceline import InputError, Limiter, forget, read_status

NAMES = pytest.mark.parametrize("name", [None, "shared"], ids=["memory", "sqlite"])


@pytest.fixture
def restless_threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


@contextmanager
def someone_waiting(limiter):
    """A thread stands in line for the length of the block, and must be served after it."""
    queued = threading.Event()

    def wait():
        with limiter.acquire(on_wait=lambda _: queued.set(), max_wait=20):
            pass

    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(wait)
        assert queued.wait(20)
        yield
        waiter.result()


@NAMES
def test_threads_and_event_loops_share_slots_and_tokens_exactly(name, restless_threads):
    limiter, inside, crowds = Limiter(["3 concurrent", "10k tokens/day"], name=name, max_wait=60), [], []

    @contextmanager
    def counted(permit):
        inside.append(permit)
        crowds.append(len(inside))
        yield
        permit.settle(7)
        inside.remove(permit)

    def thread():
        for _ in range(100):
            with limiter.acquire(20) as permit, counted(permit):
                time.sleep(0)

    async def task():
        async with limiter.acquire(20) as permit:
            with counted(permit):
                await asyncio.sleep(0)

    async def loop():
        await asyncio.gather(*(task() for _ in range(100)))

    with ThreadPoolExecutor(6) as threads:
        for worker in [threads.submit(work) for work in [thread, lambda: asyncio.run(loop())] * 3]:
            worker.result()
    assert (len(crowds), max(crowds)) == (600, 3)
    assert limiter.try_acquire(10_000 - 600 * 7 + 1) is None
    assert limiter.try_acquire(10_000 - 600 * 7)


def test_a_limiter_outlives_a_loop_that_ends_with_callers_in_line():
    limiter, started = Limiter(["1 request/50ms", "1 concurrent"]), time.monotonic()

    async def call():
        async with limiter.acquire(max_wait=20):
            await asyncio.sleep(0)

    async def first_of_five():
        await asyncio.wait([asyncio.create_task(call()) for _ in range(5)], return_when=asyncio.FIRST_COMPLETED)

    for _ in range(3):
        asyncio.run(first_of_five())
    assert time.monotonic() - started >= 0.1


def test_ctrl_c_takes_a_thread_out_of_line():
    def child():
        limiter = Limiter("1 concurrent")
        interrupt = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with limiter.acquire(), pytest.raises(KeyboardInterrupt), limiter.acquire(on_wait=lambda _: interrupt.start()):
            pass
        assert limiter.try_acquire()

    in_children(child)


def test_limiters_share_a_quota_only_by_name():
    names = [None, None, "mail", "sms", "mail"]
    assert [bool(Limiter("1 request/day", name=name).try_acquire()) for name in names] == [True] * 4 + [False]


def test_a_slot_freed_by_one_limiter_wakes_a_waiter_in_another_of_the_same_name():
    permit = Limiter("1 concurrent", name="mail").try_acquire()
    with someone_waiting(Limiter("1 concurrent", name="mail")):
        permit.release()


def test_a_changed_limit_remembers_what_was_spent_until_it_is_forgotten():
    Limiter("100 tokens/day", name="mail").try_acquire(80).release()
    raised = Limiter("150 tokens/day", name="mail")
    assert raised.try_acquire(71) is None
    [pool] = read_status()
    assert [(status.cap.name, status.left) for status in pool.caps] == [("150 tokens/day", 70)]
    forget(pool.name)
    assert raised.try_acquire(150)


def test_a_forked_child_shares_a_named_quota_and_cannot_free_its_parents_slot():
    limiter = Limiter(["2 concurrent", "100 tokens/day"], name="mail")

    def child():
        inherited.release()
        with limiter.acquire(30, max_wait=20):
            assert limiter.try_acquire() is None

    with limiter.acquire(10) as inherited:
        in_children(child)
    assert [bool(limiter.try_acquire(tokens)) for tokens in (61, 60)] == [False, True]


def test_a_forked_child_of_a_limiter_in_memory_does_not_wait_for_its_parents_threads():
    limiter = Limiter("1 concurrent")

    def child():
        assert limiter.try_acquire()

    permit = limiter.try_acquire()
    with someone_waiting(limiter):
        try:
            in_children(child)
        finally:
            permit.release()


@pytest.mark.parametrize("home", ["writable", "read-only"])
def test_a_spent_day_is_still_spent_after_a_restart_and_slots_are_free(home, tmp_path):
    program = """if True:
        import paceline
        permit = paceline.Limiter(["2 requests/day", "1 concurrent"], name="mail").try_acquire()
        print(bool(permit))
    """
    if home == "read-only":
        (tmp_path / home).touch()  # not even root can make a folder in a file
    machine = {"HOME": str(tmp_path / home), "TMPDIR": str(tmp_path)}
    runs = [subprocess.run([sys.executable, "-c", program], env=machine, capture_output=True) for _ in range(3)]
    assert [(run.stdout + run.stderr).strip() for run in runs] == [b"True", b"True", b"False"]


WORKER_KEEPS_ITS_PERMIT = """
import multiprocessing, sys
from paceline import Limiter

def work(limiter):
    global permit
    permit = limiter.try_acquire()

if __name__ == "__main__":
    limiter = Limiter(["1 concurrent", "2 requests/day"], name="workers")
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=work, args=(limiter,))
    worker.start()
    worker.join()
    print(worker.exitcode, [limiter.try_acquire() is not None for _ in range(2)])
"""


@pytest.mark.parametrize("method", ["forkserver", "spawn", "fork"])
def test_a_worker_shares_the_limiter_that_it_is_given_and_frees_its_slot_at_exit(tmp_path, method):
    (program := tmp_path / "program.py").write_text(WORKER_KEEPS_ITS_PERMIT)
    ran = subprocess.run([sys.executable, "-W", "error", program, method], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("0 [True, False]\n", "")


@pytest.mark.parametrize("options", [{}, {"name": "own", "store": "memory"}])
def test_a_limiter_in_memory_cannot_go_to_another_process(options):
    with pytest.raises(InputError, match="whole quota"):
        pickle.dumps(Limiter("1 request/day", **options))
