"""The CPU that `pace(OpenAI())` adds to a call, with the default SQLite store, against the bare SDK.

python -m benchmarks.pace
"""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from time import process_time, thread_time
from typing import Any

from openai import AsyncOpenAI, OpenAI

from paceline import pace

LIMITS = ["1000M requests/min bucket", "1000000M tokens/min bucket"]  # never reached, but each response shows them
NEAR = "1000 requests/s"  # not reached either, but too near for the pacer to pay ahead
PROSE = "A steady client waits its turn, and then sends one more call to the provider.\n"
CALLS = {
    "small prompt": {"messages": [{"role": "user", "content": PROSE}]},
    "100,000 tokens": {"messages": [{"role": "user", "content": PROSE * (400_000 // len(PROSE))}]},
    "streamed": {"messages": [{"role": "user", "content": PROSE}], "stream": True},
}
ROUNDS, WARM_UP, CALLS_PER_ROUND, AT_ONCE = 50, 5, 20, 20


@contextmanager
def provider() -> Iterator[str]:
    """In a process of its own, so that its CPU is not counted."""
    command = [sys.executable, "-m", "paceline", "sandbox", "--port=0", *(f"--limit={limit}" for limit in LIMITS)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://[\d.:]+", server.stderr.readline())[0] + "/v1"
        finally:
            server.terminate()


def call_in_a_loop(client: OpenAI, call: dict[str, Any]) -> None:
    for _ in range(CALLS_PER_ROUND):
        answer = client.chat.completions.create(model="m", max_completion_tokens=100, **call)
        for _ in answer if "stream" in call else ():
            pass


def call_from_tasks(loop: asyncio.Runner, tasks: int, client: AsyncOpenAI, call: dict[str, Any]) -> None:
    async def task() -> None:
        for _ in range(CALLS_PER_ROUND // tasks):
            answer = await client.chat.completions.create(model="m", max_completion_tokens=100, **call)
            if "stream" in call:
                async for _ in answer:
                    pass

    async def gather() -> None:
        await asyncio.gather(*(task() for _ in range(tasks)))

    loop.run(gather())


def cpu_per_call(bare_round: Callable[[], None], paced_round: Callable[[], None], rounds: int) -> tuple[float, float]:
    """They take short turns, so that a noisy machine slows both alike. All work on other threads counts as paced."""
    bare, started = 0.0, process_time()
    for _ in range(rounds):
        before = thread_time()
        bare_round()
        bare += thread_time() - before
        paced_round()
    calls = rounds * CALLS_PER_ROUND
    return bare / calls, (process_time() - started - bare) / calls


def main() -> None:
    print(f"{'CPU a call':40}{'bare SDK':>11}{'paced':>11}{'more':>7}")
    with TemporaryDirectory() as home, provider() as url, asyncio.Runner() as loop:
        os.environ.update(PACELINE_HOME=home, NO_PROXY="127.0.0.1")
        os.environ.pop("PACELINE_STORE", None)
        for way, kind, run_round, limits in [
            ("sync", OpenAI, call_in_a_loop, None),
            ("async", AsyncOpenAI, partial(call_from_tasks, loop, 1), None),
            (f"async, {AT_ONCE} at once", AsyncOpenAI, partial(call_from_tasks, loop, AT_ONCE), None),
            ("sync, near a cap", OpenAI, call_in_a_loop, NEAR),
        ]:
            clients = kind(base_url=url, api_key="key"), pace(kind(base_url=url, api_key="key"), limits=limits)
            for name, call in CALLS.items():
                turns = [partial(run_round, client, call) for client in clients]
                cpu_per_call(*turns, WARM_UP)
                bare, paced = cpu_per_call(*turns, ROUNDS)
                print(f"{f'{way}, {name}':40}{bare * 1e6:8,.0f} µs{paced * 1e6:8,.0f} µs{paced / bare - 1:7.0%}")


if __name__ == "__main__":
    main()
