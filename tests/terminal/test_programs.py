"""What each program's signs mean, and how it is started again."""

import json
import shlex

import pytest

from idleness import Policy
from idleness.losses import Loss
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.terminal.observer import SESSION
from idleness_adapters.terminal.output import StatusReport, Title
from idleness_adapters.terminal.programs import program_for


class Scene:
    def __init__(self, line):
        command = shlex.split(line)
        self.program, self.monitor = program_for(command)(command[1:]), Monitor(Policy(settle=0))
        self.now = 1_800_000_000_000

    def do(self, verb, *arguments):
        signals = self.program.at(self.now)
        getattr(self.program, verb)(*arguments)
        for session, signal in signals:
            self.monitor.apply(session, signal, self.now)

    def report(self, state, id=""):
        self.do("shown", StatusReport(state, id))

    def hook(self, name, **facts):
        self.do("event", {"hook_event_name": name, "session_id": "s", "transcript_path": "/t", **facts})

    def event(self, type, pid=1, **facts):
        self.do("event", {"type": type, "pid": pid, **facts})

    def holds(self):
        leases = self.monitor.sessions[SESSION].leases.values()
        live = [each.source for each in leases if each.is_live(self.now, self.monitor.policy)]
        return ["turn"] * self.monitor.turn_open(SESSION) + live

    def again(self):
        resumption = self.program.resumption()
        return resumption and shlex.join(resumption.arguments)


@pytest.mark.parametrize(
    "line",
    ["claude -p hi", "claude --model x mcp list", "codex -c a=b exec", "gemini -p hi", "opencode run hi"],
)
def test_some_commands_are_not_interactive(line):
    assert not Scene(line).program.is_interactive


@pytest.mark.parametrize(
    "line", ["/bin/claude 'mcp is broken'", "claude --name mcp", "codex -p work resume", "vi -p"]
)
def test_the_rest_are(line):
    assert Scene(line).program.is_interactive


def test_status_reports_give_turns_questions_and_subagents():
    scene = Scene("codex")
    scene.report("blocked")
    assert scene.holds() == ["turn", "acp_question"]
    scene.report("working", "child")
    scene.report("error")
    assert scene.holds() == ["acp_subagent"]
    scene.report("clear", "child")
    assert scene.holds() == []


@pytest.mark.parametrize(("line", "is_work"), [("gemini", False), ("unknown", True)])
def test_output_is_work_until_a_known_program_says_what_it_does(line, is_work):
    scene = Scene(line)
    scene.do("stirred")
    assert scene.monitor.work == 1
    scene.do("shown", Title("◇  Ready (shop)"))
    scene.do("stirred")
    assert scene.monitor.work == 1 + is_work
    assert scene.again() is None


def test_typing_is_work_and_a_terminals_reports_are_not():
    scene = Scene("codex")
    scene.do("typed", b"\x1b[O\x1b[?62c")
    assert scene.monitor.work == 0
    scene.do("typed", b"a")
    assert scene.monitor.work == 1


def test_where_no_hook_tells_of_a_prompt_its_turn_does():
    scene = Scene("codex")
    scene.do("typed", b"hi\r")
    assert scene.program.losses == {Loss.DRAFT}
    scene.report("working")
    assert scene.program.losses == set()


TAKEN, LATER, ASKS, GOES_ON = "taken", "later", "blocked", "working"


@pytest.mark.parametrize(
    ("story", "losses"),
    [
        ([b"hi"], {Loss.DRAFT}),
        ([b"hi\x7f\x7f\x1b[<64;1;1M"], set()),
        ([b"hi\x1b[D\x7f\x7f"], {Loss.DRAFT}),
        ([b"hi\r", TAKEN], set()),
        ([b"\r"], set()),
        ([b"hi\rnext", TAKEN], {Loss.DRAFT}),
        ([b"hi\\\r", LATER, TAKEN], {Loss.DRAFT}),
        ([b"\x1b[200~a\rb\x1b[201~", TAKEN], {Loss.DRAFT}),
        ([b"put aside\x13hi\r", TAKEN], {Loss.DRAFT}),
        ([b"/model\r", b"\r", b"hi\r", TAKEN], {Loss.SETTING}),
        ([b"/review\r", TAKEN], set()),
        ([ASKS, b"\r", GOES_ON], set()),
        ([ASKS, b"2", GOES_ON], {Loss.PERMISSION}),
        ([b"hi", ASKS, b"\r", TAKEN], {Loss.DRAFT}),
    ],
)
def test_what_keys_leave_behind(story, losses):
    scene = Scene("claude")
    for step in story:
        if step == TAKEN:
            scene.hook("UserPromptSubmit")
        elif step == LATER:
            scene.now += 60_000
        elif step in (ASKS, GOES_ON):
            scene.report(step)
        else:
            scene.do("typed", step)
    assert scene.program.losses == losses


