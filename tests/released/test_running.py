"""A release that is still running when this one migrates its database fails safe."""

import asyncio
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from idleness import Workspace
from idleness_adapters.stores import open_store
from tests.manual import ROOT
from tests.proxy.peers import alive, until
from tests.proxy.test_freezing import is_frozen
from tests.released.record import contents
from tests.stores.postgres import free_port

COMMANDS = "import idleness_adapters.__main__"
REPLICA = """
import asyncio
from idleness import Report, SleepController, StoreError
from idleness.records import Lane
from idleness.testing import FakeClock, FakeRuntime
from idleness_adapters.stores import open_store

async def main():
    clock, runtime = FakeClock(), FakeRuntime()
    async with open_store(sys.argv[1]) as store:
        controller = SleepController(store, runtime, clock=clock)
        calls = {
            "register": lambda: controller.workspaces.register("w", ["s"]),
            "report": lambda: controller.workspaces.report("w", "s", Report(activity="idle")),
            "task": lambda: controller.tasks.put("t", "queued"),
            "pause": lambda: controller.admin.pause(False),
            "health": controller.admin.paused,
            "gc": controller.gc,
            "take": lambda: store.take_due(Lane("service", "default", "sleep_at"), clock.now(), 1, 0),
        }
        for call in calls.values():
            await call()
        print("ready", flush=True)
        sys.stdin.readline()
        clock.jump("1h")
        for name, call in {**calls, "sleep": lambda: controller.sleep("w")}.items():
            try:
                await call()
                print(name, "went through")
            except StoreError:
                pass
        print(runtime.steps)

asyncio.run(main())
"""


@pytest.fixture(scope="session")
def sources():
    return {}


@pytest.fixture
def old(release, sources, tmp_path_factory):
    """Gives the command that runs some Python with the real source of that release."""
    if release.commit not in sources:
        archive = subprocess.run(
            ["git", "archive", release.commit, "idleness", "adapters"], cwd=ROOT, capture_output=True
        )
        if archive.returncode:
            pytest.skip(f"this copy of the repository lacks commit {release.commit}")
        sources[release.commit] = tmp_path_factory.mktemp("source")
        subprocess.run(["tar", "-xC", sources[release.commit]], input=archive.stdout, check=True)
    paths = [str(sources[release.commit]), str(sources[release.commit] / "adapters")]
    return lambda code: (sys.executable, "-c", f"import sys; sys.path[:0] = {paths}\n{code}")


async def test_a_replica_can_neither_write_nor_sleep_nor_start_again(old, db):
    with subprocess.Popen([*old(REPLICA), db], stdin=-1, stdout=-1, text=True) as replica:
        assert replica.stdout.readline() == "ready\n"
        async with open_store(db) as store:
            before = await contents(store)
            assert replica.communicate("\n")[0] == "[]\n"
            assert await contents(store) == before
    again = subprocess.run(
        [*old(COMMANDS), "serve", "--db", db],
        capture_output=True,
        text=True,
        timeout=60,
        env={
            **os.environ,
            "IDLENESS_TOKEN": "a-token-that-is-long-enough",
            "IDLENESS_PORT": str(free_port()),
        },
    )
    assert again.returncode == 1
    assert "from a newer idleness" in again.stderr


def recorded_state(file):
    """Read in the old schema, since opening a store would migrate it."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as connection:
        return connection.execute("SELECT MAX(state) FROM workspaces").fetchone()[0]


@pytest.mark.parametrize("found", ["awake", "stopped", "frozen"])
async def test_a_proxy_goes_on_with_its_conversation_and_stays_awake(old, release, rig, found):
    if found == "frozen" and "--sleep-mode" not in release.documented["flags"]["run"]:
        pytest.skip("that release did not freeze")
    mode = ("--sleep-mode", "freeze") if found == "frozen" else ()
    client = await rig.start("--idle-after", "1s", *mode, program=old(COMMANDS))
    state = "awake" if found == "awake" else "asleep"
    await until(lambda: recorded_state(rig.db) == state)
    if state == "asleep":
        assert is_frozen(rig.agent.pid) if mode else not alive(rig.agent.pid)

    before = await contents(rig.store)  # The first call migrates the file.
    assert "result" in await client.prompt("again")
    agent = rig.agent
    await until(lambda: "w will not sleep for now" in rig.stderr)
    await asyncio.sleep(2.5)  # Its sleep falls due, and it tries to write again.
    assert alive(agent.pid)
    assert not is_frozen(agent.pid)
    assert "result" in await client.prompt("and again")
    assert rig.agent is agent
    assert rig.script.histories["s1"] == ["hello", "again", "and again"]
    assert await contents(rig.store) == before

    rig.proxy.stdin.close()
    assert await rig.proxy.wait() == 0
    assert (await rig.idleness("status"))[0] == 0
    assert (await rig.store.get(Workspace, "w")).ended_at
