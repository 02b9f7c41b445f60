"""A reply that is still arriving. It holds its call's slot until it ends, is closed or is dropped."""

from collections.abc import Callable

from paceline.governor.attempt import Attempt
from paceline.governor.book import Book
from paceline.governor.exchange import Reply
from paceline.governor.gate import Gate
from paceline.providers import StreamReader


class Metered(Reply):
    def __init__(
        self, source: Reply, start: bytes, gate: Gate, attempt: Attempt, refused: Callable[[Reply], None]
    ) -> None:
        super().__init__(source.status, source.headers, start)
        self._source, self._gate, self._attempt, self._refused = source, gate, attempt, refused
        self._reader = StreamReader(attempt.request.provider) if attempt.request.stream else None
        self._ended = False
        attempt.idle_since = gate.clock.steady() or 1

    async def chunk(self) -> bytes:
        self._attempt.idle_since = 0
        try:
            piece = await super().chunk() or await self._source.chunk()
        except BaseException:
            self._end()
            raise
        self._attempt.idle_since = self._gate.clock.steady() or 1
        if not piece:
            self._end()
        elif self._reader:
            self._reader.feed(piece)
        return piece

    async def close(self) -> None:
        try:
            await self._source.close()
        finally:
            self._end()

    def __del__(self) -> None:
        if not self._ended:
            self._gate.abandon(self._attempt, self._last_note())

    def _end(self) -> None:
        if self._ended:
            return
        attempt, note = self._attempt, self._last_note()
        if self.refusal or attempt.teaches([]):
            self._gate.report(attempt, note, ends=True)
        else:
            self._gate.settle(attempt, attempt.cost_of(self.usage), ends=True)
        if self.refusal:
            self._refused(self)

    def _last_note(self) -> Callable[[list[Book], int], None]:
        self._ended = True
        if self._reader:
            self.usage, self.refusal = self._reader.usage, self._reader.refusal
        attempt, usage, refusal, ran = self._attempt, self.usage, self.refusal, not 300 <= self.status < 500

        def note(books: list[Book], now: int) -> None:
            if refusal:  # the caller has it, so it is not retried, but the pool learns from it
                attempt.answered(books, now, [], (), usage, refusal, success=False)
            attempt.end(books, now, ran=ran, counted=True, usage=usage)

        return note


async def read_ahead(reply: Reply, most: int) -> tuple[bytes, bool]:
    """About `most` bytes of a body at most, and whether they are all of it."""
    pieces, size = [], 0
    while size <= most and (piece := await reply.chunk()):
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces), size <= most
