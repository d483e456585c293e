"""What any release stored opens, whole."""

import json
import shutil
import subprocess
from collections import Counter
from itertools import product
from unittest.mock import ANY

import pytest
from pydantic import ValidationError

from idleness import Call, Phase, Run, Selection, SleepController, State, Workspace
from idleness.durations import DAY
from idleness.records.queries import Query
from idleness.records.runtime_facts import Ability
from idleness.testing import FakeClock, FakeRuntime
from idleness_adapters.files.events import EventLog
from idleness_adapters.files.home import Home
from idleness_adapters.files.snapshots import Snapshots
from idleness_adapters.stores import open_store
from idleness_adapters.stores.schema import MIGRATIONS
from tests.proxy.rig import IDLENESS
from tests.released.record import contents
from tests.stores.postgres import programs


def holds(new, old):
    """Whether all of `old` is in `new`, which may have more fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def flattened(stored):
    """A workspace's JSON in the flat form that releases wrote before schema 3. Swap is no longer noted."""
    workspace, flat = Workspace.from_json(json.dumps(stored)), dict(stored)
    for part in "registration custody runtimeFacts life sleep totals reminders schedule".split():  # noqa: SIM905
        flat |= stored[part]
    for kind in "sleep", "wake":
        failures, until, cause = stored[f"{kind}Backoff"].values()
        flat |= {f"{kind}Failures": failures, f"{kind}After": until, f"{kind}Cause": cause}
    losses = [loss for each in workspace.sessions.values() for loss in each.losses]
    return flat | {
        "sessions": {
            name: each | {"cannotReopenAt": each["lossesAt"] if "conversation" in each["losses"] else None}
            for name, each in stored["sessions"].items()
        },
        "own": stored["own"] | {"cannotReopenAt": None},
        "cannotReopen": "conversation" in losses,
        "stakes": stored["proxy"]
        and {"losses": [each for each in losses if each != "conversation"], "swap": ANY},
        "detached": stored["proxy"]["detached"] if stored["proxy"] else [],
        "state": workspace.state,
        "wakeOwed": workspace.wake_owed,
        "thawedToStop": workspace.demand.stops,
        "hasFreeze": workspace.can(Ability.FREEZE),
        "inspectable": workspace.can(Ability.INSPECT),
        "attachable": workspace.can(Ability.ATTACH),
        "resident": stored["proxy"],
    }


@pytest.fixture(params=["sqlite", "postgres"])
def stored(request, release, tmp_path):
    """A copy of the release's database, and the records in it."""
    if request.param == "sqlite":
        db = shutil.copy(release.folder / "idleness.db", tmp_path)
    else:
        db = request.getfixturevalue("postgres_db")
        load = [programs() / "psql", "-qv", "ON_ERROR_STOP=1", "-f", release.folder / "postgres.sql", db]
        subprocess.run(load, check=True, capture_output=True)
    return db, release.expected[request.param]


async def test_every_record_reads_as_it_was_written(stored):
    db, expected = stored
    async with open_store(db) as store:
        found = await contents(store)
    found["Workspace"] = {id: flattened(each) for id, each in found["Workspace"].items()}
    for id, each in expected["Workspace"].items():
        # A replica's claim on an agent ended with that replica.
        kept = {name: {"aliases": old["aliases"]} for name, old in each.get("attachments", {}).items()}
        expected = expected | {"Workspace": expected["Workspace"] | {id: each | {"attachments": kept}}}
    for kind, records in expected.items():
        assert records
        assert found[kind].keys() == records.keys()
        assert [id for id, record in records.items() if not holds(found[kind][id], record)] == []


def test_so_does_a_workspace_in_any_state_with_every_field_set(release):
    """The fixtures hold only the states that last, and leave many fields at their defaults."""
    moments = (
        "sleepAfter wakeAfter waitsAt keepaliveAt awakeSince blockedSince stopSentAt inspectAt startedAt"
    )
    numbers = f"{moments} fenceBase sleepFailures wakeFailures sleptFor".split()
    rare = {name: number for number, name in enumerate(numbers, 1)} | {
        "claim": {"runId": "live", "expiresAt": 20},
        "queued": {"runId": "next", "kind": "wake", "since": 21},
        "deferral": {"reason": "child_work_active", "until": 22},
        "meter": {"askedAt": 23},
        "seen": {"missingSince": 24},
        "tokenHash": "salt:hash",
        "sleepCause": "forbidden",
        "wakeCause": "missing",
        **dict.fromkeys(("outlived", "reportingAsleep", "inspectable", "attachable"), True),
    }
    for state, depth, owed, to_stop in product(State, ("stopped", "frozen"), (False, True), (False, True)):
        choice = None if state.running else {"depth": depth, "ground": "sleep_mode"}
        flags = {"state": state, "choice": choice, "wakeOwed": owed, "thawedToStop": to_stop}
        old = release.expected["sqlite"]["Workspace"]["asleep"] | rare | flags
        workspace = Workspace.from_json(json.dumps(MIGRATIONS[3].workspace(old)))
        assert holds(flattened(workspace.to_dict()), old)
        assert workspace.frozen == (depth == "frozen" and not state.running)


