"""What holds for any agent."""

import pytest

from idleness import Reason
from idleness.evidence.ledger import MAX_LEASES, REMEMBERED
from idleness.signals import Computed
from tests.acp.talk import Talk


def after_a_turn_with(*calls, **how):
    talk = Talk(**how)
    talk.start_turn()
    for call in calls:
        talk.call(call, "in_progress")
    talk.end_turn()
    return talk


def test_a_turn_holds_until_its_answer_and_a_full_interval_follows():
    talk = Talk()
    talk.start_turn()
    talk.wait("1h")
    assert talk.verdict.reason is Reason.TURN_ACTIVE
    talk.end_turn()
    talk.wait("59s")
    assert talk.verdict.reason is Reason.IDLE_INTERVAL_PENDING
    talk.wait("1s")
    assert talk.verdict.idle


def test_an_error_ends_the_turn():
    talk = Talk()
    talk.send("agent", id=talk.ask("session/prompt", sessionId="s"), error={"code": -32603})
    assert talk.holders == []


def test_a_queued_prompt_keeps_the_turn_open_past_the_first_answer():
    talk = Talk()
    first, second = (talk.ask("session/prompt", sessionId="s") for _ in range(2))
    talk.answer(first, stopReason="end_turn")
    assert talk.holders == ["prompt"]
    talk.answer(second, stopReason="end_turn")
    assert talk.holders == []


def test_in_v2_the_answer_only_accepts_the_prompt():
    talk = Talk(version=2)
    talk.answer(talk.ask("session/prompt", sessionId="s"))
    assert talk.holders == ["prompt"]
    for state in "running", "requires_action", "a_state_of_the_future":
        talk.update("state_update", state=state)
        assert talk.holders == ["prompt"]
    talk.update("state_update", state="idle", stopReason="end_turn")
    assert talk.holders == []


def test_each_side_numbers_its_own_requests():
    talk = Talk()
    talk.ask("session/prompt", id=7, sessionId="s")
    talk.ask("session/request_permission", "agent", id=7, sessionId="s")
    talk.answer(7, "client", outcome={})
    assert talk.holders == ["prompt"]


@pytest.mark.parametrize("status", ["pending", "in_progress", "a_status_of_the_future", None])
def test_a_call_holds_past_its_turn_unless_its_status_is_terminal(status):
    talk = after_a_turn_with()
    talk.call("c", status)
    talk.wait("29m")
    assert talk.holders == ["acp_tool_call"]


@pytest.mark.parametrize("status", ["completed", "failed", "cancelled"])
def test_nothing_revives_a_finished_call(status):
    talk = after_a_turn_with("c")
    talk.call("c", status)
    talk.call("c")
    talk.call("c", "in_progress")
    assert talk.holders == []


def test_a_stuck_call_lapses_at_its_own_ceiling_though_later_turns_make_calls():
    talk = after_a_turn_with("stuck")
    talk.wait("20m")
    talk.start_turn()
    talk.call("next", "in_progress")
    talk.call("next", "completed")
    talk.end_turn()
    talk.wait("10m")
    assert talk.verdict.idle
    assert [lapse.bound for lapse in talk.verdict.lapsed] == ["ceiling"]


@pytest.mark.parametrize(("turn_ends", "holders"), [(True, []), (False, ["acp_tool_call", "prompt"])])
def test_output_is_progress_only_within_the_turn(turn_ends, holders):
    talk = Talk()
    talk.start_turn()
    talk.call("server", "in_progress")
    if turn_ends:
        talk.end_turn()
    for _ in range(30):
        talk.wait("1m")
        talk.call("server", content=[{"text": "GET /"}])
    assert talk.holders == holders


def test_computing_is_progress_only_for_the_leases_of_its_turn_and_opens_none():
    talk = after_a_turn_with("build")
    since = talk.now
    talk.wait("1s")
    talk.start_turn()
    talk.call("server", "in_progress")
    talk.end_turn()
    computed = Computed(since, since)
    for _ in range(3):
        talk.wait("15m")
        talk.monitor.apply("s", computed, talk.now)
    assert [each.since for each in talk.verdict.blockers] == [since]
    talk.call("build", "completed")
    talk.monitor.apply("s", computed, talk.now)
    assert talk.holders == []


@pytest.mark.parametrize("kind", ["usage_update", "session_info_update", "a_kind_of_the_future"])
def test_chatter_and_status_reads_are_not_work(kind):
    talk = after_a_turn_with()
    talk.wait("1m")
    talk.update(kind)
    talk.answer(talk.ask("session/list"))
    assert talk.verdict.idle
    talk.say()
    assert not talk.verdict.idle


@pytest.mark.parametrize(
    ("method", "source"),
    [("session/request_permission", "acp_permission"), ("elicitation/create", "acp_elicitation")],
)
def test_a_question_holds_past_the_ceiling_until_max_work(method, source):
    talk = after_a_turn_with()
    talk.ask(method, "agent", sessionId="s")
    talk.wait("7h")
    assert talk.holders == [source]
    talk.wait("1h")
    assert talk.holders == []


