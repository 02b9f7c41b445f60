"""The wire under an SDK: the client's own transport, whether it is httpx or httpx2, sync or async.

The two libraries have one interface and separate classes, so neither is imported here: `library` is the client's.
"""

from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from functools import cache
from typing import Any

from paceline.governor.exchange import Outgoing, Reply, Wire, run_blocking

FAILURE = "paceline_failure"  # the extension of a response that holds why its call was given up
_ABOUT_ENCODING = ("content-encoding", "content-length")


class HttpxWire(Wire):
    """Serves one call: `outgoing` turns the caller's request into Paceline's, and `response` turns the reply back."""

    def __init__(self, library: Any, request: Any, find_transport: Callable[[Any], Any], blocking: bool) -> None:
        self.blocking = blocking
        self._library, self._request, self._find_transport = library, request, find_transport
        self._transport = find_transport(request.url)
        self.reports_sending = self._traces(self._transport)
        self._url, self._headers = str(request.url), dict(request.headers.items())
        self._uploading = not isinstance(request.stream, library.ByteStream)
        self._body = b"" if self._uploading else b"".join(request.stream)
        self._latest: _Head | None = None

    def outgoing(self, priority: int) -> Outgoing:
        replayable = not self._uploading or _rewinds(self._request.stream)
        return Outgoing(self._request.method, self._url, self._headers.copy(), self._body, replayable, priority)

    async def send(self, request: Outgoing, sent: Callable[[], None]) -> Reply:
        leaving = self._as_changed(request)
        transport = self._transport if request.url == self._url else self._find_transport(leaving.url)
        if self.reports_sending and (transport is self._transport or self._traces(transport)):
            trace = _trace if self.blocking else _trace_async
            leaving.extensions = leaving.extensions | {"trace": trace(sent, leaving.extensions.get("trace"))}
        elif self.reports_sending:
            sent()
        response = transport.handle_request(leaving) if self.blocking else await transport.handle_async_request(leaving)
        self._latest = head = _Head(response)
        if response.is_stream_consumed:  # by a mock, or by a transport that logs
            return Reply(response.status_code, head.shown.copy(), response.content)
        if head.encoded is not None:
            response.stream = _stream_type(_Recorded, self._library)(response.stream, head.encoded)
        return _Streamed(response, head.shown.copy(), self.blocking, decode=head.encoded is not None)

    def never_left(self, error: BaseException) -> bool:
        library = self._library
        if isinstance(error, library.ConnectError | library.UnsupportedProtocol):
            return True
        # The transports built on aiohttp also say ConnectTimeout for a connection that broke after the request left.
        before_sending = library.ConnectTimeout | library.PoolTimeout | library.ProxyError
        return self.reports_sending and isinstance(error, before_sending)

    def response(self, reply: Reply) -> Any:
        """The reply for the caller. What Paceline did not change is as it came, down to the case of a header."""
        head, encoded = self._latest, None
        if head is None or head.status != reply.status:
            headers, extensions = _fields(reply.headers), {}
        elif head.shown == reply.headers and head.intact:
            headers, extensions, encoded = head.headers, head.extensions, head.encoded
        else:
            headers, extensions = _revised(head.headers, head.shown, reply.headers), head.extensions
        if head and head.encoded is not None and encoded is None:
            head.encoded.stop()
        if reply.failure:
            extensions = extensions | {FAILURE: reply.failure}
        body = _stream_type(_Body, self._library)(reply, encoded)
        return self._library.Response(reply.status, headers=headers, stream=body, extensions=extensions)

    def _as_changed(self, request: Outgoing) -> Any:
        original = self._request
        if (request.method, request.url, request.headers, request.body) == (
            original.method,
            self._url,
            self._headers,
            self._body,
        ):
            same = object.__new__(type(original))  # `copy` would go through pickling, which drops the body
            vars(same).update(vars(original))
            return same
        headers, extensions = request.headers, original.extensions
        if request.body != self._body:
            headers = headers | {"content-length": str(len(request.body))}
        if request.url != self._url:
            extensions = {name: value for name, value in extensions.items() if name not in ("sni_hostname", "target")}
        body = {"stream": original.stream} if self._uploading else {"content": request.body}
        fields = _revised(original.headers, self._headers, headers)
        return self._library.Request(request.method, request.url, headers=fields, extensions=extensions, **body)

    def _traces(self, transport: Any) -> bool:
        """Only httpcore, under the library's own transport, is known to call the `trace` extension."""
        if self.blocking:
            return getattr(type(transport), "handle_request", None) is self._library.HTTPTransport.handle_request
        own = self._library.AsyncHTTPTransport.handle_async_request
        return getattr(type(transport), "handle_async_request", None) is own


