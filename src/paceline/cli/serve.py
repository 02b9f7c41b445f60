"""`paceline serve`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from paceline.cli.saving_options import NO_SAVINGS, SavingOptions
from paceline.cli.shared import Limits, ProfileName, Share, StoreUrl, collect_garbage_less
from paceline.errors import InputError
from paceline.gateway.config import Config, UpstreamConfig, blaming, overridden, read_config, secret
from paceline.gateway.process import serve
from paceline.gateway.routes import split_base
from paceline.gateway.server import Gateway
from paceline.wires.aiohttp_wire import run_loop


def command(
    config: Path | None = None,
    *,
    upstream: str | None = None,
    key_env: str = "",
    limits: Limits = None,
    profile: ProfileName = None,
    share: Share = 1.0,
    account: str | None = None,
    max_wait: float | None = None,
    store: StoreUrl = None,
    host: str | None = None,
    port: int | None = None,
    token: Annotated[str, Parameter(env_var="PACELINE_TOKEN", show_default=False)] = "",
    saving: SavingOptions = NO_SAVINGS,
) -> None:
    """Run the gateway: one queue for every app. With no upstream and no file, each known provider has a prefix.

    Parameters
    ----------
    config
        A TOML file of upstreams and callers.
    upstream
        The base URL that calls go to.
    key_env
        The environment variable that holds the upstream's key. Without it, callers bring their own.
    account
        A name for the quota, where several keys draw on one.
    max_wait
        The most seconds that any call may queue.
    host
        The address to listen on: 127.0.0.1 unless set. Any but loopback needs a token.
    port
        8787 unless set, or 0 for any free one.
    token
        What callers must give as their API key. The variable keeps it out of the process list.
    """
    if config and str(config).startswith(("http:", "https:")):
        raise InputError("Write --upstream before a URL.")
    settings = read_config(config) if config else Config()
    if key_env and upstream is None:
        raise InputError("--key-env needs --upstream, since a key belongs to one host.")
    if upstream is not None:
        with blaming("--upstream"):
            split_base(upstream)
        if key_env:
            secret("--key-env", key_env)
        added = UpstreamConfig(upstream, key_env, default=True)
        others = {name: replace(own, default=False) for name, own in settings.upstreams.items()}
        settings = replace(settings, upstreams=others | {"default": added})
    settings = overridden(
        settings, limits or (), profile, share, account, host=host, port=port, store=store, max_wait=max_wait
    )
    gateway = Gateway(replace(settings, savings=saving.savings(settings.savings)), token)
    collect_garbage_less()
    run_loop(serve(gateway, lambda: print(_greeting(gateway), file=sys.stderr)))


def _greeting(gateway: Gateway) -> str:
    routes = gateway.routes
    lines = [f"Paceline is at {gateway.url}{', behind a token' if gateway.access.callers else ''}. Open it to watch."]
    for name, upstream in routes.upstreams.items():
        base = upstream.url("/").partition("?")[0]  # a query may hold a key
        lines.append(f"  {'/' if upstream is routes.default else f'/{name}/':14} -> {base}")
    return "\n".join(lines)