def test_cancelling_takes_a_question_away():
    talk = after_a_turn_with()
    talk.ask("session/request_permission", "agent", sessionId="s")
    talk.send("client", method="session/cancel", params={"sessionId": "s"})
    assert talk.holders == []


@pytest.mark.parametrize(
    ("method", "result", "holders"),
    [
        ("terminal/output", {"output": "..."}, ["acp_terminal"]),
        ("terminal/output", {"exitStatus": {"exitCode": 0}}, []),
        ("terminal/wait_for_exit", {"exitCode": 0}, []),
        ("terminal/kill", {}, []),
        ("terminal/release", {}, []),
    ],
)
def test_a_clients_terminal_holds_until_it_is_seen_to_exit(method, result, holders):
    talk = after_a_turn_with()
    talk.answer(talk.ask("terminal/create", "agent", sessionId="s"), "client", terminalId="t")
    assert talk.holders == ["acp_terminal"]
    talk.answer(talk.ask(method, "agent", sessionId="s", terminalId="t"), "client", **result)
    assert talk.holders == holders


def test_a_replay_opens_no_lease_even_where_it_trails_the_answer():
    talk = Talk()
    load = talk.ask("session/load", sessionId="old")
    talk.call("killed", "in_progress", "old")
    talk.answer(load)
    talk.call("killed too", "pending", "old")
    assert talk.holders == []
    talk.start_turn("old")
    talk.call("new", "pending", "old")
    assert talk.holders == ["acp_tool_call", "prompt"]


def test_a_new_process_ends_what_the_last_one_ran():
    talk = after_a_turn_with("c")
    talk.start_turn()
    talk.answer(talk.ask("initialize"), protocolVersion=1)
    assert talk.holders == []


def test_closing_a_session_ends_its_leases_but_not_the_idle_interval():
    talk = Talk()
    talk.wait("1h")
    talk.start_turn()
    talk.call("c", "in_progress")
    talk.end_turn()
    talk.wait("20s")
    talk.answer(talk.ask("session/close", sessionId="s"))
    assert (talk.holders, talk.verdict.retry_at) == ([], talk.now + 40_000)


def test_v2_background_work_holds_until_it_is_no_longer_listed_and_then_settles():
    talk = Talk(version=2)
    talk.update("state_update", state="idle", background=[{"type": "terminal", "terminalId": "t"}])
    talk.update("state_update", state="idle")
    assert talk.holders == ["acp_background"]
    talk.update("state_update", state="idle", background=[])
    assert talk.holders == ["settling"]
    talk.wait("10s")
    assert talk.holders == []


@pytest.mark.parametrize(
    ("start", "end", "source"),
    [
        (
            ("subagent_update", {"sessionId": "child"}),
            ("subagent_update", {"sessionId": "child", "state": {"state": "idle"}}),
            "acp_subagent",
        ),
        (
            ("subagent_spawned", {"subagentSessionId": "child"}),
            ("subagent_state_update", {"subagentSessionId": "child", "state": "completed"}),
            "acp_subagent",
        ),
        (
            ("async_task_spawned", {"asyncTaskId": "t"}),
            ("async_task_state_update", {"asyncTaskId": "t", "state": "stopped"}),
            "acp_async_task",
        ),
    ],
)
def test_the_shared_extensions_hold_from_start_to_end(start, end, source):
    talk = Talk()
    talk.update(start[0], **start[1])
    assert talk.holders == [source]
    talk.update(end[0], **end[1])
    assert talk.holders == ["settling"]


def test_a_subagents_updates_count_for_its_parent():
    talk = Talk()
    talk.answer(talk.ask("session/new"), sessionId="other")
    talk.update("subagent_update", sessionId="child")
    talk.wait("20m")
    talk.call("c", "in_progress", "child")
    talk.wait("20m")
    assert talk.holders == ["acp_subagent", "acp_tool_call"]
    assert len(talk.monitor.sessions["s"].leases) == 2


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("state_update", {"state": "idle", "background": "three"}),
        ("state_update", {"state": "idle", "background": [7]}),
        ("state_update", {"state": 7}),
        ("subagent_update", {}),
        ("async_task_spawned", {"asyncTaskId": []}),
        ("tool_call", {"status": "in_progress"}),
    ],
)
def test_a_malformed_message_ends_nothing_and_holds_to_the_ceiling(kind, fields):
    talk = Talk(version=2)
    talk.update("state_update", state="idle", background=[{"terminalId": "t"}])
    talk.update(kind, **fields)
    assert talk.holders == ["acp_background", "acp_malformed"]
    talk.wait("30m")
    assert talk.holders == []


