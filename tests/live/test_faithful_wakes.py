"""A wake is faithful, or says that it is not: the cases in which an agent's own reopening misleads."""

import json
import shutil

import pytest

from tests.live.agents import claude, codex, copilot, gemini, hermes, kimi, opencode, pi, qwen
from tests.live.client import asked, notices, said, wait_for
from tests.live.marks import slowly
from tests.live.model_apis import Call
from tests.live.rig import IDLE_AFTER
from tests.live.tools import run, write_file

pytestmark = pytest.mark.live

SESSION_INDEX = {"_meta": {"jetbrains": {"air": {"version": 1, "capabilities": ["sessionIndex"]}}}}


def remembers(rig, prompt, *replies):
    """Run a turn, and say which of these earlier replies the model was sent."""
    rig.turn(prompt, f"You said: {prompt}")
    return [reply for reply in replies if reply in rig.heard(prompt)]


def test_what_claude_cleared_stays_cleared_across_two_sleeps_and_a_restart_of_the_editor(rig):
    client = rig.start(claude)
    rig.turn("Name a bird.", "A heron.")
    client.prompt("/clear")
    rig.turn("Name a fish.", "A pike.")

    for prompt in "Once.", "Twice.":
        rig.wait_until_asleep()
        assert remembers(rig, prompt, "A heron.", "A pike.") == ["A pike."]
    assert notices(client.received) == []

    replayed = said(rig.restart().received)
    assert ("A heron." in replayed, "A pike." in replayed) == (False, True)
    assert remembers(rig, "Thrice.", "A heron.", "A pike.", "Twice.") == ["A pike.", "Twice."]


@pytest.mark.parametrize(("agent", "command"), [(qwen, "/clear"), (hermes, "/reset")])
def test_what_was_cleared_stays_cleared_and_what_followed_is_kept(rig, agent, command):
    client = rig.start(agent)
    rig.turn("Name a bird.", "A heron.")
    client.prompt(command)
    rig.turn("Name a fish.", "A pike.")

    rig.wait_until_asleep()

    assert remembers(rig, "Once.", "A heron.", "A pike.") == ["A pike."]
    assert notices(client.received) == []


@pytest.mark.parametrize(
    ("agent", "command"), [slowly(claude, "/clear"), slowly(qwen, "/clear"), slowly(hermes, "/reset")]
)
def test_a_conversation_that_was_cleared_just_before_a_sleep_wakes_empty(rig, agent, command):
    client = rig.start(agent)
    rig.turn("Name a bird.", "A heron.")
    client.prompt(command)

    rig.wait_until_asleep()
    assert remembers(rig, "Once.", "A heron.") == []
    rig.wait_until_asleep()

    assert remembers(rig, "Twice.", "A heron.", "Once.") == ["Once."]
    assert notices(client.received) == []


def test_gemini_that_entered_plan_mode_by_itself_cannot_write_after_the_wake(rig):
    client = rig.start(gemini)
    client.set_mode("autoEdit")
    before, after = rig.workspace / "before", rig.workspace / "after"
    rig.turn("Write a file.", write_file(gemini, before), "Done.")
    assert before.exists()
    client.permission = "allow_once"
    rig.turn("Plan it.", Call("enter_plan_mode", {"reason": "To think."}), "Planning.")

    rig.wait_until_asleep()
    rig.turn("Write another.", write_file(gemini, after), "Done.")

    assert not after.exists()
    assert "Planning." in rig.heard("Write another.")


@pytest.mark.parametrize(
    ("agent", "version", "command"),
    [
        (codex, 1, "/status"),
        (codex, 2, "/status"),
        (gemini, 1, "/memory show"),
        *(slowly(agent, 1, "/context") for agent in (claude, copilot, hermes)),
        *(slowly(agent, 1, "/status") for agent in (qwen, kimi)),
        slowly(pi, 1, "/session"),
    ],
)
def test_a_session_whose_only_prompt_was_a_local_command_answers_after_a_sleep(rig, agent, version, command):
    client = rig.start(agent, version)
    rig.model.scripts[command] = ["The model was asked."]
    answered = client.response(client.begin_prompt(command))
    assert "error" not in answered

    rig.wait_until_asleep()
    assert rig.model.given == []

    assert said(rig.turn("Name a bird.", "A heron.")).endswith("A heron.")


def test_a_turn_that_began_by_steering_is_history(rig):
    client = rig.start(codex)
    rig.model.scripts["Name a bird."] = ["A heron."]
    client.call("_session/steering", prompt=[{"type": "text", "text": "Name a bird."}])
    wait_for("the answer", lambda: "A heron." in said(client.received))

    rig.wait_until_asleep()

    assert remembers(rig, "Once.", "A heron.") == ["A heron."]
    assert notices(client.received) == []


@pytest.mark.parametrize("way", ["/logout", slowly("logout"), slowly("authentication/logout")])
def test_a_logout_from_codex_is_final(rig, way):
    client = rig.connect(rig.configure(codex))
    client.call("authenticate", methodId="api-key", _meta={"api-key": {"apiKey": "dummy"}})
    client.new_session(rig.workspace)
    rig.turn("Name a bird.", "A heron.")
    stored = rig.home / ".codex/auth.json"
    assert stored.exists()
    if way.startswith("/"):
        client.prompt(way)
    else:
        client.call(way, sessionId=None)
    assert not stored.exists()

    rig.wait_until_asleep()
    rig.turn("Name a fish.", "A pike.")  # The scripted provider has a key of its own.

    assert not stored.exists()


