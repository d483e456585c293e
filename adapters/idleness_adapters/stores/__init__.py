"""Durable stores."""

from pathlib import Path

from idleness_adapters.stores.sql import SqlStore
from idleness_adapters.stores.sqlite import Sqlite

__all__ = ["SqlStore", "open_store"]


def open_store(db: str | Path) -> SqlStore:
    """The store in a SQLite file, which is created if need be.

    Use it with `async with`, which connects and migrates at once, and closes it afterwards.
    """
    return SqlStore(Sqlite(Path(db).expanduser()))