def test_an_overflow_of_live_work_folds_into_one_lease_that_no_release_ends():
    talk = after_a_turn_with(*map(str, range(MAX_LEASES + 50)))
    assert len(talk.holders) == MAX_LEASES + 1
    for call in range(MAX_LEASES + 1):
        talk.call(str(call), "completed")
    assert talk.holders == ["overflow"]


def test_the_last_4096_finished_ids_are_remembered_and_not_many_more():
    talk = Talk()
    for call in range(3 * REMEMBERED):
        talk.call(str(call), "completed")
    talk.call(str(3 * REMEMBERED - 4096), "in_progress")
    assert talk.holders == []
    assert sum(map(len, talk.monitor.sessions["s"].finished)) < 1.1 * 4096


@pytest.mark.parametrize("kind", ["tool_call", "tool_call_update"])
def test_a_later_turn_may_reuse_a_calls_id(kind):
    talk = after_a_turn_with("c0")
    talk.call("c0", "completed")
    talk.start_turn()
    talk.call("c0")  # Late, and about the first.
    assert talk.holders == ["prompt"]
    talk.update(kind, toolCallId="c0", status="in_progress")
    talk.end_turn()
    assert talk.holders == ["acp_tool_call"]
    talk.call("c0", "completed")
    assert talk.holders == []


def test_so_may_a_later_step_of_one_turn():
    talk = Talk()
    talk.start_turn()
    for status in "completed", "in_progress":
        talk.update("tool_call", toolCallId="c0", status=status)
    talk.end_turn()
    assert talk.holders == ["acp_tool_call"]


def test_a_call_that_still_runs_is_not_ended_by_a_later_one_with_its_id():
    talk = after_a_turn_with("c0")
    talk.start_turn()
    talk.update("tool_call", toolCallId="c0", status="in_progress")
    talk.end_turn()
    for holders in ["acp_tool_call"], []:
        talk.call("c0", "completed")
        assert talk.holders == holders


@pytest.mark.parametrize(
    ("method", "waits"), [("cursor/ask_question", True), ("_x/approve", True), ("fs/read_text_file", False)]
)
def test_a_request_that_we_do_not_know_waits_for_its_person(method, waits):
    talk = Talk()
    talk.start_turn()
    question = talk.ask(method, by="agent", sessionId="s")
    talk.wait("7h")
    assert talk.verdict.idle is not waits
    talk.answer(question, by="client")
    talk.end_turn()
    assert talk.holders == []


@pytest.mark.parametrize(
    "order", [("accept", "complete"), ("complete", "accept"), ("decline",), ("accept", "cancel")]
)
def test_a_url_elicitation_holds_from_its_acceptance_to_its_completion(order):
    talk = Talk()
    question = talk.ask("elicitation/create", by="agent", sessionId="s", mode="url", elicitationId="e")
    for step in order:
        talk.wait("3h")
        assert not talk.verdict.idle
        if step == "complete":
            talk.send("agent", method="elicitation/complete", params={"elicitationId": "e"})
        elif step == "cancel":
            talk.send("client", method="session/cancel", params={"sessionId": "s"})
        else:
            talk.answer(question, by="client", action=step)
    assert talk.holders == []


def test_a_turn_that_any_agent_begins_by_itself_holds_to_the_ceiling_or_the_next_prompt():
    talk = after_a_turn_with()
    talk.wait("5s")
    talk.call("c", "in_progress")
    talk.call("c", "completed")
    talk.wait("29m")
    assert talk.holders == ["acp_turn"]
    talk.start_turn()
    talk.end_turn()
    assert talk.holders == []


def test_so_does_one_that_only_asks_for_permission():
    talk = after_a_turn_with()
    talk.wait("5s")
    talk.answer(talk.ask("session/request_permission", by="agent", sessionId="s"), by="client")
    assert talk.holders == ["acp_turn"]


def test_a_banner_an_echo_and_a_turns_last_words_begin_no_turn():
    talk = Talk()
    talk.say()
    talk.wait("5s")
    setting = talk.ask("session/set_mode", sessionId="s")
    talk.wait("5s")
    talk.say()
    talk.answer(setting)
    talk.wait("5s")
    talk.update("agent_message_chunk", content={"type": "text", "text": ""})
    assert talk.holders == []
    talk.start_turn()
    talk.end_turn()
    talk.say()
    assert talk.holders == ["settling"]
    talk.call("but-this-is-more", "pending")
    assert "acp_turn" in talk.holders


@pytest.mark.parametrize(
    "mark",
    [
        {"rawInput": {"run_in_background": True}},
        {"rawInput": {"is_background": True}},
        {"rawOutput": {"status": "background"}},
        {"rawOutput": {"metadata": {"background": True}}},
    ],
)
@pytest.mark.parametrize(("status", "holders"), [("completed", ["acp_marked_background"]), ("failed", [])])
def test_work_that_any_agent_marks_as_background_holds(mark, status, holders):
    talk = Talk()
    talk.start_turn()
    talk.call("c", "in_progress", **mark)
    talk.call("c", status)
    talk.end_turn()
    assert talk.holders == holders
