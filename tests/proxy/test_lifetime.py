"""Crashes, exits, names and a broken store."""

import os
import pty
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from idleness_adapters.acp.monitor import RECENT
from idleness_adapters.proxy.links.child import ChildLauncher
from tests.forked import IDLENESS, outcome
from tests.proxy.hosted import Hosted
from tests.proxy.peers import alive, until


async def test_a_crash_answers_the_open_prompt_ends_what_was_left_and_the_next_prompt_wakes(rig):
    client = await rig.start()
    id = client.start_prompt("hang")
    # This orphan keeps the agent's stdout open, so only its exit shows the crash.
    rig.agent.run("subprocess.Popen(['sleep', '99'])")
    orphan = await rig.child("READY; time.sleep(99)")
    rig.agent.update("tool_call", toolCallId="build", status="in_progress")
    rig.agent.run("os.kill(os.getpid(), 9)")

    assert "killed by signal 9" in (await client.answer(id))["error"]["message"]
    await rig.state_becomes("asleep")
    await until(lambda: not alive(orphan))
    assert len(rig.agents) == 1

    assert "result" in await client.prompt("again")
    assert "which ended a tool call" in client.told[-2]
    await rig.sleep()


async def test_an_agent_that_closes_its_output_is_ended(rig):
    client = await rig.start()
    id = client.start_prompt("hang")
    await rig.agent.expect("session/prompt", 2)
    rig.agent.run("os.close(1)")
    assert "closed its output" in (await client.answer(id))["error"]["message"]
    await until(lambda: not alive(rig.agent.pid))


@pytest.mark.parametrize(("ending", "code"), [("eof", 0), (signal.SIGTERM, 143), (signal.SIGHUP, 129)])
async def test_no_process_outlives_the_client_or_a_signal(rig, ending, code):
    client = await rig.start()
    rig.agent.run("exits_at_eof = False")
    child = await rig.child("READY; time.sleep(99)", "process_group=0")
    id = client.start_prompt("hang")
    await rig.agent.expect("session/prompt", 2)

    client.writer.close() if ending == "eof" else rig.proxy.send_signal(ending)

    assert await rig.proxy.wait() == code
    assert not alive(rig.agent.pid)
    assert not alive(child)
    assert "the proxy is exiting" in (await client.answer(id))["error"]["message"]
    assert (await rig.view()).ended


async def test_the_client_leaving_during_a_hung_wake_leaves_nothing(rig):
    client = await rig.start()
    await rig.sleep()
    rig.script.on["initialize"] = lambda *_: None
    id = client.start_prompt("lost")
    await until(lambda: len(rig.agents) == 2)
    client.writer.close()
    assert await rig.proxy.wait() == 0
    assert not alive(rig.agent.pid)
    assert "error" in await client.answer(id)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can signal a child when its parent dies")
async def test_a_proxy_that_is_killed_takes_its_agent_along_and_frees_its_name(rig):
    await rig.start()
    rig.agent.run("exits_at_eof = False")
    await rig.in_step()
    await rig.view()
    rig.proxy.kill()
    await until(lambda: not alive(rig.agent.pid))
    await rig.reaches(lambda view: view.ended)

    await rig.start()
    await rig.reaches(lambda view: not view.ended)
    await rig.sleep()


async def test_a_second_live_proxy_under_one_name_is_refused_and_others_share_the_file(rig):
    await rig.start()
    await rig.spawn()
    assert await rig.proxy.wait() == 1
    assert "another proxy is running as 'w'" in rig.stderr
    assert len(rig.agents) == 1

    await rig.start("--workspace", "other")
    await rig.sleep()
    assert [alive(agent.pid) for agent in rig.agents] == [False, True]


@pytest.mark.parametrize("fault", ["not a database", "newer", "no folder"])
async def test_a_broken_store_only_prevents_sleep(rig, fault):
    db = rig.folder / "broken.db"
    db.write_bytes(b"x" * 4096 if fault != "newer" else b"")
    if fault == "newer":
        assert outcome("status", "--db", db)[0] == 0
        with sqlite3.connect(db) as connection:
            connection.execute("INSERT INTO migrations (number) VALUES (999)")
    client = await rig.start("--idle-after", "0", "--db", db / "below" if fault == "no folder" else db)

    await until(lambda: "w will not sleep for now" in rig.stderr)
    assert "result" in await client.prompt("again")
    assert len(rig.agents) == 1