def test_a_workspace_that_is_left_in_its_old_form_is_not_misread(release):
    with pytest.raises(ValidationError):
        Workspace.from_json(json.dumps(release.expected["sqlite"]["Workspace"]["asleep"]))


async def test_the_fleet_carries_on(stored):
    clock, runtime = FakeClock(), FakeRuntime()
    clock.jump("2h")
    async with open_store(stored[0]) as store:
        controller = SleepController(store, runtime, clock=clock)
        summary = await controller.summary()
        states = Counter(each["state"] for each in stored[1]["Workspace"].values())
        assert (Counter(summary.states), summary.paused) == (states, True)
        assert [each.id for each in await controller.workspaces.page(Selection(flagged=True))] == ["failing"]
        assert {each.source for each in (await controller.verdict("working")).blockers} >= {"hold", "wait"}

        asleep = await controller.workspaces.get("asleep")
        assert (await controller.wake("asleep")).state is State.AWAKE
        [(_, call)] = runtime.calls
        assert (call.snapshot, call.fence > asleep.custody.fence) == (asleep.sleep.snapshot, True)
        assert (await controller.sleep("asleep")).phase is Phase.COMPLETED


async def test_its_workspaces_can_be_searched_without_reading_each(stored):
    db, expected = stored
    async with open_store(db) as store:
        for id in expected["Workspace"]:
            found = await store.find(Query(Workspace, hints=Selection(text=id.upper()).hints()))
            assert [each.id for each in found] == [id]


async def test_a_record_from_the_future_is_pulled_back_though_it_may_not_say_when_it_was_written(stored):
    clock = FakeClock()
    clock.jump(-DAY)
    async with open_store(stored[0]) as store:
        for id in stored[1]["Workspace"]:
            workspace = await SleepController(store, clock=clock).workspaces.get(id)
            assert (workspace.schedule.written_at, workspace.state_since) == (clock.now(), clock.now())


def test_a_trace_replays_to_the_same_sleeps(release):
    replay = [*IDLENESS, "replay", "trace.jsonl", "--idle-after", "1s", "--json"]
    found = json.loads(subprocess.check_output(replay, cwd=release.folder))
    assert holds(found, release.expected["proxy"]["replay"])


async def test_events_parse_and_rotate(release, tmp_path):
    events = shutil.copy(release.folder / "events.jsonl", tmp_path / "events")
    runs = [Run.from_json(line) for line in events.read_text().splitlines()]
    with EventLog(events) as log:
        rotated = await log.rotate(runs[-1].at + 1, 0)
    assert (rotated.moved, rotated.malformed) == (len(runs), 0)


async def test_a_snapshot_verifies_and_a_damaged_copy_does_not(release, tmp_path):
    folder = shutil.copytree(release.folder / "snapshot", tmp_path / "snapshot")
    snapshots, call = Snapshots(Home(str(tmp_path / "db"))), Call("w", "run", 1, str(folder), {})
    await snapshots.verify(call)
    (folder / "files.tar.gz").write_bytes(b"")
    with pytest.raises(Exception, match="does not read back"):
        await snapshots.verify(call)


async def test_a_session_is_found_under_the_id_that_it_was_given_anew(release, rig):
    shutil.copytree(release.folder / "aliases", rig.folder / "idleness.db.d/aliases")
    [alias] = (release.folder / "aliases").iterdir()
    renamed = json.loads(alias.read_text())["sessionId"]
    rig.script.name, rig.script.histories = "idleness-demo", {renamed: ["hello"]}
    client = await rig.spawn()
    await client.call("initialize", protocolVersion=1)
    await client.call("session/load", sessionId=release.expected["proxy"]["session"], cwd="/work")
    assert client.told == ["hello", "heard hello"]
