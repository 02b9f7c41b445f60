"""A batch from end to end: check the input, see what the output already holds, and send the rest."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Self

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from paceline.batch.backlog import Backlog
from paceline.batch.budget import Budget, worst_case
from paceline.batch.destinations import Destination, Destinations
from paceline.batch.forecast import Speed, quota_seconds
from paceline.batch.gate import Entrance
from paceline.batch.lanes import Lane
from paceline.batch.options import Options
from paceline.batch.output import Output
from paceline.batch.results import digest
from paceline.batch.runner import Runner
from paceline.batch.summary import Progress, Stop, Summary
from paceline.errors import InputError, StoreError
from paceline.governor.exchange import Outgoing
from paceline.governor.pacer import Pacer
from paceline.jobs import Row, read_rows
from paceline.providers import read_request
from paceline.quota import Ledger
from paceline.savings import Tally, with_savings
from paceline.wires.aiohttp_wire import AiohttpWire, run_loop

type File = str | os.PathLike[str]

MOST_LANES = 256  # further model groups share the last

_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode


def run_batch(requests: File, output: File, **options: Any) -> Summary:
    """Send each row of `requests` that `output` does not answer yet. The keywords are the flags of `paceline run`.

    Raises InputError before anything is sent. A run that ends early says why in `Summary.stopped`.
    """
    if _in_a_loop():
        raise InputError("An event loop is running, as in a notebook: use `await run_batch_async(...)`.")
    with Batch(requests, output, Options.from_keywords(options)) as batch:
        return run_loop(batch.run())


async def run_batch_async(requests: File, output: File, **options: Any) -> Summary:
    """`run_batch` for a program or notebook whose event loop is already running."""
    with ExitStack() as stack:
        batch = Batch(requests, output, Options.from_keywords(options))
        checking = asyncio.ensure_future(asyncio.to_thread(stack.enter_context, batch))
        try:
            await asyncio.shield(checking)
        finally:
            await asyncio.wait([checking])  # a thread cannot be cancelled, and it holds the lock
        return await batch.run()


class Batch:
    """Entering takes the output's lock and checks everything. Nothing is sent or changed until `run`."""

    def __init__(self, requests: File, output: File, options: Options) -> None:
        if os.path.exists(output) and os.path.exists(requests) and os.path.samefile(requests, output):
            raise InputError("The output cannot be the input file.")
        self._requests, self._options, self.output = requests, options, Output(output)
        self._destinations = Destinations(options)
        self._pacer = Pacer(
            limits=options.limits,
            profile=options.profile,
            share=options.share,
            store=options.store,
            account=options.account,
        )
        self._tally = Tally()
        self._send = with_savings(self._pacer, options.savings, self._tally)
        self._lanes: dict[str, int] = {}
        self._firsts: list[Outgoing] = []  # of each lane
        self.summary = Summary()
        self.hosts: dict[str, Destination] = {}  # where the unsent rows go

    def __enter__(self) -> Self:
        with ExitStack() as held, _scratch_space():
            held.enter_context(self.output).take_back()
            self._backlog = held.enter_context(closing(Backlog(self.output, self._options.retry_failed)))
            self._check()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def sample(self, most: int) -> Iterator[Row]:
        """The unsent rows, or about `most` of them if there are more."""
        return self._backlog.sample(most / max(most, self.summary.unsent))

    def ledgers(self) -> dict[str, Ledger]:
        """What is known and spent of each model group's quota now."""
        for outgoing in self._firsts:
            self._pacer.expected_wait(outgoing)  # which opens its pool
        return {pool.group: pool.ledger for pool in self._pacer.pools() if pool.ledger.meters}

    def _check(self) -> None:
        summary, backlog = self.summary, self._backlog
        for row in read_rows(self._requests):
            try:
                self._take(row)
            except (InputError, msgspec.MsgspecError) as error:
                raise InputError(f"{os.fspath(self._requests)}, line {row.line}: {error}") from None
            summary.rows += 1
        if not summary.rows:
            raise InputError(f"{os.fspath(self._requests)} holds no requests.")
        backlog.reconcile()
        summary.succeeded, summary.failed = backlog.finished()
        summary.resumed = summary.succeeded + summary.failed
        summary.unsent, summary.superseded = summary.rows - summary.resumed, backlog.superseded()

    def _take(self, row: Row) -> None:
        row = _unstreamed(row)
        request_digest = digest(row)
        if self._backlog.note(row, request_digest):
            return
        destination = self._destinations.find(row.url)
        self.hosts.setdefault(destination.host, destination)
        request = read_request(row.method, destination.url, destination.headers, row.body)
        if self._options.max_cost is not None:
            worst_case(request, row.body)
        group = request.group if request else ""
        if group not in self._lanes and len(self._lanes) < MOST_LANES:
            self._lanes[group] = len(self._lanes)
            self._firsts.append(Outgoing(row.method, destination.url, destination.headers, row.body))
        self._backlog.add(row, request_digest, self._lanes.get(group, MOST_LANES - 1))

    async def run(self) -> Summary:
        """Cancelling lets the calls in flight land first. `summary` is up to date however this ends."""
        for host, destination in self.hosts.items():
            if (variable := destination.key_variable) and not destination.key:
                raise InputError(f"{host} needs a key: set ${variable}. For another server, use --base-url.")
        began, summary = time.monotonic(), self.summary
        try:
            with _scratch_space():
                if self._prepare_output():
                    await self._send_the_rest()
                    self._finish_output()
        finally:
            if self.output.unsaved and summary.stopped:
                kept = "are kept for the next run" if self.output.rescue() else "will be asked for again"
                message = (
                    f"{summary.stopped.message} The answers that did not fit ({len(self.output.unsaved):,}) {kept}."
                )
                summary.stopped = replace(summary.stopped, message=message)
            if not summary.unsent and summary.stopped and summary.stopped.reason != "disk":
                summary.stopped = None
            summary.seconds = round(time.monotonic() - began, 3)
            summary.saved, summary.advice = self._tally.saved(), self._tally.advice
        return summary

    def _prepare_output(self) -> bool:
        with self._disk_space():
            self._backlog.tidy()
            self.output.open()
        return not self.summary.stopped

    def _finish_output(self) -> None:
        with self._disk_space():
            self.output.sync()
            if self._options.ordered and not self.output.unsaved:
                self._backlog.put_in_order()

    @contextmanager
    def _disk_space(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.summary.stopped = Stop("disk", self.output.trouble(error))

    async def _send_the_rest(self) -> None:
        options, groups = self._options, list(self._lanes)
        budget = Budget(options.max_cost, self._backlog.spent)
        async with AiohttpWire(timeout=options.timeout) as wire:
            runner = Runner(self._send, wire, self._destinations, self.output, budget, self.summary, options)
            with ExitStack() as readers:
                for number, left in self._backlog.lanes().items():
                    rows = readers.enter_context(closing(self._backlog.unsent(number)))
                    runner.lanes.append(Lane(groups[number], rows, left, Entrance(runner.gate)))
                watching = asyncio.create_task(self._watch(runner))
                try:
                    await runner.run()
                finally:
                    watching.cancel()
        if watching.done() and not watching.cancelled():
            watching.result()

    async def _watch(self, runner: Runner) -> None:
        speed, summary = Speed(), self.summary
        speed.measure(time.monotonic(), -summary.unsent)
        while True:
            await asyncio.sleep(1)
            try:
                await asyncio.to_thread(self.output.sync)
            except OSError as error:
                runner.halt(Stop("disk", self.output.trouble(error)))
            if self._options.on_progress:
                with suppress(StoreError):  # the calls themselves report it
                    progress = await self._progress(runner, speed.measure(time.monotonic(), -summary.unsent))
                    self._options.on_progress(progress)

    async def _progress(self, runner: Runner, per_second: float) -> Progress:
        pools = await asyncio.to_thread(self._pacer.pools)
        lanes = [lane for lane in runner.lanes if lane.left and not lane.stop]
        for_quota = quota_seconds(pools, {lane.group: lane.need() for lane in lanes})
        at_this_pace = sum(lane.left for lane in lanes) / per_second if per_second else 0.0
        cap = next((pool.waiting_on for pool in pools if pool.waiting and pool.waiting_on), "")
        if resting := runner.resting:
            cap, at_this_pace = resting.cap or "the quota", (resting.resets_at or 0) - time.time()
        seconds_left = max(for_quota, at_this_pace) or None
        return Progress(replace(self.summary), runner.gate.in_flight, per_second, cap, seconds_left, runner.gate.closed)


def _in_a_loop() -> bool:
    with suppress(RuntimeError):
        return asyncio.get_running_loop().is_running()
    return False


def _unstreamed(row: Row) -> Row:
    """A file has no use for an answer in pieces, so ask for the same answer whole."""
    fields = _read_fields(row.body)
    if bytes(fields.pop("stream", b"")) != b"true" and ":streamGenerateContent" not in row.url:
        return row
    fields.pop("stream_options", None)
    url = row.url.replace(":streamGenerateContent", ":generateContent").removesuffix("?alt=sse")
    return replace(row, url=url, body=msgspec.json.encode(fields))


@contextmanager
def _scratch_space() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(
            f"Cannot index the job in the temporary folder ({error}). Make room on that disk, or set $TMPDIR."
        ) from None
