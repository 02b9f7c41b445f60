"""Read OpenAI batch lines, Anthropic batch lines and bare request bodies, one row at a time."""

import os
import re
import struct
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate

import msgspec
from msgspec import Raw, Struct

from paceline.errors import InputError
from paceline.jobs.paths import MESSAGES, checked_path, path_from_shape

MAX_LINE = 64 * 2**20  # bytes: twice what the most generous provider accepts
MAX_DEPTH = 200
METHODS = ("POST", "GET", "PUT", "PATCH", "DELETE")


class Row(Struct, frozen=True, gc=False):
    """One request. `line` counts from 1, `offset` is where the line starts, and `url` is only ever a path."""

    line: int
    offset: int
    custom_id: str
    method: str
    url: str
    body: bytes
    named: bool = True  # False where the row had no id, and its line number stands in


class _Envelope(Struct, gc=False):
    custom_id: str | int | None = None
    method: str | None = None
    url: str | None = None
    body: Raw = Raw()
    params: Raw = Raw()


_read_envelope = msgspec.json.Decoder(_Envelope).decode
_read_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_EIGHT_BYTES = struct.Struct("q")


def read_rows(path: str | os.PathLike[str]) -> Iterator[Row]:
    """Every row, in order. Raises InputError, naming the line, at the first broken row or repeated id."""
    # Sixteen bytes a row, where a set of the ids would take over a hundred: each id's hash, then its line.
    seen: defaultdict[int, bytearray] = defaultdict(bytearray)
    pack, offset = _EIGHT_BYTES.pack, 0
    try:
        with open(path, "rb", buffering=2**18) as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE + 1), b""), 1):
                if row := parse_row(line, number, offset):
                    digest = hash(row.custom_id)
                    shelf, mark = seen[digest & 0xFFFF], pack(digest)
                    if mark in shelf:
                        (first,) = _EIGHT_BYTES.unpack_from(shelf, shelf.index(mark) + len(mark))
                        raise InputError(f"line {number}: the id {row.custom_id!r:.100} is already on line {first}.")
                    shelf += mark + pack(number)
                    yield row
                offset += len(line)
    except InputError as error:
        raise InputError(f"{os.fspath(path)}, {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from None


def parse_row(line: bytes, number: int, offset: int = 0) -> Row | None:
    """One line of the file, or None if it is blank. No error quotes the line, which holds a prompt."""
    try:
        if len(line) > MAX_LINE:
            raise InputError(f"it is over {MAX_LINE // 2**20} MiB. Is there one request on each line?")
        if not line.isascii():
            line = line.removeprefix(BOM_UTF8)  # on any line, because files get joined
            line.decode()
        if not (line := line.strip()):
            return None
        if len(line) > 2 * MAX_DEPTH and _too_deep(line):
            raise InputError(f"it is nested more than {MAX_DEPTH} levels deep.")
        envelope = _read_envelope(line)
        custom_id = envelope.custom_id
        if wrapped := envelope.body or envelope.params:
            body = bytes(wrapped)
            if not body.startswith(b"{"):
                raise InputError(f"its `{'body' if envelope.body else 'params'}` must be a JSON object.")
        elif envelope.url is not None or envelope.method is not None:
            raise InputError("it has a `url` or a `method`, but no `body`.")
        else:
            body = line if custom_id is None else _without_id(line)
        if envelope.url:
            url = checked_path(envelope.url)
        else:
            url = MESSAGES if envelope.params and not envelope.body else path_from_shape(body)
        method = (envelope.method or "POST").strip().upper()
        if method not in METHODS:
            raise InputError(f"its `method` must be one of {', '.join(METHODS)}.")
        named = custom_id is not None and custom_id != ""
        return Row(number, offset, str(custom_id if named else number), method, url, body, named)
    except InputError as error:
        problem = str(error)
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text. Save the file as UTF-8."
    except msgspec.ValidationError as error:
        problem = f"it is not a request ({error}). Each line holds one JSON object."
    except msgspec.DecodeError as error:
        problem = f"it is not valid JSON ({error}). Each line holds one whole JSON object."
        if b"}\r{" in line:
            problem = "its rows are parted by CR alone. Save the file with LF or CRLF line endings."
    raise InputError(f"line {number}: {problem}")


def _too_deep(line: bytes) -> bool:
    if len(line.translate(None, _NOT_BRACKETS)) <= MAX_DEPTH:
        return False
    brackets = _STRINGS.sub(b"", line).translate(None, _NOT_BRACKETS)
    return any(depth > MAX_DEPTH for depth in accumulate(1 if bracket in b"[{" else -1 for bracket in brackets))


def _without_id(line: bytes) -> bytes:
    """Providers refuse a field that they do not know."""
    return msgspec.json.encode({name: value for name, value in _read_fields(line).items() if name != "custom_id"})
