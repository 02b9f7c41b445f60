"""The CPU time of a forecast and of a simulation, beside the plain way to get the same answer.

The plain way is a loop that asks the same ledger about each attempt or call. It is timed on a part of the job, and
scaled. A file is set beside `json.loads` of each line.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from paceline import plan, simulate
from paceline.profiles_file import find_profile
from paceline.quota import MILLISECOND, Cost, Ledger

SAMPLE = 50_000
ROWS = 100_000


def cpu(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def whole_command(*arguments: object) -> float:
    """Its CPU time, from the interpreter's start."""
    before = os.times()
    subprocess.run([sys.executable, "-m", "paceline", *map(str, arguments)], check=True, capture_output=True)
    return os.times().children_user + os.times().children_system - before.children_user - before.children_system


def plain_loop(profile: str, cost: Cost, steps: int, retry: int | None = None) -> float:
    """Without `retry`, each step sends one call as soon as it fits."""
    ledger = Ledger.open(find_profile(profile).caps)

    def loop() -> None:
        now = 0
        for _ in range(SAMPLE):
            short = ledger.shortfalls(cost, now)
            if short and retry:
                now += retry
            else:
                ledger.charge(cost, now := max([now, *(one.clears or 0 for one in short)]))

    return cpu(loop) * steps / SAMPLE


def show(job: str, library: float, command: float, plain: float) -> None:
    print(f"{job:<46}{library:>9.4f} s{command:>9.2f} s{plain:>9.2f} s", flush=True)


def time_simulation() -> None:
    job = {"jobs": 40, "tokens": 20_000, "strategy": "naive"}
    wasted = simulate("sambanova-free", **job).wasted_calls
    show(
        f"simulate sambanova-free, {wasted:,} refusals",
        cpu(lambda: simulate("sambanova-free", **job)),
        whole_command("simulate", "sambanova-free", *(f"--{name}={value}" for name, value in job.items())),
        plain_loop("sambanova-free", Cost.of_call(20_000), wasted, 50 * MILLISECOND),
    )


def time_plan(profile: str, jobs: int) -> None:
    job = {"jobs": jobs, "tokens": 700, "output_tokens": 200, "max_tokens": 4096, "latency": 2}
    show(
        f"plan {profile}, {jobs:,} calls",
        cpu(lambda: plan(profile, **job)),
        whole_command("plan", profile, *(f"--{name.replace('_', '-')}={value}" for name, value in job.items())),
        plain_loop(profile, Cost.of_call(700, 200), jobs),
    )


def time_file(path: Path) -> None:
    draw = random.Random(1)
    with path.open("w") as file:
        for number in range(ROWS):
            turns = [{"role": "user", "content": f"{number} " + "word " * draw.randint(10, 600)}]
            print(json.dumps({"model": "gpt-4o-mini", "max_tokens": 300, "messages": turns}), file=file)
    with path.open() as file:
        show(
            f"plan openai-build, a file of {ROWS:,} rows",
            cpu(lambda: plan("openai-build", file=path)),
            whole_command("plan", "openai-build", "--file", path),
            cpu(lambda: sum(len(json.loads(line)) for line in file)),
        )


if __name__ == "__main__":
    print(f"{'':<46}{'library':>11}{'command':>11}{'plain':>11}")
    time_simulation()
    for name in ("openai-build", "anthropic-start", "cerebras-trial", "groq-free"):
        time_plan(name, 10**6)
    time_plan("openai-build", 10**7)
    with tempfile.TemporaryDirectory() as folder:
        time_file(Path(folder, "requests.jsonl"))
