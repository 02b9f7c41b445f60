"""What `paceline run` shows people: its plan, its progress, and how it ended."""

import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO

from rich.console import Console, Group
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.text import Text

from paceline.batch import Batch, Options, Progress, Summary
from paceline.batch.output import Output
from paceline.quota import SECOND, spell_duration
from paceline.savings import add_up
from paceline.study import Plan, describe_plan

PLAIN_EVERY = 10  # seconds between lines where there is no terminal, until the run is ten times as old
SAMPLE = 20_000  # rows that a forecast reads, which bounds its time and memory
_SHOWN_AS_PROGRESS = (logging.getLogger("paceline.waits"), logging.getLogger("paceline.refusals"))


@contextmanager
def unheeded(stream: IO[str]) -> Iterator[None]:
    """A reader that has gone, such as `head`, neither stops the run nor changes its exit code."""
    try:
        yield
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(lines: Iterable[str], stream: IO[str]) -> None:
    with unheeded(stream):
        stream.writelines(f"{line}\n" for line in lines)


class Display:
    """A bar that redraws itself on a terminal, and plain lines anywhere else."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live: Live | None = None
        self._began = time.monotonic()
        self._due = self._began
        self._stopping = False

    def __call__(self, progress: Progress) -> None:
        if self._console.is_interactive:
            return self._draw(progress)
        now = time.monotonic()
        if now >= self._due or progress.stopping != self._stopping:
            self._due, self._stopping = now + min(600, max(PLAIN_EVERY, (now - self._began) / 10)), progress.stopping
            say([describe_progress(progress)], self._console.file)
        return None

    def _draw(self, progress: Progress) -> None:
        if self._live is None:
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        summary = progress.summary
        bar = ProgressBar(summary.rows, summary.rows - summary.unsent, width=60)
        self._live.update(Group(Text(describe_progress(progress)), bar), refresh=True)

    def __enter__(self) -> None:
        for log in _SHOWN_AS_PROGRESS:
            log.addFilter(_never)

    def __exit__(self, *_: object) -> None:
        for log in _SHOWN_AS_PROGRESS:
            log.removeFilter(_never)
        if self._live:
            self._live.stop()


def _never(_: logging.LogRecord) -> bool:
    return False


def describe_start(batch: Batch, options: Options, forecast: Plan | None) -> Iterator[str]:
    summary = batch.summary
    done = f", {summary.resumed:,} finished earlier" if summary.resumed else ""
    yield f"Input       {summary.rows:,} row{'s' * (summary.rows != 1)}{done}, {summary.unsent:,} to send"
    for host, destination in batch.hosts.items():
        key = f"the key in ${destination.key_variable}" if destination.key_variable else "no key"
        unset = ", which is not set" if destination.key_variable and not destination.key else ""
        yield f"Server      {host}, with {key}{unset}"
    if forecast:
        yield from describe_plan(forecast)
        if summary.unsent > SAMPLE:
            yield f"Note        The forecast is from a sample of about {SAMPLE:,} rows."
        if options.savings:
            yield "Note        The forecast leaves out what the switches will save."


def describe_progress(progress: Progress) -> str:
    summary, speed = progress.summary, progress.per_second
    if progress.stopping:
        return f"Stopping once the {progress.in_flight:,} calls in flight have landed. Ctrl-C again quits at once."
    parts = [f"{summary.rows - summary.unsent:,}/{summary.rows:,} rows"]
    if summary.failed:
        parts.append(f"{summary.failed:,} failed")
    if summary.refusals:
        parts.append(f"{summary.refusals:,} refusals")
    parts += [f"{speed:,.1f}/s" if speed >= 1 else f"{speed * 60:.1f}/min", f"{progress.in_flight:,} in flight"]
    if progress.cap:
        parts.append(f"held by {progress.cap}")
    if (left := progress.seconds_left) is not None:
        parts.append(f"done in {_duration(left)}" + (f" ({_moment(time.time() + left)})" if left > 600 else ""))
    return ", ".join(parts)


def describe_summary(summary: Summary, output: Output) -> Iterator[str]:
    rows = f"{summary.succeeded:,} of {summary.rows:,} succeeded, {summary.failed:,} failed, {summary.unsent:,} unsent"
    yield f"Rows        {rows}" + (f" ({summary.resumed:,} from earlier runs)" if summary.resumed else "")
    if summary.errors:
        commonest = sorted(summary.errors.items(), key=lambda pair: -pair[1])[:5]
        yield "Errors      " + ", ".join(f"{count:,} {code}" for code, count in commonest)
    yield f"Tokens      {summary.input_tokens:,} in, {summary.output_tokens:,} out"
    if summary.cost is None:
        yield "Cost        " + ("unknown" if summary.unpriced else "$0")
    else:
        unpriced = f", and {summary.unpriced:,} answers with no known price" if summary.unpriced else ""
        yield f"Cost        ${summary.cost:,.4f} at list prices{unpriced}"
    yield f"Refusals    {summary.refusals:,}" + (f", and {summary.retries:,} other retries" if summary.retries else "")
    for saved in summary.saved + [add_up(summary.saved)] * (len(summary.saved) > 1):
        yield f"Saved       {saved}"
    yield f"Time        {_duration(summary.seconds)}"
    yield f"Output      {output.name}"
    if summary.superseded:
        yield f"{summary.superseded:,} answers to rows that were changed or removed are kept in {output.superseded}"
    if summary.advice:
        yield summary.advice


def describe_stop(summary: Summary) -> Iterator[str]:
    if stop := summary.stopped:
        yield f"Stopped: {stop.message}"
        if stop.resets_at:
            yield f"The quota resets at {_moment(stop.resets_at)}, in {_duration(stop.resets_at - time.time())}."
        waiting = ", or add --wait to sleep until there is room" if stop.reason == "quota" else ""
        yield f"Run the same command again to go on{waiting}."


def _duration(seconds: float) -> str:
    return spell_duration(round(max(0.0, seconds) * SECOND))


def _moment(stamp: float) -> str:
    return f"{datetime.fromtimestamp(min(stamp, 2**35)).astimezone():%Y-%m-%d %H:%M %Z}"
