"""Child tasks and durable waits, through the API."""

import pytest

from idleness import Task, TaskStatus
from idleness.durations import DAY, HOUR, MINUTE
from tests.core.world import T
from tests.service.served import W


async def put_task(api, id, status, parent="parent"):
    return await api.ok("PUT", f"/v1/tasks/{id}", {"status": status, "parentId": parent})


async def wait_on(api, *tasks, key="k", **fields):
    body = {"key": key, "tasks": tasks, **fields}
    return await api.call("POST", f"{W}/sessions/s/waits", body, token=api.tokens["w"])


async def test_a_child_keeps_its_parent_awake_by_name_and_a_full_interval_follows_its_end(api):
    await put_task(api, "child", "in_progress")
    await api.clock.advance(2 * T)
    refused = await api.call("POST", f"{W}/sleep")
    assert (refused.status_code, refused.json()["verdict"]["blockers"][0]["id"]) == (409, "child")
    await put_task(api, "child", "completed")
    await api.clock.advance(T - 1)
    assert await api.state() == "awake"
    await api.clock.advance(1)
    assert await api.state() == "asleep"


@pytest.mark.parametrize("sleeps", [False, True])
async def test_a_waiting_parent_sleeps_only_if_allowed_and_is_notified_either_way(api, sleeps):
    await api.register("w", policy={"sleepWhileWaiting": sleeps})
    await put_task(api, "child", "in_progress")
    wait = (await wait_on(api, "child")).json()
    await api.clock.advance(2 * T)
    assert await api.state() == ("asleep" if sleeps else "awake")
    await put_task(api, "child", "failed")
    await api.clock.advance(1000)
    assert await api.state() == "awake"
    assert [(each.id, each.ended) for each in api.runtime.notified] == [(wait["id"], {"child": "failed"})]


@pytest.mark.parametrize(("condition", "after_one"), [("any", 1), ("all", 0)])
async def test_a_wait_resolves_once_on_its_condition(api, condition, after_one):
    for id in "ab":
        await put_task(api, id, "queued")
    await wait_on(api, "a", "b", condition=condition)
    await put_task(api, "a", "completed")
    await api.clock.advance(1000)
    assert len(api.runtime.notified) == after_one
    await put_task(api, "b", "cancelled")
    await api.clock.advance(1000)
    assert len(api.runtime.notified) == 1


async def test_a_child_that_ended_before_the_wait_resolves_it_once_however_often_it_is_asked(api):
    await put_task(api, "child", "completed")
    first = (await wait_on(api, "child")).json()
    await api.clock.advance(1000)
    assert (await wait_on(api, "child")).json() == first
    await api.clock.advance(1000)
    assert (first["outcome"], len(api.runtime.notified)) == ("satisfied", 1)
    assert (await wait_on(api, "child", condition="any")).status_code == 409


async def test_deleting_a_childs_workspace_cancels_its_task_and_tells_the_parent(api):
    await api.register("c", task="child")
    await put_task(api, "child", "in_progress")
    await wait_on(api, "child")
    await api.ok("DELETE", "/v1/workspaces/c")
    await api.clock.advance(1000)
    assert (await api.ok("GET", "/v1/tasks/child"))["status"] == "cancelled"
    assert api.runtime.notified[0].ended == {"child": "cancelled"}


async def test_a_deadline_wakes_the_parent(api):
    await api.register("w", policy={"sleepWhileWaiting": True})
    await put_task(api, "child", "in_progress")
    assert (await wait_on(api, "child", key="default")).json()["deadline"] == api.clock.now() + DAY
    await wait_on(api, "child", deadline=api.clock.now() + HOUR)
    await api.clock.advance(HOUR + 1000)
    assert api.runtime.steps[2:] == ["stop", "wake", "notify"]
    assert api.runtime.notified[0].outcome == "deadline"


@pytest.mark.parametrize(
    "end",
    [("PUT", "/v1/tasks/parent", {"status": "failed"}), ("DELETE", f"{W}/sessions/s")],
    ids=["task", "session"],
)
async def test_a_parent_that_has_ended_cancels_its_waits(api, end):
    await put_task(api, "child", "in_progress")
    await wait_on(api, "child")
    assert len((await api.ok("GET", f"{W}/waits"))["waits"]) == 1
    await api.ok(*end)
    assert (await api.ok("GET", f"{W}/waits"))["waits"] == []
    await put_task(api, "child", "completed")
    await api.clock.advance(T)
    assert (api.runtime.notified, api.runtime.steps) == ([], ["snapshot", "verify", "stop"])


async def test_a_delivery_that_was_cut_short_is_made_again_under_the_same_id(api):
    await put_task(api, "child", "completed")
    pause = api.runtime.pause("notify")
    wait = (await wait_on(api, "child")).json()
    await api.while_time_passes(pause.reached())
    await api.restart()
    await api.clock.advance(MINUTE)
    assert api.runtime.steps == ["notify", "notify"]
    assert [each.id for each in api.runtime.notified] == [wait["id"]]


async def test_waits_that_are_over_do_not_pile_up_on_a_long_lived_child(api):
    await put_task(api, "child", "in_progress")
    for key in "abc":
        await wait_on(api, "child", key=key, deadline=api.clock.now() + 1000)
        await api.clock.advance(2000)
    assert len((await api.controller.tasks.get("child")).wait_ids) == 1


async def test_a_completed_task_stays_awake_while_its_answer_streams(api):
    await api.tell("prompting")
    await put_task(api, "parent", "completed", None)
    await api.clock.advance(T - MINUTE)
    assert await api.state() == "awake"
    await api.tell("idle")
    await api.clock.advance(1000)
    assert await api.state() == "asleep"


async def test_a_hosts_own_lookup_is_inconclusive_while_it_fails(api):
    class Lookup:
        children_now = None

        async def task(self, id):
            return None

        async def children(self, id):
            return list(self.children_now)

    await api.restart(lookup=(lookup := Lookup()))
    assert (await api.call("POST", f"{W}/sleep")).json()["reason"] == "child_work_unknown"
    lookup.children_now = [Task("theirs", TaskStatus.QUEUED, "parent")]
    assert (await api.call("POST", f"{W}/sleep")).json()["reason"] == "child_work_active"
    lookup.children_now = []
    await api.ok("POST", f"{W}/sleep")