@pytest.mark.parametrize(
    ("agent", "stored"), [(pi, ".pi/agent/sessions/*/*.jsonl"), (hermes, ".hermes/state.db*")]
)
def test_a_conversation_that_was_deleted_in_the_sleep_is_reported_before_the_model_answers(
    rig, agent, stored
):
    rig.start(agent)
    rig.turn("Name a bird.", "A heron.")
    rig.wait_until_asleep()
    for path in rig.home.glob(stored):
        path.unlink()

    words = said(rig.turn("Name a fish.", "A pike."))

    assert words.startswith("[idleness] The agent could not find this conversation")
    assert words.endswith("A pike.")
    assert "A heron." not in rig.heard("Name a fish.")
    assert said(rig.turn("Another fish.", "A carp.")).strip() == "A carp."


def test_claude_is_not_stopped_if_it_would_not_store_the_session(rig):
    rig.start(claude, _meta={"claudeCode": {"options": {"persistSession": False}}})
    rig.turn("Name a bird.", "A heron.")

    assert rig.stays_awake(IDLE_AFTER + 2)

    assert "reopen" in rig.why()
    assert remembers(rig, "Once.", "A heron.") == ["A heron."]


def test_claude_wakes_in_a_folder_that_was_deleted_and_made_again(rig):
    rig.start(claude).permission = "allow_once"
    rig.turn("Name a bird.", "A heron.")
    rig.wait_until_asleep()
    shutil.rmtree(rig.workspace)
    rig.workspace.mkdir()

    received = rig.turn("Write a file.", run(claude, "touch note"), "Done.")

    assert (rig.workspace / "note").exists()
    assert "A heron." in rig.heard("Write a file.")
    assert notices(received) == []


@pytest.mark.parametrize("agent", [codex, slowly(claude)])
def test_a_subscription_to_the_list_of_sessions_goes_on_under_its_id(rig, agent):
    client = rig.start(agent, capabilities=SESSION_INDEX)
    subscribed = client.call("_session/list/subscribe", sessionId=None, cwd=str(rig.workspace))
    rig.turn("Name a bird.", "A heron.")
    rig.wait_until_asleep()

    client.new_session(rig.workspace)
    rig.turn("Name a fish.", "A pike.")

    def changes():
        sent = [each["params"] for each in client.received if each.get("method") == "_session/list/changes"]
        return [each for each in sent if client.session in json.dumps(each)]

    assert {each["subscriptionId"] for each in wait_for("a change", changes)} == {
        subscribed["subscriptionId"]
    }


def test_opencode_goes_on_with_a_notice_if_its_default_model_is_gone(rig):
    rig.start(opencode)
    rig.turn("Name a bird.", "A heron.")
    rig.wait_until_asleep()
    path = rig.home / ".config/opencode/opencode.json"
    settings = json.loads(path.read_text())
    del settings["provider"]["scripted"]["models"]["one"]
    path.write_text(json.dumps({**settings, "model": "scripted/two"}))

    [notice] = notices(rig.turn("Name a fish.", "A pike."))

    assert "scripted/one" in notice
    assert rig.model.requests["Name a fish."].body["model"] == "two"
    assert "A heron." in rig.heard("Name a fish.")


ESCALATED = {"cmd": "touch note", "sandbox_permissions": "require_escalated", "justification": "To write."}
PATCH = "*** Begin Patch\n*** Add File: note\n+hello\n*** End Patch"


@pytest.mark.parametrize(
    ("agent", "call", "is_kept"),
    [
        (claude, Call("Write", {"file_path": "note", "content": "hello"}), False),
        slowly(claude, run(claude, "python3 -V"), True),
        slowly(codex, Call("exec", f"text(await tools.apply_patch({json.dumps(PATCH)}));"), False),
        slowly(codex, Call("exec", f"text(await tools.exec_command({json.dumps(ESCALATED)}));"), True),
        slowly(gemini, run(gemini, "touch note"), False),
        slowly(opencode, Call("read", {"filePath": __file__}), False),  # It is outside the workspace.
        slowly(qwen, run(qwen, "touch note"), True),
        slowly(kimi, run(kimi, "touch note"), True),
        slowly(copilot, run(copilot, "touch note"), False),
        slowly(hermes, run(hermes, "rm -r build"), False),
    ],
)
def test_a_permission_answered_always_is_kept_or_its_loss_is_told_once(rig, agent, call, is_kept):
    client = rig.start(agent, options=["--may-lose", "permission"])
    client.permission = "allow_always"
    if agent in (qwen, codex):  # Else they would not ask.
        client.set_option("mode", "default" if agent is qwen else "read-only")
    assert asked(rig.turn("Try it once.", call, "Done."))
    assert not asked(rig.turn("Try it twice.", call, "Done."))

    rig.wait_until_asleep()
    client.permission = "allow_once"
    received = rig.turn("Try it again.", call, "Done.")

    told = ['The agent was restarted, and has forgotten each permission answered "always".']
    assert (bool(asked(received)), notices(received)) == ((False, []) if is_kept else (True, told))
    assert notices(rig.turn("Name a bird.", "A heron.")) == []
