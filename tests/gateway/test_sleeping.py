"""The connection outlives a sleep."""

import pytest

from idleness import Activity, Busy, Reason, Report, Session, State
from idleness.controller.attachments import Heard
from idleness.records.attachments import SURROUNDINGS
from idleness_adapters.acp.frames import MAX_FRAME
from idleness_adapters.resident.protocol import GONE
from tests.gateway.test_returning import QUESTION
from tests.proxy.peers import until


async def test_the_next_prompt_wakes_the_workspace_and_the_client_sees_nothing(fleet, caplog):
    client = await fleet.start()
    await client.set_option("mode", "read-only")
    await fleet.skip("3m")
    assert (await fleet.state(), fleet.boxes.running, fleet.boxes.killed) == (State.ASLEEP, [], [])

    assert (await client.prompt("again"))["result"] == {"stopReason": "end_turn"}
    assert client.told == ["heard hello", "heard again"]
    assert fleet.agent.prompted_with[0][1]["mode"] == "read-only"
    assert (await fleet.state(), caplog.messages) == (State.AWAKE, [])


async def test_a_workspace_that_nobody_is_attached_to_is_idle(fleet):
    await fleet.skip("3m")
    assert await fleet.state() is State.ASLEEP


async def test_unless_no_resident_can_run_there(fleet):
    await fleet.service.controller.attachments.record_sight("w", None, is_opaque=True)
    await fleet.skip("3m")
    assert (await fleet.state(), await fleet.reason()) == (State.AWAKE, Reason.TURN_UNKNOWN)


async def test_reports_still_count(fleet):
    await fleet.start()
    await fleet.ok("PUT", "w/sessions/other")
    await fleet.ok("POST", "w/sessions/other/activity", {"activity": "prompting"})
    await fleet.skip("3m")
    assert await fleet.reason() is Reason.TURN_ACTIVE


async def test_a_connection_wakes_nothing_until_it_asks_for_something(fleet):
    await fleet.sleep()
    client = await fleet.open()
    await fleet.skip("10s")
    assert await fleet.state() is State.ASLEEP
    await fleet.greeted(client)
    assert await fleet.state() is State.AWAKE


async def test_it_does_not_fall_asleep_under_a_prompt_that_waits_for_a_slow_resident(fleet):
    client, connect = await fleet.start(), fleet.boxes._connect
    await fleet.skip("3m")

    async def slowly(workspace, start):
        await fleet.clock.sleep(start * (fleet.policy.idle_after + 30_000))
        return await connect(workspace, start)

    fleet.boxes._connect = slowly
    id = client.start_prompt("again")
    await fleet.skip("1m")
    await fleet.skip("1m")
    await fleet.skip("1m")
    assert [each["result"] for each in client.answers(id)] == [{"stopReason": "end_turn"}]
    assert fleet.boxes.steps.count("stop") == 1


async def test_a_long_turn_keeps_it_awake(fleet):
    client = await fleet.start()
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    await fleet.skip("10m")
    assert (await fleet.state(), client.answers(id)) == (State.AWAKE, [])


@pytest.mark.parametrize("step", ["snapshot", "verify", "stop"])
@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_prompt_at_each_step_of_a_sleep_is_delivered_once(fleet, step, elsewhere):
    client, pause = await fleet.start(), fleet.boxes.pause(step)
    sleep = fleet.spawn(
        fleet.call("POST", "/v1/workspaces/w/sleep", via=await fleet.serve() if elsewhere else None)
    )
    await pause.reached()
    id = client.start_prompt("in time")
    await fleet.skip("1s")
    assert ("in time" in fleet.prompts) == (step != "stop")
    pause.resume()

    assert "result" in await client.answer(id)
    await sleep
    assert (fleet.prompts, fleet.boxes.killed, client.notices) == (["hello", "in time"], [], [])
    assert (await fleet.state(), len(fleet.boxes.agents)) == (State.AWAKE, 1 + (step == "stop"))


async def test_a_prompt_while_it_wakes_waits_its_turn(fleet):
    client = await fleet.start()
    await fleet.sleep()
    pause = fleet.boxes.pause("wake")
    ids = [client.start_prompt("one")]
    await pause.reached()
    ids.append(client.start_prompt("two"))
    pause.resume()
    assert ["result" in await client.answer(id) for id in ids] == [True, True]
    assert (fleet.prompts, fleet.boxes.steps.count("wake")) == (["hello", "one", "two"], 1)


