"""A request, its reply, and the wire between them: the only I/O that the life of a call knows.

Everything above the wire is written once, as coroutines. A blocking wire's methods never suspend, so `run_blocking`
can drive the same coroutines to their end without an event loop.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from msgspec import Struct

from paceline.errors import PacelineError
from paceline.providers.model import Refusal, Usage
from paceline.quota import Unit


class Wait(Struct, frozen=True):
    """What `on_wait` is told when a call has to queue."""

    cap: str  # what it waits for, such as "20 requests/min"
    place: int  # 1 at the head of the line
    seconds: float | None  # the expected wait; None when it depends on calls in flight ending
    unit: Unit | None = None  # what that cap counts


class Caller(Struct, frozen=True):
    """One of several users of an account. Callers take turns, and each may have limits of its own."""

    name: str
    limits: tuple[str, ...] = ()
    token_digest: bytes = b""  # tells apart callers of one name at different gateways


class Outgoing(Struct):
    """A request on its way out, and the terms on which it may wait."""

    method: str
    url: str
    headers: dict[str, str]  # names in lower case
    body: bytes  # empty for an upload that is streamed, which the wire alone holds
    replayable: bool = True  # False if the body can be sent only once
    priority: int = 0  # higher goes first
    max_wait: float | None = None  # the shorter of this and the pacer's holds
    on_wait: Callable[[Wait], object] | None = None  # replaces the pacer's
    caller: Caller | None = None
    on_turn: Callable[[], Outgoing] | None = None  # asked once, when the wait is over, for what to send instead
    cached_tokens: int = 0  # the input that the provider is expected to read from its prefix cache


class Reply:
    """A response whose body is in hand. Wires subclass it to stream. Bodies are free of any content encoding."""

    usage: Usage | None = None  # set once the body has been read to its end
    refusal: Refusal | None = None  # the provider's refusal, if that is what this reply is or its stream ended in
    failure: PacelineError | None = None  # why Paceline gave the call up, if it did
    refusals = 0  # refusals that were met and retried on the way
    queued = 0.0  # seconds spent in line
    queued_on = ""  # the cap that held it

    def __init__(self, status: int, headers: dict[str, str], body: bytes = b"") -> None:
        self.status, self.headers, self._body = status, headers, body

    async def chunk(self) -> bytes:
        """The next piece of the body, or nothing at its end."""
        body, self._body = self._body, b""
        return body

    async def close(self) -> None:
        """Let go of the connection and the slot. Whoever gets a reply must close it; twice is harmless."""

    async def read(self) -> bytes:
        """The rest of the body. Closes the reply."""
        try:
            pieces = []
            while piece := await self.chunk():
                pieces.append(piece)
            return b"".join(pieces)
        finally:
            await self.close()


class Wire(ABC):
    """How one kind of HTTP client sends."""

    blocking = False  # True: waits block the thread, and nothing suspends
    reports_sending = False  # True: `send` calls `sent` once the request has really left

    @abstractmethod
    async def send(self, request: Outgoing, sent: Callable[[], None]) -> Reply:
        """Send once, with no retry and no redirect, and return as soon as the headers are in."""

    def never_left(self, error: BaseException) -> bool:
        """Whether `error` proves that the provider did not see the request, as a refused connection does."""
        return False


type Handler = Callable[[Outgoing, Wire], Awaitable[Reply]]


def run_blocking[Result](steps: Coroutine[Any, Any, Result]) -> Result:
    try:
        steps.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    steps.close()
    raise RuntimeError("a coroutine on a blocking wire tried to suspend")
