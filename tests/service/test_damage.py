"""One row cannot be read. It is named, and all else goes on."""

import sqlite3
from contextlib import closing

import pytest

from idleness import State
from idleness_adapters.stores import open_store
from tests.core.world import T
from tests.service.served import Served

DAMAGE = {
    "cut short": "body = '{'",
    "not UTF-8": "body = replace(body, 'service', CAST(x'ff' AS TEXT))",
    "a state of a later release": "body = json_set(body, '$.stage', 'hibernating')",
    "a setting of a later release": "body = json_set(body, '$.registration.policy.dreamAfter', 1)",
    "another's record": "body = json_set(body, '$.id', 'a')",
    "no version": "version = 'x', sleep_at = 'soon'",
}


@pytest.fixture
async def api(tmp_path):
    async with open_store(tmp_path / "db") as store, Served(tmp_path, store) as api:
        for id in "a", "bad", "c":
            await api.register(id)
        yield api


def damage(api, table, change, id):
    with closing(sqlite3.connect(api.home.db)) as db, db:
        assert db.execute(f"UPDATE {table} SET {change} WHERE id = ?", [id]).rowcount == 1


@pytest.mark.parametrize("change", DAMAGE.values(), ids=DAMAGE)
async def test_a_workspace(api, change):
    damage(api, "workspace_records", change, "bad")
    for query in "", "state=awake", "working=false", "limit=2":
        page = await api.ok("GET", f"/v1/workspaces?{query}")
        assert ([each["id"] for each in page["workspaces"]], page["unreadable"]) == (["a", "c"], ["bad"])
    screen = await api.ok("GET", "/v1/page/fleet")
    assert ([row["id"] for row in screen["rows"]], screen["unreadable"]) == (["a", "c"], ["bad"])
    assert (await api.ok("GET", "/v1/page/fleet?find=bad"))["unreadable"] == ["bad"]
    assert 'idleness_workspaces{state="awake"} 3' in (await api.call("GET", "/metrics")).text
    for answer in await api.call("GET", "/v1/workspaces/bad"), await api.tell(id="bad"):
        assert answer.json() == {
            "error": "unreadable_record",
            "message": "the stored workspace 'bad' cannot be read",
        }
    await api.sweep_after(T)
    await api.sweep_after(T)
    await api.ok("POST", "/v1/gc", {"retention": {"maxAge": 0}})
    assert api.runtime.stopped == {"a", "c"}


@pytest.mark.parametrize("change", ["cut short", "a setting of a later release"])
async def test_it_needs_attention_from_when_it_is_first_read_until_it_is_mended(api, change):
    await api.controller.sleep("bad")
    body = (await api.get("bad")).to_json()
    damage(api, "workspace_records", DAMAGE[change], "bad")
    screen = await api.ok("GET", "/v1/page/fleet")
    assert (screen["counts"]["flagged"], screen["counts"]["asleep"]) == (1, 0)
    assert screen["totals"].startswith("2 awake (2 idle), 1 unreadable;")
    assert (await api.ok("GET", "/v1/page/fleet?show=flagged"))["unreadable"] == ["bad"]

    damage(api, "workspace_records", f"body = '{body}'", "bad")
    assert (await api.ok("GET", "/v1/page/fleet?show=flagged"))["unreadable"] == []
    assert (await api.ok("GET", "/v1/summary"))["flagged"] == 0


async def test_a_listing_of_nothing_but_such_rows_ends_and_can_be_continued(api, monkeypatch):
    monkeypatch.setattr("idleness.controller.repository.MAX_UNREADABLE", 2)
    for id in "a", "bad":
        damage(api, "workspace_records", "body = ''", id)
    assert await api.ok("GET", "/v1/workspaces") == {
        "workspaces": [],
        "unreadable": ["a", "bad"],
        "next": "bad",
        "matches": None,
    }
    assert len((await api.ok("GET", "/v1/workspaces?after=bad"))["workspaces"]) == 1


async def test_a_run_and_a_snapshot_stand_in_the_way_of_no_wake_and_no_sleep(api):
    slept = await api.controller.sleep("a")
    queued = (await api.controller.request_wake("a")).custody.queued.run_id
    damage(api, "snapshot_records", "body = ''", slept.id)
    damage(api, "run_records", "body = ''", queued)
    await api.sweep_after(0)
    assert await api.state("a") is State.AWAKE
    assert (await api.controller.sleep("a")).phase == "completed"
    listed = await api.ok("GET", "/v1/workspaces/a/runs")
    assert (len(listed["runs"]), listed["unreadable"]) == (3, [queued])
    assert queued in str((await api.ok("GET", "/v1/page/workspace?id=a"))["remarks"])


async def test_the_run_of_a_dead_owner_is_taken_over(api):
    _, sleep = await api.sleep_until("stop", "a")
    await api.kill(sleep)
    damage(api, "run_records", "body = ''", (await api.get("a")).custody.claim.run_id)
    await api.sweep_after("31s")
    assert await api.state("a") is State.ASLEEP


async def test_the_pause_counts_as_on_until_it_is_written_again(api):
    await api.ok("DELETE", "/v1/pause")
    damage(api, "switch_records", "body = ''", "paused:service")
    await api.ok("GET", "/healthz")
    assert (await api.ok("GET", "/v1/summary"))["paused"]
    await api.ok("DELETE", "/v1/pause")
    assert not (await api.ok("GET", "/v1/summary"))["paused"]
