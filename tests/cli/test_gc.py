"""`idleness gc`."""

import json
from pathlib import Path

import pytest

from idleness.durations import DAY
from idleness_adapters.files.events import EventLog
from idleness_adapters.files.home import Home
from idleness_adapters.fleet.housekeeping import proxy_owner


async def slept_twice(world):
    """Three runs, and one superseded snapshot."""
    await world.add("w")
    for act in world.controller.sleep, world.controller.wake, world.controller.sleep:
        await act("w")


def counts(result):
    """But for events, which go after a day whatever `--max-age` is."""
    pruned = json.loads(result.stdout)["pruned"]
    return {name: each["count"] for name, each in pruned.items() if each["count"] and name != "events"}


def test_a_dry_run_prints_the_counts_and_bytes_that_the_real_one_then_does(idleness, earlier):
    earlier(slept_twice, ago=8 * DAY)
    assert counts(idleness("gc", "--max-age", "9 days", "--json")) == {}
    (dry_heading, *foretold), (heading, *pruned) = (
        [line.split() for line in idleness("gc", *flags).stdout.splitlines()] for flags in (["--dry-run"], [])
    )
    assert (dry_heading[0], heading[0], foretold) == ("WOULD", "PRUNED", pruned)
    assert [(row[1], int(row[2]) > 1000) for row in pruned if row[0] == "runs"] == [("3", True)]
    assert idleness("runs").stdout == "No runs.\n"


def test_a_snapshot_is_kept_until_the_configuration_names_its_runtime(idleness, earlier):
    earlier(slept_twice, ago=8 * DAY)
    assert "Kept for next time: 1" in idleness("gc").stdout
    steps = "".join(f'{step} = ["true"]\n' for step in ("snapshot", "verify", "stop", "wake"))
    Path("c.toml").write_text(f'[runtimes.default]\nkind = "command"\n{steps}discard = ["touch", "gone"]\n')
    assert counts(idleness("gc", "--config", "c.toml", "--json")) == {"snapshots": 1}
    assert Path("gone").exists()


def test_a_killed_proxy_is_pruned_and_its_last_snapshot_outlives_it(idleness, earlier):
    home = Home("db")

    async def story(world):
        world.configure(runtimes={"proxy": world.runtime}, owner=proxy_owner("w"))
        await world.add("w", runtime="proxy")
        (folder := home.folder("snapshots") / (await world.controller.sleep("w")).id).mkdir()
        return folder

    snapshot, lock = earlier(story, ago=DAY), home.claim_name("w")
    assert counts(idleness("gc", "--max-age", "0", "--json")) == {"runs": 1}
    assert "still running" in idleness("delete", "w", code=1).stderr

    lock.release(remove=False)
    assert counts(idleness("gc", "--max-age", "0", "--json")) == {}, "this pass finds that it has ended"
    assert (counts(idleness("gc", "--max-age", "0", "--json")), snapshot.exists()) == (
        {"workspaces": 1},
        True,
    )
    idleness("gc", "--max-age", "0", "--archive-age", "0")
    assert not snapshot.exists()


def test_events_are_rotated_only_when_they_have_no_writer(idleness):
    (path := Path("events")).write_bytes(old := b'{"at":1}\n\xff\n')
    with EventLog(path):
        assert "Left alone" in idleness("gc", "--events", "events").stderr
    assert "Would move 2 lines" in idleness("gc", "--events", "events", "--dry-run").stdout
    assert path.read_bytes() == old
    assert "Moved 2 lines (11 bytes, 1 malformed)" in idleness("gc", "--events", "events").stdout
    assert (path.read_bytes(), Path("events.1").read_bytes()) == (b"", old)


@pytest.mark.parametrize("flags", [["--max-age", "7"], ["--events", "missing"], ["--events", "."]])
def test_bad_input_prunes_nothing(idleness, earlier, flags):
    earlier(slept_twice, ago=8 * DAY)
    assert flags[0] in idleness("gc", *flags, code=2).stderr
    assert counts(idleness("gc", "--json")) == {"runs": 3}
