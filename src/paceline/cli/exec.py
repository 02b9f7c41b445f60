"""`paceline exec`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from paceline.cli.saving_options import NO_SAVINGS, SavingOptions
from paceline.cli.shared import Limits, ProfileName, Share, StoreUrl, collect_garbage_less
from paceline.errors import InputError
from paceline.gateway.config import Config, UpstreamConfig, overridden
from paceline.gateway.environment import Redirection, set_by_dotenv
from paceline.gateway.process import run_program
from paceline.gateway.server import Gateway
from paceline.quota import SECOND, spell_duration
from paceline.wires.aiohttp_wire import run_loop


def command(
    *program: str,
    limits: Limits = None,
    profile: ProfileName = None,
    share: Share = 1.0,
    account: str | None = None,
    max_wait: float | None = None,
    store: StoreUrl = None,
    port: int = 0,
    quiet: Annotated[bool, Parameter(negative="")] = False,
    saving: SavingOptions = NO_SAVINGS,
) -> int:
    """Run a program, in any language, with its SDKs pointed at a gateway: `paceline exec -- node app.js`.

    Parameters
    ----------
    program
        The command and its arguments, after `--`.
    account
        A name for the quota, where several keys draw on one.
    max_wait
        The most seconds that any call may queue.
    port
        The gateway's port, where its live page is. Any free one unless set.
    quiet
        Print no summary.
    """
    if not program:
        raise InputError("Name a program to run, as in: paceline exec -- node app.js")
    redirection = Redirection(os.environ, set_by_dotenv(Path.cwd()))
    for variable in sorted(redirection.left_alone):
        print(f"paceline: {variable} is set only in a .env file. Export it to have its calls paced.", file=sys.stderr)
    upstreams = {name: UpstreamConfig(url) for name, url in redirection.upstreams.items()}
    config = Config(upstreams=upstreams, savings=saving.savings(), drain=0)
    gateway = Gateway(
        overridden(config, limits or (), profile, share, account, port=port, store=store, max_wait=max_wait)
    )
    collect_garbage_less()
    code = run_loop(run_program(gateway, program, lambda: redirection.through(gateway.url)))
    try:
        print(end="" if quiet else f"paceline: {_summary(gateway)}\n", file=sys.stderr, flush=True)
    except BrokenPipeError:  # as after `2>&1 | head`; Python's own last flush would change the exit code
        sys.stderr = None
    return code


def _summary(gateway: Gateway) -> str:
    tally = gateway.tally
    if not (calls := tally.calls.total()):
        return "no call came through. A program that sets its own base URL goes round the gateway."
    parts = [f"{tally.total('answered'):,} of {calls:,} calls answered", f"{tally.tokens.total():,} tokens"]
    parts.append(f"{tally.refusals.total():,} refused by the provider")
    if turned_away := tally.total("turned_away"):
        parts.append(f"{turned_away:,} given up for lack of quota")
    if hung_up := tally.total("hung_up"):
        parts.append(f"{hung_up:,} timed out or cancelled by the program")
    parts.append(f"longest wait {spell_duration(round(tally.longest_wait * 100) * SECOND // 100)}")
    saved = [f"Saved by {one}." for one in gateway.saved.saved()]
    return "\n".join([", ".join(parts) + ".", *saved, gateway.saved.advice]).rstrip()
