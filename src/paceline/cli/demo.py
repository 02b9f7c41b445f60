"""`paceline demo`: the real OpenAI SDK against the sandbox, with and without `pace`."""

import asyncio
import time
from collections.abc import Callable

import openai
from msgspec import Struct
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

from paceline.cli.shared import Json, console, print_json
from paceline.clients import pace
from paceline.sandbox import Sandbox

MODEL = "demo-model"
CALLS, BURST, WINDOW = 120, 30, 2
JOB_LIMITS = [f"{BURST} requests/{WINDOW}s bucket", f"10k tokens/{WINDOW}s bucket"]
FASTEST = (CALLS - BURST) * WINDOW / BURST  # seconds: the first burst is free, and the rest wait for the refill
DAY_LIMITS = ["20 requests/min", "200k tokens/day"]
TOKENS_PER_LARGE_CALL, ANSWER_TOKENS = 20_000, 100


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
    out.print(f"A provider on this machine allows {BURST} requests in {WINDOW} s. Neither run is told so.\n")
    columns = TextColumn("{task.description:<15}"), BarColumn(bar_width=16), TextColumn("{task.fields[counts]}")
    with Progress(*columns, console=out, transient=True, disable=json or not out.is_terminal) as progress:
        unpaced = asyncio.run(_run_job(_tracker(progress, "OpenAI()"), paced=False))
        paced = asyncio.run(_run_job(_tracker(progress, "pace(OpenAI())"), paced=True))
    out.print(_comparison(unpaced, paced))
    out.print(f"\nUnder this limit, nothing can finish all {CALLS} in less than {FASTEST} s.")
    day_cap = asyncio.run(_spend_a_day())
    _print_day_cap(out, day_cap)
    if json:
        print_json({"calls": CALLS, "limits": JOB_LIMITS, "unpaced": unpaced, "paced": paced, "day_cap": day_cap})


def _client(sandbox: Sandbox) -> openai.AsyncOpenAI:
    direct = openai.DefaultAsyncHttpxClient(trust_env=False)  # the user's proxy cannot reach this machine's loopback
    return openai.AsyncOpenAI(base_url=f"{sandbox.url}/v1", api_key="demo", http_client=direct)


async def _ask(client: openai.AsyncOpenAI, question: str) -> None:
    await client.chat.completions.create(
        model=MODEL, messages=[{"role": "user", "content": question}], max_completion_tokens=ANSWER_TOKENS
    )


async def _run_job(show: Callable[[Outcome], None], *, paced: bool) -> Outcome:
    outcome = Outcome()

    async def call(number: int) -> None:
        try:
            await _ask(client, f"Summarise support ticket {number}.")
            outcome.finished += 1
        except openai.RateLimitError:
            outcome.failed += 1
        outcome.refused, outcome.seconds = sandbox.stats.refused, round(time.monotonic() - started, 1)
        show(outcome)

    with Sandbox(JOB_LIMITS, latency=0.1) as sandbox:
        async with _client(sandbox) as client:
            if paced:
                pace(client, store="memory", on_wait=lambda wait: None)  # the progress bar says it all
            started = time.monotonic()
            await asyncio.gather(*map(call, range(CALLS)))
    return outcome


async def _spend_a_day() -> DayCap:
    report = "text" * (TOKENS_PER_LARGE_CALL - ANSWER_TOKENS)  # four characters are one of the sandbox's tokens
    with Sandbox(DAY_LIMITS, family="none", output_tokens=ANSWER_TOKENS) as sandbox:
        async with pace(_client(sandbox), limits=DAY_LIMITS, store="memory") as client:
            finished = 0
            while True:
                started = time.monotonic()
                try:
                    await _ask(client, report)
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
    out.print(f"Calls 1 to {day.finished} finished.")
    out.print(f"Call {day.failed_call} failed in {day.seconds_to_fail * 1000:.0f} ms, {fate}, with RateLimitError:")
    out.print(Padding.indent(Text(day.reason, "yellow"), 2))
    out.print("\nIn your own code:", style="bold")
    out.print("  from paceline import pace\n  client = pace(OpenAI())\n", style="cyan")
