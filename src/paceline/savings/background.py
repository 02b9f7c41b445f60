"""Writing to disk without holding up a call."""

import logging
import os
import threading
import time
from collections.abc import Callable

from paceline.errors import PacelineError

PAUSE = 0.02  # seconds between writes, so that a busy program makes few transactions

log = logging.getLogger("paceline")


class Writer:
    """Runs `write` soon after each `nudge`, on a thread that lives only while there is work.

    The thread is no daemon, so a program that ends, or a worker process that does, finishes its writes first.
    """

    _thread: threading.Thread | None

    def __init__(self, write: Callable[[], None], what: str) -> None:
        self._write, self._what = write, what
        self._warned = False
        self._reset()

    def nudge(self) -> None:
        if self._process != os.getpid():
            self._reset()
        with self._lock:
            self._due = True
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="paceline-savings", daemon=False)
                try:
                    self._thread.start()
                except RuntimeError:  # Python is shutting down, and starts no more threads
                    self._run()

    def flush(self) -> None:
        """Wait until everything so far is written."""
        if self._process == os.getpid() and (thread := self._thread):
            thread.join()

    def _reset(self) -> None:
        self._process, self._lock, self._due = os.getpid(), threading.RLock(), False
        self._thread = None

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._due:
                    self._thread = None
                    return
                self._due = False
            try:
                self._write()
            except (PacelineError, OSError) as error:
                if not self._warned:
                    log.warning("%s cannot be saved, and calls go on without that: %s", self._what, error)
                self._warned = True
            time.sleep(PAUSE)
