"""`paceline demo`: the real OpenAI SDK against the sandbox, with and without `pace`."""

import asyncio
import time
from collections.abc import Callable

import openai
from msgspec import Struct
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from paceline.cli.shared import Json, console, print_json
from paceline.clients import pace
from paceline.sandbox import Sandbox

MODEL = "demo-model"
CALLS = 150
JOB_LIMITS = ["30 requests/2s bucket", "10k tokens/2s bucket"]
DAY_LIMITS = ["20 requests/min", "200k tokens/day"]
TOKENS_PER_LARGE_CALL = 20_000


class Outcome(Struct):
    finished: int = 0
    failed: int = 0
    refused: int = 0
    seconds: float = 0.0


class DayCap(Struct):
    finished: int
    failed_call: int
    sent: int
    seconds_to_fail: float
    reason: str


def command(*, json: Json = False) -> None:
    """Run one job against the sandbox, unpaced and then paced. It needs no key and no network."""
    out = console()
    out.quiet = json
    out.print(f"\n{CALLS} calls at once, through the OpenAI SDK", style="bold")
    out.print(f"A provider on this machine allows {JOB_LIMITS[0].removesuffix(' bucket')}. Neither run is told so.\n")
    columns = TextColumn("{task.description:<15}"), BarColumn(bar_width=16), TextColumn("{task.fields[counts]}")
    with Progress(*columns, console=out, transient=True, disable=not out.is_terminal) as progress:
        unpaced = asyncio.run(_run_job(_tracker(progress, "OpenAI()"), paced=False))
        paced = asyncio.run(_run_job(_tracker(progress, "pace(OpenAI())"), paced=True))
    out.print(_comparison(unpaced, paced))
    day_cap = asyncio.run(_spend_a_day())
    _print_day_cap(out, day_cap)
    if json:
        print_json({"calls": CALLS, "limits": JOB_LIMITS, "unpaced": unpaced, "paced": paced, "day_cap": day_cap})


def _client(sandbox: Sandbox) -> openai.AsyncOpenAI:
    direct = openai.DefaultAsyncHttpxClient(trust_env=False)  # the user's proxy cannot reach this machine's loopback
    return openai.AsyncOpenAI(base_url=f"{sandbox.url}/v1", api_key="demo", http_client=direct)


async def _ask(client: openai.AsyncOpenAI, question: str, max_tokens: int) -> None:
    await client.chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": question}], max_completion_tokens=max_tokens
    )


async def _run_job(show: Callable[[Outcome], None], *, paced: bool) -> Outcome:
    outcome = Outcome()

    async def call(number: int) -> None:
        try:
            await _ask(client, f"Summarise support ticket {number}.", max_tokens=100)
            outcome.finished += 1
        except openai.RateLimitError:
            outcome.failed += 1
        outcome.refused, outcome.seconds = sandbox.stats.refused, round(time.monotonic() - started, 1)
        show(outcome)

    with Sandbox(JOB_LIMITS, latency=0.1) as sandbox:
        async with _client(sandbox) as client:
            if paced:
                pace(client, store="memory")
            started = time.monotonic()
            await asyncio.gather(*map(call, range(CALLS)))
    return outcome


async def _spend_a_day() -> DayCap:
    with Sandbox(DAY_LIMITS, output_tokens=TOKENS_PER_LARGE_CALL) as sandbox:
        async with pace(_client(sandbox), limits=DAY_LIMITS, store="memory") as client:
            finished = 0
            while True:
                started = time.monotonic()
                try:
                    await _ask(client, "Write the annual report.", max_tokens=TOKENS_PER_LARGE_CALL)
                except openai.RateLimitError as error:
                    seconds, reason = round(time.monotonic() - started, 3), error.response.json()["error"]["message"]
                    return DayCap(finished, finished + 1, sandbox.stats.received, seconds, reason)
                finished += 1


def _tracker(progress: Progress, name: str) -> Callable[[Outcome], None]:
    task = progress.add_task(name, total=CALLS, counts="")

    def show(outcome: Outcome) -> None:
        counts = f"{outcome.finished:>3} finished {outcome.failed:>3} failed {outcome.refused:>3} refused"
        progress.update(task, completed=outcome.finished, counts=counts)

    return show


def _comparison(unpaced: Outcome, paced: Outcome) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("finished", "failed", "refused", "time"):
        table.add_column(heading, justify="right")
    for name, outcome in [("unpaced, with the SDK's retries", unpaced), ("paced, with pace(client)", paced)]:
        troubles = (Text(str(count), "red" if count else "green") for count in (outcome.failed, outcome.refused))
        table.add_row(name, str(outcome.finished), *troubles, f"{outcome.seconds} s")
    return table


def _print_day_cap(out: Console, day: DayCap) -> None:
    out.print("\nWhen waiting will not help", style="bold")
    out.print(f"Calls of {TOKENS_PER_LARGE_CALL:,} tokens under {' and '.join(DAY_LIMITS)}.\n")
    fate = "unsent" if day.sent == day.finished else "refused"
    out.print(
        f"Calls 1 to {day.finished} finished. Call {day.failed_call} failed in {day.seconds_to_fail * 1000:.0f} ms, "
        f"{fate}, with openai.RateLimitError:"
    )
    out.print(day.reason, style="yellow")
    out.print("\nIn your own code:", style="bold")
    out.print("  from paceline import pace\n  client = pace(OpenAI())\n", style="cyan")
