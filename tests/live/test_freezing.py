"""What a stop would forget survives a freeze, and a thread that nobody uses gives back its process."""

import datetime
import json

import psutil
import pytest

from tests.live.agents import claude, codex, copilot, gemini, kimi, opencode
from tests.live.client import asked, notices, wait_for
from tests.live.marks import slow, slowly
from tests.live.model import Slowly
from tests.live.model_apis import Call
from tests.live.rig import IDLENESS
from tests.live.tools import run

pytestmark = pytest.mark.live

PATCH = "*** Begin Patch\n*** Add File: note\n+hello\n*** End Patch"
NEEDS_PERMISSION = {
    claude: Call("Write", {"file_path": "note", "content": "hello"}),
    codex: Call("exec", f"text(await tools.apply_patch({json.dumps(PATCH)}));"),
    gemini: run(gemini, "touch note"),
    opencode: Call("read", {"filePath": __file__}),  # It is outside the workspace.
}


def wait_until_frozen(rig):
    rig.wait_until_asleep()
    assert "frozen" in rig.logged("is asleep")[-1]
    assert any(each.info["status"] == psutil.STATUS_STOPPED for each in rig.processes())


@pytest.mark.parametrize("agent", [claude, opencode, slowly(codex), slowly(gemini)])
def test_an_answer_of_always_survives(rig, agent):
    client = rig.start(agent, options=["--sleep-mode", "auto"])
    client.permission = "allow_always"
    if agent is codex:  # Else it would not ask.
        client.set_option("mode", "read-only")
    assert asked(rig.turn("Try it once.", NEEDS_PERMISSION[agent], "Done."))

    wait_until_frozen(rig)

    received = rig.turn("Try it again.", NEEDS_PERMISSION[agent], "Done.")
    assert (asked(received), notices(received)) == ([], [])


@slow
def test_claudes_timer_beyond_max_work_fires_although_it_slept(rig):
    rig.start(claude, options=["--sleep-mode", "auto", "--max-work", "8s"])
    due = datetime.datetime.now() + datetime.timedelta(seconds=100)
    due += datetime.timedelta(minutes=due.minute % 30 == 0)  # It fires those up to 90 s early.
    timer = {"cron": f"{due.minute} {due.hour} * * *", "prompt": "Check the build.", "recurring": False}
    rig.model.scripts["Check the build."] = ["Checked."]
    rig.turn("Remind me.", Call("CronCreate", timer), "Scheduled.")

    wait_until_frozen(rig)
    assert "Checked." not in rig.model.given

    wait_for("the timer", lambda: "Checked." in rig.model.given, timeout=180)


def three_threads(rig, agent):
    """The first two are closed, while the third is at work."""
    client, birds = rig.start(agent), {}
    for bird in "heron", "wren":
        rig.turn(f"Remember the {bird}.", "Noted.")
        birds[client.session] = bird
        client.new_session(rig.workspace)
    rig.model.scripts["Think."] = [Slowly(60, "Thought.")]
    client.begin_prompt("Think.")
    wait_for("the third thread's turn", lambda: "Think." in rig.model.requests)
    return birds


def assert_each_remembers(rig, birds):
    for rig.client.session, bird in birds.items():
        assert notices(rig.turn(f"Which bird, in {rig.client.session}?", "That one.")) == []
        assert f"Remember the {bird}." in rig.heard(f"Which bird, in {rig.client.session}?")


def test_two_idle_claude_threads_give_back_their_processes_and_answer_with_their_history(rig):
    def threads():
        return sum("--output-format" in each for each in rig.agent_commands())

    birds = three_threads(rig, claude)
    wait_for("two threads to close", lambda: len(rig.logged("has closed a session")) >= 2 and threads() == 1)
    assert "session_sleep" in rig.run(IDLENESS, "runs", "live", "--json", "--db", rig.db)

    assert_each_remembers(rig, birds)


@pytest.mark.parametrize("agent", [codex, slowly(opencode), slowly(kimi), slowly(copilot)])
def test_other_agents_idle_threads_are_closed_and_come_back(rig, agent):
    birds = three_threads(rig, agent)
    wait_for("two threads to close", lambda: len(rig.logged("has closed a session")) >= 2, timeout=40)

    assert_each_remembers(rig, birds)
