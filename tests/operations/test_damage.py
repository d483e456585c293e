"""A stored record that no longer parses."""

import sqlite3
from contextlib import closing

import pytest

from idleness import StoreError
from idleness.durations import DAY
from idleness_adapters.stores import open_store
from tests.core.world import World


@pytest.fixture
async def world(tmp_path):
    async with open_store(tmp_path / "db") as store, World(store) as world:
        await world.add("w")
        yield world


def sql(tmp_path, statement, *arguments):
    with closing(sqlite3.connect(tmp_path / "db")) as db, db:
        return db.execute(statement, arguments).fetchall()


@pytest.mark.parametrize("kind", ["run", "snapshot", "workspace"])
async def test_it_fails_a_delete_by_name_and_nothing_is_lost(world, tmp_path, kind):
    await world.controller.admin.retry("w")
    id = (await world.controller.sleep("w")).id if kind != "workspace" else "w"
    ((body,),) = sql(tmp_path, f"SELECT body FROM {kind}_records WHERE id = ?", id)
    runs = await world.controller.runs("w")

    sql(tmp_path, f"UPDATE {kind}_records SET body = '{{' WHERE id = ?", id)
    with pytest.raises(StoreError, match=f"{kind} '{id}' cannot be read"):
        await world.controller.admin.delete("w")

    sql(tmp_path, f"UPDATE {kind}_records SET body = ? WHERE id = ?", body, id)
    assert await world.controller.runs("w") == runs
    assert await world.controller.admin.delete("w") == len(runs)


async def test_gc_names_it_keeps_it_and_prunes_all_around_it(world, tmp_path, caplog):
    ids = [(await world.controller.admin.retry("w")).id for _ in range(12)]
    damaged = [ids[0], ids[5], ids[6]]
    sql(tmp_path, "UPDATE run_records SET body = '' WHERE id IN (?, ?, ?)", *damaged)
    world.clock.jump(7 * DAY)
    pruned = (await world.controller.gc())["runs"]
    assert (pruned.count, pruned.kept) == (9, 3)
    assert [id for (id,) in sql(tmp_path, "SELECT id FROM run_records ORDER BY id")] == damaged
    assert all(id in caplog.text for id in damaged)
