"""A marker is planted in every input and error, and looked for in the files that are written."""

from idleness import Busy, Degraded, Fenced, Policy, Report, RuntimeFailure, StillAsleep
from idleness.durations import DAY, HOUR
from idleness_adapters.acp.observer import Observer
from idleness_adapters.files.events import EventLog
from idleness_adapters.stores import open_store
from tests.core.world import World

SECRET = "hunter2-marker"
NAME = "ada-lovelace"
TEXT = {"type": "text", "text": SECRET}
CALL = {
    "toolCallId": SECRET,
    "title": SECRET,
    "kind": SECRET,
    "rawInput": {"command": SECRET},
    "rawOutput": SECRET,
    "locations": [{"path": SECRET}],
    "content": [{"type": "content", "content": TEXT}],
    "_meta": {SECRET: SECRET},
}


def request(sender, id, method, **params):
    return sender, {"jsonrpc": "2.0", "id": f"{SECRET}{id}", "method": method, "params": params}


def answer(sender, id, **body):
    return sender, {"jsonrpc": "2.0", "id": f"{SECRET}{id}", **body}


def update(kind, /, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return "agent", {"jsonrpc": "2.0", "method": "session/update", "params": params}


TRAFFIC = [
    request("client", 0, "initialize", clientInfo={"name": SECRET}),
    answer("agent", 0, result={"protocolVersion": 1, "agentInfo": {"name": f"claude {SECRET}"}}),
    request("client", 1, "authenticate", methodId=SECRET),
    answer("agent", 1, error={"code": 1, "message": SECRET}),
    request("client", 2, "session/new", cwd=SECRET, mcpServers=[{"env": [{"name": "KEY", "value": SECRET}]}]),
    answer("agent", 2, result={"sessionId": "s"}),
    request("client", 3, "session/prompt", sessionId="s", prompt=[TEXT]),
    update("agent_message_chunk", content=TEXT),
    update("tool_call", status="in_progress", **CALL),
    update("tool_call_update", status="completed", **{**CALL, "toolCallId": f"{SECRET}-done"}),
    update(SECRET, title=SECRET),
    request("agent", 4, "session/request_permission", sessionId="s", toolCall=CALL),
    request("agent", 5, "terminal/create", sessionId="s", command=SECRET),
    answer("client", 5, result={"terminalId": SECRET}),
    request("agent", 6, SECRET, sessionId="s"),
    answer("agent", 3, error={"code": 1, "message": SECRET}),
]


class BrokenLookup:
    async def task(self, id):
        raise ConnectionError(SECRET)


async def fail_at(world, step, error):
    await world.controller.admin.record_start("w")
    world.runtime.fail(step, error(SECRET))
    await world.controller.sleep("w", force=True)
    if step == "notify":
        await world.controller.tasks.wait("w", "s", f"{NAME}{error}", [f"{NAME}-child"])
    await world.controller.wake("w")
    await world.controller.sweep()


async def test_no_content_or_error_text_is_stored_and_no_name_reaches_a_run(tmp_path, caplog):
    async with open_store(tmp_path / "db") as store, World(store) as world:
        with EventLog(tmp_path / "events") as events:
            world.controller.on_run(events.append)
            await world.add("w", task=NAME, name=NAME, labels={NAME: NAME}, policy=Policy(sleep_mode="stop"))
            await world.controller.tasks.put(f"{NAME}-child", "failed", NAME)
            await world.workspaces.hold("w", NAME)
            observer = Observer()
            for sender, message in TRAFFIC:
                for session, signal in observer.feed(sender, message, world.clock.now()):
                    await world.workspaces.observe("w", session, signal)
            await world.workspaces.report("w", "s", Report(activity="idle", prompt=SECRET, error=SECRET))
            refused = await world.controller.sleep("w")
            assert {"acp_tool_call", "acp_terminal"} <= {each.source for each in refused.verdict.blockers}

            failures = [("stop", Busy), ("stop", Fenced), ("verify", Degraded), ("wake", StillAsleep)]
            steps = "snapshot", "verify", "wake", "notify"
            failures += [(step, error) for step in steps for error in (RuntimeFailure, KeyError)]
            for step, error in failures:
                await fail_at(world, step, error)
            await world.controller.admin.record_start("w")
            world.clock.jump(HOUR)
            await world.configure(lookup=BrokenLookup()).sleep("w")
            runs = await world.controller.runs(limit=None)
            world.runtime.fail("discard", OSError(SECRET), times=99)
            world.clock.jump(7 * DAY)
            await world.controller.gc()

        # While the store is open, its log still holds every version of every record.
        files = {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.name != "db-shm"}

    assert not [name for name, content in files.items() if SECRET.encode() in content]
    assert NAME.encode() in files["db"] + files["db-wal"], "the search finds what is stored"
    assert NAME not in files["events"].decode() + "".join(run.to_json() for run in runs)
    failed = [run for run in runs if run.failure]
    assert len(failed) == len(failures) - 1, "busy is no failure"
    assert all(any(run.id in line and SECRET in line for line in caplog.messages) for run in failed)
