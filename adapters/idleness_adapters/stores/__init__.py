"""Durable stores."""

import re
from pathlib import Path

from idleness.errors import Invalid
from idleness_adapters.stores.sql import SqlStore
from idleness_adapters.stores.sqlite import Sqlite

__all__ = ["SqlStore", "open_store"]

_NOT_A_PATH = re.compile(r"://|^postgres(ql)?:|(^|\s)(host|dbname|password)=")
"""A mistyped URL or a libpq connection string must not become a file that is named after a password."""


def open_store(db: str | Path) -> SqlStore:
    """The store at a PostgreSQL URL, or in a SQLite file, which is created if need be.

    Use it with `async with`, which connects and migrates at once, and closes it afterwards. Give its
    `clock` to the controller.
    """
    if isinstance(db, Path) or not _NOT_A_PATH.search(db):
        return SqlStore(Sqlite(Path(db).expanduser().absolute()))
    if not db.startswith(("postgresql://", "postgres://")):
        scheme = re.match(r"[\w+.-]+://", db)
        found = f", not {scheme[0]}" if scheme else ""
        raise Invalid("db", f"give the path of a SQLite file, or a URL that starts with postgresql://{found}")
    try:
        from idleness_adapters.stores.postgres import Postgres
    except ModuleNotFoundError as error:
        raise Invalid(
            "db", f"PostgreSQL needs {error.name}: install idleness with its [postgres] extra"
        ) from None
    return SqlStore(Postgres(db))
