"""The agents' own terminal programs under `idleness term`, in tmux."""

import datetime
import json
import re

import psutil
import pytest

from tests.live import tools
from tests.live.agents import claude, codex, gemini, opencode
from tests.live.marks import slow, slowly
from tests.live.model import REFUSAL, Slowly
from tests.live.model_apis import Call
from tests.live.pane import READY, Pane

pytestmark = pytest.mark.live

OTHERS = slowly(codex), slowly(gemini), slowly(opencode)
DEEPEST = {claude: "stopped", codex: "frozen", gemini: "frozen", opencode: "stopped"}
ASKS = "Do you want to proceed|Would you like to run|Allow execution|Permission required"


def words(pane):
    """What is on the screen, less a hint that comes and goes."""
    return re.findall(r"Remember plum|Noted\.", pane.screen())


def sleeper():
    """The process in which `./job NAME 600` waits."""
    found = (each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "600"])
    return next(found, None)


@pytest.mark.parametrize("agent", [claude, *OTHERS])
def test_it_sleeps_after_a_turn_and_its_history_and_a_draft_survive(rig, agent):
    pane = Pane(rig, agent)
    with pane.awake():
        pane.start().prompt("Remember plum", "Noted.")
        pane.shows(r"Noted\.")
    assert pane.falls_asleep() == DEEPEST[agent]
    if agent is codex:
        daemons = [each for each in rig.processes() if "app-server" in each.info["cmdline"]]
        assert daemons
        assert psutil.STATUS_STOPPED not in [each.info["status"] for each in daemons]
    assert {*words(pane)} == {"Remember plum", "Noted."}

    with pane.awake():
        assert "Remember plum" in pane.prompt("Which fruit", "A purple one.", at_once=True)
        pane.shows("A purple one")
        pane.type("half typed")
        pane.shows("half typed")
    assert pane.falls_asleep() == "frozen"
    pane.until(lambda: "typed and not sent" in pane.why(), "the reason")
    assert "half typed and finished" in pane.prompt(" and finished", "Whole.", at_once=True)


@pytest.mark.parametrize("agent", [slowly(claude), *OTHERS])
def test_it_stays_awake_in_a_turn_and_sleeps_after_esc_and_after_an_error(rig, agent):
    pane = Pane(rig, agent).start()
    pane.prompt("Think hard", Slowly(600, "Too late."))
    pane.stays_awake("turn")
    pane.press("Escape")
    if agent is opencode:
        pane.shows("again to interrupt")
        pane.press("Escape")
    pane.falls_asleep()

    pane.prompt("Now fail", REFUSAL, at_once=True)
    pane.shows(r"Scripted\s+refusal")
    pane.falls_asleep()


@pytest.mark.parametrize("agent", [slowly(claude), *OTHERS])
def test_it_stays_awake_for_a_question_and_for_a_background_job(rig, agent):
    guarded = tools.run(agent, "touch guarded")
    if agent is codex:
        guarded = tools.run(agent, "rm -f guarded")
    if agent is opencode:  # It has no background of its own, and waits for whatever holds its pipe.
        job = tools.run(agent, "./job build 600 &")
    else:
        job = tools.run(agent, "./job build 600", background=True)
    pane = Pane(rig, agent)
    with pane.awake():
        pane.start().prompt("Build it", guarded, job, "It runs.")
        pane.shows(ASKS)
    pane.stays_awake("question")
    pane.press("Enter")
    pane.shows(r"It runs\." if agent is not opencode else "job build")
    pane.stays_awake("a job|background task")

    pane.until(sleeper, "the job").terminate()
    pane.falls_asleep()


@slow
def test_claudes_cron_fires_through_a_sleep(rig):
    pane = Pane(rig, claude).start()
    due = datetime.datetime.now() + datetime.timedelta(seconds=100)
    cron = {"cron": f"{due.minute} {due.hour} * * *", "prompt": "Check the build", "recurring": False}
    rig.model.scripts["Check the build"] = ["It is green."]
    pane.prompt("Look later", Call("CronCreate", cron), "Scheduled.")
    pane.shows(r"Scheduled\.")
    assert pane.falls_asleep() == "frozen"
    assert "Check the build" not in rig.model.requests
    pane.shows("It is green")
    pane.until(lambda: pane.depth() == "stopped", "a stop, now that no timer is left")


@slow
def test_claude_resumes_after_clear_with_its_flags_and_hooks_and_no_more_rights(rig):
    own = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "echo >> own-hook"}]}]}}
    flags = (
        "--settings",
        json.dumps(own),
        "--append-system-prompt",
        "Speak Latin",
        "--permission-mode",
        "acceptEdits",
    )
    rig.model.scripts["Remember plum"] = ["Noted."]
    pane = Pane(rig, claude, *flags, "Remember plum").start()
    pane.shows(r"Noted\.")
    pane.enter("/clear")
    pane.until(lambda: not words(pane), "an empty screen")
    pane.press("BTab")
    pane.shows("plan mode")
    pane.prompt("Remember pear", "Pear it is.")
    pane.shows("Pear it is")
    assert pane.falls_asleep() == "stopped"

    heard = pane.prompt("Which fruit", "A green one.", at_once=True)
    assert ("Remember pear" in heard, "Remember plum" in heard) == (True, False)
    assert "Speak Latin" in json.dumps(rig.model.requests["Which fruit"].body)
    pane.shows("A green one[\\s\\S]*plan mode")
    pane.until(lambda: (rig.workspace / "own-hook").read_text() == "\n" * 3, "the user's own hook")


@slow
def test_keys_typed_during_a_wake_do_not_answer_claudes_trust_prompt(rig):
    pane = Pane(rig, claude).start()
    pane.prompt("Remember plum", "Noted.")
    pane.shows(r"Noted\.")
    assert pane.falls_asleep() == "stopped"
    state = json.loads((rig.home / ".claude.json").read_text())
    (rig.home / ".claude.json").write_text(json.dumps({**state, "projects": {}}))

    pane.press("Down", "Enter", "Enter")
    pane.shows("trust this folder")
    assert pane.falls_asleep() == "frozen"
    assert "trust this folder" in pane.screen()


@slow
def test_the_model_is_told_what_a_stop_has_lost(rig):
    pane = Pane(rig, claude, options=["--sleep-mode", "stop"]).start()
    with pane.awake():
        pane.prompt("Remember plum", "Noted.")
        pane.shows(r"Noted\.")
        pane.type("half typed")
        pane.shows("half typed")
    assert pane.falls_asleep() == "stopped"
    assert "lost: what has been typed and not sent" in pane.prompt("Go on", "Yes.", at_once=True)


@slow
def test_ctrl_z_and_fg_work_and_a_signal_leaves_the_terminal_usable(rig):
    pane = Pane(rig, claude, options=["--idle-after", "1h"]).start()
    pane.prompt("Remember plum", "Noted.")
    pane.shows(r"Noted\.")
    pane.press("C-z")
    pane.shows(r"Stopped +sh ")
    pane.press("fg", "Enter")
    pane.until(lambda: pane.depth() is None, "it to go on")
    pane.shows(READY[claude])
    assert "Remember plum" in pane.prompt("Which fruit", "A purple one.")

    pane.wrapper().terminate()
    pane.shows(r"bash-[\d.]+[#$]\s*$")
    assert pane.tmux("display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}").split() == [*"001"]
