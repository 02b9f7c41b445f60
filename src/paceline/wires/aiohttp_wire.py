"""The wire of the batch runner and the gateway: aiohttp, with nothing added to a request and nothing followed."""

import asyncio
import os
import ssl
import sys
import urllib.request
from collections.abc import Callable, Coroutine
from functools import cached_property, lru_cache
from typing import Any, Self

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL
lazy import uvloop

from paceline.governor.exchange import Outgoing, Reply, Wire

WIRE_ERRORS = (aiohttp.ClientError, TimeoutError)  # all that `send` and a reply's `chunk` raise for a failed call
_BEFORE_SENDING = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    aiohttp.NonHttpUrlClientError,
)
_DECODED = ("gzip", "deflate", "br", "zstd")


def run_loop[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run`, on uvloop where it exists."""
    if sys.platform == "win32":
        return asyncio.run(coroutine)
    return uvloop.run(coroutine)


def describe(error: BaseException) -> str:
    """A wire error in words that are safe to show: aiohttp's own may quote a key or a proxy's password."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error)
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return "the server did not accept a connection in time"
    if isinstance(error, TimeoutError):
        return "the server did not answer in time"
    if isinstance(error, aiohttp.ClientConnectionError | aiohttp.ClientPayloadError):
        return "the connection broke before the answer was complete"
    return f"the call failed with {type(error).__name__}"


class _Body(aiohttp.Payload):
    """Bytes that say when they leave, which on a new connection is well after `send` was called."""

    _autoclose = True

    def __init__(self, body: bytes, sent: Callable[[], None]) -> None:
        super().__init__(body)
        self._size, self._sent = len(body), sent

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        await writer.write(self._value)
        self._sent()


class _Streamed(Reply):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        fields = response.headers
        headers = {name.lower(): value for name, value in fields.items()}
        if len(headers) < len(fields):
            headers = {name: ", ".join(fields.getall(name)) for name in headers}
        if headers.get("content-encoding", "").lower() in _DECODED:
            del headers["content-encoding"]
            headers.pop("content-length", None)
        super().__init__(response.status, headers)
        self._response = response

    async def chunk(self) -> bytes:
        return await self._response.content.readany()

    async def close(self) -> None:
        self._response.release()  # drops the connection unless the body was read to its end


class AiohttpWire(Wire):
    """Use it in `async with`. `timeout` is the longest silence from the server, not the length of a call."""

    reports_sending = True

    def __init__(self, *, timeout: float = 600.0, connect_timeout: float = 10.0) -> None:
        self._timeout = aiohttp.ClientTimeout(sock_connect=connect_timeout, sock_read=timeout)
        self._proxies = urllib.request.getproxies()
        self._route = lru_cache(maxsize=256)(self._find_route)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=self._timeout,
            max_field_size=65536,
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def send(self, request: Outgoing, sent: Callable[[], None]) -> Reply:
        url, proxy, tls = self._route(request.url)
        headers = request.headers
        if "accept-encoding" in headers:  # ask only for what can be decoded here
            headers = headers | {"accept-encoding": "gzip, deflate"}
        if "content-length" in headers:  # a saving may have changed the body since
            headers = headers | {"content-length": str(len(request.body))}
        body = _Body(request.body, sent) if request.body else None
        if body is None:
            sent()
        response = await self._session.request(
            request.method, url, headers=headers, data=body, allow_redirects=False, proxy=proxy, ssl=tls
        )
        return _Streamed(response)

    def never_left(self, error: BaseException) -> bool:
        return isinstance(error, _BEFORE_SENDING)

    def _find_route(self, address: str) -> tuple[URL, URL | None, ssl.SSLContext | bool]:
        """What aiohttp's `trust_env` would work out in a thread for every call, less the logins in .netrc."""
        url = URL(address, encoded=address.isascii())
        proxy = self._proxies.get(url.scheme) or self._proxies.get("all")
        if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
            return url, None, self._tls if url.scheme == "https" else True
        return url, URL(proxy if "://" in proxy else f"http://{proxy}"), self._tls

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR."""
        context = ssl.create_default_context()
        if bundle := os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
            context.load_verify_locations(bundle)
        return context
