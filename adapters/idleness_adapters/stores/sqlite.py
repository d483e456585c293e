"""SQLite: one private file, which many processes can share."""

import json
import sqlite3
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import aiosqlite
import anyio

from idleness.errors import StoreError
from idleness.ports import SystemClock
from idleness_adapters.stores.database import Database, Row, Statements

BUSY_SECONDS = 5.0
"""How long to wait for another process's write."""


class _Connection(Statements):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: aiosqlite.Connection | None = None

    async def open(self) -> None:
        with self._errors():
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its other files the mode of this one. An existing file is not opened here,
            # because closing it would drop the locks of this process's other connections.
            with suppress(FileExistsError):
                self._path.touch(mode=0o600, exist_ok=False)
            # Opened here: if aiosqlite fails to, its thread can outlive the event loop and print a traceback.
            opened = sqlite3.connect(
                self._path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._connection = await aiosqlite.Connection(lambda: opened, iter_chunk_size=64)

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        plain = [json.dumps(each) if isinstance(each, list) else each for each in arguments]
        with self._errors():
            return list(await self._open().execute_fetchall(sql, plain))

    async def many(self, sql: str, rows: Sequence[Row]) -> None:
        with self._errors():
            await self._open().executemany(sql, rows)

    def _open(self) -> aiosqlite.Connection:
        if self._connection is None:
            raise StoreError(f"{self._path} is closed")
        return self._connection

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
    text = "TEXT"
    among = "IN (SELECT value FROM json_each(?))"
    lock_rows = skip_locked = ""
    lock_schema = None

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._reader, self._writer = _Connection(path), _Connection(path)
        self._writing = anyio.Lock(fast_acquire=True)

    async def connect(self) -> None:
        await self._writer.open()
        await self._use_wal()
        await self._writer.fetch("PRAGMA synchronous = FULL")
        await self._writer.fetch("PRAGMA journal_size_limit = 8388608")
        await self._reader.open()

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        return await self._reader.fetch(sql, arguments)

    async def scan(self, sql: str) -> Sequence[Row]:
        connection = _Connection(Path(self.name))
        try:
            await connection.open()
            return await connection.fetch(sql)
        finally:
            with anyio.CancelScope(shield=True):
                await connection.close()

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Statements]:
        async with self._writing:
            try:
                await self._writer.fetch("BEGIN IMMEDIATE")
                yield self._writer
                await self._writer.fetch("COMMIT")
            except BaseException:
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await self._writer.fetch("ROLLBACK")
                raise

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
