"""What a reply means for its row, and for the rows behind it."""

import re
import time
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from paceline.batch.destinations import Destination
from paceline.batch.results import Failure, Response, as_json, as_string
from paceline.batch.summary import Stop
from paceline.errors import QuotaError
from paceline.governor.exchange import Reply

_THE_ROWS_FAULT = (400, 413, 422)
_BAD_KEY = re.compile(
    rb"(invalid|incorrect|missing|expired) (x.)?api.key|api.key.(is )?(not valid|invalid|expired)", re.I
)
_FLAGGED = re.compile(rb"moderat|flagged|content.(policy|filter)|safety|guardrail", re.I)


class Verdict(Struct, gc=False):
    """With `stop`, the row stays unsent. Otherwise it has a result, which is an answer unless there is an `error`."""

    response: Response | None = None
    error: Failure | None = None
    again: Literal["never", "next run", "now"] = "never"
    stop: Stop | None = None
    only_its_model: bool = False  # of a stop


def judge(reply: Reply, body: bytes, destination: Destination) -> Verdict:
    status, failure = reply.status, reply.failure
    if 200 <= status < 300 and not failure and not reply.refusal:
        return _answer(reply, body)
    if len(destination.key) >= 8:  # some servers quote it back
        body = body.replace(destination.key, b"[key]")
    response = _response(reply, as_json(body) or as_string(body))
    if isinstance(failure, QuotaError):
        return _given_up(failure, response)
    if failure:
        return Verdict(stop=Stop("store", str(failure)))
    if status == 402 or (reply.refusal and reply.refusal.kind == "out_of_credit"):
        return Verdict(stop=Stop("credit", f"{destination.host} says that the balance is empty. Add credit."))
    if status in (401, 407) or (status in (400, 403) and _BAD_KEY.search(body)):
        return Verdict(stop=_bad_key(status, destination))
    if status == 403 and "html" in reply.headers.get("content-type", ""):  # a firewall dislikes this prompt
        return Verdict(response, _error_in(body, status), "next run")
    if status == 403 and not _FLAGGED.search(body):
        return Verdict(stop=_bad_key(status, destination), only_its_model=True)
    error = _error_in(body, status)
    if status in (*_THE_ROWS_FAULT, 403):
        return Verdict(response, error)
    return Verdict(response, error, "now" if status >= 500 or status in (408, 409) else "next run")


def _answer(reply: Reply, body: bytes) -> Verdict:
    if document := as_json(body):
        if _only_an_error(document):
            return Verdict(_response(reply, document), _error_in(body, reply.status), "next run")
        return Verdict(_response(reply, document))
    response, kind = _response(reply, as_string(body)), reply.headers.get("content-type", "")
    if reply.status != 204 and (not body or "json" in kind or "html" in kind):
        message = "The server sent a web page or broken JSON. Is the base URL right, and the network open?"
        return Verdict(response, Failure("bad_response", message), "next run")
    return Verdict(response)


class _Trouble(Struct, gc=False):
    error: object = None


_read_trouble = msgspec.json.Decoder(_Trouble).decode


def _only_an_error(document: Raw) -> bool:
    """Some gateways have sent their 200 by the time that the model fails."""
    try:
        return bool(_read_trouble(document).error)
    except msgspec.ValidationError:
        return False


def _response(reply: Reply, body: Raw) -> Response:
    request_id = reply.headers.get("x-request-id") or reply.headers.get("request-id", "")
    return Response(reply.status, request_id if request_id.isascii() else "", body)


def _given_up(failure: QuotaError, response: Response) -> Verdict:
    if failure.kind == "out_of_credit":
        return Verdict(stop=Stop("credit", str(failure)))
    if failure.kind in ("too_large", "overloaded"):  # the next run may have other limits, or better luck
        return Verdict(response, Failure(failure.kind, str(failure)), "next run")
    resets_at = None if failure.wait is None else time.time() + failure.wait
    message = re.sub(r" Try again then[^.]*\.", "", str(failure))  # a batch has advice of its own
    message = message.replace("send this call", "send more calls")
    return Verdict(stop=Stop("quota", message, resets_at, failure.cap), only_its_model=True)


def _bad_key(status: int, destination: Destination) -> Stop:
    said = f"{destination.host} answered {status}"
    if status == 407:
        return Stop("key", "The proxy wants a login: put it in the proxy's URL.")
    if destination.key_variable:
        return Stop("key", f"{said}: check the key in ${destination.key_variable}, and what it may use.")
    return Stop("key", f"{said}, and no key is paired with that host. Name its variable with --key-env.")


def _error_in(body: bytes, status: int) -> Failure:
    """The provider's own code and message, where they stand in the usual place."""
    try:
        error = _read_trouble(body).error
    except ValueError, RecursionError:
        error = None
    fields = error if isinstance(error, dict) else {"message": error}
    codes = (fields.get(name) for name in ("code", "type", "status"))
    code = next((code for code in codes if isinstance(code, str) and re.fullmatch(r"[\w.-]{1,60}", code)), None)
    message = fields.get("message")
    return Failure(code or f"http_{status}", message if isinstance(message, str) else f"The server answered {status}.")
