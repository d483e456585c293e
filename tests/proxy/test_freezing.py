"""A frozen agent, as real processes."""

import asyncio
import contextlib
import fcntl
import os
import re
import signal
import socket
import sqlite3
import sys
import time

import httpx
import psutil
import pytest

from idleness import Depth
from idleness.decisions.depth import DepthReason
from idleness.losses import Loss
from tests.proxy.peers import alive, until
from tests.proxy.test_processes import free_port, tool_call

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows connections")
FREEZE, AUTO = ("--sleep-mode", "freeze"), ("--sleep-mode", "auto")
IDLES = "READY; time.sleep(999)"


def is_frozen(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


async def freeze(rig, *pids):
    run = await rig.sleep()
    assert run.depth is Depth.FROZEN
    await until(lambda: all(map(is_frozen, (rig.agent.pid, *pids))))
    return run


async def set_timer(rig, seconds):
    """As Claude's ScheduleWakeup does. Return when it rings."""
    at = int((time.time() + seconds) * 1000)
    meta = {"claudeCode": {"toolName": "ScheduleWakeup", "toolResponse": {"scheduledFor": at}}}
    id = rig.client.start_prompt("hang")
    await until(lambda: rig.agent.prompted_with[-1][0] == "hang")
    rig.agent.update("tool_call", toolCallId="t", status="in_progress", _meta=meta)
    rig.agent.update("tool_call_update", toolCallId="t", status="completed", _meta=meta)
    rig.agent.send(id=id, result={"stopReason": "end_turn"})
    await rig.client.answer(id)
    return at


async def test_a_prompt_thaws_the_same_agent_and_what_has_detached_runs_on(rig):
    client = await rig.start(*FREEZE)
    tied, detached = await rig.child(IDLES), await rig.child(IDLES, "start_new_session=True, stderr=-3")
    paused = await rig.child("READY; os.kill(os.getpid(), signal.SIGSTOP)")
    await until(lambda: is_frozen(paused))
    await freeze(rig, tied)
    assert not is_frozen(detached)
    await client.prompt("again")
    assert [*map(is_frozen, (rig.agent.pid, tied, paused))] == [False, False, True]
    assert (len(rig.agents), rig.agent.methods[-2:], client.notices) == (1, ["session/prompt"] * 2, [])
    await rig.state_becomes("awake")
    os.kill(detached, signal.SIGKILL)


async def test_status_says_what_it_still_holds_and_why_says_why(rig):
    rig.script.abilities = {}
    await rig.start(*AUTO)
    assert (await freeze(rig)).choice.losses == (Loss.CONVERSATION,)
    assert "frozen, and still holds" in (await rig.idleness("status"))[1]
    assert (
        "because a stop would lose a conversation that cannot be reopened"
        in (await rig.idleness("why", "w"))[1]
    )
    view = await rig.view()
    assert view.memory == pytest.approx(psutil.Process(rig.agent.pid).memory_full_info().pss, abs=2**21)


async def test_auto_stops_until_a_stop_would_lose_something(rig):
    client = await rig.start(*AUTO)
    assert (await rig.sleep()).choice.ground is DepthReason.NO_KNOWN_LOSS
    await client.prompt("again")
    options = [{"optionId": "yes", "kind": "allow_always"}]
    rig.agent.send(id=0, method="session/request_permission", params={"sessionId": "s1", "options": options})
    await client.expect("session/request_permission")
    client.send(id=0, result={"outcome": {"outcome": "selected", "optionId": "yes"}})
    await rig.agent.answer(0)
    await client.prompt("granted")
    assert (await freeze(rig)).choice.losses == (Loss.PERMISSION,)
    for command in ("status",), ("why", "w"):
        said = (await rig.idleness(*command))[1]
        assert all(each in said for each in ('"always"', "MiB", 'may_lose = ["permission"]')), said
        assert re.search(r"(for|stopped in) (1d|23h59m)", said)
    await client.prompt("at last")
    assert (client.notices, len(rig.agents)) == ([], 2)


async def test_a_shell_does_not_see_its_job_stop(rig):
    client = await rig.start(*FREEZE)
    script = f"set -m; sleep 999 & echo $! > {rig.folder}/job; wait $!; echo $? > {rig.folder}/ended"
    rig.agent.run(f"shell = subprocess.Popen(['bash', '-c', {script!r}], stdin=-3, stdout=-3)")
    job = int(await until(lambda: (rig.folder / "job").exists() and (rig.folder / "job").read_text()))
    for _ in range(3):
        await freeze(rig, job)
        await client.prompt("again")
    os.kill(job, signal.SIGKILL)
    assert (
        await until(lambda: (rig.folder / "ended").exists() and (rig.folder / "ended").read_text()) == "137\n"
    )


SERVER = """\
import http.server as h, socket
class Handler(h.BaseHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    def do_GET(self): self.wfile.write(b'HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\nhi')
server = h.ThreadingHTTPServer(('127.0.0.1', PORT), Handler); READY; server.serve_forever()"""


async def test_a_request_to_its_server_thaws_it_and_is_answered_even_on_an_old_connection(rig):
    await rig.start(*FREEZE, "--ceiling", "200ms", "--settle", "0")
    async with tool_call(rig):
        pid = await rig.child(SERVER.replace("PORT", str(port := free_port())))
    await rig.reaches(lambda view: view.verdict.lapsed)
    async with httpx.AsyncClient(
        timeout=30, trust_env=False, limits=httpx.Limits(keepalive_expiry=99)
    ) as browser:
        for _ in "a new connection", "the same one":
            await until(lambda: _tried(rig))
            await until(lambda: is_frozen(pid))
            assert (await browser.get(f"http://127.0.0.1:{port}")).text == "hi"
    assert len(rig.agents) == 1


async def _tried(rig):
    return (await rig.try_to_sleep()).depth is Depth.FROZEN


async def test_a_server_that_never_answers_thaws_it_only_once(rig, tmp_path_factory):
    await rig.start(*FREEZE)
    path = str(tmp_path_factory.mktemp("u") / "s")
    await rig.child(
        f"import socket; s = socket.socket(socket.AF_UNIX); s.bind({path!r}); s.listen(); {IDLES}"
    )
    await freeze(rig)
    with socket.socket(socket.AF_UNIX) as caller:
        caller.connect(path)
        await freeze(rig)
        await asyncio.sleep(0.5)
        assert is_frozen(rig.agent.pid)


@pytest.mark.parametrize("how", ["the client leaves", signal.SIGTERM, signal.SIGKILL, "max_frozen"])
async def test_nothing_is_left_frozen(rig, how):
    client = await rig.start(
        *FREEZE, *(("--max-frozen", "1s", "--idle-after", "2s") if how == "max_frozen" else ())
    )
    goodbye = rig.folder / "goodbye"
    child = await rig.child(
        f"signal.signal(signal.SIGTERM, lambda *_: (open({str(goodbye)!r}, 'w'), os._exit(0))); {IDLES}"
    )
    await freeze(rig, child)
    if how == "the client leaves":
        client.writer.close()
    elif how != "max_frozen":
        rig.proxy.send_signal(how)
    await until(lambda: not (alive(child) or alive(rig.agent.pid)))
    assert goodbye.exists()


async def test_an_agent_that_dies_while_frozen_is_woken_as_from_a_stop(rig):
    client = await rig.start(*FREEZE)
    child = await rig.child(IDLES)
    await freeze(rig, child)
    os.kill(rig.agent.pid, signal.SIGKILL)
    await rig.reaches(lambda view: view.depth is Depth.STOPPED)
    await until(lambda: not alive(child))
    await client.prompt("again")
    assert (rig.script.histories, len(rig.agents)) == ({"s1": ["hello", "again"]}, 2)


@pytest.mark.parametrize("store", ["works", "is locked"])
async def test_it_sleeps_through_its_timer_and_runs_when_that_rings(rig, store):
    await rig.start(*AUTO, "--idle-after", "1s", "--max-work", "2s", "--settle", "1s")
    at = await set_timer(rig, 8)
    view = await rig.reaches(lambda view: view.state == "asleep")
    assert (view.choice.losses, view.timer_at) == ((Loss.TIMER,), at)
    with sqlite3.connect(rig.db) as db:
        if store != "works":
            db.execute("BEGIN IMMEDIATE")
        await until(lambda: not is_frozen(rig.agent.pid))
        assert time.time() * 1000 >= at - 1000
    db.close()
    rig.agent.say("the timer's turn")
    await until(lambda: "the timer's turn" in rig.client.told)
    assert (await rig.reaches(lambda view: view.depth is Depth.STOPPED)).choice.losses == ()
    assert any(run.trigger == "alarm" for run in await rig.fleet.runs("w")) or store != "works"


async def test_work_that_something_else_has_thawed_is_recorded(rig):
    await rig.start(*FREEZE)
    await freeze(rig)
    os.kill(rig.agent.pid, signal.SIGCONT)
    rig.agent.update("tool_call", toolCallId="t", status="in_progress")
    await rig.state_becomes("awake")


async def test_a_group_that_is_continued_from_outside_is_recorded_as_awake(rig):
    """As by Ctrl-Z and `fg`."""
    await rig.start(*FREEZE)
    child = await rig.child(IDLES, "process_group=0")
    await freeze(rig, child)
    os.kill(rig.agent.pid, signal.SIGCONT)
    await rig.state_becomes("awake")
    assert not is_frozen(child)


@pytest.mark.parametrize("holds", ["BEGIN IMMEDIATE", "BEGIN; SELECT * FROM t"])
async def test_a_freeze_waits_for_a_helpers_transaction(rig, holds):
    await rig.start(*FREEZE, "--idle-after", "1h")
    path = str(rig.folder / "notes.db")
    helper = await rig.child(
        f"import sqlite3; db = sqlite3.connect({path!r}, isolation_level=None)\n"
        f"for each in {['CREATE TABLE t (a)', *holds.split(';')]}: db.execute(each).fetchall()\n"
        f"signal.signal(10, lambda *_: db.commit()); {IDLES}"
    )
    assert (await rig.try_to_sleep()).reason == "file_locked"
    assert not is_frozen(helper)
    assert "holds a file lock" in (await rig.idleness("why", "w"))[1]
    os.kill(helper, signal.SIGUSR1)
    await until(lambda: _tried(rig))
    with contextlib.closing(sqlite3.connect(path, timeout=0)) as db, db:
        db.execute("INSERT INTO t VALUES (1)")


async def test_a_program_that_waits_for_the_agents_own_lock_thaws_it(rig):
    await rig.start(*FREEZE)
    path = rig.folder / "lock"
    rig.agent.run(f"import fcntl; fcntl.flock(held := open({str(path)!r}, 'w'), fcntl.LOCK_EX)")
    await rig.in_step()
    await freeze(rig)
    with path.open() as file:
        waiter = asyncio.create_task(asyncio.to_thread(fcntl.flock, file, fcntl.LOCK_EX))
        rig.agent.run("held.close()")
        await waiter
    await rig.state_becomes("awake")


async def test_an_open_question_is_frozen_and_its_answer_thaws_it(rig):
    client = await rig.start(
        *AUTO, "--ceiling", "200ms", "--max-work", "300ms", "--idle-after", "200ms", prompt=None
    )
    turn = client.start_prompt("hang")
    await rig.agent.expect("session/prompt")
    rig.agent.send(id=0, method="session/request_permission", params={"sessionId": "s1", "options": []})
    view = await rig.reaches(lambda view: view.state == "asleep" and view.choice.losses)
    assert (view.choice.losses, view.stops_at) == ((Loss.QUESTION,), None)
    client.send(id=0, result={"outcome": {"outcome": "selected", "optionId": "yes"}})
    assert (await rig.agent.answer(0))["result"]["outcome"]["optionId"] == "yes"
    rig.agent.send(id=turn, result={"stopReason": "end_turn"})
    assert "result" in await client.answer(turn)
