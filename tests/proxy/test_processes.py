"""With no dialect at all: jobs and servers hold, and people's own processes are left alone."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from urllib.request import urlopen

import psutil
import pytest

from idleness import SystemClock
from idleness.evidence.effort import TICK
from idleness_adapters.processes.table import ProcessTable
from tests.proxy.peers import alive, until
from tests.proxy.rig import IDLENESS
from tests.stores.postgres import free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows pipes and connections")

IDLES = "READY; time.sleep(99)"
PIPE = subprocess.PIPE
SHORT = "--ceiling", "2s", "--idle-after", "500ms", "--settle", "0"


@pytest.fixture
def spared():
    """Pids that the test must end itself."""
    pids = []
    yield pids
    for pid in filter(alive, pids):
        os.kill(pid, signal.SIGKILL)


@contextlib.asynccontextmanager
async def tool_call(rig, command="python work.py --key=SECRET", kind="execute"):
    """A turn with one call, which completes when the block ends."""
    prompts = len(rig.agent.requests("session/prompt"))
    id = rig.client.start_prompt("hang")
    await rig.agent.expect("session/prompt", prompts + 1)
    given = {"rawInput": {"command": command}} if command else {}
    rig.agent.update("tool_call", toolCallId=f"c{prompts}", status="in_progress", kind=kind, **given)
    await rig.in_step()  # Or a process born meanwhile may be put down to the call before.
    yield
    rig.agent.update("tool_call_update", toolCallId=f"c{prompts}", status="completed")
    rig.agent.send(id=id, result={"stopReason": "end_turn"})
    await rig.client.answer(id)


async def holders(rig):
    run = await rig.try_to_sleep()
    return [each.source for each in run.verdict.blockers]


async def test_a_command_holds_until_it_exits_and_then_settles_and_the_recording_agrees(rig):
    await rig.start("--record", rig.folder / "trace", "--settle", "1h")
    async with tool_call(rig):
        pid = await rig.child(IDLES)
    assert await holders(rig) == ["job"]
    said = (await rig.idleness("why", "w"))[1] + (await rig.idleness("runs", "w", "--json"))[1]
    assert (said.count("python") >= 2, "work.py" in said, "sleep(" in said) == (True, False, False)

    os.kill(pid, signal.SIGKILL)
    await rig.reaches(lambda view: [each.source for each in view.verdict.blockers] == ["settling"])
    rig.client.writer.close()
    await rig.proxy.wait()
    assert "python" not in (rig.folder / "trace").read_text()
    timeline = subprocess.check_output([*IDLENESS, "replay", rig.folder / "trace"], text=True)
    assert "a job" in timeline


@pytest.mark.parametrize(
    ("kind", "command", "stdin", "holds"),
    [
        ("edit", None, -3, False),  # A language server.
        ("execute", "make all", PIPE, False),  # An MCP server, started late.
        ("other", None, PIPE, False),
        ("execute", f"{sys.executable} build.py", PIPE, True),
        ("other", None, -3, True),
    ],
)
async def test_a_server_that_the_agent_talks_to_holds_nothing(rig, kind, command, stdin, holds):
    await rig.start()
    async with tool_call(rig, command, kind):
        pid = await rig.child(IDLES, stdin=stdin, stdout=PIPE)
    assert (await holders(rig), alive(pid)) == (["job"] * holds, holds)


async def test_a_shell_that_the_agent_keeps_holds_nothing_but_its_job_does(rig):
    await rig.start("--settle", "0")
    async with tool_call(rig, "bash job.sh &"):
        rig.agent.run("shell = subprocess.Popen(['bash'], stdin=-1, stdout=-1, bufsize=0)")
        rig.agent.run(f"shell.stdin.write(b'sleep 99 & echo $! > {rig.folder}/job\\n')")
        job = int(await until(lambda: (rig.folder / "job").exists() and (rig.folder / "job").read_text()))
    assert [each.program for each in (await rig.try_to_sleep()).verdict.blockers] == ["sleep"]
    os.kill(job, signal.SIGKILL)
    await until(lambda: not alive(job))
    await rig.sleep()


async def test_the_notice_names_each_command_and_nothing_that_is_stored_does(rig):
    client = await rig.start("--max-work", "300ms", "--events", rig.folder / "events")
    for command in "serve --key=SECRET", "watch\n`SECRET`":
        async with tool_call(rig, command):
            await rig.child(IDLES)
        await rig.reaches(lambda view: view.verdict.lapsed)

    async def slept():  # What Python's own start used may yet be measured, and count as progress.
        await rig.reaches(lambda view: len(view.verdict.lapsed) == 2)
        return (run := await rig.try_to_sleep()).phase == "completed" and run

    assert [each.program[:6] for each in (await until(slept)).lapsed] == ["python"] * 2
    await client.prompt("again")

    ended = "`serve --key=SECRET` (it made no progress), `watch 'SECRET'` (it made no progress)"
    assert client.notices == [f"[idleness] The agent was put to sleep, which ended {ended}.\n\n"]
    assert [path for path in rig.folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()] == []


WAYS = {
    "nohup": ("os.fork() and os._exit(0); time.sleep(0.1); " + IDLES, "", -3, True),
    "daemon": (IDLES, "start_new_session=True, env={}", -3, True),
    "own session, on a pipe": (IDLES, "start_new_session=True", PIPE, False),
    "own session, on a socket": (
        IDLES,
        "start_new_session=True",
        "(pair := __import__('socket').socketpair())[0]",
        False,
    ),
    "own session, on a terminal": (IDLES, "start_new_session=True", "os.openpty()[1]", False),
    "orphan, on a pipe": ("os.fork() and os._exit(0); time.sleep(0.1); " + IDLES, "", PIPE, False),
    "child": ("signal.signal(15, signal.SIG_IGN); " + IDLES, "process_group=0", -3, False),
}


@pytest.mark.parametrize("ending", ["sleep", "exit", "signal", "kill -9"])
async def test_only_detached_processes_outlive_the_agent(rig, spared, ending):
    client = await rig.start()
    pids = {
        name: await rig.child(python, how, stdout=stdout) for name, (python, how, stdout, _) in WAYS.items()
    }
    spared += pids.values()
    if ending == "sleep":
        await rig.sleep()
        said = (await rig.idleness("why", "w"))[1]
        assert [name for name, pid in pids.items() if f"(pid {pid})" in said] == ["nohup", "daemon"]
        await client.prompt("again")
        await rig.sleep()
    elif ending == "exit":
        client.writer.close()
    else:
        rig.proxy.send_signal(signal.SIGTERM if ending == "signal" else signal.SIGKILL)
    expected = {name: way[-1] for name, way in WAYS.items()}
    await until(lambda: not alive(rig.agent.pid) and not alive(pids["child"]))
    assert {name: alive(pid) for name, pid in pids.items()} == expected


async def test_a_crash_spares_what_had_detached(rig, spared):
    await rig.start()
    async with tool_call(rig):
        spared.append(job := await rig.child(*WAYS["nohup"][:2]))
    await rig.reaches(lambda view: view.detached)
    spared.append(unseen := await rig.child(IDLES, "start_new_session=True"))
    tied = await rig.child(IDLES, "start_new_session=True", stdout=PIPE)
    rig.agent.run("os._exit(1)")
    await until(lambda: not alive(tied))
    await rig.state_becomes("asleep")
    assert (alive(job), alive(unseen)) == (True, True)

    os.kill(job, signal.SIGKILL)
    await rig.reaches(lambda view: job not in [each.pid for each in view.detached])


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
async def test_tmux_and_the_users_own_session_in_it_outlive_a_sleep_and_the_proxy(rig, tmp_path_factory):
    tmux = ["tmux", "-S", str(tmp_path_factory.mktemp("t") / "s"), "-f", "/dev/null"]
    client = await rig.start()
    try:
        async with tool_call(rig, "tmux new -d"):
            rig.agent.run(f"subprocess.run({[*tmux, 'new', '-d', '-s', 'tool']!r}, capture_output=True)")
            await rig.in_step()
        subprocess.run([*tmux, "new", "-d", "-s", "mine"], check=True)
        await rig.sleep()
        assert "tmux" in (await rig.idleness("why", "w"))[1]
        client.writer.close()
        await rig.proxy.wait()
        assert subprocess.check_output([*tmux, "ls", "-F", "#S"], text=True).split() == ["mine", "tool"]
    finally:
        subprocess.run([*tmux, "kill-server"])


async def fetch_for_ever(url, every):
    while True:
        with contextlib.suppress(OSError):
            (await asyncio.to_thread(urlopen, url, timeout=5)).close()
        await asyncio.sleep(every)


async def probe_for_ever(port, every):
    """As a health check does: it leaves the answer unread, so the connection ends in a reset."""

    def probe():
        with socket.create_connection(("127.0.0.1", port), timeout=5) as link:
            link.sendall(b"GET / HTTP/1.0\r\n\r\n")
            link.recv(1)

    while True:
        await asyncio.to_thread(probe)
        await asyncio.sleep(every)


@pytest.mark.parametrize("resets", [False, True])
async def test_a_servers_short_connections_are_its_progress(rig, resets):
    port = free_port()
    server = (
        f"import http.server as h; s = h.HTTPServer(('127.0.0.1', {port}), h.BaseHTTPRequestHandler); READY"
    )
    await rig.start(*SHORT, "--idle-after", "1h", prompt=None)
    async with tool_call(rig):
        pid = await rig.child(f"{server}; s.serve_forever()", "stderr=-3")
    await rig.reaches(lambda view: [each.source for each in view.verdict.lapsed] == ["server"])
    url = f"http://127.0.0.1:{port}"
    browsing = asyncio.create_task(probe_for_ever(port, 0.2) if resets else fetch_for_ever(url, 0.2))
    await rig.reaches(lambda view: "server" in [each.source for each in view.verdict.blockers])
    browsing.cancel()
    await sleep_once_lapsed(rig)
    assert not alive(pid)


async def sleep_once_lapsed(rig):
    """What a process used in starting may yet be measured, and count as progress."""

    async def slept():
        await rig.reaches(lambda view: view.verdict.lapsed and not view.verdict.reason.holds)
        return (run := await rig.try_to_sleep()).phase == "completed" and run

    return await until(slept)


async def test_a_job_needs_no_tool_call_and_its_output_is_progress(rig):
    client = await rig.start("--max-work", "1s", "--ceiling", "400ms", "--settle", "0")
    id = client.start_prompt("hang")
    await rig.agent.expect("session/prompt", 2)
    await rig.child("READY; signal.signal(10, lambda *_: print('step', flush=True))\nwhile 1: signal.pause()")
    rig.agent.send(id=id, result={"stopReason": "end_turn"})
    await rig.reaches(lambda view: [each.source for each in view.verdict.lapsed] == ["job"])
    [job] = psutil.Process(rig.agent.pid).children()

    async def revived():
        job.send_signal(signal.SIGUSR1)
        return not (await rig.view()).verdict.lapsed

    await until(revived)


WAITS_FOR_REQUESTS = {
    "a blocking read": "READY; os.read(0, 9)",
    "a thread": "import threading; threading.Thread(target=os.read, args=(0, 9)).start(); " + IDLES,
    "an event loop": "import select; loop = select.epoll(); loop.register(0); READY; loop.poll()",
}


async def test_with_no_call_a_helper_is_known_by_its_waiting_for_requests(rig):
    client = await rig.start("--settle", "0")
    id = client.start_prompt("hang")
    await rig.agent.expect("session/prompt", 2)
    for script in WAITS_FOR_REQUESTS.values():
        await rig.child(script, stdin=PIPE, stdout=PIPE)
    job = await rig.child(IDLES, stdin=PIPE, stdout=PIPE)
    rig.agent.send(id=id, result={"stopReason": "end_turn"})
    await client.answer(id)
    assert await holders(rig) == ["job"]
    os.kill(job, signal.SIGKILL)
    await until(lambda: not alive(job))
    await rig.sleep()


def test_a_birth_is_dated_to_the_tick_however_late_it_is_noticed():
    table, before = ProcessTable("mark"), SystemClock().now()
    with subprocess.Popen(["cat"], stdin=PIPE) as process:
        after = SystemClock().now()
        time.sleep(0.1)
        table.add(process.pid)
        assert before <= table.take()[process.pid].usage.born_at <= after + TICK + 1


async def test_time_spent_suspended_counts_toward_no_bound(rig):
    await rig.start("--max-work", "1h", "--settle", "0", prompt=None)
    async with tool_call(rig):
        await rig.child(IDLES)
    await rig.state_becomes("awake")  # A proxy registers behind its conversation.
    await rig.fleet.hold("w", "release")
    assert sorted(await holders(rig)) == ["hold", "job"]
    before = await rig.view()
    rig.proxy.send_signal(signal.SIGSTOP)
    await asyncio.sleep(3.2)
    rig.proxy.send_signal(signal.SIGCONT)

    def moved(view):
        pairs = zip(view.verdict.blockers, before.verdict.blockers, strict=True)
        return all((new.limit or new.until) - (old.limit or old.until) >= 2000 for new, old in pairs)

    await rig.reaches(moved)
