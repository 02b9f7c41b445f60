"""`paceline sandbox`."""

import signal
import sys
import threading

from paceline.cli.shared import Json, Limits, print_json
from paceline.providers.model import Rule
from paceline.quota import parse_limits
from paceline.sandbox import Family, Sandbox


def command(
    *,
    limits: Limits = None,
    port: int = 8010,
    family: Family | None = None,
    rule: Rule | None = None,
    latency: float = 0.0,
    event_gap: float = 0.0,
    output_tokens: int = 16,
    json: Json = False,
) -> None:
    """Run a rate-limited provider on loopback, until interrupted. It speaks the OpenAI and Anthropic APIs.

    Parameters
    ----------
    port
        The port on 127.0.0.1, or 0 for any free one.
    family
        Whose headers and refusals to send. By default, those of the API that is called.
    rule
        How tokens are charged. By default, as that family does.
    latency
        Seconds before a response begins.
    event_gap
        Seconds between the events of a stream.
    output_tokens
        Tokens in each answer, unless the call's max_tokens is lower.
    """
    caps, stopped = parse_limits(limits), threading.Event()
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: stopped.set())
    with Sandbox(
        caps,
        family=family,
        rule=rule,
        latency=latency,
        event_gap=event_gap,
        output_tokens=output_tokens,
        keep=0,
        port=port,
    ) as sandbox:
        print(
            f"Sandbox at {sandbox.url}, with {', '.join(map(str, caps)) or 'no limits'}. Any API key works.\n"
            f"  export OPENAI_BASE_URL={sandbox.url}/v1 ANTHROPIC_BASE_URL={sandbox.url}",
            file=sys.stderr,
        )
        stopped.wait()
    stats = sandbox.stats
    if json:
        print_json(stats)
    else:
        print(f"Served {stats.served:,}, refused {stats.refused:,}, at most {stats.peak_in_flight:,} in flight.")
