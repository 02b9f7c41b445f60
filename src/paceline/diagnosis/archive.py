"""A probe's archive: JSON Lines, with a heading and then a line for each response. It holds no body and no secret."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Struct

from paceline.diagnosis.response import as_text
from paceline.errors import InputError, Kind

FORMAT = 1
MAX_SIZE = 100_000_000

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]


class Heading(Struct, frozen=True):
    paceline_probe: int  # the format
    host: str = ""  # without the path and the query, which may hold a key
    method: str = "GET"
    started: Seconds = 0.0  # since the epoch
    max_calls: int = 0


class Verdict(Struct, frozen=True):
    kind: Kind
    wait_s: Seconds | None = None
    limit: str | None = None
    evidence: tuple[str, ...] = ()


class Record(Struct, frozen=True, omit_defaults=True):
    call: int  # from 1
    sent_s: Seconds  # from the start
    took_s: Seconds  # until the headers came
    status: int | None  # None if no response came
    headers: dict[str, str] = {}
    refusal: Verdict | None = None
    failure: str = ""  # why no response came

    @property
    def accepted(self) -> bool:
        return self.status is not None and self.status < 300 and self.refusal is None


@contextmanager
def writing(path: Path, heading: Heading) -> Iterator[Callable[[Record], object]]:
    """Each line is written at once, so an interrupted probe loses nothing that it paid for."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise InputError(f"{path} exists, and an archive is never overwritten. Name another with -o.") from None
    with open(descriptor, "wb", buffering=0) as file:
        file.write(msgspec.json.encode(heading) + b"\n")
        yield lambda record: file.write(msgspec.json.encode(record) + b"\n")


def read_archive(path: Path) -> tuple[Heading, list[Record]]:
    if path.stat().st_size > MAX_SIZE:
        raise InputError(f"{path} is over {MAX_SIZE // 10**6} MB, so no probe wrote it.")
    lines = [(number, line) for number, line in enumerate(as_text(path.read_bytes()).splitlines(), 1) if line.strip()]
    try:
        heading = msgspec.json.decode(lines[0][1] if lines else "", type=Heading)
    except msgspec.DecodeError, RecursionError:
        raise InputError(f"{path} is not the archive of a probe.") from None
    if heading.paceline_probe != FORMAT:
        raise InputError(f"{path} is in format {heading.paceline_probe}, and this Paceline reads {FORMAT}. Upgrade it.")
    records = []
    for number, line in lines[1:]:
        try:
            records.append(msgspec.json.decode(line, type=Record))
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"Line {number} of {path} is damaged: {error}. Remove it to read the rest.") from None
    return heading, sorted(records, key=lambda record: record.call)
