"""One call, from the caller to its upstream and back."""

import asyncio
from collections import Counter
from urllib.parse import quote

from aiohttp import web

from paceline.errors import QuotaError
from paceline.gateway.config import MEGABYTE, Config
from paceline.gateway.rejection import RejectionError
from paceline.gateway.routes import Routes, Upstream
from paceline.gateway.tally import LINE_FULL, Outcome, Tally
from paceline.gateway.waits import longest_wait, ratelimit_fields
from paceline.governor.exchange import Caller, Outgoing, Reply, Wire
from paceline.wires.aiohttp_wire import WIRE_ERRORS, describe

SMALL_BODY = MEGABYTE  # an answer up to this size leaves in one write
UPLOAD_SILENCE = 60.0  # seconds

_LAST_EVENT = b"[DONE]\n\n"  # OpenAI's SDK hangs up on reading it, perhaps before the stream has closed
_HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"}
# Cookies belong to a host, and all upstreams would share ours.
_NOT_UPSTREAM = _HOP_BY_HOP | {"host", "expect", "cookie", "proxy-authorization", "origin", "referer"}
_NOT_DOWNSTREAM = _HOP_BY_HOP | {"set-cookie", "proxy-authenticate", "alt-svc", "strict-transport-security"}


class _Call:
    """What one call holds."""

    __slots__ = ("caller", "size")

    def __init__(self, caller: Caller | None) -> None:
        self.caller, self.size = caller.name if caller else "", 0


