"""The sandbox itself: a server in a background thread, its counters, and the faults that a test can script."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import Any, Self, get_args

import msgspec
from aiohttp import web
from msgspec import Struct

from paceline.errors import InputError
from paceline.providers.model import Rule
from paceline.quota import SECOND, Limits, parse_limits
from paceline.sandbox import answers, signals
from paceline.sandbox.account import Account
from paceline.sandbox.calls import Call, api_at, read_call
from paceline.sandbox.prefixes import PrefixCache
from paceline.sandbox.signals import Family

type HeaderFields = Mapping[str, str] | Sequence[tuple[str, str]]

MAX_BODY = 32 * 2**20
BACKLOG = 4096


class Stats(Struct):
    received: int = 0  # every request, scripted and malformed ones too
    served: int = 0  # admitted and charged, whether or not the caller stayed for the answer
    refused: int = 0  # by a limit
    in_flight: int = 0
    peak_in_flight: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0  # the part of the input that was read from the prefix cache
    output_tokens: int = 0


class Seen(Struct):
    """A request as it arrived."""

    at: float  # seconds since the epoch
    method: str
    path: str  # with its query
    headers: dict[str, str]  # names in lower case
    body: bytes
    status: int | None = None  # None until it has been answered

    @property
    def json(self) -> Any:
        return msgspec.json.decode(self.body)


class Canned(Struct):
    status: int
    headers: HeaderFields
    body: Any


class Fault(Struct):
    after_events: int | None  # None: before the response begins
    stall: float | None  # None: drop the connection


class Sandbox:
    """A rate-limited provider on loopback: `with Sandbox(["20 requests/min"]) as sandbox: ... sandbox.url ...`.

    `family` is whose headers and refusals to send, by default those of the API that is called, and `rule` is how
    tokens are charged, by default as that family does. `latency` is the seconds before a response begins, and
    `event_gap` those between the events of a stream. `keep` bounds the record of requests.
    """

    def __init__(
        self,
        limits: Limits = None,
        *,
        family: Family | None = None,
        rule: Rule | None = None,
        latency: float = 0.0,
        event_gap: float = 0.0,
        output_tokens: int = 16,
        extra_headers: Mapping[str, str] | None = None,
        keep: int = 10_000,
        port: int = 0,
    ) -> None:
        for name, value, choices in [("family", family, get_args(Family)), ("rule", rule, get_args(Rule))]:
            if value is not None and value not in choices:
                raise InputError(f"Unknown {name} {value!r}. Choose one of: {', '.join(choices)}.")
        if not all(number >= 0 for number in (latency, event_gap, output_tokens, keep)):
            raise InputError("latency, event_gap, output_tokens and keep must be 0 or more.")
        if not 0 <= port < 2**16:
            raise InputError(f"The port must be from 1 to 65535, or 0 for any free one, not {port}.")
        self.family, self.rule, self.port = family, rule, port
        self.latency, self.event_gap, self.output_tokens = latency, event_gap, output_tokens
        self.extra_headers = dict(extra_headers or {})
        self.stats = Stats()
        self._seen: deque[Seen] = deque(maxlen=keep)
        self._script: deque[Canned | Fault] = deque()
        self._account = Account(parse_limits(limits))
        self._lock = threading.Lock()  # over the account, whose limits another thread may change
        self._prefixes = PrefixCache()

    @property
    def url(self) -> str:
        """Anthropic's SDK takes this as it is; OpenAI's needs `/v1` after it."""
        return f"http://127.0.0.1:{self.port}"

    @property
    def requests(self) -> list[Seen]:
        """The latest requests, oldest first."""
        return list(self._seen)

    def set_limits(self, limits: Limits) -> None:
        """Replace the limits. What was spent still counts under a cap with the same unit and window."""
        with self._lock:
            self._account.change(parse_limits(limits), time.time_ns())

    def reply_next(self, status: int, headers: HeaderFields = (), body: Any = b"", *, times: int = 1) -> None:
        """Answer the next request, at any path, with this, and charge nothing.

        The body is bytes or text, a list of bytes to stream piece by piece, or anything else to send as JSON.
        """
        self._script.extend([Canned(status, headers or (), body)] * times)

    def drop_next(self, *, after_events: int | None = None, times: int = 1) -> None:
        """Charge the next call, then drop its connection: unanswered, or after so many events of its stream."""
        self._script.extend([Fault(after_events, None)] * times)

    def stall_next(self, seconds: float, *, after_events: int | None = None, times: int = 1) -> None:
        """Charge the next call, then hold it up: before its response, or after so many events of its stream."""
        self._script.extend([Fault(after_events, seconds)] * times)

    def __enter__(self) -> Self:
        started: Future[Callable[[], object]] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), name="sandbox", daemon=True)
        self._thread.start()
        self._stop = started.result()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        self._thread.join()

    async def _serve(self, started: Future[Callable[[], object]]) -> None:
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        app = web.Application(client_max_size=MAX_BODY)
        app.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        try:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self.port, backlog=BACKLOG).start()
            self.port = runner.addresses[0][1]
            started.set_result(lambda: loop.call_soon_threadsafe(stopped.set))
            await stopped.wait()
        except OSError as error:
            started.set_exception(error)
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        headers = {name.lower(): ", ".join(request.headers.getall(name)) for name in request.headers}
        body = await request.read()
        seen = Seen(time.time(), request.method, request.raw_path, headers, body)
        self._seen.append(seen)
        self.stats.received += 1
        step = self._script.popleft() if self._script else None
        if isinstance(step, Canned):
            return await self._send(request, seen, step.status, step.headers, step.body)
        api = api_at(request.path) if request.method == "POST" else None
        family = self.family or ("anthropic" if api == "messages" else "openai")
        if api is None:
            await _suffer(request, step, None)
            if request.path.endswith("/models"):
                return await self._send(request, seen, 200, (), {"object": "list", "data": []})
            message = "The sandbox answers POST at /v1/chat/completions, /v1/responses, /v1/embeddings, /v1/messages."
            return await self._send(request, seen, 404, (), signals.error(family, "not_found_error", message))
        try:
            call = read_call(api, body, self.output_tokens)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            return await self._send(request, seen, 400, (), signals.error(family, "invalid_request_error", str(error)))
        return await self._run(request, seen, call, family, step)

    async def _run(
        self, request: web.Request, seen: Seen, call: Call, family: Family, fault: Fault | None
    ) -> web.StreamResponse:
        stats, rule = self.stats, self.rule or signals.USUAL_RULES[family]
        arrived = round(seen.at * SECOND)
        prefixes = self._prefixes.look_up(call, arrived)
        with self._lock:
            short = self._account.admit(call, rule, arrived)
        if short:
            stats.refused += 1
            advice, body = signals.refusal(family, call.body.model, short, arrived)
            return await self._send(request, seen, 429, self._limit_headers(call, family) | advice, body)
        stats.served += 1
        stats.input_tokens += call.prompt
        stats.cached_tokens += call.cached
        stats.output_tokens += call.output * call.choices
        stats.in_flight += 1
        stats.peak_in_flight = max(stats.peak_in_flight, stats.in_flight)
        whole = answers.answer(call, stats.served, arrived)
        with ExitStack() as slot:
            slot.callback(self._finish, call, rule, arrived)
            await _pause(self.latency)
            await _suffer(request, fault, None)
            self._prefixes.keep(prefixes, time.time_ns())
            if call.body.stream and call.api != "embeddings":
                headers = self._limit_headers(call, family) | {"content-type": "text/event-stream"}
                return await self._stream(request, seen, 200, headers, answers.events(call, whole), fault, slot.close)
        return await self._send(request, seen, 200, self._limit_headers(call, family), whole)

    def _finish(self, call: Call, rule: Rule, arrived: int) -> None:
        self.stats.in_flight -= 1
        with self._lock:
            self._account.finish(call, rule, arrived, time.time_ns())

    def _limit_headers(self, call: Call, family: Family) -> dict[str, str]:
        now = time.time_ns()
        with self._lock:
            return signals.limit_headers(family, self._account.gauges(call, now), now) | self.extra_headers

    async def _send(
        self, request: web.Request, seen: Seen, status: int, headers: HeaderFields, body: Any
    ) -> web.StreamResponse:
        if isinstance(body, list) and body and isinstance(body[0], bytes):
            return await self._stream(request, seen, status, headers, body)
        seen.status = status
        if isinstance(body, str | bytes):
            return web.Response(status=status, headers=headers, body=body.encode() if isinstance(body, str) else body)
        response = web.Response(status=status, headers=headers, body=msgspec.json.encode(body))
        response.headers.setdefault("Content-Type", "application/json")
        return response

    async def _stream(
        self,
        request: web.Request,
        seen: Seen,
        status: int,
        headers: HeaderFields,
        events: list[bytes],
        fault: Fault | None = None,
        finish: Callable[[], None] = lambda: None,
    ) -> web.StreamResponse:
        seen.status = status
        response = web.StreamResponse(status=status, headers=headers)
        with suppress(ConnectionError):
            await response.prepare(request)
            for sent, event in enumerate(events):
                await _pause(self.event_gap if sent else 0)
                await _suffer(request, fault, sent)
                if sent == len(events) - 1:
                    finish()  # a caller that has seen the last event must find its slot free
                await response.write(event)
        return response


async def _pause(seconds: float) -> None:
    if seconds:
        await asyncio.sleep(seconds)


async def _suffer(request: web.Request, fault: Fault | None, events_sent: int | None) -> None:
    if fault is None or fault.after_events != events_sent:
        return
    if fault.stall is not None:
        await asyncio.sleep(fault.stall)
    elif request.transport:
        request.transport.close()
        raise asyncio.CancelledError
