"""`idleness runs` and `idleness delete`."""

import json
import re

from idleness import RuntimeFailure
from idleness.durations import HOUR
from tests.core.world import T


def kinds(result):
    return [run["kind"] for run in json.loads(result.stdout)["runs"]]


async def slept_and_woke(world):
    await world.add("w", name="Billing")
    await world.controller.sleep("w")
    await world.controller.wake("w")


def test_a_failed_run_shows_its_category_its_checkpoint_and_each_receipt(idleness, earlier):
    async def story(world):
        await world.add("w")
        world.runtime.fail("verify", RuntimeFailure("the provider said no"))
        return await world.controller.sleep("w")

    run = earlier(story)
    heading, facts, *receipts = idleness("runs", "w").stdout.splitlines()
    assert heading.endswith("sleep of w (requested): failed, runtime_error in verify")
    assert re.fullmatch(
        rf" +run {run.id}, policy {run.policy_digest}, fence \d+,"
        " failed while started, checkpoint after_snapshot",
        facts,
    )
    assert [re.sub(r"evidence \d+", "evidence N", " ".join(line.split())) for line in receipts] == [
        "before_sleep committed 0s idle, evidence N",
        f"snapshot committed 0s snapshot {run.id}",
        "after_snapshot committed 0s idle, evidence N",
        f"verify failed 0s runtime_error, snapshot {run.id}",
    ]
    assert json.loads(idleness("runs", "w", "--json").stdout)["runs"][0]["failure"] == run.failure.to_dict()


def test_sweeps_show_their_queue_and_whom_they_deferred(idleness, earlier):
    async def story(world):
        await world.add("w", task="parent")
        await world.controller.tasks.put("child", "queued", "parent")
        await world.sweep_after(T)
        await world.workspaces.register("new")

    earlier(story, ago=HOUR)
    output = idleness("runs").stdout
    assert "sweep (due): completed, 1 due, 1 deferred" in output
    assert re.search(r"due: w\n +deferred w: child_work_active, evidence \d+, retry at 2", output)
    assert idleness("runs", "w", "--sweeps").stdout == output
    assert idleness("runs", "w").stdout == idleness("runs", "new", "--sweeps").stdout == "No runs.\n"


def test_runs_come_newest_first_up_to_the_limit(idleness, earlier):
    earlier(slept_and_woke)
    assert kinds(idleness("runs", "w", "--json")) == ["wake", "sleep"]
    assert kinds(idleness("runs", "w", "--json", "--limit", "1")) == ["wake"]
    idleness("runs", "w", "--limit", "0", code=2)


def test_a_deleted_workspaces_runs_are_in_the_archive_alone(idleness, earlier):
    earlier(slept_and_woke)
    assert idleness("delete", "w").stdout == "Deleted w; runs archived: 2.\n"
    assert kinds(idleness("runs", "w", "--archived", "--json")) == ["wake", "sleep"]
    assert re.search(r"wake of Billing .*\n.*deleted 2", idleness("runs", "--archived").stdout)
    assert kinds(idleness("runs", "--json")) == []
    assert "it was deleted, and --archived shows its runs" in idleness("runs", "w", code=1).stderr
    assert idleness("delete", "w", code=1).stderr == "Error: there is no workspace 'w'\n"


def test_how_many_runs_a_delete_archives_is_a_setting(idleness, earlier):
    earlier(slept_and_woke)
    assert "runs archived: 1" in idleness("delete", "w", env={"IDLENESS_ARCHIVE_RUNS": "1"}).stdout


def test_a_delete_under_a_live_run_is_refused_by_the_runs_id(idleness, earlier):
    async def story(world):
        await world.add("w")
        return await world.controller.request_sleep("w")

    run = earlier(story, ago=-HOUR)
    assert run.id in idleness("delete", "w", code=1).stderr
    assert kinds(idleness("runs", "w", "--json")) == ["sleep"]


def test_a_name_cannot_control_the_terminal(idleness, earlier):
    async def story(world):
        await world.add("w", name="\x1b[2J\nforged")
        await world.controller.admin.retry("w")
        await world.controller.admin.delete("w")

    earlier(story)
    assert r"retry of \x1b[2J\nforged" in idleness("runs", "--archived", color=True).stdout


def test_a_row_that_cannot_be_read_is_named_and_the_rest_are_listed(idleness, earlier):
    async def story(world):
        await world.add("bad")
        await slept_and_woke(world)
        async with world.store.database.transaction() as sql:
            await sql.fetch("UPDATE workspace_records SET body = '' WHERE id = 'bad'")
            await sql.fetch("UPDATE run_records SET body = '' WHERE id = (SELECT MIN(id) FROM run_records)")

    earlier(story)
    status, runs = idleness("status"), idleness("runs", "w", "--json")
    assert status.stdout.splitlines()[1].split()[:2] == ["w", "awake"]
    assert "the stored workspace 'bad' cannot be read" in status.stderr
    assert kinds(runs) == ["wake"]
    assert f"the stored run {json.loads(runs.stdout)['unreadable'][0]!r} cannot be read" in runs.stderr
