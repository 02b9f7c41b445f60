"""The rows of one model group. Each lane is fed on its own, so that a model which waits holds up no other."""

from collections.abc import Iterator

from paceline.batch.backlog import Unsent
from paceline.batch.gate import Entrance
from paceline.batch.summary import Stop
from paceline.providers.model import Usage
from paceline.quota import Cost


class Lane:
    def __init__(self, group: str, rows: Iterator[Unsent], left: int, wire: Entrance) -> None:
        self.group, self.left, self.wire = group, left, wire
        self._rows = rows
        self._next: Unsent | None = None
        self.active = 0  # rows that wait or are in flight
        self.bytes = 0  # of their bodies
        self.failures = 0  # in a row
        self.stop: Stop | None = None
        self._answers, self._input, self._output = 0, 0, 0

    @property
    def waiting(self) -> int:
        return self.active - self.wire.inside

    def peek(self) -> Unsent | None:
        self._next = self._next or next(self._rows, None)
        return None if self.stop else self._next

    def halt(self, stop: Stop) -> None:
        """Start no more rows. Under a spent quota, those that the pacer has admitted may still go."""
        self.stop = self.stop or stop
        self.wire.closed |= stop.reason != "quota"

    def begin(self, unsent: Unsent) -> None:
        self._next = None
        self.active += 1
        self.bytes += len(unsent.row.body)

    def end(self, unsent: Unsent) -> None:
        self.active -= 1
        self.bytes -= len(unsent.row.body)

    def learn(self, usage: Usage) -> None:
        self._answers += 1
        self._input += usage.input_tokens or 0
        self._output += usage.output_tokens or 0

    def need(self) -> Cost:
        """What the rows that are not sent yet will spend, if they are like those so far."""
        rows = self.left - self.wire.inside
        tokens = (total * rows // max(1, self._answers) for total in (self._input, self._output))
        return Cost.of_call(*tokens) + Cost(requests=rows - 1)
