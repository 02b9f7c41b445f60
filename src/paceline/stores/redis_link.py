"""One connection to Redis: its address, its clock, and its failures in words that hold no password."""

import ssl
import time
from typing import Any
from urllib.parse import urlsplit

from redis import ConnectionPool, exceptions

from paceline.errors import InputError, StoreError
from paceline.quota import MILLISECOND, SECOND
from paceline.stores.base import StoreBusyError

DEFAULTS = {"socket_connect_timeout": 2.0, "socket_timeout": 2.0, "protocol": 2}  # the URL's own options win
CLOCK_TRUSTED_FOR = 10 * SECOND
CLOCK_JUMP = 20 * MILLISECOND
PASSING_STATES = ("BUSY", "MASTERDOWN", "NOREPLICAS", "TRYAGAIN")


class RedisLink:
    """Connects when first used. Its owner's lock guards it."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme != "unix" and not (parts.hostname and (parts.path.strip("/") or "0").isdecimal()):
                raise ValueError
            if "@" in parts.path + parts.fragment + parts.query.partition("=")[0]:
                raise ValueError  # part of a password would pass for the address, and be shown in messages
            self._pool = ConnectionPool.from_url(url, **DEFAULTS)
            self._pool.connection_kwargs["decode_responses"] = False
            self.renew()
        except ValueError, TypeError, exceptions.RedisError:
            raise InputError(
                "The Redis URL cannot be read. Write redis://[user:password@]host[:port][/database number], with "
                "rediss:// for TLS, or unix:///path. Options are redis-py's. Percent-encode / ? # and @ in a password."
            ) from None
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self.skew = 0
        self._timed_at = self._wall_lead = 0

    def renew(self) -> None:
        """Leave the socket to whoever else has it: after a fork, that is the parent."""
        self._connection: Any = self._pool.connection_class(**self._pool.connection_kwargs)

    def prepare(self) -> None:
        """Make sure of the connection and of `skew`. An outage that is found here leaves no write in doubt."""
        try:
            closed = self._connection.can_read()  # Redis never speaks first
        except (exceptions.RedisError, OSError) as error:
            closed = True
            if not self._timed_at:  # there was no connection to lose, so another would fail in the same way
                self._drop()
                raise self._explain(error) from None
        if closed:
            self._drop()
        steady = time.monotonic_ns()
        jumped = abs(time.time_ns() - steady - self._wall_lead) > CLOCK_JUMP
        if jumped or not self._timed_at or steady - self._timed_at > CLOCK_TRUSTED_FOR:
            sent = time.time_ns()
            seconds, microseconds = self.call("TIME")
            self.set_clock(int(seconds) * 1_000_000 + int(microseconds), sent)

    def set_clock(self, microseconds: int, sent: int) -> None:
        """The server read its clock between `sent` and now. Move `skew` only as far as that proves it wrong."""
        server, now = microseconds * 1000, time.time_ns()
        self.skew = min(max(self.skew, server - now), server + 1000 - sent)
        self._timed_at = time.monotonic_ns()
        self._wall_lead = now - self._timed_at

    def call(self, *command: str | bytes | int) -> Any:
        try:
            self._connection.send_command(*command)
            return self._connection.read_response()
        except exceptions.NoScriptError:
            raise
        except BaseException as error:
            self._drop()  # or a late reply would be taken for the next command's
            if isinstance(error, exceptions.RedisError | OSError):
                raise self._explain(error) from None
            raise

    def _drop(self) -> None:
        self._connection.disconnect()
        self._timed_at = 0

    def _explain(self, error: Exception) -> StoreError:
        words = str(error).partition(", with args")[0].rstrip(". ")  # Redis quotes a command that it does not know
        redis = f"Redis at {self.name}"
        if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
            return StoreError(f"{redis} refused access ({words}). Check the user and password in the store's URL.")
        if isinstance(error.__context__, ssl.SSLCertVerificationError | FileNotFoundError) and "rediss:" in self.name:
            return StoreError(
                f"{redis} could not be verified ({words}). For a private authority, add ?ssl_ca_certs=FILE to the URL."
            )
        away = exceptions.ConnectionError | exceptions.TimeoutError | exceptions.ReadOnlyError | OSError
        if isinstance(error, away | exceptions.MasterDownError) or words.startswith(PASSING_STATES):
            return StoreBusyError(
                f"{redis} is not available ({words}). Nothing is sent without the ledger: check that the server "
                "is running and is the primary, and that the URL starts with rediss:// if it uses TLS."
            )
        if isinstance(error, exceptions.OutOfMemoryError) or "MISCONF" in words:
            return StoreError(f"{redis} cannot take writes ({words}). Give it more memory or disk space.")
        return StoreError(
            f"{redis} refused a command ({words}). Paceline needs Redis 5 or later, not in cluster mode, with "
            "scripts allowed, and the keys under 'paceline:' to itself."
        )