class Relay:
    def __init__(self, config: Config, routes: Routes, tally: Tally, wire: Wire, callers: int) -> None:
        self._routes, self._tally, self._wire, self._max_wait = routes, tally, wire, config.max_wait
        self._max_body = config.max_body_mb * MEGABYTE
        # Each caller has an equal part of the room, so that none can fill it for the rest.
        self._max_calls = max(1, config.max_calls // max(1, callers))
        self._max_bytes = max(self._max_body, config.max_queued_mb * MEGABYTE // max(1, callers))
        self._calls: Counter[str] = Counter()  # held now, by caller
        self._bytes: Counter[str] = Counter()

    async def relay(
        self, request: web.BaseRequest, target: str, headers: dict[str, str], caller: Caller | None, *, ask: bool
    ) -> web.StreamResponse:
        """Send the call on, or if the caller only wants to `ask`, say how long it would wait."""
        call = _Call(caller)
        self._calls[call.caller] += 1
        try:
            body = await self._read_body(request, headers, call)
            _drop(headers, _NOT_UPSTREAM)
            upstream, url = self._routes.choose(target, headers, body)
            max_wait = longest_wait(headers, self._max_wait)
            outgoing = Outgoing(request.method, url, headers, body, max_wait=max_wait, caller=caller)
            if ask:
                wait = upstream.pacer.expected_wait(outgoing)
                return web.json_response(
                    {"seconds": wait.seconds and round(wait.seconds, 3), "cap": wait.cap, "place": wait.place}
                )
            if self._calls[call.caller] > self._max_calls:
                self._tally.rejected[LINE_FULL] += 1
                seconds = upstream.pacer.expected_wait(outgoing).seconds
                return _full(f"{self._max_calls:,} concurrent", "max_calls", seconds).response(url, headers)
            return await self._forward(request, upstream, outgoing, call)
        finally:
            self._calls[call.caller] -= 1
            self._bytes[call.caller] -= call.size

    async def _read_body(self, request: web.BaseRequest, headers: dict[str, str], call: _Call) -> bytes:
        self._check_size(request.content_length or 0)
        if headers.get("expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        content, pieces = request.content, []
        while not content.at_eof():
            try:
                piece = content.read_nowait() or await asyncio.wait_for(content.readany(), UPLOAD_SILENCE)
            except TimeoutError, web.RequestPayloadError:
                raise RejectionError(400, "incomplete_body", "The request's body did not arrive whole.") from None
            call.size += len(piece)
            self._bytes[call.caller] += len(piece)
            self._check_size(call.size)
            if self._bytes[call.caller] > self._max_bytes:
                raise _full(f"{self._max_bytes // MEGABYTE:,} MB", "max_queued_mb", None)
            pieces.append(piece)
        return b"".join(pieces)

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            message = f"The body is over {self._max_body // MEGABYTE} MB, which is the gateway's max_body_mb."
            raise RejectionError(413, "request_too_large", message)

    async def _forward(
        self, request: web.BaseRequest, upstream: Upstream, outgoing: Outgoing, call: _Call
    ) -> web.StreamResponse:
        outcome: Outcome = "hung_up"  # unless it gets further
        response: web.StreamResponse | None = None
        try:
            reply = await upstream.send(outgoing, self._wire)
            try:
                headers = self._reply_headers(upstream, outgoing, reply)
                if _leaves_whole(reply) and request.method != "HEAD":
                    body = await reply.read() if reply.status < 400 else upstream.without_key(await reply.read())
                    response = web.Response(status=reply.status, headers=headers, body=body)
                else:
                    response = web.StreamResponse(status=reply.status, headers=headers)
                    await response.prepare(request)
                    while piece := await reply.chunk():
                        await response.write(piece)
                        if piece.endswith(_LAST_EVENT):
                            outcome = "answered"
            finally:
                await reply.close()
                self._tally.used(upstream.name, call.caller, reply.usage)
            outcome = "turned_away" if reply.failure else "answered" if reply.status < 400 else "provider_error"
            return response
        except (*WIRE_ERRORS, ConnectionError) as error:
            if request.transport and not request.transport.is_closing():
                outcome = "unreachable"
                if response is not None:
                    request.transport.close()  # with no last chunk, so that a cut answer cannot pass for a whole one
            status = 504 if isinstance(error, TimeoutError) else 502
            failure = RejectionError(status, "upstream_error", f"Calling {upstream.origin} failed: {describe(error)}.")
            return response if response is not None else failure.response(outgoing.url, outgoing.headers)
        finally:
            self._tally.ended(upstream.name, call.caller, outcome)

    def _reply_headers(self, upstream: Upstream, outgoing: Outgoing, reply: Reply) -> dict[str, str]:
        headers = dict(reply.headers)
        _drop(headers, _NOT_DOWNSTREAM)
        if outgoing.caller and 300 <= reply.status < 400:
            headers.pop("location", None)  # an SDK would follow it, and take its gateway token along
        self._tally.queued(reply.queued)
        headers["x-paceline-queued"] = f"{reply.queued:.3f}"
        if reply.queued_on:
            headers["x-paceline-queued-on"] = quote(reply.queued_on, safe=" ,/:")
        if isinstance(failure := reply.failure, QuotaError):
            if failure.wait:  # it counts the line ahead, which the provider's own advice does not
                headers.pop("retry-after", None)
                headers.pop("retry-after-ms", None)
            headers = ratelimit_fields(failure) | headers
            if not reply.refusal:  # the provider's own are counted as they come
                self._tally.refused(upstream.name, f"{upstream.name}: {failure.cap}", failure.kind, by_provider=False)
        return headers


def _full(room: str, setting: str, wait: float | None) -> RejectionError:
    failure = QuotaError(f"The line is full, at {room}. See the gateway's {setting}.", "concurrency", room, wait)
    return RejectionError(429, LINE_FULL, str(failure), ratelimit_fields(failure))


def _leaves_whole(reply: Reply) -> bool:
    """Whether an answer is in hand, an error, or so small that to wait for all of it holds nothing up."""
    if type(reply) is Reply or reply.status >= 400:
        return True
    small = int(reply.headers.get("content-length", SMALL_BODY + 1)) <= SMALL_BODY
    return small and "event-stream" not in reply.headers.get("content-type", "")


def _drop(headers: dict[str, str], names: set[str]) -> None:
    """Remove `names`, and any that the Connection header says were for this hop alone."""
    for name in headers.get("connection", "").split(","):
        headers.pop(name.strip().lower(), None)
    for name in names & headers.keys():
        del headers[name]
