"""A bounded burst of one request, which stops at the first response that is not a success."""

import asyncio
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

import aiohttp
from msgspec import Struct

from paceline.diagnosis.archive import Record, Verdict
from paceline.diagnosis.explanation import explain
from paceline.errors import InputError
from paceline.providers import provider_for, read_request
from paceline.providers.refusals.envelope import MAX_BODY

MOST_CALLS = 10_000
MOST_SECONDS = 3600
MOST_AT_ONCE = 100

_KEPT = re.compile(r"date$|age$|.*retry-after|.*(?:rate-?limit|tokenlimit|-call-)(?!.*(?:key|id|user|ip)$)")
_PARTITION_KEY = re.compile(r";\s*pk=[^;,]*")  # the standard fields may name the client
_SHORTEST_SECRET = 8


class Burst(Struct, frozen=True):
    url: str
    host: str
    method: str
    headers: dict[str, str]
    body: bytes
    key_variable: str
    max_calls: int
    max_seconds: float
    concurrency: int

    def __repr__(self) -> str:
        return f"Burst({self.host})"

    def spend(self) -> str:
        """What it may cost, for the user to agree to."""
        key = f", with the key in ${self.key_variable}" if self.key_variable else ""
        words = (
            f"This sends up to {self.max_calls:,} {self.method} requests to {self.host}{key}, {self.concurrency} at a "
            f"time for at most {self.max_seconds:g} s, and stops at the first refusal. It may use up the quota."
        )
        request = read_request(self.method, self.url, self.headers, self.body)
        if request and request.prompt:
            bound = request.max_tokens
            output = "unbounded output (set max_tokens)" if bound is None else f"{bound * self.max_calls:,} of output"
            words += f" It may be billed for about {request.prompt * self.max_calls:,} tokens of input and {output}."
        return words


def plan_burst(
    url: str,
    *,
    method: str | None = None,
    headers: Iterable[str] = (),
    body: bytes = b"",
    key_env: str | None = None,
    max_calls: int = 100,
    max_seconds: float = 60,
    concurrency: int = 1,
) -> Burst:
    """Check everything before anything is sent. No error repeats the URL or a header, which may hold a key."""
    bounds = {"--max-calls": MOST_CALLS, "--max-seconds": MOST_SECONDS, "--concurrency": MOST_AT_ONCE}
    for (option, most), value in zip(bounds.items(), (max_calls, max_seconds, concurrency), strict=True):
        if not 0 < value <= most:
            raise InputError(f"{option} must be above 0 and at most {most:,}.")
    host = _host_of(url)
    method = (method or ("POST" if body else "GET")).upper()
    if not re.fullmatch("[A-Z]+", method):
        raise InputError("--method is a word such as GET or POST.")

    provider = provider_for(host)
    sent = {"user-agent": "paceline"} | ({"content-type": "application/json"} if body else {})
    if provider.name == "anthropic":
        sent["anthropic-version"] = "2023-06-01"
    for header in headers:
        if not (field := re.fullmatch(r"\s*([\w-]+)\s*:\s*([ -~]*?)\s*", header, re.ASCII)):
            raise InputError("A header is a name and one line of text, such as 'accept: application/json'.")
        sent[field[1].lower()] = field[2]
    keyless = not sent.keys() & {"authorization", provider.key_header}
    variable = key_env or (provider.key_variable if provider.llm and keyless else "")
    key = os.environ.get(variable, "").strip()
    if key_env and not key:
        raise InputError("--key-env takes the name of an environment variable that is set, such as MY_API_KEY.")
    if key:
        if provider.hosts and urlsplit(url).scheme != "https":
            raise InputError(f"{provider.title} is reached over https. A key is never sent to it in the clear.")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"${variable} holds characters that no key has. Copy the key again.")
        sent[provider.key_header] = f"Bearer {key}" if provider.key_header == "authorization" else key
    return Burst(url, host, method, sent, body, variable if key else "", max_calls, max_seconds, concurrency)


async def send_burst(burst: Burst, keep: Callable[[Record], object]) -> None:
    calls, start, stopped = iter(range(1, burst.max_calls + 1)), time.monotonic(), False

    async def work(session: aiohttp.ClientSession) -> None:
        nonlocal stopped
        while not stopped and (call := next(calls, None)):
            record = await _send(session, burst, call, start)
            stopped = stopped or not record.accepted
            keep(record)

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar()) as session:
        session._retry_connection = False  # aiohttp would repeat a dropped GET, past the bound on calls
        with suppress(TimeoutError):
            async with asyncio.timeout(burst.max_seconds):
                await asyncio.gather(*(work(session) for _ in range(burst.concurrency)))


async def _send(session: aiohttp.ClientSession, burst: Burst, call: int, start: float) -> Record:
    sent = time.monotonic()
    try:
        async with session.request(
            burst.method, burst.url, headers=burst.headers, data=burst.body or None, allow_redirects=False
        ) as response:
            took, body = time.monotonic() - sent, b""
            while len(body) <= MAX_BODY and (chunk := await response.content.readany()):
                body += chunk
    except (aiohttp.ClientError, ValueError) as error:  # its message may repeat the URL
        failure = type(error).__name__
        return Record(call, round(sent - start, 4), round(time.monotonic() - sent, 4), None, failure=failure)
    headers = {name.lower(): ", ".join(response.headers.getall(name)) for name in response.headers}
    said = explain(
        {"status": response.status, "headers": headers, "body": body}, provider=provider_for(burst.host).name
    )
    refusal = None if said.kind == "not_a_limit" else Verdict(said.kind, said.wait_s, said.limit, tuple(said.evidence))
    return Record(call, round(sent - start, 4), round(took, 4), response.status, _about_limits(headers, burst), refusal)


def _about_limits(headers: dict[str, str], burst: Burst) -> dict[str, str]:
    """The headers worth keeping, less any that echoes something that was sent."""
    url = urlsplit(burst.url)
    given = [*" ".join(burst.headers.values()).split(), *dict(parse_qsl(url.query)).values(), url.password or ""]
    secrets = [word for word in given if len(word) >= _SHORTEST_SECRET]
    return {
        name: _PARTITION_KEY.sub("", value)
        for name, value in headers.items()
        if _KEPT.match(name) and value.isprintable() and not any(secret in value for secret in secrets)
    }


def _host_of(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    raise InputError("Give a URL that begins with https:// or http://, or the file of an earlier probe.")
