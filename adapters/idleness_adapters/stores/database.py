"""The little that differs between one SQL database and another."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from idleness.ports import Clock

Row: TypeAlias = Sequence[Any]
Dialect: TypeAlias = Literal["sqlite", "postgres"]


@dataclass(slots=True)
class Changes:
    """What a commit does to one table. Each row begins with its id, and the version that it is to have."""

    table: str
    columns: tuple[str, ...]
    floored: bool
    """A new row's version is added to that in `version_floor`, which no deleted row's may exceed."""
    expected: dict[str, int] = field(default_factory=dict)
    """The version that each row must have now, or 0 if it must not exist."""
    inserts: list[Row] = field(default_factory=list)
    updates: list[Row] = field(default_factory=list)
    deletes: list[str] = field(default_factory=list)

    @property
    def highest_deleted(self) -> int:
        return max([self.expected[id] for id in self.deletes], default=0)


class Statements(Protocol):
    """Runs SQL whose parameters are written `?`. Every failure is a `StoreError`, or a `Conflict`."""

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]: ...

    async def update(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        """The first column is `id`, which says whose the other values are."""


class Database(Protocol):
    name: str
    """What to call it in a message. It holds no password."""
    dialect: Dialect
    clock: Clock
    """The time that all its users agree on."""
    text: str
    """The type of a text column that sorts by code point."""
    among: str
    """What follows a column to match it against one parameter, which is a list."""
    position: str
    """The function that gives where its second argument is in its first, or 0."""
    skip_locked: str
    """What ends a SELECT that locks its rows, and passes over those that another transaction holds."""

    async def connect(self) -> None: ...

    async def close(self) -> None:
        """Safe to call at any time, and more than once."""

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        """Read, outside any transaction."""

    async def scan(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        """The same for a statement that may read a whole table. Other reads do not wait for it."""

    async def write(self, changes: Sequence[Changes]) -> Sequence[Row]:
        """Make them all, durably, in one round trip. If any row is not as expected, make none.

        Return the table, the id and the version of each such row.
        """

    def transaction(self) -> AbstractAsyncContextManager[Statements]:
        """Commits durably when the block ends, and rolls back if it raises."""

    def migration(self) -> AbstractAsyncContextManager[Statements]:
        """A transaction that may take long, and that takes turns with others of its kind."""
        return self.transaction()


def marks(count: int) -> str:
    return ", ".join("?" * count)