async def test_a_stop_that_the_runtime_refuses_costs_only_a_new_agent(fleet):
    client = await fleet.start()
    fleet.boxes.fail("stop", Busy())
    assert (await fleet.call("POST", "/v1/workspaces/w/sleep")).status_code == 409
    await client.prompt("again")
    assert client.told == ["heard hello", "heard again"]


async def test_a_forced_sleep_answers_the_open_turn(fleet):
    client = await fleet.start()
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    await fleet.sleep(force=True)
    assert "put to sleep" in (await client.answer(id))["error"]["message"]
    await fleet.skip("10s")
    assert (await fleet.state(), fleet.boxes.killed) == (State.ASLEEP, [])
    assert "result" in await client.prompt("again")


async def test_a_stop_by_somebody_else_is_no_crash(fleet, caplog):
    client = await fleet.start()
    await fleet.ok("POST", "w/stopped")
    fleet.boxes.stop_outright("w")
    await fleet.skip("5s")
    await client.prompt("again")
    assert (client.told, caplog.messages) == (["heard hello", "heard again"], [])


async def test_a_crash_answers_the_turn_and_ends_its_work(fleet):
    client = await fleet.start()
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    fleet.agent.writer.leave()
    assert "exited with code 1" in (await client.answer(id))["error"]["message"]
    await fleet.skip("3m")
    assert await fleet.state() is State.ASLEEP


async def test_a_wake_that_fails_is_the_prompts_answer_and_the_next_one_tries_again(fleet):
    client = await fleet.start()
    await fleet.sleep()
    fleet.boxes.fail("wake")
    assert "the wake failed" in (await client.prompt("lost"))["error"]["message"]
    assert "result" in await client.prompt("again")
    assert fleet.prompts == ["hello", "again"]


async def test_an_agent_that_cannot_reopen_its_sessions_is_frozen(fleet):
    fleet.script.abilities = {}
    await fleet.start()
    await fleet.skip("10m")
    assert fleet.boxes.steps == ["freeze"]


async def test_a_turn_goes_ahead_while_the_store_is_down(fleet):
    client, link = await fleet.start(), fleet.service.link
    await fleet.skip("1s")
    link.broken = True
    assert "result" in await client.prompt("again")
    link.broken = False


async def test_each_name_is_an_agent_of_its_own(fleet):
    clients = [
        await fleet.start(name, path=f"/v1/workspaces/w/acp?agent={name}") for name in ("left", "right")
    ]
    assert [each.name for each in fleet.boxes.running] == ["left", "right"]
    await fleet.sleep()
    await clients[1].prompt("again")
    assert [each.name for each in fleet.boxes.running] == ["right"]


async def test_a_deleted_workspace_closes_its_connection(fleet):
    client = await fleet.start()
    await fleet.ok("DELETE", "w")
    await fleet.skip("15s")
    assert (await client.closed())[0] == GONE


async def test_odd_messages_harm_nothing(fleet):
    client = await fleet.start()
    await client.socket.send(b"binary")
    await client.socket.send('{"jsonrpc": "2.0",\r\n "id": "pretty",\n "method": "_x"\n}')
    fleet.agent.write(b"a banner")
    large = client.start_prompt("x" * MAX_FRAME)
    assert "result" in await client.answer("pretty")
    assert "error" in await client.answer(large)
    assert "result" in await client.prompt("again")
    assert fleet.prompts == ["hello", "again"]


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_a_freeze_keeps_the_agent_and_writes_nothing_meanwhile(fleet, elsewhere):
    await fleet.register("w", policy={"sleepMode": "freeze"})
    fleet.script.abilities = {}
    client = await fleet.start()
    await fleet.sleep(via=await fleet.serve() if elsewhere else None)
    await fleet.skip("1s")
    version = (await fleet.get()).version
    await fleet.skip("5m")
    assert ((await fleet.get()).version, fleet.boxes.frozen) == (version, {"w"})
    await client.set_option("mode", "plan")
    assert fleet.boxes.frozen == set()
    await client.prompt("again")
    assert (len(fleet.boxes.agents), client.notices) == (1, [])


async def test_after_max_frozen_the_agent_is_ended_gently(fleet):
    await fleet.register("w", policy={"sleepMode": "freeze", "maxFrozen": "3m"})
    client = await fleet.start()
    await fleet.skip("6m")
    assert (fleet.boxes.stopped, fleet.boxes.running, fleet.boxes.killed) == ({"w"}, [], [])
    await client.prompt("again")
    assert client.told == ["heard hello", "heard again"]


