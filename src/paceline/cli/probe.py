"""`paceline probe`."""

import asyncio
import codecs
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from paceline.cli.shared import Json, print_json
from paceline.diagnosis.archive import FORMAT, Heading, read_archive, writing
from paceline.diagnosis.burst import plan_burst, send_burst
from paceline.diagnosis.report import report_on
from paceline.errors import InputError

NO_FINDING = 1


def command(
    url: str,
    /,
    *,
    data: Annotated[str | None, Parameter(alias="-d")] = None,
    header: Annotated[list[str] | None, Parameter(alias="-H", negative="")] = None,
    method: Annotated[str | None, Parameter(alias="-X")] = None,
    key_env: str | None = None,
    max_calls: int = 100,
    max_seconds: float = 60,
    concurrency: int = 1,
    output: Annotated[Path | None, Parameter(alias=["-o", "--archive"])] = None,
    yes: Annotated[bool, Parameter(alias="-y", negative="")] = False,
    json: Json = False,
) -> int:
    """Find an API's limits: repeat one request until it is refused, and report what the responses show.

    Parameters
    ----------
    url
        What to call. Or the archive of an earlier probe, to report again without sending anything.
    data
        The body, or @FILE. It makes the request a POST of JSON.
    header
        Such as 'accept: application/json'. Repeat for more.
    method
        By default GET, or POST with a body.
    key_env
        The environment variable that holds the key. By default, a known LLM provider's own.
    max_calls
        Send no more than this.
    max_seconds
        Stop after this long.
    concurrency
        Calls in flight at once.
    output
        The archive to write. By default, probe-DATE-TIME.jsonl.
    yes
        Do not ask first.
    """
    if "://" not in url and Path(url).is_file():
        archive = Path(url)
    else:
        body = Path(data[1:]).read_bytes() if data and data.startswith("@") else (data or "").encode(errors="replace")
        burst = plan_burst(
            url,
            method=method,
            headers=header or (),
            body=body.removeprefix(codecs.BOM_UTF8),
            key_env=key_env,
            max_calls=max_calls,
            max_seconds=max_seconds,
            concurrency=concurrency,
        )
        print(burst.spend(), file=sys.stderr)
        if not yes:
            _ask()
        archive = output or _new_archive()
        with writing(archive, Heading(FORMAT, burst.host, burst.method, time.time(), max_calls)) as keep:
            print(f"Writing {archive}", file=sys.stderr)
            with suppress(KeyboardInterrupt):  # what was paid for is still reported
                asyncio.run(send_burst(burst, keep))
    report = report_on(*read_archive(archive))
    if json:
        print_json(report)
    else:
        print(report)
    return 0 if report.observed.accepted or report.observed.refused else NO_FINDING


def _ask() -> None:
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Nothing was sent. Answer y, or pass --yes.")


def _new_archive() -> Path:
    stem = time.strftime("probe-%Y%m%d-%H%M%S")
    return Path(f"{stem}-{earlier + 1}.jsonl" if (earlier := len(list(Path().glob(f"{stem}*")))) else f"{stem}.jsonl")
