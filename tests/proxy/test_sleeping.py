"""When the proxy stops its agent, and when it must not."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from idleness import Phase
from idleness.testing import FakeClock
from tests.manual import PAGES, blocks
from tests.proxy.hosted import Hosted
from tests.proxy.peers import alive, until
from tests.proxy.rig import HERE

PERMISSION = "session/request_permission"
WORKING = "prompt_turn_active", "runtime_work_lease_active"


async def test_an_idle_agent_sleeps_by_itself_and_stderr_says_so_in_one_line_each_way(rig):
    await rig.fleet.pause(True)  # Or a slow start would be a sleep too.
    client = await rig.start("--idle-after", "300ms")
    await rig.fleet.pause(False)
    await rig.state_becomes("asleep")
    assert psutil.Process(rig.proxy.pid).children() == []

    client.start_prompt("hang")
    await until(lambda: "is awake" in rig.stderr)
    slept, woke = rig.stderr.splitlines()[-2:]
    assert slept.endswith("w is asleep: idle for 0.3s, and nothing is owed")
    assert woke.endswith("the client sent session/prompt")
    assert len(client.lines) == len(client.received)


async def test_a_proxy_loads_nothing_large_that_it_does_not_need(rig):
    loaded = rig.folder / "modules"
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules, file=open('{loaded}', 'w')))"
    client = await rig.start(program=(sys.executable, "-c", f"{script}; import idleness_adapters.__main__"))
    await rig.sleep()
    await client.prompt("again")
    client.writer.close()
    await rig.proxy.wait()
    packages = {name.partition(".")[0] for name in loaded.read_text().split()}
    large = "acp aiodocker aiohttp asyncpg cronsim difflib fastapi httpx kubernetes_asyncio starlette tarfile"
    large += " uvicorn websockets"
    assert ("aiosqlite" in packages, packages & set(large.split())) == (True, set())
    assert "idleness_adapters.text.views" not in loaded.read_text().split()


async def test_a_call_that_outlives_its_turn_keeps_it_awake_and_why_names_it(rig):
    await rig.start()
    rig.agent.update("tool_call", toolCallId="build", status="in_progress")
    await rig.in_step()
    await rig.state_becomes("awake")

    code, refusal = await rig.idleness("sleep", "w")
    assert (code, "a tool call" in refusal) == (1, True)
    assert "ends when it finishes, or lapses in" in (await rig.idleness("why", "w"))[1]

    rig.agent.update("tool_call_update", toolCallId="build", status="completed")
    await rig.in_step()
    assert await rig.idleness("sleep", "w") == (0, "w is asleep.\n")
    assert await rig.idleness("wake", "w") == (0, "w is awake.\n")
    assert rig.agent.methods == ["initialize", "session/resume"]


@pytest.mark.parametrize("step", ["flush", "snapshot", "verify", "stop"])
@pytest.mark.parametrize("work", ["open turn", "unprompted call", "whole turn"])
async def test_work_at_any_step_of_a_sleep_aborts_it(rig, step, work):
    arguments, script = [step, str(rig.folder)], str(HERE / "pausing.py")
    client = await rig.start(
        prelude=f"import runpy, sys; sys.argv[1:1] = {arguments}; runpy.run_path({script!r})"
    )
    sleeping = asyncio.create_task(rig.try_to_sleep())
    await until((rig.folder / "paused").exists)

    if work == "open turn":
        client.start_prompt("hang")
        await rig.agent.expect("session/prompt", 2)
    elif work == "unprompted call":
        rig.agent.update("tool_call", toolCallId="late", status="in_progress")
        await rig.in_step()
    else:
        await client.prompt("quick")
    (rig.folder / "go").touch()
    run = await sleeping

    # A turn that is over before the first gate is the control: it is in the snapshot, so nothing is lost.
    sleeps = (step, work) == ("flush", "whole turn")
    assert run.phase is (Phase.COMPLETED if sleeps else Phase.ABORTED)
    assert alive(rig.agent.pid) is not sleeps
    assert (run.reason == "runtime_busy") is (step == "stop")


async def test_prompts_that_arrive_during_the_stop_are_delivered_once_and_in_order(rig):
    client = await rig.start()
    first = rig.agent
    first.run("exits_at_eof = False")
    sleeping = asyncio.create_task(rig.sleep())
    await until(lambda: psutil.Process(first.pid).num_threads() == 1)  # It has seen its stdin close.

    for id in [client.start_prompt(text) for text in "abc"]:
        assert "result" in await client.answer(id)
    await sleeping

    assert rig.script.histories == {"s1": ["hello", "a", "b", "c"]}
    assert not alive(first.pid)
    await rig.state_becomes("awake")
    assert len(rig.agents) == 2


@pytest.mark.parametrize("subreaper", [True, False])
async def test_with_end_detached_a_stop_ends_stubborn_and_orphaned_processes_in_other_sessions(
    rig, subreaper
):
    without = "import idleness_adapters.processes.subreaper as s; s.adopt_orphans = bool"
    await rig.start("--end-detached", prelude="" if subreaper else without)
    farewell = rig.folder / "farewell"
    polite = (
        f"signal.signal(15, lambda *_: os._exit(os.mkdir({str(farewell)!r}) or 0)); READY; time.sleep(99)"
    )
    pids = [
        await rig.child(polite, "start_new_session=True, env={}"),
        await rig.child("signal.signal(15, signal.SIG_IGN); READY; time.sleep(99)", "process_group=0"),
        await rig.child("os.fork() and os._exit(0); os.setsid(); READY; time.sleep(99)"),
    ]
    bystander = subprocess.Popen(["sleep", "99"])

    await rig.sleep()

    assert [pid for pid in (rig.agent.pid, *pids) if alive(pid)] == []
    assert farewell.exists()
    assert bystander.poll() is None
    bystander.kill()
    bystander.wait()


async def test_an_agent_that_cannot_reopen_sessions_stays_awake_and_why_says_so(rig):
    rig.script.abilities = {}
    await rig.start()
    assert (await rig.try_to_sleep()).reason == "cannot_reopen"
    assert (await rig.try_to_sleep(force=True)).reason == "runtime_busy"
    assert "cannot reopen its sessions" in (await rig.idleness("why", "w"))[1]


async def test_a_stale_turn_gets_an_error_and_the_next_prompt_wakes():
    async with Hosted(FakeClock(turns=30), sleep_mode="stop", stale_turn="20s") as hosted:
        client = await hosted.start()
        id = client.start_prompt("hang")
        await hosted.agent.expect("session/prompt", 2)
        await hosted.clock.advance("19s")
        assert not hosted.verdict.idle
        await hosted.clock.advance("1s")
        await hosted.sleep()
        assert "went stale" in (await client.answer(id))["error"]["message"]
        assert "result" in await client.prompt("again")


async def test_a_stale_turn_in_v2_is_ended_with_an_error():
    async with Hosted(FakeClock(turns=30), sleep_mode="stop", stale_turn="20s") as hosted:
        hosted.script.version = 2
        hosted.script.on["session/prompt"] = lambda agent, _: (
            agent.update("state_update", state="running") or {}
        )
        client = await hosted.start()
        await hosted.clock.advance("20s")
        await hosted.sleep()
        last = (await client.expect("session/update", 2))["params"]["update"]
        assert (last["state"], last["stopReason"]) == ("idle", "error")
        assert "went stale" in last["error"]["message"]


async def test_a_question_holds_past_stale_turn_and_is_withdrawn_at_max_work():
    async with Hosted(
        FakeClock(turns=30), sleep_mode="stop", stale_turn="20s", ceiling="10s", max_work="1m"
    ) as hosted:
        client = await hosted.start()
        hosted.script.on["session/prompt"] = lambda agent, _: agent.send(
            id=0, method=PERMISSION, params={"sessionId": "s1"}
        )
        client.start_prompt("ask me")
        await client.expect(PERMISSION)
        await hosted.clock.advance("55s")
        assert (hosted.verdict.idle, hosted.agent.answers(0)) == (False, [])

        await hosted.clock.advance("5s")
        assert (await hosted.agent.answer(0))["result"] == {"outcome": {"outcome": "cancelled"}}
        assert (await client.expect("$/cancel_request"))["params"] == {"requestId": 0}
        await hosted.clock.advance("20s")
        await hosted.sleep()


async def test_a_late_allow_never_answers_the_next_agents_question(rig):
    client = await rig.start()
    rig.agent.send(id=0, method=PERMISSION, params={"sessionId": "s1"})
    await client.expect(PERMISSION)
    await rig.try_to_sleep(force=True)
    await client.prompt("again")
    rig.agent.send(id=0, method=PERMISSION, params={"sessionId": "s1"})
    second = await client.expect(PERMISSION, 2)

    client.send(id=0, result={"outcome": "allow"})
    client.send(id=second["id"], result={"outcome": "reject"})

    assert (await rig.agent.answer(0))["result"] == {"outcome": "reject"}


async def test_the_next_turn_says_once_what_a_sleep_ended(rig):
    client = await rig.start("--ceiling", "300ms")
    await rig.sleep()
    await client.prompt("nothing was running")
    rig.agent.update("tool_call", toolCallId="server", status="in_progress")
    await rig.reaches(lambda view: view.verdict.lapsed)
    await rig.sleep()
    await client.prompt("one")
    await client.prompt("two")

    notice = "[idleness] The agent was put to sleep, which ended a tool call (it made no progress).\n\n"
    assert client.told == ["heard hello", "heard nothing was running", notice, "heard one", "heard two"]


async def test_the_agents_own_cpu_is_no_progress(rig):
    await rig.start("--ceiling", "500ms")
    rig.agent.update("tool_call", toolCallId="stuck", status="in_progress")
    rig.agent.run("exec('while True: pass')")
    await rig.reaches(lambda view: "acp_tool_call" in [each.source for each in view.verdict.lapsed])
    await rig.sleep()


async def test_the_snapshot_reads_back_and_holds_no_secret(rig):
    project = rig.folder / "project"
    project.mkdir()
    (project / "notes.txt").write_text("unsaved work")
    client = await rig.spawn(
        "--snapshot", project, "--record", rig.folder / "t", "--events", rig.folder / "e"
    )
    await client.call("initialize", protocolVersion=1, _meta={"key": "MARKER"})
    await client.call("authenticate", methodId="key", _meta={"key": "MARKER"})
    await client.new_session(mcpServers=[{"name": "MARKER", "env": [{"name": "KEY", "value": "MARKER"}]}])
    await client.prompt("MARKER")
    rig.agent.update("tool_call", toolCallId="MARKER", title="MARKER", status="completed")
    await rig.in_step()
    await rig.sleep()

    snapshot = Path((await rig.view()).snapshot)
    restore = blocks(PAGES["docs/proxy.md"], "sh")[-1]
    subprocess.run(["sh", "-ec", restore], cwd=snapshot, env={**os.environ, "HOME": rig.folder}, check=True)
    assert (
        rig.folder / "restored" / project.resolve().relative_to("/") / "notes.txt"
    ).read_text() == "unsaved work"
    [session] = json.loads((snapshot / "sessions.json").read_text())["sessions"]
    assert (session["sessionId"], session["cwd"], session["choices"]["mode"]) == (
        "s1",
        "/work",
        "full-access",
    )

    client.writer.close()
    await rig.proxy.wait()
    written = [path for path in rig.folder.rglob("*") if path.is_file()]
    assert {"t", "e", "idleness.db"} <= {path.name for path in written}
    assert [path for path in written if b"MARKER" in path.read_bytes()] == []


async def test_a_snapshot_that_lacks_its_path_forbids_the_stop(rig):
    (gone := rig.folder / "gone").mkdir()
    await rig.start("--snapshot", gone)
    gone.rmdir()
    assert (await rig.try_to_sleep()).failure.category == "degraded_snapshot"
    assert alive(rig.agent.pid)


async def test_observing_stops_nothing_and_status_counts_the_unprompted_work(rig):
    async def work_until_it_is_seen(end):
        """And then wait until it would sleep again."""
        await rig.reaches(lambda view: not view.observed.since and view.verdict.reason in WORKING)
        end()
        await rig.reaches(lambda view: view.observed.since)

    def end_the_turn():
        rig.agent.send(id=id, result={"stopReason": "end_turn"})

    client = await rig.start("--observe", "--idle-after", "100ms", "--settle", "0", prompt=None)
    id = client.start_prompt("hang")
    await work_until_it_is_seen(end_the_turn)
    rig.agent.update("tool_call", toolCallId="own", status="in_progress")
    await work_until_it_is_seen(
        lambda: rig.agent.update("tool_call_update", toolCallId="own", status="completed")
    )
    id = client.start_prompt("hang")
    await work_until_it_is_seen(end_the_turn)

    assert "after 1 of them the agent worked unprompted" in (await rig.idleness("status"))[1]
    assert (await rig.idleness("sleep", "w"))[0] == 1
    assert (len(rig.agents), alive(rig.agent.pid)) == (1, True)
