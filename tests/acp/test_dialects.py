"""What the recordings do not show: deletions, recurring timers, and malformed messages."""

import pytest

from idleness.durations import HOUR
from idleness_adapters.acp.dialects import dialect_of, dialects
from idleness_adapters.acp.dialects.claude import SDK_MESSAGE, Claude
from idleness_adapters.text import sentences
from tests.acp.talk import Talk


def claude_uses(talk, tool, given=None, **response):
    talk.start_turn()
    meta = {"claudeCode": {"toolName": tool, "toolResponse": response}}
    talk.call(f"{tool}-{talk.now}", "completed", rawInput=given or {}, _meta=meta)
    talk.end_turn()


def sdk(talk, subtype, **fields):
    message = {"type": "system", "subtype": subtype, **fields}
    talk.send("agent", method=SDK_MESSAGE, params={"sessionId": "s", "message": message})


def test_each_file_is_found_by_itself():
    assert {each.name for each in dialects()} >= {"claude", "codex", "gemini", "opencode"}


def test_claudes_task_list_holds_past_idle_and_settles_into_the_next_turn():
    talk = Talk("claude")
    sdk(talk, "background_tasks_changed", tasks=[{"task_id": "b1"}])
    sdk(talk, "session_state_changed", state="idle")
    assert talk.holders == ["claude_sdk"]
    sdk(talk, "background_tasks_changed", tasks=[])
    assert talk.holders == ["settling"]
    sdk(talk, "session_state_changed", state="running")
    talk.wait("5m")
    assert talk.holders == ["acp_turn"]
    sdk(talk, "session_state_changed", state="idle")
    assert talk.holders == []


@pytest.mark.parametrize("tasks", [None, "none", [{}], [None]])
def test_a_malformed_task_list_is_not_an_empty_one(tasks):
    talk = Talk("claude")
    sdk(talk, "background_tasks_changed", tasks=[{"task_id": "b1"}])
    sdk(talk, "background_tasks_changed", tasks=tasks)
    assert "claude_sdk" in talk.holders


def test_without_the_opt_in_a_background_shell_holds_to_the_ceiling_and_why_says_so():
    talk = Talk("claude")
    claude_uses(talk, "Bash", backgroundTaskId="b1")
    talk.wait("29m")
    (blocker,) = talk.verdict.blockers
    assert sentences.blocker(blocker, talk.now).endswith("so it holds to the ceiling, in 1m")
    talk.wait("1m")
    assert talk.verdict.idle


def test_stopping_a_task_ends_the_guess():
    talk = Talk("claude")
    claude_uses(talk, "Bash", backgroundTaskId="b1")
    claude_uses(talk, "TaskStop", {"task_id": "b1"})
    assert talk.holders == []


def test_a_one_shot_timer_holds_past_the_ceiling_until_it_has_fired():
    talk = Talk("claude")
    claude_uses(talk, "CronCreate", id="j1", recurring=False, nextFireAt=talk.now + 2 * HOUR)
    talk.wait("2h")
    assert talk.holders == ["claude_timer"]
    talk.wait("10s")
    assert talk.holders == []


def test_a_recurring_timer_holds_until_max_work():
    talk = Talk("claude")
    claude_uses(talk, "CronCreate", id="j1", recurring=True, nextFireAt=talk.now + 1)
    talk.wait("7h")
    assert talk.holders == ["claude_timer"]
    talk.wait("1h")
    assert talk.holders == []


def test_deleting_a_timer_ends_that_one_alone():
    talk = Talk("claude")
    for job in "j1", "j2":
        claude_uses(talk, "CronCreate", id=job, recurring=True)
        talk.wait("1s")
    claude_uses(talk, "CronDelete", {"id": "j1"})
    assert [each.since for each in talk.verdict.blockers] == [talk.now - 1000]


def test_a_wakeup_with_no_time_holds_for_its_delay_unless_it_is_stopped():
    talk = Talk("claude")
    claude_uses(talk, "ScheduleWakeup", {"delaySeconds": 3000})
    talk.wait("50m")
    assert talk.holders == ["claude_timer"]
    claude_uses(talk, "ScheduleWakeup", {"stop": True})
    assert talk.holders == []


def test_the_opt_in_keeps_the_clients_own():
    own = {"type": "system", "subtype": "task_progress"}
    params = {"cwd": "/", "_meta": {"x": 1, "claudeCode": {"y": 2, "emitRawSDKMessages": [own]}}}
    meta = Claude.opt_in(params)["_meta"]
    assert (meta["x"], meta["claudeCode"]["y"]) == (1, 2)
    assert [each["subtype"] for each in meta["claudeCode"]["emitRawSDKMessages"]] == [
        "task_progress",
        "background_tasks_changed",
        "session_state_changed",
    ]
    everything = {"_meta": {"claudeCode": {"emitRawSDKMessages": True}}}
    assert Claude.opt_in(everything) is everything


def test_codex_pairs_a_subagents_start_and_end_by_thread():
    talk = Talk("codex")
    for call, (kind, thread) in enumerate([("started", "a"), ("started", "b"), ("completed", "a")]):
        talk.call(str(call), "completed", rawInput={"activityKind": kind, "agentThreadId": thread})
    assert talk.holders == ["codex_subagent", "settling"]


@pytest.mark.parametrize(
    ("status", "holder"), [("idle", "settling"), ("systemError", "settling"), (7, "acp_turn")]
)
def test_a_codex_goal_holds_until_its_thread_is_known_to_rest(status, holder):
    talk = Talk("codex")
    for each in "active", status:
        talk.update("session_info_update", _meta={"codex": {"threadStatus": {"type": each}}})
    assert talk.holders == [holder]


