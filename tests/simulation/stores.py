"""The store that the replicas share, and each one's unreliable link to it."""

import json
import sqlite3
from contextlib import asynccontextmanager
from functools import partial

from idleness import StoreError, Workspace
from idleness.testing import MemoryStore
from idleness_adapters.stores import SqlStore
from idleness_adapters.stores.sqlite import Sqlite
from idleness_adapters.stores.sqlite_writes import update_statement, write
from tests.simulation.clocks import pause
from tests.simulation.world import Fault


class InMemory(MemoryStore):
    def peek(self, id):
        return self._records[Workspace].get(id)

    async def close(self):
        pass


class InSql(SqlStore):
    def __init__(self):
        super().__init__(Threadless())

    def peek(self, id):
        if not self._ready:
            return None
        row = self.database.connection.execute(
            "SELECT body FROM workspace_records WHERE id = ?", [id]
        ).fetchone()
        return row and Workspace.from_json(row[0])


class Threadless(Sqlite):
    """SQLite in memory. It never yields, so each transaction is atomic, and no thread upsets the order."""

    def __init__(self):
        self.name, self.connection = "the database", sqlite3.connect(":memory:", isolation_level=None)
        self.connection.execute("CREATE TABLE migrations (number BIGINT PRIMARY KEY)")

    async def connect(self):
        pass

    async def close(self):
        self.connection.close()

    async def fetch(self, sql, arguments=()):
        plain = [json.dumps(each) if isinstance(each, list) else each for each in arguments]
        return self.connection.execute(sql, plain).fetchall()

    scan = fetch

    async def update(self, table, columns, rows):
        self.connection.executemany(update_statement(table, columns), rows)

    async def write(self, changes):
        return write(self.connection, changes)

    @asynccontextmanager
    async def transaction(self):
        with self.connection:
            self.connection.execute("BEGIN")
            yield self


class Link:
    """A `Store` whose calls take time, overtake each other, and fail before or after they take effect."""

    def __init__(self, replica, cluster):
        self._replica, self._cluster, self._world = replica, cluster, cluster.world

    def __getattr__(self, method):
        return partial(self._call, method)

    async def _call(self, method, *arguments):
        world, cluster, replica = self._world, self._cluster, self._replica
        if not replica.dead:
            await pause(world.up_to(cluster.latency))
        if not await replica.survives() or world.now < cluster.down_until:
            raise StoreError("no connection")
        self._maybe_fail(Fault.STORE_FAILS, 0.004)
        result = await getattr(cluster.store, method)(*arguments)
        if method == "commit":
            for machine in cluster.machines.values():
                machine.after_commit()
            self._maybe_fail(Fault.COMMIT_UNCLEAR, 0.03)
        if not await replica.survives():
            raise StoreError("no connection")
        return result

    def _maybe_fail(self, fault, chance):
        if self._world.strikes(fault, chance, self._replica.name):
            self._world.trouble()
            raise StoreError("the connection was lost")
