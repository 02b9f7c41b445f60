"""`paceline run` beside bare AsyncOpenAI, against a server on loopback with no limit and no latency. Unix only.

python -m benchmarks.batch              calls a second, and the time and memory that 50,000 rows take
python -m benchmarks.batch --million    the same for a million rows
python -m benchmarks.batch --kills      SIGKILL at 50 random moments
"""

import argparse
import asyncio
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import threading
import time
from array import array
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

import uvloop

CALLERS = 64  # for the SDK, which only slows down with more
CHOICE = {"index": 0, "message": {"role": "assistant", "content": "word " * 50}, "finish_reason": "stop"}
USAGE = {"prompt_tokens": 200, "completion_tokens": 50, "total_tokens": 250}
BODY = json.dumps({"id": "c", "object": "chat.completion", "model": "m", "choices": [CHOICE], "usage": USAGE})
ANSWER = f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(BODY)}\r\n\r\n{BODY}".encode()
LENGTH, NUMBER = re.compile(rb"content-length: *(\d+)", re.IGNORECASE), re.compile(rb"row (\d+):")
BARE_SDK = f"""
import asyncio, json, sys, openai
async def main(client, rows):
    async def caller():
        for row in rows:
            await client.chat.completions.create(**json.loads(row)["body"])
    await asyncio.gather(*(caller() for _ in range({CALLERS})))
asyncio.run(main(openai.AsyncOpenAI(base_url=sys.argv[2], api_key="none"), open(sys.argv[1])))
"""


class Trial:
    """A file of rows of many sizes, and a server that notes which of them reach it."""

    def __init__(self, folder, rows, latency=0.0):
        self.folder, self.rows, self.latency = Path(tempfile.mkdtemp(dir=folder)), rows, latency
        self.input, self.output = self.folder / "in.jsonl", self.folder / "out.jsonl"
        self.seen, self.first, self.last, self.connections = array("I"), 0.0, 0.0, 0
        rng = random.Random(1)
        with self.input.open("w") as file:
            for number in range(rows):
                text = f"row {number}: " + "word " * rng.randrange(20, 240)
                messages = [{"role": "user", "content": text}]
                body = {"model": "gpt-4o-mini", "messages": messages, "max_tokens": rng.randrange(64, 4096)}
                row = {"custom_id": str(number), "method": "POST", "url": "/v1/chat/completions", "body": body}
                print(json.dumps(row), file=file)
        loop = uvloop.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._answer, "127.0.0.1", backlog=4096))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _answer(self, reader, writer):
        self.connections += 1
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                self.seen.append(int(NUMBER.search(await reader.readexactly(int(LENGTH.search(head)[1])))[1]))
                self.last = time.monotonic()
                self.first = self.first or self.last
                if self.latency:
                    await asyncio.sleep(random.uniform(0, 2 * self.latency))
                writer.write(ANSWER)
        writer.close()
        self.connections -= 1

    def start(self, *arguments):
        environment = {"PATH": os.environ["PATH"], "PACELINE_HOME": str(self.folder)}  # no key, no proxy
        quiet = subprocess.DEVNULL
        return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, stdout=quiet, stderr=quiet)

    def run(self, *more):
        return self.start("-m", "paceline", "run", self.input, "-o", self.output, "--base-url", self.url, *more)

    def saved(self):
        """The rows that have a whole line in the output."""
        with suppress(FileNotFoundError), self.output.open() as file:
            return Counter(int(json.loads(line)["custom_id"]) for line in file if line.endswith("\n"))
        return Counter()

    def wait_for_calls(self, count, process):
        while len(self.seen) < count and process.poll() is None:
            time.sleep(0.001)


def finish(process):
    """The processor seconds and the peak megabytes of a process that has to succeed."""
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"exit code {process.returncode}"
    return used.ru_utime + used.ru_stime, used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def rate_and_cost(trial, process):
    seconds, _ = finish(process)
    assert len(trial.seen) == trial.rows
    return trial.rows / (trial.last - trial.first), seconds / trial.rows * 1e6


def speed(folder, rounds=5):
    """They take turns, so that a noisy machine slows both alike."""
    results = {"paceline run": [], "AsyncOpenAI": []}
    for _ in range(rounds):
        ours, theirs = Trial(folder, 20_000), Trial(folder, 4_000)
        results["paceline run"].append(rate_and_cost(ours, ours.run()))
        results["AsyncOpenAI"].append(rate_and_cost(theirs, theirs.start("-c", BARE_SDK, theirs.input, theirs.url)))
    rates = []
    for name, measured in results.items():
        rate, cost = map(median, zip(*measured, strict=True))
        print(f"{name:13} {rate:7,.0f} calls/s, {cost:6,.0f} µs of processor for each")
        rates.append(rate)
    print(f"{'ratio':13} {rates[0] / rates[1]:7.1f}")


def scale(folder, rows):
    trial = Trial(folder, rows)
    for step, more in [("run", []), ("resume, and sort", ["--ordered"])]:
        began, trial.first = time.monotonic(), 0.0
        seconds, megabytes = finish(trial.run(*more))
        start = f", first call after {trial.first - began:.1f} s" if trial.first else ""
        print(f"{rows:,} rows, {step}: {seconds:.1f} s of processor, {megabytes:.0f} MB{start}", flush=True)
        if step == "run":  # leave a tenth to be done again, and a torn line
            assert len(trial.seen) == rows
            os.truncate(trial.output, trial.output.stat().st_size * 9 // 10)
    with trial.output.open() as file:
        assert sum(json.loads(line)["custom_id"] == str(number) for number, line in enumerate(file)) == rows


def kills(folder, times=50, ceiling=32):
    trial, rng, in_flight = Trial(folder, 200 * times, latency=0.01), random.Random(1), Counter()
    for _ in range(times):
        before, process = len(trial.seen), trial.run("--concurrency", ceiling)
        if rng.random() < 0.8:
            trial.wait_for_calls(before + rng.randrange(1, 200), process)
            time.sleep(rng.uniform(0, 0.005))
        else:  # while it starts, checks or mends
            time.sleep(rng.uniform(0, 1.5))
        assert process.poll() is None
        process.kill()
        process.wait()
        while trial.connections:
            time.sleep(0.01)
        lost = set(trial.seen[before:]) - set(trial.saved())
        assert len(lost) <= ceiling
        in_flight.update(lost)
    finish(trial.run())
    assert trial.saved() == Counter(range(trial.rows))
    assert Counter(trial.seen) == trial.saved() + in_flight
    print(
        f"{times} kills: each of {trial.rows:,} rows once. Only the {in_flight.total():,} calls in flight went again."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--million", action="store_true")
    parser.add_argument("--kills", action="store_true")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if chosen.kills:
            kills(folder)
        elif chosen.million:
            scale(folder, 1_000_000)
        else:
            speed(folder)
            scale(folder, 50_000)


if __name__ == "__main__":
    main()
