"""The little that differs between one SQL database and another."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeAlias

from idleness.ports import Clock

Row: TypeAlias = Sequence[Any]


class Statements(Protocol):
    """Runs SQL whose parameters are written `?`. Every failure is a `StoreError`, or a `Conflict`."""

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]: ...

    async def many(self, sql: str, rows: Sequence[Row]) -> None: ...


class Database(Protocol):
    name: str
    """What to call it in a message. It holds no password."""
    clock: Clock
    """The time that all its users agree on."""
    text: str
    """The type of a text column that sorts by code point."""
    among: str
    """What follows a column to match it against one parameter, which is a list."""
    lock_rows: str
    """What ends a SELECT whose rows the transaction will write."""
    skip_locked: str
    """The same, passing over rows that another transaction holds."""
    lock_schema: str | None
    """The statement that makes migrations take turns, if a transaction does not already."""

    async def connect(self) -> None: ...

    async def close(self) -> None:
        """Safe to call at any time, and more than once."""

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        """Read, outside any transaction."""

    async def scan(self, sql: str) -> Sequence[Row]:
        """The same for a statement that reads a whole table. Other reads do not wait for it."""
        return await self.fetch(sql)

    def transaction(self) -> AbstractAsyncContextManager[Statements]:
        """Commits durably when the block ends, and rolls back if it raises."""
