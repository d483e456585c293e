"""A real `kill -9` at each step of a sleep, a wake, a delete and a rotation."""

import json
import shutil
from pathlib import Path

import pytest

from idleness import Report, Run
from idleness.durations import DAY, HOUR, MINUTE
from idleness.records.runs import Kind, Trigger
from idleness_adapters.files.events import EventLog
from tests.operations import victim
from tests.operations.victim import controller_in, killed_at_each_step


@pytest.fixture
async def folder(tmp_path):
    """An idle workspace `w` that runs the task `t`, with work that must not be lost."""
    (folder := tmp_path / "state").mkdir()
    (folder / "work").write_text("precious")
    async with controller_in(folder) as controller:
        await controller.workspaces.register("w", {"s": "t"})
        await controller.workspaces.report("w", "s", Report(activity="idle"))
        await controller.tasks.put("t", "in_progress")
    return folder


async def test_a_sleep_killed_at_any_step_is_settled_and_loses_nothing(folder):
    seen = set()
    for left in killed_at_each_step(victim.sweep, folder, HOUR):
        async with controller_in(left, 2 * HOUR) as controller:
            state = (await controller.workspaces.get("w")).state
            killed = next(iter(await controller.runs("w")), None)
            seen.add((state, killed and killed.checkpoint, (left / "work").exists()))

            await controller.sweep()
            newest = (await controller.runs("w"))[0]
            if state in ("preparing", "stopping"):
                settled = await controller.get_run(killed.id)
                assert (settled.failure.category, settled.checkpoint) == ("owner_lost", killed.checkpoint)
                assert "begun" not in [receipt.status for receipt in settled.receipts]
            if state == "preparing":
                assert ((await controller.workspaces.get("w")).state, newest.id) == ("awake", killed.id)
            if state == "stopping":
                assert (newest.trigger, newest.continues, newest.phase) == (
                    "takeover",
                    killed.id,
                    "completed",
                )

            controller.clock.jump(MINUTE)
            await controller.sweep()
            assert ((await controller.workspaces.get("w")).state, (left / "work").exists()) == (
                "asleep",
                False,
            )
            assert all(run.finished for run in await controller.runs("w"))
            controller.clock.jump(8 * DAY)
            await controller.gc()
            await controller.wake("w")
        assert (left / "work").read_text() == "precious"
        assert len(list(left.glob("*.snapshot"))) == 1
    assert seen == {
        ("awake", None, True),
        ("preparing", None, True),
        ("preparing", "before_sleep", True),
        ("preparing", "after_snapshot", True),
        ("stopping", "at_stop", True),
        ("stopping", "at_stop", False),
        ("asleep", "stop", False),
    }


async def test_a_wake_killed_at_any_step_is_still_owed(folder):
    async with controller_in(folder) as controller:
        await controller.sleep("w")
        await controller.request_wake("w")
    seen = set()
    for left in killed_at_each_step(victim.sweep, folder, 0):
        async with controller_in(left, MINUTE) as controller:
            seen.add((await controller.workspaces.get("w")).state)
            await controller.sweep()
            assert (await controller.workspaces.get("w")).state == "awake"
            assert all(run.finished for run in await controller.runs("w"))
        assert (left / "work").read_text() == "precious"
    assert seen == {"asleep", "waking", "awake"}


async def test_a_delete_killed_at_any_step_happened_wholly_or_not_at_all(folder):
    async with controller_in(folder) as controller:
        for _ in range(52):
            await controller.admin.retry("w")
        await controller.sleep("w")
    seen = []
    for left in killed_at_each_step(victim.delete, folder):
        async with controller_in(left) as controller:
            runs = [await controller.runs("w", archived=archived, limit=None) for archived in (False, True)]
            workspaces, task = await controller.workspaces.page(), await controller.tasks.get("t")
            seen.append((len(workspaces), *map(len, runs), task.status))
    assert len(seen) > 4
    assert seen == [(1, 53, 0, "in_progress")] * (len(seen) - 1) + [(0, 0, 50, "cancelled")]


async def test_a_rotation_killed_at_any_step_neither_loses_nor_repeats_a_line(tmp_path):
    (folder := tmp_path / "state").mkdir()
    archived, old, recent = b'{"at":1}\n', b'{"at":2}\n\xff torn\n', b'{"at":99}\n'
    (folder / "events.1").write_bytes(archived)
    (folder / "events").write_bytes(old + recent)
    seen = set()
    for left in killed_at_each_step(victim.rotate, folder, 100, 10):
        seen.add(frozenset(path.name for path in left.glob("*.new")))
        # What comes next may be a new line, or another rotation.
        for files, appended in (shutil.copytree(left, f"{left}-appended"), [100]), (left, []):
            path = Path(files, "events")
            with EventLog(path) as log:
                for at in appended:
                    log.append(Run.new(Kind.SWEEP, Trigger.DUE, None, "", at))
                foretold = await log.rotate(100, 10, dry_run=True)
                assert await log.rotate(100, 10) == foretold
            assert path.with_suffix(".1").read_bytes() == archived + old
            assert [json.loads(line)["at"] for line in path.read_bytes().splitlines()] == [99, *appended]
            assert sorted(each.name for each in path.parent.iterdir()) == ["events", "events.1"]
    assert len(seen) == 4, "killed before, between and after the writing and replacing of each file"
