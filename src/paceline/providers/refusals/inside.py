"""Refusals that arrive under HTTP 200: in place of an answer, or as an event of a stream."""

import re
from typing import Any

import msgspec

from paceline.providers.refusals.envelope import MAX_BODY

# A quote inside a JSON string is escaped, so an answer that talks about errors does not match.
_MARK = re.compile(rb'"(?:errors?|code|error_code|status_msg)"\s{0,8}:\s{0,8}[^n\s]')
_ANSWERS = ("choices", "content", "output", "data", "candidates", "result", "results", "items")
_HOLDERS = ("response", "x_groq", "delta")
_FLAT_ERROR = {"code", "message", "msg", "type", "param", "metadata", "object", "status", "success"}
_FLAT_ERROR |= {"error_code", "error_msg", "id", "request_id", "sequence_number"}


def error_inside(body: bytes) -> bytes | None:
    """The error that a 200 body or one event holds, as JSON. Very cheap when there is none."""
    if len(body) > MAX_BODY or not _MARK.search(body):
        return None
    try:
        error = _error_in(msgspec.json.decode(body[body.find(b"{") : body.rfind(b"}") + 1]))
        return msgspec.json.encode({"error": error}) if error else None
    except ValueError, RecursionError, msgspec.DecodeError:
        return None


def _error_in(document: dict[str, Any]) -> Any:
    """The error that stands where an answer should be. One beside an answer was billed, and is no refusal."""
    choices = document.get("choices")
    if isinstance(choices, list) and choices and isinstance(choice := choices[0], dict):
        said = choice.get("message")
        if choice.get("text") or (isinstance(said, dict) and (said.get("content") or said.get("tool_calls"))):
            return None
        document = {**choice, **document, "choices": None}
    if any(document.get(key) for key in _ANSWERS):
        return None
    for holder in (document, *map(document.get, _HOLDERS)):
        if isinstance(holder, dict) and (
            error := holder.get("error") or holder.get("errors") or holder.get("base_resp")
        ):
            return error
    failed = str(document.get("code", document.get("error_code", 0))).lower() not in ("0", "200", "ok", "success")
    return document if failed and {key for key, value in document.items() if value} <= _FLAT_ERROR else None
