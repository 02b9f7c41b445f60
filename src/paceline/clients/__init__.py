"""`pace`: one line that puts an SDK's calls, or an HTTP client's, under the pacer."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from paceline.clients.http_clients import Pacing
from paceline.clients.sdks import installer_for
from paceline.errors import InputError
from paceline.governor.exchange import Wait
from paceline.governor.pacer import Pacer
from paceline.quota import Cap
from paceline.savings import Savings, Target, with_savings
from paceline.savings.rules import Chooser

__all__ = ["pace"]


_UNSET = Savings()


def pace[Client](
    client: Client,
    *,
    limits: str | Iterable[str | Cap] | None = None,
    profile: str | None = None,
    share: float = 1.0,
    max_wait: float | None = None,
    store: str | os.PathLike[str] | None = None,
    account: str | None = None,
    on_wait: Callable[[Wait], object] | None = None,
    priority: int = 0,
    cache: bool | Literal["all"] = False,
    cache_age: float = _UNSET.cache_age,
    cache_size: float = _UNSET.cache_size,
    merge: bool = False,
    trim: int | None = None,
    reuse_prefix: bool = False,
    route: str | Chooser | Sequence[str | Chooser] | None = None,
    spill: str | Target | Sequence[str | Target] | None = None,
    spill_after: float = _UNSET.spill_after,
) -> Client:
    """Make `client` run its calls at the fastest pace that its quota allows, and return it.

    The client keeps its own settings. Its `timeout` covers the wire alone, not the wait in line. A call that has to be
    given up fails with the SDK's own rate-limit error. Pacing a client again replaces these options.

    Args:
        client: From openai, anthropic, groq, cerebras, together, cohere, mistralai, google-genai, httpx or httpx2.
        limits: Such as `["20 requests/min", "200k tokens/day"]`. Limits that responses show are learned anyway.
        profile: The name of a set of published limits: see `paceline profiles`.
        share: The part of each limit to use, leaving the rest to other programs.
        max_wait: The most seconds that a call may wait. By default it waits as long as the line keeps moving.
        store: Where the ledger lives: "memory", a SQLite file or a redis:// URL. By default, the user's state folder.
        account: A name for the quota, so that several keys can share it.
        on_wait: Told the cap, the place in line and the expected seconds when a call has to queue.
        priority: Higher goes first. The header `x-paceline-priority` sets it for one call.
        cache: Answer repeatable requests from disk, or every request with "all".
        cache_age: The seconds for which an answer is kept.
        cache_size: The megabytes that the cache may fill.
        merge: Send waiting embedding calls as one.
        trim: Drop a conversation's oldest turns until it fits this many tokens.
        reuse_prefix: Have the provider cache a long shared prefix.
        route: Rules that pick the model, such as "small under 500 tokens".
        spill: Models or upstreams to use when a call's own pool is spent.
        spill_after: The seconds of expected wait past which a call spills.
    """
    install = installer_for(client)
    if not isinstance(priority, int):
        raise InputError(f"priority is a whole number, and higher goes first; not {priority!r}.")
    savings = Savings(
        cache=cache,
        cache_age=cache_age,
        cache_size=cache_size,
        merge=merge,
        trim=trim,
        reuse_prefix=reuse_prefix,
        route=route,
        spill=spill,
        spill_after=spill_after,
    )
    pacer = Pacer(
        limits=limits, profile=profile, share=share, max_wait=max_wait, store=store, account=account, on_wait=on_wait
    )
    install(client, Pacing(with_savings(pacer, savings), priority))
    return client
