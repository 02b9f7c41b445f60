"""Putting the pacer under an httpx or httpx2 client.

A client asks `_transport_for_url` for the transport of each request, after its auth and hooks and before every
redirect. Answering that one question leaves its proxies, mounts, TLS and timeouts as they were.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from msgspec import Struct

from paceline.errors import InputError
from paceline.governor.exchange import Handler, run_blocking
from paceline.wires.httpx_wire import HttpxWire

_RETRIED_STATUSES = (429, 503)


class Pacing(Struct, frozen=True):
    send: Handler
    priority: int = 0
    # For an SDK that would retry a call that was given up: raises that SDK's error for the response.
    give_up: Callable[[Any], None] | None = None


def library_of(client: object) -> Any:
    """httpx or httpx2, if `client` is one of theirs. A library that nobody has imported cannot have made it."""
    for library in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
        if isinstance(client, library.Client | library.AsyncClient):
            return library
    return None


def pace_in_place(client: Any, pacing: Pacing) -> Any:
    client._transport_for_url = _PacedTransport(client, pacing).for_url
    return client


def paced_view(client: Any, pacing: Pacing) -> Any:
    """`client` under a second name that is paced, for an SDK whose HTTP client others may share.

    The view has the very same attributes, so cookies, hooks, connections and being closed are common to both.
    """
    client = getattr(client, "_paceline_viewed", client)
    if library_of(client) is None:
        raise InputError(f"Cannot pace an SDK that sends through a {type(client).__name__}. Give it an httpx client.")
    view = object.__new__(_view_type(client.__class__))
    view.__dict__ = client.__dict__
    view._paceline_viewed = client  # an SDK's own client closes itself when it is collected
    view._transport_for_url = _PacedTransport(client, pacing).for_url
    return view


@cache
def _view_type(kind: type) -> type[Any]:
    """Slots keep these two out of the shared attributes, and win over them."""
    members = {"__slots__": ("_transport_for_url", "_paceline_viewed"), "__del__": lambda view: None}
    return type(kind.__name__, (kind,), members | {"__module__": kind.__module__})


class _PacedTransport:
    def __init__(self, client: Any, pacing: Pacing) -> None:
        self._library, self._pacing = library_of(client), pacing
        # The class's method, not the instance's: a client that is paced again is still charged once.
        self._find_transport = partial(type(client)._transport_for_url, client)

    def for_url(self, url: object) -> _PacedTransport:
        return self

    def handle_request(self, request: Any) -> Any:
        return run_blocking(self._handle(request, blocking=True))

    async def handle_async_request(self, request: Any) -> Any:
        return await self._handle(request, blocking=False)

    async def _handle(self, request: Any, blocking: bool) -> Any:
        pacing, wire = self._pacing, HttpxWire(self._library, request, self._find_transport, blocking)
        reply = await pacing.send(wire.outgoing(pacing.priority), wire)
        response = wire.response(reply)
        if reply.failure and pacing.give_up and reply.status in _RETRIED_STATUSES:
            response.request = request
            response.read() if blocking else await response.aread()
            pacing.give_up(response)
        return response
