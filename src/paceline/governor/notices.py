"""The one plain line that tells a user with no `on_wait` why nothing seems to happen."""

import logging

from paceline.governor import wording
from paceline.governor.exchange import Wait
from paceline.governor.round import Round
from paceline.quota import MINUTE, SECOND

NOTICEABLE = 3  # seconds
_REPEAT = 10 * MINUTE

log = logging.getLogger("paceline.waits")


class Notices:
    def __init__(self) -> None:
        self._told: dict[str, int] = {}
        self._pending: list[str] = []

    def consider(self, pool: str, outcome: Round) -> None:
        now, head, worst = outcome.admission.now, outcome.head, outcome.worst
        waits = [wait for ticket, wait in outcome.news.items() if not ticket.on_wait]
        if head and worst and not head.on_wait:
            seconds = (worst.clears - now) / SECOND if worst.clears else None
            if seconds or now - outcome.head_since > NOTICEABLE * SECOND:
                waits.append(Wait(worst.name, 1, seconds))
        long = [wait for wait in waits if (wait.seconds or 0) > NOTICEABLE]
        if head and waits and now - outcome.head_since > NOTICEABLE * SECOND:
            long = long or waits[-1:]
        if long and now - self._told.get(long[-1].cap, 0) > _REPEAT:
            self._told[long[-1].cap] = now
            self._pending.append(wording.waiting(pool, long[-1]))

    def flush(self) -> None:
        """Apart from `consider`, so that no lock is held while the user's log handlers run."""
        while self._pending:
            pending, self._pending = self._pending, []
            for line in pending:
                log.warning("%s", line)
