"""By default a sleep destroys nothing, and still stops an agent that has nothing to lose."""

import pytest

from tests.live.agents import claude, cline, codex, copilot, gemini, hermes, kilo, kimi, opencode, pi, qwen
from tests.live.client import notices, wait_for
from tests.live.marks import slowly
from tests.live.rig import IDLE_AFTER, SETTLING
from tests.live.test_freezing import wait_until_frozen
from tests.live.tools import COUNT, run, write_file

pytestmark = pytest.mark.live

AUTO = ["--sleep-mode", "auto"]


@pytest.mark.parametrize(
    "agent", [claude, codex, *map(slowly, (gemini, opencode, qwen, kimi, hermes, copilot, kilo, cline, pi))]
)
def test_one_that_has_talked_edited_and_run_a_command_is_stopped_though_it_has_an_mcp_server(rig, agent):
    rig.start(agent, options=AUTO, mcpServers=[rig.mcp_server()[0]]).permission = "allow_once"
    rig.turn("Work.", write_file(agent, rig.workspace / "note"), run(agent, "./job build 0"), "Done.")
    assert (rig.stamps(), (rig.workspace / "note").exists()) == (["build start", "build end"], True)

    rig.wait_until_asleep()

    assert rig.logged("is asleep")[-1].endswith("and nothing is owed")
    assert notices(rig.turn("Name a bird.", "A heron.")) == []


@pytest.mark.parametrize("agent", [claude, codex, *map(slowly, (gemini, qwen, kimi, hermes))])
def test_a_job_that_prints_and_one_that_is_silent_both_outlast_the_ceiling(rig, agent):
    seconds = SETTLING + IDLE_AFTER + 1
    prints = f"for step in $(seq {seconds}); do echo step $step; sleep 1; done; ./job printing 0"
    (rig.workspace / "steps.sh").write_text(prints)
    jobs = "sh steps.sh", f"./job silent {2 * seconds}"
    with rig.paused():
        rig.start(agent, options=[*AUTO, "--ceiling", "1s"]).permission = "allow_once"
        rig.turn("Build it.", *(run(agent, each, background=True) for each in jobs), "Started.")

    wait_for("both jobs, or a sleep", lambda: len(rig.stamps()) == 4 or rig.is_asleep())

    assert (sorted(rig.stamps())[::2], rig.logged("is asleep")) == (["printing end", "silent end"], [])


@pytest.mark.parametrize("agent", [claude, codex, *map(slowly, (gemini, opencode, kimi, kilo))])
def test_an_mcp_servers_counter_survives(rig, agent):
    rig.start(agent, options=AUTO, mcpServers=[rig.mcp_server()[0]]).permission = "allow_once"
    rig.turn("Count twice.", COUNT[agent], COUNT[agent], "Counted.")

    wait_until_frozen(rig)

    assert 'may_lose = ["mcp_state"]' in rig.why()
    assert notices(rig.turn("Count again.", COUNT[agent], "Counted.")) == []
    assert "call number 3" in rig.heard("Count again.")


@pytest.mark.parametrize("agent", [claude, slowly(hermes)])
def test_a_cd_survives_and_after_max_frozen_the_model_hears_that_it_is_lost(rig, agent):
    builds = rig.workspace / "build", rig.workspace / "packages/web/build"
    for each in builds:
        each.mkdir(parents=True)
    rig.start(agent, options=[*AUTO, "--max-frozen", "3s"]).permission = "allow_once"
    rig.turn("Go there.", run(agent, "cd packages/web"), "There.")

    wait_until_frozen(rig)
    rig.turn("Clean it.", run(agent, "rm -r build"), "Cleaned.")
    assert [each.exists() for each in builds] == [True, False]

    wait_for("the stop", lambda: rig.logged("frozen for max_frozen"))
    [told] = notices(rig.turn("Go on.", "Where was I?"))
    assert f"no longer in `{builds[1].parent}`" in told
    assert f"[idleness] Since your last turn: {told}" in rig.heard("Go on.")


@pytest.mark.parametrize("agent", [claude, slowly(codex)])
def test_a_job_that_the_editors_exit_ends_is_named_when_its_thread_is_reopened(rig, agent):
    rig.start(agent, options=AUTO).permission = "allow_once"
    rig.turn("Build it.", run(agent, "./job build 600", background=True), "Started.")

    client = rig.restart()

    assert wait_for("a notice", lambda: notices(client.received)) == [
        "The editor left, which ended a job (`sleep`)."
    ]
    rig.turn("Go on.", "Where was I?")
    assert "which ended a job" in rig.heard("Go on.")