async def test_an_absent_clients_agent_sleeps_through_its_timer(fleet):
    await fleet.register("w", policy={"maxWork": "3m"})
    client, at = await fleet.start(), fleet.clock.now() + 600_000
    meta = {"claudeCode": {"toolName": "ScheduleWakeup", "toolResponse": {"scheduledFor": at}}}
    fleet.agent.update("tool_call", toolCallId="t", status="completed", _meta=meta)
    await until(lambda: len(client.updates) == 2)
    await client.leave()
    await fleet.skip("9m")
    assert fleet.boxes.frozen == {"w"}
    await fleet.skip("55s")
    assert (fleet.boxes.frozen, len(fleet.boxes.running)) == (set(), 1)


async def test_a_resident_that_cannot_be_reached_is_never_taken_for_idle(fleet):
    client = await fleet.start()
    fleet.boxes.reachable = False
    fleet.boxes.cut_execs()
    id = client.start_prompt("again")
    await fleet.skip("3m")
    assert (await fleet.state(), fleet.boxes.steps) == (State.AWAKE, [])
    fleet.boxes.reachable = True
    assert "result" in await client.answer(id)
    assert (len(fleet.boxes.agents), fleet.prompts) == (1, ["hello", "again"])


async def test_a_change_of_policy_reaches_the_resident(fleet):
    await fleet.start()
    fleet.agent.update("tool_call", toolCallId="t", status="in_progress")
    await fleet.register("w", policy={"lease": "6s", "idleAfter": "1s"})
    await fleet.skip("1m")
    assert (await fleet.reason(), fleet.boxes.steps) == (Reason.LEASE_ACTIVE, [])


async def test_a_repeated_read_wakes_nothing(fleet):
    client = await fleet.start()
    fleet.script.on["session/list"] = lambda *_: {"sessions": [{"title": "a private title"}]}
    listed = await client.call("session/list")
    await fleet.sleep()
    assert (await client.call("session/list"), await fleet.state()) == (listed, State.ASLEEP)
    assert "private" not in (await fleet.get()).to_json()


async def test_a_client_is_not_behind_for_frames_that_were_only_for_others(fleet):
    client = await fleet.start()
    fleet.agent.send(id="q", method="session/request_permission", params=QUESTION)
    client.send(id=(await client.expect("session/request_permission"))["id"], result={"outcome": "cancelled"})
    await fleet.skip("3m")
    assert (await fleet.state(), fleet.boxes.steps.count("wake")) == (State.ASLEEP, 0)


async def test_looking_at_an_idle_workspace_is_no_work(fleet):
    before = (await fleet.get()).evidence_version
    for sequence in 1, 2:
        report = Report.of(Session(Activity.IDLE), epoch=7, sequence=sequence, now=fleet.clock.now())
        heard = {SURROUNDINGS: Heard(report, "{}", {}, False, 0)}
        after = await fleet.service.controller.attachments.record("w", heard, "here", user="")
    assert (after.evidence_version, after.sessions, after.has_resident) == (before, {}, True)


async def test_one_who_waits_for_a_wake_and_misses_it_asks_again(fleet):
    await fleet.start()
    await fleet.sleep()
    asked_at, asked = fleet.clock.now(), await fleet.service.controller.request_wake("w")
    await fleet.until_state(State.AWAKE)
    await fleet.skip("3m")
    await fleet.until_state(State.ASLEEP)
    waiting = fleet.spawn(fleet.service.gateway.fleet.until_awake(asked, asked_at, 3_600_000))
    await fleet.skip("10s")
    assert (waiting.done(), await fleet.state()) == (True, State.AWAKE)


async def test_a_resident_that_starts_under_a_stop_does_not_replace_what_was_saved(fleet):
    await fleet.start()
    await fleet.sleep()
    await fleet.ok("POST", "w/wake")
    stop, saved = fleet.boxes.pause("stop"), (await fleet.get()).attachments
    fleet.spawn(fleet.sleep())
    await stop.reached()
    heard = {"agent": Heard(Report(activity="idle", epoch=999, sequence=1), "{}", {}, False, 1)}
    assert (
        await fleet.service.controller.attachments.record("w", heard, "here", user="")
    ).attachments == saved
    stop.resume()