async def test_a_locked_store_does_not_delay_a_wake_and_catches_up(rig):
    # A write waits for the lock for longer than the test waits for its answer.
    patient = "from idleness_adapters.stores import sqlite; sqlite.BUSY_SECONDS = 3600"
    client = await rig.start(prelude=patient)
    await rig.sleep()
    with closing(sqlite3.connect(rig.db, isolation_level=None, timeout=30)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        assert "result" in await client.prompt("again")
    await rig.sleep()


def test_a_missing_agent_is_named(tmp_path):
    done = subprocess.run([*IDLENESS, "run", "--", "no-such-agent"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (127, "")
    assert "cannot run no-such-agent" in done.stderr


async def test_an_agent_that_never_speaks_acp_gives_the_proxy_its_exit_code(rig):
    client = await rig.spawn(agent=["sh", "-c", "read line; echo unknown flag >&2; exit 64"])
    answer = await client.answer(client.ask("initialize", protocolVersion=1))
    assert "exited with code 64" in answer["error"]["message"]
    assert await rig.proxy.wait() == 64
    assert "unknown flag" in rig.stderr


def test_in_a_terminal_the_proxy_becomes_the_agent(rig):
    ours, theirs = pty.openpty()
    login = [sys.executable, "-c", "import os, sys; print(os.getpid(), os.isatty(1)); sys.exit(5)"]
    with subprocess.Popen(
        rig.command(agent=login), stdin=theirs, stdout=theirs, stderr=subprocess.PIPE
    ) as proxy:
        assert proxy.wait() == 5
        [line] = proxy.stderr
        assert b"use `idleness term`" in line
        assert os.read(ours, 99).split() == [b"%d" % proxy.pid, b"True"]
    os.close(ours)
    os.close(theirs)


async def test_two_proxies_share_an_event_loop_and_each_ends_only_its_own_agent(rig):
    async def launch():
        return await ChildLauncher(rig.puppet, rig.folder, os.environ).launch()

    async with Hosted() as one, Hosted() as other:
        processes = []
        for hosted in one, other:
            hosted.launch = launch
            await hosted.start()
            # Its stdout, which is the agent's, is all that ties it.
            orphan = await rig.child("os.fork() and os._exit(0); READY; time.sleep(99)", stdout=None)
            processes.append([rig.agent.pid, orphan])

        await one.proxy.stop_unless_busy(one.proxy.monitor.work)
        assert [[*map(alive, each)] for each in processes] == [[False, False], [True, True]]
        assert "result" in await one.client.prompt("again")
        await other.__aexit__()
        assert [*map(alive, (*processes[1], rig.agent.pid))] == [False, False, True]


@pytest.mark.parametrize("state", ["awake", "asleep"])
@pytest.mark.parametrize("deleted", ["idleness.db*", "idleness.db.d"])
async def test_a_proxy_whose_state_is_deleted_registers_again(rig, state, deleted):
    client = await rig.start()
    await (rig.sleep() if state == "asleep" else rig.view())
    await rig.store.reopen()
    rig.proxy.send_signal(signal.SIGSTOP)
    subprocess.run(["rm", "-r", *rig.folder.glob(deleted)], check=True)
    rig.proxy.send_signal(signal.SIGCONT)

    await until(lambda: "its state was deleted" in rig.stderr and list(rig.folder.glob("*.d/proxies/*")))
    await rig.state_becomes(state)
    await rig.fleet.hold("w", "build", 3_600_000)
    await until(lambda: alive(rig.agent.pid))
    await rig.reaches(lambda view: view.holds and view.state == "awake")
    await client.prompt("again")
    assert [each.source for each in (await rig.try_to_sleep()).verdict.blockers] == ["hold"]


async def test_the_record_does_not_grow_with_the_sessions_that_are_merely_open(rig):
    client = await rig.start()
    rig.agent.update("tool_call", toolCallId="build", status="in_progress")
    for _ in range(3 * RECENT):
        await client.new_session()
    assert [each.source for each in (await rig.try_to_sleep()).verdict.blockers] == ["acp_tool_call"]
    assert len((await rig.controller.workspaces.get("w")).sessions) <= RECENT + 2

    await rig.fleet.sleep("w", force=True)
    assert "result" in await client.prompt("again", "s2")
    assert len(rig.agents) == 2


async def test_a_proxy_that_is_stalled_is_said_not_to_answer_and_then_goes_on(rig):
    await rig.start()
    await rig.reaches(lambda view: view.folder and view.verdict.reason == "idle_interval_pending")
    rig.proxy.send_signal(signal.SIGSTOP)
    try:
        await rig.fleet.controller.request_sleep("w")
        await rig.reaches(lambda view: view.unanswered_since)
        assert "Its proxy is not answering" in (await rig.idleness("why", "w"))[1]
    finally:
        rig.proxy.send_signal(signal.SIGCONT)
    await rig.state_becomes("asleep")
