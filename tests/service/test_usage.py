"""Usage, and the other totals that outlive a workspace."""

import csv

import pytest

from idleness import Policy, Retention, StoreError
from idleness.durations import DAY, HOUR, MINUTE, SECOND
from idleness.evidence.processes import Detached
from idleness.records.local_proxy import LocalProxy
from idleness.records.queries import Query
from idleness.records.runs import Trigger
from idleness.records.usage import UsageDay
from idleness_adapters.stores import open_store
from idleness_adapters.text.usage import as_table
from tests.core.world import World
from tests.forked import outcome
from tests.service.served import Served

USES = "work", "idle", "kept", "unknown", "frozen", "stopped"
ODD = 'a "b"\n=c\0é'


def at_midnight(world):
    world.clock.jump(DAY - world.clock.now() % DAY)
    return world


async def hours(world, by=None):
    return [
        (row.label, {use: getattr(row, use) / HOUR for use in USES if getattr(row, use)})
        for row in (await world.controller.usage(by=by)).rows
    ]


async def test_every_hour_counts_once_under_its_day_its_use_and_its_label_then(store):
    world = at_midnight(World(store))
    world.runtime.freeze = None
    world.configure(Policy(idle_after="3h"))
    await world.workspaces.register("w", ["s"], labels={"tier": "1", "team": ODD})
    for length, fields in (1, {"activity": "prompting"}), (2, {"losses": ["shell"]}), (7, {}):
        world.clock.jump(length * HOUR)
        await world.report(**fields)
    await world.controller.sleep("w")
    world.clock.jump(DAY + 20 * HOUR)
    first = {"unknown": 1, "work": 2, "idle": 3, "kept": 4, "stopped": 14}
    so_far = [(ODD, first), (ODD, {"stopped": 24}), (ODD, {"stopped": 6})]
    assert await hours(world, "team") == so_far

    await world.workspaces.register("w", labels={})
    assert await hours(world, "team") == so_far
    world.clock.jump(HOUR)
    await world.controller.admin.delete("w")
    world.clock.jump(DAY)
    assert await hours(world, "team") == [*so_far, (None, {"stopped": 1})]
    assert await hours(world) == [(None, first), (None, {"stopped": 24}), (None, {"stopped": 7})]
    assert (await world.controller.summary()).slept_for == 45 * HOUR

    pruned = await world.controller.gc(Retention(usage_age="2d"))
    assert (pruned["usageDays"].count, await hours(world, "tier")) == (
        1,
        [("1", {"stopped": 24}), ("1", {"stopped": 6}), (None, {"stopped": 1})],
    )


async def test_a_day_is_one_record_however_many_runs_it_has():
    world = at_midnight(World())
    await world.add("w")
    for _ in range(13):
        world.clock.jump(HOUR)
        await world.controller.sleep("w")
        world.clock.jump(HOUR)
        await world.controller.wake("w")
    [day] = await world.store.find(Query(UsageDay))
    assert day.spent == {"idle": 12 * HOUR, "stopped": 12 * HOUR}


async def test_a_day_that_is_closed_while_it_is_read_counts_once():
    world = at_midnight(World())
    await world.add("w")
    world.clock.jump(DAY)
    find = world.store.find

    async def overtaken(query):
        if query.kind is UsageDay:
            await world.report("prompting")
        return await find(query)

    world.store.find = overtaken
    assert await hours(world) == [(None, {"idle": 24})]
    assert len(await find(Query(UsageDay))) == 1


async def test_a_proxy_adds_the_memory_that_it_freed_and_counts_for_nothing_once_it_has_ended():
    world = at_midnight(World())
    await world.add("w")
    proxy = LocalProxy(Detached(1, "proxy", 1), "agent", "/", 300 * 2**20)
    await world.workspaces.mirror("w", (await world.get()).sessions, proxy=proxy)
    await world.controller.sleep("w")
    world.clock.jump(2 * HOUR)
    await world.controller.admin.retire("w")
    world.clock.jump(DAY)
    heading, *_, total = as_table(await world.controller.usage())
    assert (heading[-2:], total[-2:]) == (["STOPPED", "FREED"], ["2.0h", "600 MiB·h"])


async def test_a_label_stays_text_in_a_spreadsheet(api):
    names = ["=1+1", "+1", "-1", "@A1", " =1", "007", "Jan 5", "SEPT2", "TRUE", 'pay, "=1"']
    for number, name in enumerate(names):
        await api.register(f"w{number}", labels={"team": name})
    await api.clock.advance(MINUTE)
    heading, *rows = csv.reader((await api.call("GET", "/v1/usage?by=team&format=csv")).text.splitlines())
    assert heading[:3] == ["day", "team", "awake_hours"]
    assert {row[1] for row in rows} == {*(f"'{name}" for name in names[:-1]), names[-1], ""}


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("from=0001-01-01&to=9999-12-31", 200),
        ("to=0001-01-01", 422),
        ("from=9999-12-31", 422),
        ("from=2026-02-02&to=2026-02-01", 422),
        ("from=yesterday", 422),
        ("by=a b", 422),
    ],
)
async def test_any_range_is_answered_or_refused(api, query, status):
    assert (await api.call("GET", f"/v1/usage?{query}")).status_code == status


async def test_the_command_reads_a_database(tmp_path):
    async with open_store(db := str(tmp_path / "db")) as store:
        world = World(store)
        world.clock.jump(store.clock.now() - 3 * DAY - world.clock.now())
        await at_midnight(world).add("w", labels={"team": "pay"})
        day = str((await world.controller.usage()).last)
    code, said = outcome("usage", "--db", db, "--by", "team", "--from", day, "--to", day)
    assert (code, said.splitlines()[1].split()[:5]) == (0, [day, "pay", "24.0h", "0.0h", "24.0h"])


async def test_health_is_503_while_the_disk_is_full_and_comes_back_by_itself(tmp_path):
    async with open_store(str(tmp_path / "db")) as store, Served(tmp_path, store) as api:
        await api.register("w")
        write = store.database.write

        async def full(changes):
            raise StoreError("database or disk is full")

        store.database.write = full
        assert (await api.tell("prompting")).status_code == 503
        assert (await api.call("GET", "/healthz")).status_code == 503
        store.database.write = write
        assert (await api.call("GET", "/healthz")).status_code == 200

        store.database.write = full  # And this time nobody else writes.
        api.clock.jump(5 * SECOND)
        assert (await api.call("GET", "/healthz")).status_code == 503


@pytest.mark.parametrize("how", ["suspended", "killed"])
@pytest.mark.parametrize("away", [2 * HOUR, 3 * DAY])
async def test_the_time_in_which_a_proxy_was_suspended_or_dead_is_no_usage(how, away):
    world = at_midnight(World())
    await world.add("w")
    for _ in range(2):
        await world.report("prompting")
        world.clock.jump(HOUR // 2)
    await world.report("prompting")
    world.clock.jump(away)
    if how == "killed":
        await world.controller.admin.retire("w", Trigger.KILLED)
    else:
        await world.workspaces.mirror("w", (await world.get()).sessions, suspended=away)
    assert await hours(world) == [(None, {"work": 1})]
