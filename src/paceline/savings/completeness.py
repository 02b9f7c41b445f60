"""Whether the body of a 200 is a whole, successful answer, and so fit to be given again. Pure."""

import re
from typing import Any

import msgspec
from msgspec import Struct

_DATA = re.compile(rb"^data:(.*)$", re.MULTILINE)
_LAST_EVENTS = ("message_stop", "response.completed", "message-end")
_UNFINISHED = ("failed", "cancelled", "queued", "in_progress")


class _Choice(Struct):
    finish_reason: Any = None
    finishReason: Any = None
    error: Any = None


class _Part(Struct):
    """The fields of an answer, or of one event in a stream, that tell how it went."""

    type: Any = None
    status: Any = None
    error: Any = None
    finish_reason: Any = None
    choices: list[_Choice] | None = None
    candidates: list[_Choice] | None = None
    x_groq: _Choice | None = None
    delta: _Choice | str | None = None

    @property
    def failed(self) -> bool:
        choices = [*(self.choices or ()), *(each for each in (self.x_groq, self.delta) if isinstance(each, _Choice))]
        return (
            self.type in ("error", "response.failed")
            or self.status in _UNFINISHED
            or any(each.error or each.finish_reason in ("error", "ERROR") for each in (self, *choices))  # type: ignore[attr-defined]
        )

    @property
    def ends_a_stream(self) -> bool:
        return self.type in _LAST_EVENTS or any(candidate.finishReason for candidate in self.candidates or ())


_decode = msgspec.json.Decoder(_Part).decode
_decode_one_or_many = msgspec.json.Decoder(_Part | list[_Part]).decode


def is_whole(body: bytes) -> bool:
    try:
        if body.lstrip()[:1] in (b"{", b"["):
            answer = _decode_one_or_many(body)
            return not answer.failed if isinstance(answer, _Part) else _is_finished(answer, done=False)
        events = [event.strip() for event in _DATA.findall(body)]
        done = events[-1:] == [b"[DONE]"]
        return _is_finished([_decode(event) for event in events[: -1 if done else None]], done)
    except (ValueError, RecursionError):
        return False


def _is_finished(parts: list[_Part], done: bool) -> bool:
    return bool(parts) and (done or parts[-1].ends_a_stream) and not any(part.failed for part in parts)
