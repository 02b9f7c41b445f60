"""Where the ledger lives: in memory, in a SQLite file, or on Redis."""

from paceline.stores.base import Store, StoreBusyError, StoreDoubtError
from paceline.stores.folders import state_folder
from paceline.stores.memory import MemoryStore
from paceline.stores.places import open_store

__all__ = ["MemoryStore", "Store", "StoreBusyError", "StoreDoubtError", "open_store", "state_folder"]
