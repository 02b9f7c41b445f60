"""Feed the backlog to the pacer, save each result as it lands, and stop cleanly."""

import asyncio
import math
import random
import time

from paceline.batch.backlog import Unsent
from paceline.batch.budget import Budget, cost_of, worst_case
from paceline.batch.destinations import Destination, Destinations
from paceline.batch.gate import ClosedError, Gate
from paceline.batch.lanes import Lane
from paceline.batch.options import Options
from paceline.batch.output import Output
from paceline.batch.results import VERSION, Failure, Receipt, Result, as_line, new_id
from paceline.batch.summary import Stop, Summary
from paceline.batch.verdicts import Verdict, judge
from paceline.governor.exchange import Handler, Outgoing, Reply, Wire
from paceline.providers import read_request
from paceline.providers.model import Request
from paceline.wires.aiohttp_wire import WIRE_ERRORS, describe

LINE = 32  # rows of one lane that wait in the pacer's line: enough to keep it busy
GATHERING_LINE = 2048  # where a saving can act only on rows that wait together
MOST_BYTES = 256 * 2**20  # of bodies in memory
MOST_FAILURES = 50  # in a row, before the fault is taken to be the server's and not the rows'
BACKOFF, LONGEST_BACKOFF = 0.5, 8.0
FIRST_CONTACT, OUTAGE = 1.0, 30.0  # seconds for which a server that is out of reach is tried
NAP = 30.0  # a timer stands still while a laptop sleeps, so a long wait is taken in parts


