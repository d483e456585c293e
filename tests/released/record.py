"""Writes a release's fixtures. Run it with the Python in which that release is installed:

    python -m tests.released.record tests/data/released/COMMIT

from a folder that holds `tests` and not the source. Then run `tests.released.documented`.
"""

import asyncio
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from idleness import Activity, Lease, Policy, Report, Session, SleepController
from idleness.controller.attachments import Heard
from idleness.durations import HOUR
from idleness.evidence.processes import Detached
from idleness.losses import Loss
from idleness.records.local_proxy import LocalProxy
from idleness.records.queries import INDEXED, Query
from idleness.signals import Opened, Released, TurnStarted
from idleness.testing import FakeClock, FakeRuntime
from idleness_adapters.stores import open_store
from tests.released import surface
from tests.released.documented import write
from tests.stores.postgres import PostgresServer, free_port, programs

IDLENESS = sys.executable, "-m", "idleness_adapters"


async def contents(store):
    """Every record, by kind and id."""
    return {
        kind.__name__: {each.id: each.to_dict() for each in await store.find(Query(kind))} for kind in INDEXED
    }


async def fill(db):
    """A fleet with every kind of record, and workspaces in each state that lasts."""
    clock, runtime = FakeClock(), FakeRuntime()
    async with open_store(db) as store:
        controller = SleepController(store, runtime, clock=clock)
        workspaces, tasks = controller.workspaces, controller.tasks
        for id in "asleep", "deleted", "failing", "observed", "woken", "working":
            policy = Policy(observe=id == "observed", max_attempts=1)
            labels = {"ticket": "PAY-4711"}
            await workspaces.register(id, {"s": f"{id}-task"}, name=f"Zoë {id}", labels=labels, policy=policy)
            await workspaces.report(id, "s", Report(activity="idle", epoch=1, sequence=1))
        await tasks.put("child", "in_progress", "working-task")
        await tasks.put("done", "completed", "working-task")
        await tasks.wait("working", "s", "review", ["child"])
        await workspaces.observe("working", "s", TurnStarted(), Opened("a", "build"), Released("b"))
        await workspaces.observe("asleep", "s", Opened("server", "acp_tool_call"))
        await workspaces.hold("working", "deploy", 8 * 3_600_000)
        runtime.fail("snapshot")
        for id in "failing", "working", "deleted", "woken":
            await controller.sleep(id)
        await controller.wake("woken")
        await controller.admin.delete("deleted")
        clock.jump("1h")
        await controller.sweep()
        await controller.wake("woken")
        await controller.admin.record_start("woken")
        await controller.admin.pause()
        await frozen_and_attached(controller)
        return await contents(store)


async def frozen_and_attached(controller):
    """Proxies that slept with something at stake, alarms, and an agent that the gateway has."""
    workspaces, now = controller.workspaces, controller.clock.now()
    timer = Lease("claude_timer", now, now, now, until=now + 9 * HOUR, rings_at=now + 9 * HOUR)
    proxy = LocalProxy(
        Detached(4711, "idleness", now),
        "claude-agent-acp",
        "/home/zoe/shop",
        300 * 2**20,
        (Detached(4712, "tmux", now),),
    )
    for id, leases in ("frozen", {}), ("timer", {"t": timer}):
        await workspaces.register(id)
        session = Session(Activity.IDLE, now, now, leases=leases, losses=(Loss.PERMISSION,), losses_at=now)
        await workspaces.mirror(id, {"s": session}, proxy=proxy)
        await controller.sleep(id)
    await controller.alarms.set("frozen", "standup", now + 5 * HOUR)
    await workspaces.register("attached")
    heard = Heard(Report(activity="prompting", epoch=1, sequence=1), "{}", {"old": "new"}, True, 1)
    await controller.attachments.record("attached", {"agent": heard}, "r1")


def proxy_files(target):
    """What a proxy leaves: its trace, its events, a snapshot, and the new id of a session."""
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="example-") as name:
        folder = Path(name)
        (folder / "notes.txt").write_text("unsaved work")
        options = "--db db --workspace w --idle-after 1s --ceiling 2s"
        options += " --record trace.jsonl --events events.jsonl"
        agent = sys.executable, "-m", "idleness_adapters.demo.agent", "."
        command = [*IDLENESS, "run", *options.split(), "--snapshot", "notes.txt", "--", *agent]
        with subprocess.Popen(command, cwd=folder, stdin=-1, stdout=-1, text=True, bufsize=1) as proxy:

            def call(method, **params):
                print(
                    json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
                    file=proxy.stdin,
                )
                return next(each for each in map(json.loads, proxy.stdout) if "id" in each)["result"]

            call("initialize", protocolVersion=1)
            session = call("session/new", cwd=".")["sessionId"]
            for words in "run timeout 3 md5sum /dev/zero", "hello":
                time.sleep(7)
                call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": words}])
        for file in "trace.jsonl", "events.jsonl":
            shutil.copy(folder / file, target)
        shutil.copytree(max(folder.glob("db.d/snapshots/*")), target / "snapshot")
        shutil.copytree(folder / "db.d/aliases", target / "aliases")
    replay = [*IDLENESS, "replay", "trace.jsonl", "--idle-after", "1s", "--json"]
    return {"session": session, "replay": json.loads(subprocess.check_output(replay, cwd=target))}


def served_routes():
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        with subprocess.Popen([*IDLENESS, "serve", "--db", f"{folder}/db", "--port", str(port)]) as service:
            with httpx.Client(transport=httpx.HTTPTransport(retries=8)) as client:
                openapi = client.get(f"http://127.0.0.1:{port}/openapi.json").json()
            service.terminate()
    return surface.routes(openapi)


def main(target):
    expected = {"proxy": proxy_files(target), "sqlite": asyncio.run(fill(target / "idleness.db"))}
    with PostgresServer() as server:
        expected["postgres"] = asyncio.run(fill(url := server.new_database()))
        dump = subprocess.check_output([programs() / "pg_dump", "--no-owner", "--inserts", url], text=True)
    (target / "postgres.sql").write_text(re.sub(r"(?m)^(--.*|\\.*|)\n", "", dump))
    (target / "expected.json").write_text(json.dumps(expected))
    described = {"names": surface.names(), "flags": surface.flags(), "routes": served_routes()}
    write(target / "surface.json", described)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
