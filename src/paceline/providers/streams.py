"""Watch a streamed response go by, in chunks cut anywhere, for its usage and for a refusal."""

import re

from msgspec.structs import asdict, replace

from paceline.providers.model import Refusal, Usage
from paceline.providers.usage import Counts, read_report
lazy from paceline.providers.refusals import refusal_inside  # most programs never load its many patterns

LARGEST_EVENT = 16 * 2**20  # a larger one reaches the caller all the same, but is not read

_USAGE = re.compile(rb'usage(?:Metadata)?"\s*:\s*\{')
_FINISHED = re.compile(rb'"(?:finishReason|blockReason)"')
_OPENING_EVENTS = ("message_start", "response.created", "response.in_progress")
_STRUCTURE = re.compile(rb'[{}"\\]')


class StreamReader:
    """Reads server-sent events, JSON lines, and the one long JSON array that Gemini can send."""

    def __init__(self, provider: str = "generic") -> None:
        self.refusal: Refusal | None = None
        self._provider = provider
        self._framing: _Lines | _Objects | None = None
        self._counts: Counts | None = None
        self._final = False  # the output count is the whole of it

    @property
    def usage(self) -> Usage | None:
        """As reported so far. The output is None until its final count has come."""
        if isinstance(self._framing, _Lines) and self._framing.pending.endswith(b"}"):
            self._read_lines(bytes(self._framing.pending))  # the last line may lack its newline
        usage = self._counts.usage() if self._counts else None
        return usage if usage is None or self._final else replace(usage, output_tokens=None)

    def feed(self, chunk: bytes) -> None:
        if self._framing is None:
            if not (chunk := chunk.lstrip(b" \t\r\n\xef\xbb\xbf")):
                return
            self._framing = _Objects() if chunk.startswith((b"[", b"{")) else _Lines()
        if isinstance(self._framing, _Objects):
            for event in self._framing.complete(chunk):
                self._read_event(event)
        else:
            lines = self._framing.complete(chunk)
            if b"error" in lines or _USAGE.search(lines):
                self._read_lines(lines)

    def _read_lines(self, lines: bytes) -> None:
        for line in lines.splitlines():
            if b"error" in line or _USAGE.search(line):
                self._read_event(line.removeprefix(b"data:").strip())

    def _read_event(self, event: bytes) -> None:
        if self.refusal is None and b"error" in event and event.startswith(b"{"):
            self.refusal = refusal_inside(event, {}, self._provider)
        report = read_report(event)
        if report is None or (counts := report.counts()) is None:
            return
        if report.usageMetadata:  # a running count, on every chunk
            self._final = self._final or bool(_FINISHED.search(event))
        else:
            self._final = report.type not in _OPENING_EVENTS
        if self._counts and not counts.promptTokenCount:  # counts are cumulative, and a later event may omit some
            counts = replace(self._counts, **_given(counts))
        self._counts = counts


def _given(counts: Counts) -> dict[str, object]:
    """Its fields, without the nulls and zeros that stand for a count that was given earlier."""
    return {name: value for name, value in asdict(counts).items() if value}


class _Lines:
    """Cuts a stream at the ends of lines."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def complete(self, chunk: bytes) -> bytes:
        """The lines that this chunk completes."""
        if not self.pending and chunk.endswith(b"\n"):
            return chunk
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if end:
            lines = bytes(self.pending) + chunk[:end]
            self.pending = bytearray(chunk[end:])
            return lines
        if len(self.pending) < LARGEST_EVENT:
            self.pending += chunk
        return b""


class _Objects:
    """Cuts a stream into its outermost JSON objects, whatever stands between them."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._depth = 0
        self._in_string = False
        self._escaped = -1  # where the character after a backslash is, from the start of the next chunk

    def complete(self, chunk: bytes) -> list[bytes]:
        """The objects that this chunk completes."""
        objects, start = [], 0
        for mark in _STRUCTURE.finditer(chunk):
            at, sign = mark.start(), mark[0]
            if at == self._escaped:
                continue
            if sign == b'"':
                self._in_string = not self._in_string
            elif sign == b"\\":
                self._escaped = at + 1
            elif self._in_string:
                continue
            elif sign == b"{":
                start = start if self._depth else at
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    objects.append(bytes(self._pending) + chunk[start : at + 1])
                    self._pending.clear()
        self._escaped -= len(chunk)
        if self._depth and len(self._pending) < LARGEST_EVENT:
            self._pending += chunk[start:]
        return objects
