"""Whether the body of a 200 is a whole, successful answer, and so fit to be given again. Pure."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

_DATA = re.compile(rb"^data:(.*)$", re.MULTILINE)
_LAST_EVENTS = ("message_stop", "response.completed", "message-end")
_CONTENT = (
    *("choices", "content", "output", "candidates", "text", "finish_reason", "completion", "response"),
    *("data", "embedding", "embeddings", "results", "classifications", "pages"),
)
_UNFINISHED = ("failed", "cancelled", "queued", "in_progress")
_BROKEN_OFF = ("error", "ERROR", "abort", "cancelled", "insufficient_system_resource", "network_error", "OTHER")


class _Choice(Struct):
    index: int | None = None
    finish_reason: Any = None
    finishReason: Any = None
    error: Any = None


class _Part(_Choice):
    """The fields of an answer, or of one event in a stream, that tell how it went."""

    type: Any = None
    object: Any = None
    status: Any = None
    choices: list[_Choice] | None = None
    candidates: list[_Choice] | None = None
    x_groq: _Choice | None = None
    delta: _Choice | str | None = None

    @property
    def failed(self) -> bool:
        inner = (self, self.x_groq, self.delta, *(self.choices or ()), *(self.candidates or ()))
        return (
            (self.type or self.object) in ("error", "response.failed")
            or self.status in _UNFINISHED
            or any(
                each.error or (each.finish_reason or each.finishReason) in _BROKEN_OFF
                for each in inner
                if isinstance(each, _Choice)
            )
        )

    @property
    def ends_a_stream(self) -> bool:
        return self.type in _LAST_EVENTS or any(candidate.finishReason for candidate in self.candidates or ())


_decode = msgspec.json.Decoder(_Part).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_one_or_many = msgspec.json.Decoder(_Part | list[_Part]).decode


def is_whole(body: bytes) -> bool:
    try:
        if body.lstrip()[:1] in (b"{", b"["):
            answer = _decode_one_or_many(body)
            if isinstance(answer, list):
                return _is_finished(answer, done=False)
            return not answer.failed and _has_content(body)
        events = [event.strip() for event in _DATA.findall(body)]
        done = events[-1:] == [b"[DONE]"]
        return _is_finished([_decode(event) for event in events[: -1 if done else None]], done)
    except ValueError, RecursionError:
        return False


def _has_content(body: bytes) -> bool:
    """Proxies also send a 200 with a bare complaint, or with nothing in it."""
    return any(name in _CONTENT and len(value) > len(b"null") for name, value in _decode_fields(body).items())


def _is_finished(parts: list[_Part], done: bool) -> bool:
    """A proxy may say [DONE] after its own upstream broke off, so each choice must also have said why it ended."""
    choices = [*(part.choices or ()) for part in parts]
    ended = {choice.index for choice in choices if choice.finish_reason}
    complete = done and ended == {choice.index for choice in choices} if choices else parts and parts[-1].ends_a_stream
    return bool(complete) and not any(part.failed for part in parts)
