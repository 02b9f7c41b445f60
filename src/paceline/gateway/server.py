"""The gateway itself: it listens, sorts requests, and drains."""

import asyncio
import logging
from contextlib import AsyncExitStack
from typing import Any, Self

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from paceline import savings
from paceline.errors import InputError, StoreError
from paceline.gateway import views
from paceline.gateway.access import Access
from paceline.gateway.config import Config
from paceline.gateway.rejection import RejectionError
from paceline.gateway.relay import Relay
from paceline.gateway.routes import Routes
from paceline.gateway.tally import Tally
from paceline.wires.aiohttp_wire import AiohttpWire

ASK = "/paceline/wait"  # before a call's path, it asks how long that call would wait
BACKLOG = 4096
MAX_FIELD = 32 * 1024  # bytes in one header; identity tokens pass aiohttp's 8 kB
UPSTREAM_SILENCE = 3600.0  # the caller's own timeout should end a call, and a long one may be an hour

_log = logging.getLogger("paceline.gateway")
# aiohttp's report of a malformed request quotes it, key and all. The sender gets a 400 either way.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class Gateway:
    """`async with Gateway(config) as gateway:` listens at `gateway.url`. Leaving the block drains it."""

    def __init__(self, config: Config, token: str = "") -> None:
        self.config, self.tally, self.saved = config, Tally(), savings.Tally()
        self.access = Access(config, token)
        self.routes = Routes(config, self.tally, self.saved)
        self._wire = AiohttpWire(timeout=UPSTREAM_SILENCE)
        self._relay = Relay(config, self.routes, self.tally, self._wire, len(self.access.callers))
        self._views = views.Views(self.routes, self.tally, self.saved if config.savings else None)
        self._calls: set[asyncio.Task[Any]] = set()
        self._stopping = self._cut_short = False

    async def __aenter__(self) -> Self:
        server = web.Server(
            self._handle,
            handler_cancellation=True,  # a caller that hangs up leaves the line
            access_log=None,
            logger=_log,
            auto_decompress=False,
            max_field_size=MAX_FIELD,
        )
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._wire)
            runner = web.ServerRunner(server, shutdown_timeout=1)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            self._site = web.TCPSite(runner, self.config.host, self.config.port, backlog=BACKLOG)
            await self._site.start()
            self._close = stack.pop_all().aclose
        host = f"[{self.config.host}]" if ":" in self.config.host else self.config.host
        self.url = f"http://{host}:{runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stopping = True
        await self._site.stop()
        if self._calls:
            await asyncio.wait(self._calls, timeout=self.config.drain)
        self.cut_short()
        await self._close()

    def cut_short(self) -> None:
        """End the calls that are left. Those whose answer has not begun get a 503."""
        self._cut_short = True
        for call in self._calls:
            call.cancel()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        headers: dict[str, str] = {}
        for field, value in request.headers.items():
            name = field.lower()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        target = request.raw_path
        try:
            response = await self._answer(request, target, headers)
        except (InputError, StoreError) as error:
            status, code = (400, "invalid_request") if isinstance(error, InputError) else (503, "store_error")
            response = self._reject(RejectionError(status, code, str(error)), target, headers)
        except RejectionError as rejection:
            response = self._reject(rejection, target, headers)
        if self._stopping:
            response.force_close()
        return response

    async def _answer(self, request: web.BaseRequest, target: str, headers: dict[str, str]) -> web.StreamResponse:
        if self._stopping:
            raise _stopping()
        if not target.startswith("/"):
            raise RejectionError(400, "invalid_path", "This is no forward proxy: make it the base URL instead.")
        path = target.partition("?")[0]
        if path == "/healthz":
            return web.json_response({"status": "ok"})
        if path == "/favicon.ico":  # a browser's, not worth a call upstream
            return web.Response(status=204)
        own = request.method in ("GET", "HEAD") and path in views.PATHS
        self.access.check_site(headers, linkable=own and path == "/")
        caller, target = self.access.identify(headers, target)
        if own:
            return await self._views.show(path)
        if headers.get("upgrade", "").lower() == "websocket":
            raise RejectionError(501, "websocket", "WebSockets do not pass. Connect to the provider itself.")
        ask = path.startswith(f"{ASK}/")
        if path.startswith("/paceline/") and not ask:
            raise RejectionError(404, "not_found", f"To ask for a wait, put {ASK} before the call's own path.")
        task = asyncio.current_task()
        assert task
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)  # the task goes on to write the answer, which a drain must wait for
        try:
            return await self._relay.relay(request, target[len(ASK) :] if ask else target, headers, caller, ask=ask)
        except asyncio.CancelledError:
            if self._cut_short and not request.writer.output_size:
                raise _stopping() from None
            raise

    def _reject(self, rejection: RejectionError, target: str, headers: dict[str, str]) -> web.Response:
        self.tally.rejected[rejection.code] += 1
        return rejection.response(f"http://gateway/{target.lstrip('/')}", headers)


def _stopping() -> RejectionError:
    return RejectionError(503, "stopping", "The gateway is stopping.", {"retry-after": "1"})
