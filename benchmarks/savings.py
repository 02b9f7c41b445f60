"""What each switch saves against the sandbox, in real time, through `pace`, `paceline run` and `paceline serve`.

    python -m benchmarks.savings [--way pace|run|serve]... [--job NAME]... [--off]

No limit is declared, so each is learned. Beside each time stands the least that the quota allows any client that sends
every call as it is. `--off` measures that too, by running the jobs with no switch, which takes minutes of waiting.
"""

import argparse
import asyncio
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import anthropic
import openai

from paceline import pace
from paceline.sandbox import Sandbox

LATENCY = 0.05
PACELINE = [sys.executable, "-m", "paceline"]


@dataclass
class Job:
    path: str
    bodies: list[dict]
    limits: list[str]
    switch: dict
    floor: float | None = None  # seconds for the bucket to refill by what the job needs beyond its first fill


def asking(text, **fields):
    return {"model": "first", "max_tokens": 16, "messages": [{"role": "user", "content": text}]} | fields


JOBS = {
    "cache": Job(
        "chat/completions", [asking(f"Question {n % 100}", temperature=0) for n in range(1000)], [], {"cache": True}
    ),
    "merge": Job(
        "embeddings",
        [{"model": "embedder", "input": f"Sentence number {n}", "encoding_format": "float"} for n in range(2000)],
        ["600 requests/min bucket"],
        {"merge": True},
        floor=(2000 - 600) / 600 * 60,
    ),
    "prefix": Job(
        "messages",
        [asking(f"{n:.>800}", system="Be exact. " * 1600) for n in range(200)],
        ["400k input tokens/min bucket"],
        {"reuse_prefix": True},
        floor=(200 * 4200 - 400_000) / 400_000 * 60,
    ),
    "spill": Job(
        "chat/completions",
        [asking(f"Question {n}") for n in range(300)],
        ["200 requests/day per model"],
        {"spill": "second"},
    ),
}


def flags(switch):
    return [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in switch.items()]


async def call_all(job, url, switch=None):
    """Through the SDK, paced with `switch` or else as it is."""
    options = {"api_key": "none", "max_retries": 0, "timeout": 600}
    if switch is None and job.path != "messages":  # the default pool crawls with a thousand connections open
        options["http_client"] = openai.DefaultAioHttpClient()
    prepare = (lambda client: client) if switch is None else (lambda client: pace(client, **switch))
    if job.path == "messages":
        client = prepare(anthropic.AsyncAnthropic(base_url=url, **options))
        create = client.messages.create
    else:
        client = prepare(openai.AsyncOpenAI(base_url=f"{url}/v1", **options))
        create = client.embeddings.create if job.path == "embeddings" else client.chat.completions.create
    async with client:
        started = time.perf_counter()
        answers = await asyncio.gather(*(create(**body) for body in job.bodies), return_exceptions=True)
        seconds = time.perf_counter() - started
    return seconds, [None if isinstance(answer, Exception) else answer.model_dump() for answer in answers]


def through_pace(job, switch, url, folder):
    return asyncio.run(call_all(job, url, switch))


def through_run(job, switch, url, folder):
    rows, results = folder / "in.jsonl", folder / "out.jsonl"
    lines = [
        json.dumps({"custom_id": str(n), "method": "POST", "url": f"/v1/{job.path}", "body": body})
        for n, body in enumerate(job.bodies)
    ]
    rows.write_text("\n".join(lines))
    started = time.perf_counter()
    subprocess.run([*PACELINE, "run", rows, "-o", results, "--base-url", url, *flags(switch)], capture_output=True)
    seconds = time.perf_counter() - started
    done = [row for row in map(json.loads, results.read_text().splitlines()) if not row.get("error")]
    answers = {row["custom_id"]: row["response"]["body"] for row in done}
    return seconds, [answers.get(str(n)) for n in range(len(job.bodies))]


def through_serve(job, switch, url, folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*PACELINE, "serve", "--upstream", url, "--port", str(port), *flags(switch)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as gateway:
        try:
            while gateway.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            return asyncio.run(call_all(job, f"http://127.0.0.1:{port}"))
        finally:
            gateway.terminate()


WAYS = {"pace": through_pace, "run": through_run, "serve": through_serve}


def has_its_own_vectors(job, answers):
    with Sandbox() as free, openai.OpenAI(base_url=f"{free.url}/v1", api_key="none") as client:
        right = client.embeddings.create(**job.bodies[0] | {"input": [body["input"] for body in job.bodies]}).data
    return [answer and answer["data"][0]["embedding"] for answer in answers] == [each.embedding for each in right]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--way", action="append", choices=WAYS)
    parser.add_argument("--job", action="append", choices=JOBS)
    parser.add_argument("--off", action="store_true")
    options = parser.parse_args()
    os.environ.pop("PACELINE_STORE", None)
    scratch = tempfile.TemporaryDirectory()  # removed at exit, when the last ledger has been written
    print(f"{'job':8}{'way':7}{'seconds':>8}{'finished':>10}{'upstream':>10}{'refused':>9}{'floor':>8}{'sooner':>8}")
    for name in options.job or JOBS:
        for way in options.way or WAYS:
            job, folder = JOBS[name], tempfile.mkdtemp(dir=scratch.name)
            with Sandbox(job.limits, latency=LATENCY) as sandbox:
                os.environ.update(PACELINE_HOME=folder, OPENAI_API_KEY="none", ANTHROPIC_API_KEY="none")
                seconds, answers = WAYS[way](job, {} if options.off else job.switch, sandbox.url, Path(folder))
                stats, finished = sandbox.stats, sum(map(bool, answers))
                row = f"{name:8}{way:7}{seconds:8.2f}{finished:10}{stats.received:10}{stats.refused:9}"
                row += f"{job.floor:8.0f}{job.floor / seconds:7.1f}x" if job.floor else ""
                print(row, *[f" same vectors: {has_its_own_vectors(job, answers)}"] if name == "merge" else [])


if __name__ == "__main__":
    main()