class Runner:
    def __init__(
        self,
        send: Handler,
        wire: Wire,
        destinations: Destinations,
        output: Output,
        budget: Budget,
        summary: Summary,
        options: Options,
    ) -> None:
        self._send, self._destinations, self._output = send, destinations, output
        self._budget, self._summary, self._options = budget, summary, options
        self._changed = asyncio.Event()
        self.gate = Gate(wire, options.concurrency, options.timeout, self._changed.set)
        self.lanes: list[Lane] = []
        self.resting: Stop | None = None  # the spent quota that --wait sleeps through
        self._tasks: set[asyncio.Task[None]] = set()
        self._bug: BaseException | None = None
        self._reached = False

    async def run(self) -> None:
        """Cancelling lets the calls in flight land. Cancelling again does not."""
        try:
            while not self.gate.closed and self._feed():
                await self._change()
        except asyncio.CancelledError:
            self.halt(Stop("interrupted", "Interrupted."))
            raise
        finally:
            await self._wind_down()
        if self._bug:
            raise self._bug
        stops = [lane.stop for lane in self.lanes if lane.stop]
        if stops and not self._summary.stopped:
            self._summary.stopped = min(stops, key=lambda stop: (stop.reason == "quota", stop.resets_at or math.inf))

    def halt(self, stop: Stop) -> None:
        self._summary.stopped = self._summary.stopped or stop
        self.gate.closed = True
        self._changed.set()

    async def _change(self) -> None:
        await self._changed.wait()
        self._changed.clear()

    async def _wind_down(self) -> None:
        self.gate.closed = True
        try:
            while self.gate.in_flight:
                await self._change()
            if self.gate.answered:
                await asyncio.wait(self.gate.answered, timeout=30)
            if self._tasks:  # rows that shared one of those calls are a few steps behind it
                await asyncio.wait(self._tasks, timeout=0.05)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _feed(self) -> bool:
        """Start every row that can usefully wait. False once nothing is under way."""
        lanes = [lane for lane in self.lanes if lane.left and not lane.stop]
        savings = self._options.savings
        for lane in lanes:
            if savings.merge or savings.cache:
                line = GATHERING_LINE if savings.merge else self.gate.ceiling - self.gate.in_flight
            else:
                line = min(LINE, -((self.gate.in_flight - self.gate.ceiling) // len(lanes)))
            while lane.waiting < line and lane.bytes * len(lanes) < MOST_BYTES and (unsent := lane.peek()):
                if not self._start(lane, unsent):
                    break
        if not self._tasks and any(lane.peek() for lane in lanes):
            limit, spent = self._budget.limit, self._budget.spent
            self.halt(
                Stop("cost", f"The next call could pass --max-cost ${limit:,g}, of which ${spent:,.6f} is spent.")
            )
        return bool(self._tasks)

    def _start(self, lane: Lane, unsent: Unsent) -> bool:
        row = unsent.row
        destination = self._destinations.find(row.url)
        request = read_request(row.method, destination.url, destination.headers, row.body)
        worst = 0.0 if self._options.max_cost is None else worst_case(request, row.body)
        if not self._budget.reserve(worst):
            return False
        lane.begin(unsent)
        self._tasks.add(asyncio.create_task(self._see_through(lane, unsent, destination, request, worst)))
        return True

    async def _see_through(
        self, lane: Lane, unsent: Unsent, destination: Destination, request: Request | None, worst: float
    ) -> None:
        try:
            await self._call(lane, unsent, destination, request, worst)
        except ClosedError:
            pass
        except Exception as bug:
            self._bug, self.gate.closed = bug, True
        finally:
            lane.end(unsent)
            self._budget.release(worst)
            self._tasks.discard(asyncio.current_task())
            self._changed.set()

    async def _call(
        self, lane: Lane, unsent: Unsent, destination: Destination, request: Request | None, worst: float
    ) -> None:
        row, receipt, tries = unsent.row, Receipt(VERSION, unsent.digest), 0
        while True:
            outgoing = Outgoing(row.method, destination.url, destination.headers, row.body)
            verdict, reply = await self._attempt(lane, outgoing, destination)
            if verdict.stop:
                if verdict.stop.reason == "quota" and lane.wire.inside:  # the calls in flight may yet leave room
                    await asyncio.sleep(BACKOFF)
                    continue
                if verdict.stop.reason == "quota" and self._options.wait:
                    await self._rest(verdict.stop)
                    continue
                if not verdict.only_its_model:
                    self.halt(verdict.stop)
                lane.halt(verdict.stop)
                return
            self._charge(lane, receipt, verdict, reply, request, worst)
            if verdict.again != "now" or tries == self._options.retries or self.gate.closed:
                break
            await asyncio.sleep(_backoff(tries))
            if self._budget.overdrawn():
                break
            tries += 1
            self._summary.retries += 1
        receipt.retry = verdict.again != "never"
        self._save(lane, unsent, Result(new_id(), row.custom_id, verdict.response, verdict.error, receipt))

    async def _attempt(self, lane: Lane, outgoing: Outgoing, destination: Destination) -> tuple[Verdict, Reply | None]:
        """One call that may reach the server. Failures to connect cost nothing, so they are tried for a while."""
        tries, waited = 0, 0.0
        while True:
            try:
                reply = await self._send(outgoing, lane.wire)
                body = await reply.read()
            except WIRE_ERRORS as error:
                if not lane.wire.never_left(error):
                    code = "timeout" if isinstance(error, TimeoutError) else "connection_error"
                    return Verdict(error=Failure(code, f"No answer: {describe(error)}."), again="now"), None
                patience = FIRST_CONTACT if not self._reached else math.inf if self._options.wait else OUTAGE
                waited += (pause := _backoff(tries)) + (10 if isinstance(error, TimeoutError) else 0)
                if waited > patience:
                    return Verdict(
                        stop=Stop("unreachable", f"{destination.host} is out of reach: {describe(error)}.")
                    ), None
                tries += 1
                await asyncio.sleep(pause)
            else:
                self._reached |= not reply.failure
                self._summary.refusals += reply.refusals + (reply.refusal is not None)
                return judge(reply, body, destination), reply

    async def _rest(self, stop: Stop) -> None:
        """Asking the pacer again sends nothing while the quota is spent."""
        self.resting = stop
        await asyncio.sleep(NAP if stop.resets_at is None else min(NAP, max(1.0, stop.resets_at - time.time())))
        self.resting = None

    def _charge(
        self, lane: Lane, receipt: Receipt, verdict: Verdict, reply: Reply | None, request: Request | None, worst: float
    ) -> None:
        """A call that may have run, and did not say what it used, counts at its worst."""
        summary, marks = self._summary, _marks(reply) if reply and self._options.savings else {}
        receipt.savings = marks or None
        usage = reply.usage if reply else None
        if marks.get("cache") in ("hit", "shared") or (verdict.error and verdict.again != "now" and not usage):
            return
        model = marks.get("served-by", "").partition(" at ")[0]
        cost = cost_of(request, model or request.model, usage) if request else None
        if usage:
            lane.learn(usage)
            summary.input_tokens += usage.input_tokens or 0
            summary.output_tokens += usage.output_tokens or 0
        if cost is not None:
            summary.cost = (summary.cost or 0.0) + cost
        elif not verdict.error:
            summary.unpriced += 1
        charge = worst if cost is None else cost
        receipt.cost = round(receipt.cost + charge, 12)
        self._budget.spent += charge

    def _save(self, lane: Lane, unsent: Unsent, result: Result) -> None:
        summary = self._summary
        try:
            self._output.append(as_line(result))
        except OSError as error:
            return self.halt(Stop("disk", self._output.trouble(error)))
        lane.left -= 1
        summary.unsent -= 1
        if not result.error:
            summary.succeeded += 1
            lane.failures = 0
            return None
        code = result.error.code
        summary.failed += 1
        summary.errors[code] = summary.errors.get(code, 0) + 1
        # Rows that failed before do not count, or a stretch of bad rows would stop every run at the same place.
        lane.failures += result.paceline.retry and not unsent.tried and code != "too_large"
        if lane.failures >= MOST_FAILURES:
            message = f"{MOST_FAILURES} rows in a row failed for {lane.group or 'this API'}, the last with {code}."
            lane.halt(Stop("failing", f"{message} Check the server, the base URL and the model."))
        return None


def _backoff(tries: int) -> float:
    return min(LONGEST_BACKOFF, BACKOFF * 2.0 ** min(tries, 10)) * random.uniform(0.75, 1.0)


def _marks(reply: Reply) -> dict[str, str]:
    prefix = "x-paceline-"
    return {name.removeprefix(prefix): value for name, value in reply.headers.items() if name.startswith(prefix)}
