"""Steady use for a month. With `-s`, this prints the store's size each week."""

import asyncio
import sqlite3
from contextlib import closing

from idleness import Policy, Retention
from idleness.durations import DAY, HOUR
from idleness.signals import Opened, Released, TurnEnded, TurnStarted
from idleness_adapters.stores import open_store
from tests.core.world import World

STEADY = ["a", "b", "c"]


async def shift(world, name):
    """Each steady workspace delegates to a short-lived one, sleeps, and is woken by its end."""
    controller = world.controller

    async def delegate(id):
        child = f"{id}-{name}"
        await controller.tasks.put(child, "in_progress", id)
        await world.add(child, task=child)
        await world.observe(TurnStarted(), Opened(child, "tool"), Released(child), TurnEnded(), id=id)
        await controller.tasks.wait(id, "s", name, [child])

    await asyncio.gather(*map(delegate, STEADY))
    world.runtime.fail("verify")
    for _ in range(2):
        world.clock.jump(HOUR)
        await controller.sweep()
    await asyncio.gather(*(controller.tasks.put(f"{id}-{name}", "completed") for id in STEADY))
    await asyncio.gather(*(controller.admin.delete(f"{id}-{name}") for id in STEADY[1:]))
    await controller.admin.retire(f"a-{name}")
    await controller.sweep()
    world.clock.jump(DAY - 2 * HOUR)


async def daily_sizes(path, days, retention):
    sizes = []
    async with open_store(path) as store, World(store) as world:
        world.configure(Policy(sleep_while_waiting=True), retention=retention)
        for id in STEADY:
            await world.add(id, task=id)
        for day in range(days):
            await shift(world, f"{day:03}")
            await world.controller.gc()
            with closing(sqlite3.connect(path)) as db:
                query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                sizes.append((db.execute(query).fetchone()[0] // 1024, len(world.runtime.snapshots)))
        assert len(world.runtime.notified) == days * len(STEADY)
    return sizes


async def test_the_store_and_the_snapshots_level_off(tmp_path):
    # Archives and usage last 10 days here, so that the month holds two weeks in which every kind is pruned.
    sizes = await daily_sizes(tmp_path / "db", 31, Retention(archive_age="10d", usage_age="10d"))
    print({day: f"{sizes[day - 1][0]} KiB, {sizes[day - 1][1]} snapshots" for day in (1, 7, 14, 21, 31)})
    kib, snapshots = zip(*sizes, strict=True)
    unpruned_day = (kib[5] - kib[0]) / 5
    assert unpruned_day > 15
    assert kib[30] - kib[18] < unpruned_day
    assert snapshots[5] < snapshots[18] == snapshots[30]
