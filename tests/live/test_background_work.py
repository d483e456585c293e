"""Work that outlives its turn finishes before the agent sleeps, and what is let go is named."""

import sys
from pathlib import Path

import pytest

from tests.live.agents import claude, cline, codex, copilot, gemini, hermes, kimi, opencode, qwen
from tests.live.client import notices, said, wait_for
from tests.live.marks import slow, slowly
from tests.live.model import Slowly
from tests.live.model_apis import Call
from tests.live.rig import IDLE_AFTER, LONG
from tests.live.tools import qwen_deferred, run

pytestmark = pytest.mark.live

BOTH_JOBS = ["build start", "build end", "check start", "check end"]


def then_checks(agent, thinking=IDLE_AFTER + 1):
    """The turn that an agent starts by itself once its background work has ended."""
    return Slowly(thinking, run(agent, "./job check 0")), "All checked."


@pytest.mark.parametrize(("agent", "version"), [(claude, 1), slowly(claude, 2), slowly(qwen, 1)])
def test_a_background_command_finishes_and_so_does_the_turn_that_it_starts(rig, agent, version):
    client = rig.start(agent, version)
    client.permission = "allow_once"
    rig.turn("Build it.", run(agent, f"./job build {LONG}", background=True), "Started.", *then_checks(agent))
    assert "build end" not in rig.stamps()

    rig.wait_until_asleep()

    assert rig.stamps() == BOTH_JOBS
    assert said(client.received).endswith("All checked.")
    opted_in = {"_claude/sdkMessage", "qwen/notify/channel/active-work"}
    assert opted_in.isdisjoint(message.get("method") for message in client.received)


@pytest.mark.parametrize(
    ("agent", "version"), [(codex, 1), slowly(codex, 2), slowly(gemini, 1), slowly(hermes, 1)]
)
def test_a_command_that_outlives_its_turn_finishes(rig, agent, version):
    rig.start(agent, version).permission = "allow_once"
    rig.turn("Build it.", run(agent, f"./job build {LONG}", background=True), "Started.")
    assert "build end" not in rig.stamps()

    rig.wait_until_asleep()

    assert rig.stamps() == ["build start", "build end"]


def test_qwens_subagent_finishes_and_so_does_the_turn_that_it_starts(rig):
    client = rig.start(qwen)
    client.set_mode("yolo")
    rig.model.scripts["Run the build."] = [run(qwen, f"./job build {LONG}"), "Built."]
    task = {"description": "Builder", "prompt": "Run the build.", "subagent_type": "general-purpose"}
    rig.turn("Delegate it.", Call("agent", task), "Delegated.", *then_checks(qwen))
    assert "build end" not in rig.stamps()

    rig.wait_until_asleep()

    assert rig.stamps() == BOTH_JOBS
    assert said(client.received).endswith("All checked.")


@slow
def test_qwens_monitor_finishes(rig):
    rig.start(qwen).set_mode("yolo")
    rig.turn("Watch it.", *qwen_deferred("monitor", command=f"./job watch {LONG}"), "Watching.")
    assert "watch end" not in rig.stamps()

    rig.wait_until_asleep()

    assert rig.stamps() == ["watch start", "watch end"]


def test_kimis_shell_finishes_and_so_does_its_turn_though_that_is_silent_for_long(rig):
    rig.start(kimi).permission = "allow_once"
    build = run(kimi, f"./job build {IDLE_AFTER + 2}", background=True)
    rig.turn("Build it.", build, "Started.", *then_checks(kimi, thinking=LONG))

    wait_for("its last word, or a sleep", lambda: "All checked." in rig.model.given or rig.is_asleep())

    assert (rig.stamps(), rig.is_asleep()) == (BOTH_JOBS, False)


def test_kimis_shell_finishes_by_its_process_alone(rig):
    _, *arguments = rig.configure(kimi)
    client = rig.connect([sys.executable, str(Path(__file__).with_name("without_dialects.py")), *arguments])
    client.new_session(rig.workspace)
    client.permission = "allow_once"
    build = run(kimi, f"./job build {LONG}", background=True)
    rig.turn("Build it.", build, "Started.", *then_checks(kimi, thinking=0))
    why = wait_for("the command's lease", lambda: "a job" in (why := rig.why()) and why)
    assert "began in the background" not in why

    wait_for("its last word, or a sleep", lambda: "All checked." in rig.model.given or rig.is_asleep())

    assert (rig.stamps(), rig.is_asleep()) == (BOTH_JOBS, False)


def test_hermess_subagent_finishes_though_it_thinks_for_long(rig):
    rig.start(hermes)
    rig.model.scripts["Run the build."] = [Slowly(LONG, run(hermes, "./job build 0")), "Built."]
    rig.turn("Delegate it.", Call("delegate_task", {"goal": "Run the build."}), "Delegated.")
    assert rig.stamps() == []

    wait_for("its last word, or a sleep", lambda: "Built." in rig.model.given or rig.is_asleep())

    assert (rig.stamps(), rig.is_asleep()) == (["build start", "build end"], False)
    assert said(rig.turn("Name a bird.", "A heron.")).strip() == "A heron."


@pytest.mark.parametrize("agent", [claude, *map(slowly, (codex, gemini, qwen, kimi, hermes))])
def test_under_stop_a_silent_job_is_ended_at_max_work_and_named(rig, agent):
    with rig.paused():
        rig.start(agent, options=["--ceiling", "3s", "--max-work", "4s"]).permission = "allow_once"
        rig.turn("Serve it.", run(agent, "./job serve 600", background=True), "Started.")
    wait_for("the server", rig.stamps)
    assert "leave running" not in rig.why()

    rig.wait_until_asleep()

    assert rig.agent_commands() == []
    assert notices(rig.turn("Name a bird.", "A heron.")) == [
        "The agent was put to sleep, which ended `./job serve 600` (it made no progress)."
    ]


@pytest.mark.parametrize(
    ("agent", "call"),
    [
        slowly(opencode, run(opencode, "./job serve 600 >log 2>&1 &")),
        (
            copilot,
            Call(
                "bash",
                {"command": "./job serve 600", "description": "Serve", "mode": "async", "detach": True},
            ),
        ),
    ],
)
def test_a_server_that_was_detached_on_purpose_is_left_running_and_listed(rig, agent, call):
    rig.start(agent).permission = "allow_once"
    rig.turn("Serve it.", call, "Started.")

    rig.wait_until_asleep()

    assert "sleep 600" in rig.agent_commands()
    assert "Left running: sh" in rig.why()
    assert notices(rig.turn("Name a bird.", "A heron.")) == []


def test_one_clines_sleep_leaves_the_turn_of_another_that_uses_its_daemon(rig):
    first = rig.start(cline)
    rig.turn("Name a bird.", "A heron.")
    daemons = {each.pid for each in rig.processes() if "--cline-hub-daemon" in each.info["cmdline"]}
    second = rig.connect(cline(rig.home, rig.model.url)[0])
    second.new_session(rig.workspace)
    second.permission = "allow_once"
    rig.model.scripts["Build it."] = [run(cline, f"./job build {LONG + 5}"), "Built."]
    building = second.begin_prompt("Build it.")
    wait_for("the build", rig.stamps)

    first.prompt("Name a bird.")
    rig.wait_until_asleep()

    assert rig.stamps() == ["build start"]
    assert second.response(building)["result"]["stopReason"] == "end_turn"
    assert (rig.stamps(), said(second.received)) == (["build start", "build end"], "Built.")
    assert len(daemons) == 1
    assert daemons == {each.pid for each in rig.processes() if "--cline-hub-daemon" in each.info["cmdline"]}