@pytest.mark.parametrize(
    ("line", "again"),
    [
        ("--model opus 'fix it' -c", "--model opus"),
        ("--resume=old --fork-session --add-dir a b", "--add-dir a b"),
        ("--dangerously-skip-permissions", "--allow-dangerously-skip-permissions"),
        ("--permission-mode acceptEdits --new=1", "--new=1"),
        ("--new value", None),
        ("--worktree", None),
        ("--mcp-config /dev/fd/63", None),
    ],
)
def test_claude_resumes_with_its_flags_in_its_latest_mode_or_not_at_all(line, again):
    scene = Scene(f"claude {line}")
    scene.report("idle")
    scene.hook("Stop", permission_mode="plan", background_tasks=[])
    assert scene.again() == (again and f"{again} --permission-mode plan --resume s")


def test_a_mode_that_was_chosen_since_the_last_prompt_gives_no_more_rights():
    claude, opencode = Scene("claude"), Scene("opencode")
    claude.report("idle")
    claude.hook("Stop", permission_mode="bypassPermissions", background_tasks=[])
    claude.do("typed", b"\x1b[9;2u")
    assert claude.again() == "--permission-mode plan --resume s"
    opencode.event("loaded")
    assert opencode.again() == ""
    opencode.do("typed", b"\t")
    assert opencode.again() is None


@pytest.mark.parametrize("prompt", ["<task-notification>done", "Check the build"])
def test_a_turn_that_claude_starts_by_itself_takes_no_draft(prompt):
    scene = Scene("claude")
    scene.hook("Stop", session_crons=[{"id": "c", "schedule": "* * * * *", "prompt": "Check the build"}])
    scene.do("typed", b"first line\\\r")
    scene.hook("UserPromptSubmit", prompt=prompt)
    assert scene.program.losses == {Loss.DRAFT}


def test_claude_starts_afresh_after_a_clear_and_not_at_all_without_its_hooks():
    scene = Scene("claude --continue")
    scene.report("idle")
    assert scene.again() is None
    scene.hook("SessionStart", source="clear")
    assert scene.again() == ""


def test_claudes_stop_hook_lists_its_tasks_and_crons():
    scene = Scene("claude")
    cron = {"id": "c", "schedule": "0 9 * * *", "recurring": True}
    scene.hook("Stop", background_tasks=[{"id": "t"}], session_crons=[cron])
    assert scene.holds() == ["claude_sdk", "claude_timer"]
    scene.hook("Stop", background_tasks=[], session_crons=[])
    assert scene.holds() == []
    scene.hook("PostToolUse", tool_name="CronCreate", tool_use_id="u", tool_input={"cron": "0 9 * * *"})
    assert scene.holds() == ["claude_timer"]


def test_claudes_shell_and_mcp_servers_can_be_lost():
    scene = Scene("claude")
    scene.hook("SessionStart", cwd="/shop")
    scene.hook("PreToolUse", cwd="/shop/web", tool_name="mcp__browser__open", tool_use_id="u")
    assert scene.program.losses == {Loss.SHELL, Loss.MCP_STATE}


def test_opencode_resumes_the_persons_session_as_it_was_last_prompted():
    scene, model = (
        Scene("opencode shop --agent build --prompt hi --mini"),
        {"providerID": "p", "modelID": "m"},
    )
    scene.event("prompt", sessionID="root", agent="plan", model=model)
    scene.event("session.created", sessionID="child", info={"parentID": "root"})
    scene.event("prompt", sessionID="child", agent="general", model=model)
    scene.event("prompt", pid=2, sessionID="nested", agent="build", model=model)
    scene.event("session.status", sessionID="child", status={"type": "busy"})
    scene.event("session.status", sessionID="root", status={"type": "idle"})
    assert scene.holds() == ["turn"]
    assert scene.again() == "shop --mini --session=root --agent=plan --model=p/m"


def test_opencodes_own_settings_are_kept():
    program, name = Scene("opencode").program, "OPENCODE_CONFIG_CONTENT"
    added = program.additions("/run/x", {name: '{"plugin": ["mine"], "theme": "dark"}'}).variables
    assert json.loads(added[name]) == {"plugin": ["mine", "file:///run/x/plugin.js"], "theme": "dark"}
    assert program.additions("/run/x", {name: "{} // with a comment"}).variables == {}
