"""`paceline run`: a resumable batch."""

import os
import signal
import sys
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from paceline.batch import Batch, Options, Summary
from paceline.cli import INTERRUPTED
from paceline.cli.run_report import SAMPLE, Display, describe_start, describe_stop, describe_summary, say, unheeded
from paceline.cli.saving_options import NO_SAVINGS, SavingOptions
from paceline.cli.shared import (
    Json,
    Limits,
    ProfileName,
    Share,
    StoreUrl,
    Switch,
    collect_garbage_less,
    console,
    or_standard_input,
    print_json,
)
from paceline.errors import InputError
from paceline.study import Job, Plan, plan
from paceline.wires.aiohttp_wire import run_loop

SOME_FAILED, STOPPED, QUOTA_SPENT = 1, 3, 75


def command(
    requests: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    base_url: str | None = None,
    provider: str | None = None,
    key_env: str | None = None,
    header: Annotated[list[str] | None, Parameter(negative="")] = None,
    limits: Limits = None,
    profile: ProfileName = None,
    share: Share = 1.0,
    store: StoreUrl = None,
    account: str | None = None,
    concurrency: int | None = None,
    retries: int = 2,
    timeout: float = 600.0,
    max_cost: float | None = None,
    wait: Switch = False,
    ordered: Switch = False,
    retry_failed: Switch = False,
    dry_run: Switch = False,
    json: Json = False,
    saving: SavingOptions = NO_SAVINGS,
) -> int:
    """Run a JSONL file of requests at quota speed. To resume, run the same command again.

    Parameters
    ----------
    requests
        OpenAI batch lines, Anthropic batch lines or bare request bodies; - for standard input.
    output
        Where the results go, in OpenAI's batch output format.
    base_url
        The server, with or without /v1, or a provider's name. Otherwise $OPENAI_BASE_URL and the like.
    provider
        Whose address and key to use, such as groq. With --base-url, that provider's key goes there.
    key_env
        The environment variable that holds the key.
    header
        An extra header, as 'name: value'. Repeat for more.
    account
        A name for the account, so that its keys share one quota.
    concurrency
        A ceiling on calls in flight. Unless set, it adapts.
    retries
        Further tries after a timeout, a dropped connection or a 5xx. Each may be billed.
    timeout
        Seconds of silence after which a call is given up.
    max_cost
        Dollars that the job, with what the output already holds, may never pass.
    wait
        Sleep through a spent quota instead of stopping.
    ordered
        Put the output in the input's order when the run ends.
    retry_failed
        Also resend the rows that the provider rejected as invalid.
    dry_run
        Check the file and print the plan, but send nothing.
    """
    _check_is_no_stream(output)
    display = Display(console(stderr=True))
    options = Options(
        base_url=base_url,
        provider=provider,
        key_env=key_env,
        headers=dict(map(_header, header or ())),
        limits=limits,
        profile=profile,
        share=share,
        store=store,
        account=account,
        concurrency=concurrency,
        retries=retries,
        timeout=timeout,
        max_cost=max_cost,
        wait=wait,
        ordered=ordered,
        retry_failed=retry_failed,
        savings=saving.savings(),
        on_progress=display,
    )
    with Batch(or_standard_input(requests), output, options) as batch:
        summary = batch.summary
        forecast = _forecast(batch, options, advice=dry_run and not options.savings)
        if dry_run and json:
            print_json({"rows": summary.rows, "resumed": summary.resumed, "unsent": summary.unsent, "plan": forecast})
        else:
            say(describe_start(batch, options, forecast), sys.stdout if dry_run else sys.stderr)
        if dry_run:
            return 0
        collect_garbage_less()
        with display, _terminating_as_interrupting(), suppress(KeyboardInterrupt):
            run_loop(batch.run())
    if json:
        with unheeded(sys.stdout):
            print_json(summary)
    else:
        say([""], sys.stderr)
        say(describe_summary(summary, batch.output), sys.stdout)
    say(describe_stop(summary), sys.stderr)
    return _exit_code(summary)


def _check_is_no_stream(output: Path) -> None:
    """The summary would be written over the first answers."""
    is_stream = str(output) == "-"
    for descriptor in (1, 2):
        with suppress(OSError):
            is_stream |= os.path.samestat(output.stat(), os.fstat(descriptor))
    if is_stream:
        raise InputError("The output cannot be standard output or error: it is read back to resume.")


def _forecast(batch: Batch, options: Options, advice: bool) -> Plan | None:
    if not (rows := batch.summary.unsent):
        return None
    first, *others = batch.hosts.values()
    job = Job.from_rows(batch.sample(SAMPLE), base_url="" if others else first.url, survey=advice and rows <= SAMPLE)
    if (sampled := len(job)) < rows:  # each sampled row stands for those around it
        places = array("I", (row * sampled // rows for row in range(rows)))
        job = job.with_rows(*(array("I", map(column.__getitem__, places)) for column in (job.order, job.lines)))
    ledgers = batch.ledgers()
    return plan(options.profile, job=job, limits=options.limits, share=options.share, ledgers=ledgers, advice=advice)


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise InputError("Write --header as 'name: value'.")
    return name, value


@contextmanager
def _terminating_as_interrupting() -> Iterator[None]:
    """`docker stop` and `kill` let the calls in flight land, as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGTERM, on_terminate)


def _exit_code(summary: Summary) -> int:
    if summary.stopped:
        return {"quota": QUOTA_SPENT, "interrupted": INTERRUPTED}.get(summary.stopped.reason, STOPPED)
    return 0 if summary.ok else INTERRUPTED if summary.unsent else SOME_FAILED