class _Encoded:
    """A compressed body's bytes as they came. Paceline reads them decoded, and the caller gets these."""

    def __init__(self) -> None:
        self.pieces: deque[bytes] = deque()

    def take(self) -> bytes:
        return b"".join([self.pieces.popleft() for _ in range(len(self.pieces))])

    def stop(self) -> None:
        self.pieces = deque(maxlen=0)


class _Head:
    """What a `Reply` has no place for. It must not hold the reply, whose slot is freed when the caller drops it."""

    def __init__(self, response: Any) -> None:
        self.status, self.headers, self.extensions = response.status_code, response.headers, response.extensions
        self.shown: dict[str, str] = dict(response.headers.items())
        self.encoded, self.intact = None, True
        if "content-encoding" in self.shown:
            self.shown = {name: value for name, value in self.shown.items() if name not in _ABOUT_ENCODING}
            self.intact = not response.is_stream_consumed
            self.encoded = _Encoded() if self.intact else None


class _Streamed(Reply):
    def __init__(self, response: Any, headers: dict[str, str], blocking: bool, decode: bool) -> None:
        super().__init__(response.status_code, headers)
        self._response, self._blocking = response, blocking
        self._pieces: Any
        if blocking:
            self._pieces = response.iter_bytes() if decode else iter(response.stream)
        else:
            self._pieces = response.aiter_bytes() if decode else aiter(response.stream)

    async def chunk(self) -> bytes:
        piece: Any = b""
        while piece == b"":
            piece = next(self._pieces, None) if self._blocking else await anext(self._pieces, None)
        return piece or b""

    async def close(self) -> None:
        if self._blocking:
            self._response.close()
        else:
            await self._response.aclose()


class _Recorded:
    """A response's stream that keeps a copy of what is read from it."""

    def __init__(self, stream: Any, encoded: _Encoded) -> None:
        self._stream, self._encoded = stream, encoded

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._stream:
            self._encoded.pieces.append(piece)
            yield piece

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._stream:
            self._encoded.pieces.append(piece)
            yield piece

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Body:
    """A reply's body as the stream of the caller's response."""

    def __init__(self, reply: Reply, encoded: _Encoded | None) -> None:
        self._reply, self._encoded = reply, encoded

    def __iter__(self) -> Iterator[bytes]:
        try:
            while piece := run_blocking(self._next()):
                yield piece
        finally:
            self.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while piece := await self._next():
                yield piece
        finally:
            await self._reply.close()

    def close(self) -> None:
        run_blocking(self._reply.close())

    async def aclose(self) -> None:
        await self._reply.close()

    async def _next(self) -> bytes:
        if self._encoded is None:
            return await self._reply.chunk()
        while await self._reply.chunk() and not self._encoded.pieces:
            pass
        return self._encoded.take()


@cache
def _stream_type(behaviour: type, library: Any) -> Any:
    return type(behaviour.__name__, (behaviour, library.SyncByteStream, library.AsyncByteStream), {})


def _trace(sent: Callable[[], None], users_own: Any) -> Callable[[str, dict[str, Any]], Any]:
    def trace(event: str, details: dict[str, Any]) -> Any:
        # A proxy's CONNECT is traced too, before the request itself leaves.
        if event.endswith("receive_response_headers.started") and details["request"].method != b"CONNECT":
            sent()
        return users_own and users_own(event, details)

    return trace


def _trace_async(sent: Callable[[], None], users_own: Any) -> Callable[[str, dict[str, Any]], Any]:
    trace = _trace(sent, users_own)

    async def trace_async(event: str, details: dict[str, Any]) -> None:
        if pending := trace(event, details):
            await pending

    return trace_async


def _fields(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode(errors="surrogateescape")) for name, value in headers.items()]


def _revised(original: Any, before: dict[str, str], after: dict[str, str]) -> list[tuple[bytes, bytes]]:
    """The fields of `after`, keeping the order, case and repeats that the unchanged ones had in `original`."""
    changed = {name: value for name, value in after.items() if before.get(name) != value}
    kept = {name.encode(original.encoding) for name in after.keys() - changed.keys()}
    return [(name, value) for name, value in original.raw if name.lower() in kept] + _fields(changed)


def _rewinds(upload: Any) -> bool:
    """A multipart form can be sent again if each of its files is bytes or can seek."""
    files = [getattr(field, "file", b"") for field in getattr(upload, "fields", ())]
    return bool(files) and all(isinstance(file, bytes | str) or getattr(file, "seekable", bool)() for file in files)
