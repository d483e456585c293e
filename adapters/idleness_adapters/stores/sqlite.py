"""SQLite: one private file, which many processes can share."""

import json
import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

import aiosqlite
import anyio

from idleness.errors import StoreError
from idleness.ports import SystemClock
from idleness_adapters.stores.database import Changes, Database, Row, Statements
from idleness_adapters.stores.sqlite_writes import AMONG, update_statement, write

T = TypeVar("T")

BUSY_SECONDS = 5.0
"""How long to wait for another process's write."""
LONGEST_LOG = 4 * 2**20
"""In bytes. A write-ahead log that has grown past this is copied into the database."""

_SETTINGS = (
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS a plain fsync leaves the data in the drive's cache.
    "wal_autocheckpoint = 0",
    f"journal_size_limit = {LONGEST_LOG}",
)


def _connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # SQLite gives its other files the mode of this one. An existing file is not opened here,
    # because closing it would drop the locks of this process's other connections.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    connection = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    # Text that is not UTF-8 makes its own record unreadable, and not all that were read with it.
    connection.text_factory = partial(str, errors="surrogateescape")
    return connection


def _configure(connection: sqlite3.Connection) -> None:
    for setting in _SETTINGS:
        connection.execute(f"PRAGMA {setting}").close()


def _checkpoint(path: Path, writer: sqlite3.Connection) -> None:
    """Before SQLite 3.51.3, a checkpoint can lose commits if another process restarts the log meanwhile.

    Its own checkpoints hold no write lock. Ours do, so that nobody can.
    """
    with writer, closing(_connect(path)) as other:
        _configure(other)
        writer.execute("BEGIN IMMEDIATE")
        with suppress(sqlite3.Error):  # On a full disk, the write that follows may be what makes room.
            other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


class _Thread(aiosqlite.Connection):
    async def call(self, action: Callable[[sqlite3.Connection], T]) -> T:
        """Many statements in one visit to the connection's thread, which costs more than a statement does."""
        return cast(T, await self._execute(action, self._conn))  # type: ignore[no-untyped-call]


class _SqliteConnection(Statements):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread: _Thread | None = None

    async def open(self) -> None:
        # If aiosqlite fails to connect, or is cancelled, its thread can outlive the event loop.
        with self._errors(), anyio.CancelScope(shield=True):
            opened = _connect(self._path)
            self._thread = _Thread(lambda: opened, iter_chunk_size=64)
            await self._thread
        await self.call(_configure)

    async def close(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            await thread.close()

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        plain = [json.dumps(each) if isinstance(each, list) else each for each in arguments]
        return await self.call(lambda connection: connection.execute(sql, plain).fetchall())

    async def update(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        sql = update_statement(table, columns)
        await self.call(lambda connection: connection.executemany(sql, rows).close())

    async def call(self, action: Callable[[sqlite3.Connection], T]) -> T:
        if self._thread is None:
            raise StoreError(f"{self._path} is closed")
        with self._errors():
            return await self._thread.call(action)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"cannot use {self._path}: {getattr(error, 'strerror', None) or error}"
            ) from error


class Sqlite(Database):
    """Two connections, so that reads neither wait for a write nor see half of one."""

    clock = SystemClock()
    dialect = "sqlite"
    text = "TEXT"
    position = "instr"
    among = AMONG
    skip_locked = ""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._reader, self._writer = _SqliteConnection(path), _SqliteConnection(path)
        self._writing, self._scanning = anyio.Lock(fast_acquire=True), anyio.Lock(fast_acquire=True)
        self._log = Path(f"{os.path.realpath(path)}-wal")

    async def connect(self) -> None:
        await self._writer.open()
        await self._use_wal()
        await self._reader.open()

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        return await self._reader.fetch(sql, arguments)

    async def scan(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        async with self._scanning:
            connection = _SqliteConnection(Path(self.name))
            try:
                await connection.open()
                return await connection.fetch(sql, arguments)
            finally:
                with anyio.CancelScope(shield=True):
                    await connection.close()

    async def write(self, changes: Sequence[Changes]) -> Sequence[Row]:
        async with self._writing:
            await self._keep_log_short()
            return await self._writer.call(partial(write, changes=changes))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Statements]:
        async with self._writing:
            await self._keep_log_short()
            try:
                await self._writer.fetch("BEGIN IMMEDIATE")
                yield self._writer
                await self._writer.fetch("COMMIT")
            except BaseException:
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await self._writer.fetch("ROLLBACK")
                raise

    async def _keep_log_short(self) -> None:
        with suppress(OSError):
            if self._log.stat().st_size > LONGEST_LOG:
                await self._writer.call(partial(_checkpoint, Path(self.name)))

    async def _use_wal(self) -> None:
        # When several processes create the file at once, this one statement fails instead of waiting.
        deadline = anyio.current_time() + BUSY_SECONDS
        while True:
            try:
                await self._writer.fetch("PRAGMA journal_mode = WAL")
                return
            except StoreError as error:
                busy = getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
                if not busy or anyio.current_time() > deadline:
                    raise
            await anyio.sleep(0.02)
