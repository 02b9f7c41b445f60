"""One line of the output: OpenAI's batch output format, plus what a later run needs in order to resume."""

import base64
import os

import msgspec
from msgspec import Raw, Struct

from paceline.jobs import Row
from paceline.savings.identity import identity

VERSION = 1
# JSON allows these in a string, but `str.splitlines` and some editors would break the line at them.
_LINE_BREAKS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


class Response(Struct, gc=False):
    status_code: int
    request_id: str
    body: Raw


class Failure(Struct, gc=False):
    code: str
    message: str


class Receipt(Struct, gc=False, omit_defaults=True):
    version: int
    request: str = ""  # the digest of what was asked
    retry: bool = False  # the row failed for a passing reason
    cost: float = 0.0  # in dollars, where the price is known
    savings: dict[str, str] | None = None  # what a saving did to this call


class Result(Struct, gc=False):
    id: str
    custom_id: str
    response: Response | None
    error: Failure | None
    paceline: Receipt


read_result = msgspec.json.Decoder(Result).decode
_encode = msgspec.json.Encoder().encode
_check = msgspec.json.Decoder(Raw).decode


def as_line(result: Result) -> bytes:
    line = _encode(result)
    if not line.isascii():
        for character, escape in _LINE_BREAKS:
            line = line.replace(character, escape)
    return line + b"\n"


def new_id() -> str:
    return f"batch_req_{os.urandom(12).hex()}"


def digest(row: Row) -> str:
    """The same for a request that was only saved again in another style."""
    return identity(row.body, f"{row.method} {row.url} ".encode()).hex()[:24]


def as_json(body: bytes) -> Raw | None:
    """A JSON body on one line, with its numbers and strings untouched. None if it is not JSON."""
    try:
        body.decode()
        return Raw(msgspec.json.format(_check(body), indent=-1))
    except ValueError, RecursionError:
        return None


def as_string(body: bytes) -> Raw:
    """Any other body: text as a string, and sound or pictures as {"base64": ...}."""
    try:
        return Raw(_encode(body.decode()))
    except UnicodeDecodeError:
        return Raw(_encode({"base64": base64.b64encode(body).decode()}))
