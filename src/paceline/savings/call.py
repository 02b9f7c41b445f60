"""A call as the switches hand it to one another, parsed once, and the replies that they hand back."""

from collections.abc import Awaitable, Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from paceline.governor.exchange import Outgoing, Reply, Wire
from paceline.governor.pacer import Pacer
from paceline.governor.signal import Signal
from paceline.providers import read_request
from paceline.providers.model import Request
from paceline.quota import SECOND
from paceline.savings.identity import Body, audience

_OUTCOME = ("usage", "refusal", "failure", "refusals", "queued", "queued_on")


class Call(Struct, frozen=True):
    outgoing: Outgoing
    request: Request
    body: Body
    wire: Wire
    pacer: Pacer
    hint: str = ""
    deadline: float | None = None  # for all of its waiting, here and in the pacer's line, in seconds on `now`
    terms: tuple[object, ...] = ()  # equal for calls that are as urgent and as patient, so one can wait for the other
    origin: bytes = b""  # whose call it was, where it now goes to another upstream under that upstream's key

    @property
    def audience(self) -> bytes:
        return self.origin + audience(self.outgoing, self.pacer.account)

    @property
    def now(self) -> float:
        return self.pacer.clock.steady() / SECOND

    @property
    def patience(self) -> float | None:
        """The seconds that it may still wait."""
        return None if self.deadline is None else max(0.0, round(self.deadline - self.now, 2))

    def within(self, seconds: float) -> Call:
        """The same call, giving up sooner."""
        deadline = self.now + seconds
        if self.deadline is not None:
            deadline = min(deadline, self.deadline)
        return replace(self, deadline=deadline, terms=(*self.terms, seconds))

    def amended(self, **fields: object) -> Call:
        """With other fields in its Outgoing."""
        return replace(self, outgoing=replace(self.outgoing, **fields))

    def rewritten(self, body: Body, **fields: object) -> Call:
        outgoing = replace(self.outgoing, body=msgspec.json.encode(body), **fields)
        if "content-length" in outgoing.headers:
            outgoing.headers = outgoing.headers | {"content-length": str(len(outgoing.body))}
        request = read_request(outgoing.method, outgoing.url, outgoing.headers, outgoing.body)
        return replace(self, outgoing=outgoing, body=body, request=request or self.request)

    async def wait(self, signal: Signal, timeout: float | None = None) -> bool:
        """Whether the signal was set within `timeout` seconds."""
        return await signal.wait(self.wire.blocking, timeout)


type Step = Callable[[Call], Awaitable[Reply]]


class Relay(Reply):
    """Passes a stream on as it comes, and tells `on_end` once it is closed."""

    def __init__(self, source: Reply, on_end: Callable[[], None], first: bytes = b"") -> None:
        super().__init__(source.status, source.headers, first)
        self._source = source
        self._on_end: Callable[[], None] | None = on_end
        copy_outcome(source, self)

    async def chunk(self) -> bytes:
        piece = await super().chunk() or await self._source.chunk()
        if not piece:
            await self.close()
        return piece

    async def close(self) -> None:
        try:
            await self._source.close()
        finally:
            on_end, self._on_end = self._on_end, None
            if on_end:
                copy_outcome(self._source, self)
                on_end()


def copy_outcome(source: Reply, to: Reply) -> Reply:
    for name in _OUTCOME:
        setattr(to, name, getattr(source, name))
    return to


def with_body(source: Reply, body: bytes) -> Reply:
    """A reply like `source`, which has been read, with this body in hand."""
    headers = {name: value for name, value in source.headers.items() if name != "transfer-encoding"}
    return copy_outcome(source, Reply(source.status, headers | {"content-length": str(len(body))}, body))


def marked(reply: Reply, name: str, value: str) -> Reply:
    reply.headers = reply.headers | {f"x-paceline-{name}": value}
    return reply
