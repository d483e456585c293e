"""A real agent's terminal program under `idleness term`, at a shell's prompt in a private tmux."""

import contextlib
import json
import re
import shlex
import subprocess
import time

import psutil

from tests.live import agents
from tests.live.agents import claude, codex, gemini, opencode
from tests.live.rig import IDLE_AFTER, IDLENESS

PATIENCE = 180
READY = {
    claude: r"for shortcuts|manual mode|shift\+tab",
    codex: r"Ask Codex[\s\S]*(?i:gpt-6)",
    gemini: "Type your message",
    opencode: r"Ask anything|ctrl\+p",
}


def _claude(rig):
    """As it is once a person has set it up, and trusts the folder."""
    answered = ("hasCompletedOnboarding", "hasSeenAutoDefaultNudge", "hasResetAutoModeOptInForDefaultOffer")
    state = {
        **dict.fromkeys(answered, True),
        "customApiKeyResponses": {"approved": ["dummy"]},
        "projects": {str(rig.workspace): {"hasTrustDialogAccepted": True}},
    }
    (rig.home / ".claude.json").write_text(json.dumps(state))
    return [str(next(agents.INSTALL.glob("node_modules/@anthropic-ai/claude-agent-sdk-linux-*/claude")))]


def _codex(rig):
    with (rig.home / ".codex/config.toml").open("a") as config:
        config.write(f'[projects."{rig.workspace}"]\ntrust_level = "trusted"\n')
    return ["codex", "--sandbox", "danger-full-access", "--ask-for-approval", "on-request"]


def _gemini(rig):
    (rig.home / ".gemini/policies").mkdir()
    rule = 'toolName = "run_shell_command"\ncommandPrefix = "./job"\ndecision = "allow"\npriority = 100\n'
    (rig.home / ".gemini/policies/job.toml").write_text(f"[[rule]]\n{rule}")
    return ["gemini", "--model", "gemini-2.5-flash"]


def _opencode(rig):
    rig.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(
        {"permission": {"bash": {"*": "allow", "touch *": "ask"}}}
    )
    return ["opencode"]


class Pane:
    def __init__(self, rig, agent, *arguments, options=()):
        self.rig, self.agent = rig, agent
        self._pauses = 0
        rig.env |= agent(rig.home, rig.model.url)[1]
        program = {claude: _claude, codex: _codex, gemini: _gemini, opencode: _opencode}[agent](rig)
        policy = "--idle-after", f"{IDLE_AFTER}s", "--settle", "1s", "--recheck", "2s", *options
        where = "--db", rig.db, "--workspace", "live"
        self._command = [IDLENESS, "term", *policy, *where, "--", *program, *arguments]

    def start(self):
        script = self.rig.home / "start"
        script.write_text("exec " + shlex.join(map(str, self._command)))
        self.tmux(
            "-f", "/dev/null", "new", "-d", "-x", "110", "-y", "40", "-c", self.rig.workspace, "bash --norc"
        )
        with self.awake():
            self.press(f"sh {script}", "Enter")
            self.shows(READY[self.agent])
        return self

    @contextlib.contextmanager
    def awake(self):
        """A busy machine can take longer than these tests' idle interval to show anything."""
        self._pauses += 1
        with self.rig.paused() if self._pauses == 1 else contextlib.nullcontext():
            yield
        self._pauses -= 1

    def tmux(self, *words):
        command = ["tmux", "-u", "-S", "tmux", *map(str, words)]  # A socket's path must be short.
        return subprocess.check_output(command, cwd=self.rig.home, env=self.rig.env, text=True)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.tmux("send-keys", "-l", text)

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", *flags)

    def until(self, condition, what, every=0.1):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, f"waited in vain for {what}\n{self.screen()}\n{self.why()}"
            time.sleep(every)
        return value

    def shows(self, pattern):
        return self.until(lambda: re.search(pattern, self.screen()), pattern)

    def enter(self, text):
        self.type(text)
        self.shows(re.escape(text))
        time.sleep(0.5)  # Or Enter is taken for part of a paste.
        self.press("Enter")

    def prompt(self, text, *replies, at_once=False):
        """Return once the model has heard it. `at_once` is for one that sleeps, and so gets all in one go."""
        self.rig.model.scripts[text] = replies
        with self.awake():
            self.press(text, "Enter") if at_once else self.enter(text)
            request = self.until(lambda: self.rig.model.requests.get(text), f"the model to hear {text}")
        return request.conversation

    def why(self):
        return self.rig.why()

    def wrapper(self):
        shell = psutil.Process(int(self.tmux("display", "-p", "#{pane_pid}")))
        return shell.children()[0]

    def program(self):
        """Its first process, if it has one."""
        with contextlib.suppress(psutil.NoSuchProcess):
            [leader] = [each for each in self.wrapper().children() if "leader.py" in " ".join(each.cmdline())]
            return next(iter(leader.children()), None)
        return None

    def depth(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if not (program := self.program()):
                return "stopped"
            return "frozen" if program.status() == psutil.STATUS_STOPPED else None
        return None

    def falls_asleep(self):
        """Return how deeply."""
        return self.until(self.depth, "a sleep")

    def stays_awake(self, because):
        self.until(lambda: re.search(because, self.why()), because)
        deadline = time.monotonic() + IDLE_AFTER + 2
        while time.monotonic() < deadline:
            assert self.depth() is None, self.why()
            time.sleep(0.1)
