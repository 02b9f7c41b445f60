"""From what the user wrote, or did not write, to an open store."""

import logging
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from paceline.errors import InputError
from paceline.stores.base import Store
from paceline.stores.folders import named_folder, usable_folders
from paceline.stores.forks import registry_lock
from paceline.stores.memory import MemoryStore
lazy from paceline.stores.sqlite import SqliteStore, UnwritableError

FILE_NAME = "ledger.sqlite"
REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+unix")
CHOICES = "Use 'memory', the path of a SQLite file, or a URL such as redis://localhost:6379/0."
# A URL or a server's address with a slip in it must not quietly become a file that nobody else shares.
NOT_A_PATH = re.compile(r"(rediss?|sqlite3?)$|[^/\\]{2,}:|:|(rediss?|unix)//", re.IGNORECASE)

log = logging.getLogger("paceline")
_open: dict[tuple[object, type], Store[Any]] = {}


def open_store[Record: Struct](
    where: str | os.PathLike[str] | None, record_type: type[Record], create: bool = True
) -> Store[Record]:
    """This process's one store for a place. None means $PACELINE_STORE, else a SQLite file in the state folder.

    A reader passes `create=False`, since a file that it mistyped would be made, and shown as empty.
    """
    if where is None:
        create = True
        where = os.environ.get("PACELINE_STORE", "").strip()
        if not where:
            folder = named_folder()
            return _file(folder / FILE_NAME, record_type) if folder else _default(record_type)
    if isinstance(where, os.PathLike):
        return _file(where, record_type, create)
    if not isinstance(where, str):
        raise InputError(f"A store cannot be a {type(where).__name__}. {CHOICES}")
    where = where.strip()
    scheme, is_url, rest = where.partition("://")
    if where.lower() in ("memory", "memory://", ":memory:", "sqlite://:memory:", "sqlite:///:memory:"):
        return _once("memory", record_type, lambda: MemoryStore(record_type))
    if is_url and scheme.lower() in REDIS_SCHEMES:
        return _redis(f"{scheme.lower().removeprefix('redis+')}://{rest}", record_type)
    if is_url and scheme.lower() == "sqlite" and rest:
        return _file(rest, record_type, create)
    if is_url or not where or NOT_A_PATH.match(where):
        # Only a scheme is repeated, because the rest may hold a password.
        what = f"A store cannot start with {scheme}://" if is_url and scheme.isalnum() else "That is not a store"
        raise InputError(f"{what}. {CHOICES}")
    return _file(where, record_type, create)


def _once[Record: Struct](place: object, record_type: type[Record], make: Callable[[], Store[Record]]) -> Store[Record]:
    with registry_lock:
        if (place, record_type) not in _open:
            _open[place, record_type] = make()
        return _open[place, record_type]


def _file[Record: Struct](
    where: str | os.PathLike[str], record_type: type[Record], create: bool = True
) -> Store[Record]:
    path = Path(os.path.realpath(os.path.expanduser(where)))
    if os.path.isdir(path):
        raise InputError(f"The store {path} is a folder. Name a file, such as {path / FILE_NAME}.")
    if not create and not path.exists():
        raise InputError(f"There is no ledger at {where}. With no store named, the default one is read.")
    return _once(path, record_type, lambda: SqliteStore(path, record_type))


def _redis[Record: Struct](url: str, record_type: type[Record]) -> Store[Record]:
    try:
        from paceline.stores.redis import RedisStore
    except ModuleNotFoundError as error:
        raise InputError("A Redis store needs an extra: pip install 'paceline[redis]'") from error
    return _once(url, record_type, lambda: RedisStore(url, record_type))


def _default[Record: Struct](record_type: type[Record]) -> Store[Record]:
    """Moves on only from a place that cannot be written. To leave a damaged ledger would be to forget what it holds."""
    for folder in usable_folders():
        try:
            return _file(folder / FILE_NAME, record_type)
        except UnwritableError:
            continue

    def last_resort() -> Store[Record]:
        log.warning(
            "No folder can be written to, so the ledger is in memory: it is not shared with other processes, and "
            "ends with this one. Set $PACELINE_HOME or $PACELINE_STORE to change that."
        )
        return MemoryStore(record_type)

    return _once("nowhere", record_type, last_resort)
