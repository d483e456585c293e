"""PostgreSQL: one database, which any number of replicas can share."""

import itertools
import re
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import lru_cache
from typing import cast
from urllib.parse import parse_qs, urlsplit

import anyio
import asyncpg
from asyncpg.pool import PoolConnectionProxy

from idleness.durations import Instant
from idleness.errors import Conflict, Invalid, StoreError
from idleness.ports import SystemClock
from idleness_adapters.stores.database import Changes, Database, Row, Statements
from idleness_adapters.stores.postgres_writes import by_column, update_statement, write_statement

TIMEOUT_SECONDS = 5.0
"""How long to wait for a connection, and for each statement."""

_CONNECTIONS = 8
_SCANS = 2
_MIGRATION_SECONDS = 600
_READ_CLOCK_SECONDS = 5.0
_SCHEMA_LOCK = int.from_bytes(b"idleness")
_DRIVER_ERRORS = asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError
_HOST = re.compile(r"(\[.*\]|[^:]*)(:\d+)?")
_NOW = "SELECT (EXTRACT(EPOCH FROM clock_timestamp()) * 1000)::BIGINT"


class DatabaseClock(SystemClock):
    """The database's time, carried forward between readings by a clock that nobody can set."""

    def __init__(self) -> None:
        self._offset = super().now() - _monotonic()
        self._read_at = 0.0

    def now(self) -> Instant:
        return _monotonic() + self._offset

    async def follow(self, sql: Statements) -> None:
        """Read the database's clock, unless that was done lately."""
        # By the wall clock, because the monotonic one stands still while this machine is suspended.
        if abs(time.time() - self._read_at) < _READ_CLOCK_SECONDS:
            return
        asked = _monotonic()
        told = (await sql.fetch(_NOW))[0][0]
        # It was read at some moment of the round trip. Move only as far as that proves us wrong.
        self._offset = min(max(self._offset, told - _monotonic()), told - asked)
        self._read_at = time.time()


class _PostgresConnection(Statements):
    def __init__(self, connection: PoolConnectionProxy) -> None:
        self._connection = connection
        self.timeout: float | None = None
        """In place of the pool's."""

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        rows = await self._connection.fetch(_numbered(sql), *arguments, timeout=self.timeout)
        return cast("Sequence[Row]", rows)

    async def update(self, table: str, columns: tuple[str, ...], rows: Sequence[Row]) -> None:
        if rows:
            await self.fetch(update_statement(table, columns), by_column(rows))


class Postgres(Database):
    """A pool that replaces each connection that fails, so an outage needs no recovery of its own."""

    dialect = "postgres"
    text = 'TEXT COLLATE "C"'
    position = "strpos"
    among = "= ANY(?)"
    skip_locked = " FOR UPDATE SKIP LOCKED"

    def __init__(self, url: str, timeout: float = TIMEOUT_SECONDS) -> None:
        self.name = _without_secrets(url)
        self.clock = self._clock = DatabaseClock()
        self._url, self._timeout = url, timeout
        self._pool: asyncpg.Pool | None = None
        self._scanning = anyio.Semaphore(_SCANS)

    async def connect(self) -> None:
        limit = f"{self._timeout * 1000:.0f}ms"
        self._pool = await asyncpg.create_pool(
            self._url,
            min_size=0,
            max_size=_CONNECTIONS,
            command_timeout=self._timeout,
            reset=_nothing_to_reset,
            server_settings={
                "application_name": "idleness",
                "default_transaction_isolation": "read committed",
                "synchronous_commit": "on",
                # The server's own limits, so that a frozen replica cannot keep its row locks.
                "statement_timeout": limit,
                "idle_in_transaction_session_timeout": limit,
            },
        )

    async def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.terminate()

    async def fetch(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        async with self._connection() as connection:
            return await connection.fetch(sql, arguments)

    async def write(self, changes: Sequence[Changes]) -> Sequence[Row]:
        return await self.fetch(*write_statement(changes))

    async def scan(self, sql: str, arguments: Row = ()) -> Sequence[Row]:
        async with self._scanning:
            return await self.fetch(sql, arguments)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[_PostgresConnection]:
        async with self._connection() as connection:
            await connection.fetch("BEGIN")
            yield connection
            await connection.fetch("COMMIT")

    @asynccontextmanager
    async def migration(self) -> AsyncIterator[Statements]:
        async with self.transaction() as sql:
            await sql.fetch(f"SET LOCAL statement_timeout = '{_MIGRATION_SECONDS}s'")
            sql.timeout = _MIGRATION_SECONDS
            await sql.fetch(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")
            # All other writers queue behind a wait for a table, as while it is being backed up.
            await sql.fetch(f"SET LOCAL lock_timeout = '{self._timeout * 1000:.0f}ms'")
            yield sql

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[_PostgresConnection]:
        pool = self._pool
        if pool is None:
            raise StoreError(f"{self.name} is closed")
        with self._errors():
            held = await pool.acquire(timeout=self._timeout)
            try:
                connection = _PostgresConnection(held)
                await self._clock.follow(connection)
                yield connection
            except BaseException:
                # Hanging up rolls back, and unlike a ROLLBACK it needs no answer from a server that is hung.
                _hang_up(held)
                raise
            finally:
                with anyio.CancelScope(shield=True):
                    await pool.release(held)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (asyncpg.UniqueViolationError, asyncpg.DeadlockDetectedError) as error:
            raise Conflict("another transaction wrote the same records") from error
        except TimeoutError as error:
            raise StoreError(f"cannot use {self.name}: no answer within {self._timeout:g}s") from error
        except (*_DRIVER_ERRORS, OSError, ValueError) as error:
            raise StoreError(f"cannot use {self.name}: {error}") from error


def _hang_up(connection: PoolConnectionProxy) -> None:
    with suppress(asyncpg.InterfaceError):  # The pool has taken back a connection that the server closed.
        connection.terminate()


async def _nothing_to_reset(_: asyncpg.Connection) -> None:
    """We leave no state in a session, so the pool can save the round trip that would clear it."""


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _without_secrets(url: str) -> str:
    """Refuses a URL that would be misread, for then a part of its password could pass for its host."""
    try:
        parts = urlsplit(url)
        parse_qs(parts.query, strict_parsing=bool(parts.query))
        hosts = parts.netloc.rpartition("@")[2]
        if url.count("@") == ("@" in parts.netloc) and all(map(_HOST.fullmatch, hosts.split(","))):
            return f"{parts.scheme}://{hosts}{parts.path}"
    except ValueError:
        pass
    raise Invalid(
        "db",
        "write the URL as postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
        " with any @ / ? & # [ or ] in the user or the password percent-encoded",
    )


def _monotonic() -> int:
    return time.monotonic_ns() // 1_000_000