@pytest.mark.parametrize(
    ("agent", "holders"), [("OpenCode", ["acp_turn"]), ("new", ["acp_turn"]), ("gemini", [])]
)
def test_unprompted_words_start_a_turn_with_no_end_unless_the_dialect_knows_better(agent, holders):
    talk = Talk(agent)
    talk.wait("1s")
    talk.say()
    talk.wait("29m")
    assert talk.holders == holders
    talk.wait("1m")
    assert talk.verdict.idle


def test_a_call_that_hermes_never_ends_ends_with_its_turn():
    talk = Talk("hermes-agent")
    talk.start_turn()
    for id, kind in ("write", "edit"), ("terminal", "execute"):
        talk.update("tool_call", toolCallId=id, kind=kind)
    talk.end_turn()
    assert talk.holders == ["acp_tool_call"]


def test_qwens_list_of_work_is_read_for_each_session():
    talk = Talk("qwen-code")
    for holds, holders in (
        ([{"id": "a"}], ["qwen_task"]),
        ("?", ["acp_malformed", "qwen_task"]),
        ([], ["settling"]),
    ):
        sessions = [{"sessionId": "another", "holds": []}, {"sessionId": "s", "holds": holds}]
        talk.send("agent", method="qwen/notify/channel/active-work", params={"sessions": sessions})
        assert talk.holders == holders


def test_hermes_names_a_background_command_only_in_text():
    talk = Talk("hermes-agent")
    talk.start_turn()
    for status, words in (None, "$ npm run dev"), ("completed", "- **output:** Background process started"):
        talk.call("t", status, kind="execute", content=[{"content": {"text": words}}])
    talk.end_turn()
    [use] = talk.monitor.observer.calls()
    assert (use.text, talk.holders) == ("npm run dev", ["acp_marked_background"])
    assert use.guess in talk.monitor.sessions["s"].leases


def test_gemini_names_a_command_only_in_its_title():
    talk = Talk("gemini")
    talk.start_turn()
    talk.call("t", "completed", kind="execute", title="npm run dev")
    assert [use.text for use in talk.monitor.observer.calls()] == ["npm run dev"]


def qwen_lists(talk, *categories, runs=True):
    holds = [{"category": each, "id": f"background-{each}s"} for each in categories]
    sessions = [{"sessionId": "s", "hasRunningBackgroundTasks": runs, "holds": holds}]
    talk.send("agent", method="qwen/notify/channel/active-work", params={"sessions": sessions})


def qwen_starts(talk, given, output, *categories, tool="run_shell_command"):
    """As when it asks first: the input is then in no update."""
    talk.start_turn()
    talk.call(output, "pending", kind="execute", rawInput={})
    call = {"toolCallId": output, "rawInput": given}
    talk.answer(talk.ask("session/request_permission", "agent", sessionId="s", toolCall=call), "client")
    qwen_lists(talk, *categories)
    talk.call(output, "completed", rawOutput=output, _meta={"toolName": tool})
    talk.end_turn()


def test_qwen_lists_its_shells_as_one_but_each_has_its_own_bounds_and_name():
    talk = Talk("qwen-code")
    qwen_starts(talk, {"command": "npm run dev"}, "Background shell bg_1 started (pid 7).", "shell")
    talk.wait("29m")
    qwen_starts(talk, {"command": "make"}, "Background shell bg_2 started (pid 8).", "shell")
    qwen_lists(talk, "shell")
    talk.wait("29m")
    assert talk.holders == ["qwen_background"]
    assert [talk.monitor.observer.titles[key] for key in talk.monitor.sessions["s"].leases] == [
        "npm run dev",
        "make",
    ]


def test_qwens_monitor_holds_though_its_list_has_no_entry_for_it():
    talk = Talk("qwen-code")
    qwen_starts(talk, {"command": "tail -f log"}, "Monitor started: the (build) log (mon_1)")
    qwen_lists(talk)
    assert talk.holders == ["qwen_background"]
    qwen_lists(talk, runs=False)
    assert talk.holders == ["settling"]


@pytest.mark.parametrize("categories", [["shell"], []])
def test_a_command_of_qwens_whose_call_was_not_seen_still_holds(categories):
    talk = Talk("qwen-code")
    qwen_lists(talk, *categories)
    assert talk.holders == ["qwen_task"]


def test_qwens_cron_is_read_from_its_request_for_permission():
    talk = Talk("qwen-code")
    qwen_starts(talk, {"cron": "* * * * *", "recurring": False}, "Scheduled j1 (soon)", tool="cron_create")
    qwen_lists(talk, runs=False)
    talk.wait("1m")
    assert talk.holders == ["qwen_timer"]
    talk.wait("10s")
    assert talk.holders == []


@pytest.mark.parametrize(
    ("agent", "id", "name", "kept"),
    [
        ("claude", "allow-with-updates", "Yes, and don't ask again for python3 -V commands", True),
        ("claude", "allow-with-updates", "Yes, allow all edits during this session", False),
        ("claude", "allow-with-updates", "Yes, and allow access to build/ and make commands", False),
        ("codex", "accept_execpolicy_amendment", "Yes, and don't ask again for commands that start so", True),
        ("codex", "allow_for_session", "Yes, and don't ask again for these files", False),
    ],
)
def test_only_some_answers_of_always_outlive_the_process(agent, id, name, kept):
    assert dialect_of(agent).keeps_answer({"optionId": id, "name": name, "kind": "allow_always"}) is kept
