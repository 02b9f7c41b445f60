"""A response, as far as it can be recovered, and how to recover one from an object."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from paceline.errors import QuotaError
from paceline.providers import provider_for

_STATUS_KEYS = ("status_code", "statusCode", "status", "http_status", "code")
_MOST_CAUSES = 20


class Response(Struct):
    status: int | None = None
    headers: dict[str, str] = {}
    body: str = ""
    provider: str = "generic"


def from_record(record: Any) -> Response | None:
    """From `{"status", "headers", "body"}`, or a row of a batch's output that holds one."""
    if not isinstance(record, Mapping):
        return None
    if isinstance(record.get("response"), Mapping) and "body" in record["response"]:
        record = record["response"]
    if record.keys() & {"choices", "candidates", "usage"}:  # a model's answer, whatever it talks about
        return Response(200, body=as_text(record))
    if "body" not in record and not ("headers" in record and record.keys() <= {"headers", *_STATUS_KEYS}):
        return None
    status = _status(map(record.get, _STATUS_KEYS))
    return Response(status, _headers(record.get("headers")), as_text(record.get("body")))


def from_object(source: object) -> Response | None:
    """From an HTTP library's response or an SDK's exception. They are told by shape, so that none is imported."""
    for each in _with_causes(source):
        if isinstance(each, QuotaError):
            return Response(body=as_text({"code": f"paceline_{each.kind}", "cap": each.cap, "retry_after": each.wait}))
        holders = [_attribute(each, "response"), _attribute(each, "raw_response"), each]
        status = _status(_values(holders, *_STATUS_KEYS))
        # `_body` is where aiohttp keeps a body that has been read.
        bodies = _values(holders, "content", "_body", "body", "details", "message")
        body = next((body for body in bodies if body and isinstance(body, str | bytes | dict | list)), "")
        if status or (isinstance(body, dict) and body):
            body = body or (str(each) if isinstance(each, BaseException) else "")
            headers = next(filter(None, map(_headers, _values(holders, "headers"))), {})
            url = str(next(_values(holders, "url"), ""))
            return Response(status, headers, as_text(body), provider_for(urlsplit(url).netloc).name)
    return None


def as_text(body: Any) -> str:
    if isinstance(body, bytes):
        return body.decode(json.detect_encoding(body), "replace")
    return body if isinstance(body, str) else "" if body is None else json.dumps(body, default=str, skipkeys=True)


def _with_causes(source: object) -> Iterator[object]:
    """Frameworks wrap an SDK's exception in their own."""
    for _ in range(_MOST_CAUSES):
        yield source
        if isinstance(source, BaseExceptionGroup):
            source = source.exceptions[0]
        elif not isinstance(source, BaseException) or (source := source.__cause__ or source.__context__) is None:
            return


def _values(holders: list[object], *names: str) -> Iterator[Any]:
    return (value for holder in holders for name in names if (value := _attribute(holder, name)) is not None)


def _attribute(holder: object, name: str) -> Any:
    try:
        return getattr(holder, name, None)
    except RuntimeError:  # a streamed body that has not been read, or a response that was made by hand
        return None


def _status(candidates: Iterable[object]) -> int | None:
    found = (re.match(r"[1-5][0-9][0-9]\b", format(each)) for each in candidates if isinstance(each, int | float | str))
    return next((int(each[0]) for each in found if each), None)


def _headers(given: Any) -> dict[str, str]:
    """From a mapping, a list of pairs, or a list of `{"name", "value"}`."""
    pairs = given.items() if hasattr(given, "items") else given if isinstance(given, list) else ()
    headers: dict[str, str] = {}
    for pair in pairs:
        match pair:
            case (name, [*values]):
                headers[str(name).lower()] = ", ".join(map(str, values))
            case (name, value) | {"name": name, "value": value}:
                headers[str(name).lower()] = str(value).strip()
    return headers
