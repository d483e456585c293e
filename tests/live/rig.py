"""One real agent behind the proxy, with a scratch home and workspace and the scripted model."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from tests.live import agents
from tests.live.client import Client, wait_for

IDLENESS = Path(sys.executable).with_name("idleness")
IDLE_AFTER = 2
SETTLING = 3  # The wait after background work, before the idle interval starts.
LONG = SETTLING + IDLE_AFTER + 2  # A proxy that missed work of this length would sleep, even after settling.
MIB = 2**20


class Rig:
    def __init__(self, scratch, model):
        self.model = model
        self.home = scratch / "home"
        self.workspace = scratch / "workspace"
        self.db = scratch / "idleness.db"
        self.log = scratch / "stderr.log"
        self.client = None
        # Built from nothing, so that no real key or setting reaches an agent.
        self.env = {
            "PATH": f"{agents.BIN}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(scratch / "tmp"),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
        }
        for directory in (self.home, self.workspace, scratch / "tmp"):
            directory.mkdir()
        self.log.touch()
        shutil.copy(Path(__file__).with_name("job"), self.workspace)
        self._earlier_pids = set(psutil.pids())

    def configure(self, agent, *options):
        """Set `agent` up, and return the command that runs it behind the proxy."""
        command, variables = agent(self.home, self.model.url)
        self.env |= variables
        # A test's own options come later, and win.
        policy = [
            "--idle-after",
            f"{IDLE_AFTER}s",
            "--settle",
            f"{SETTLING}s",
            "--sleep-mode",
            "stop",
            *options,
        ]
        return [str(IDLENESS), "run", *policy, "--db", str(self.db), "--workspace", "live", "--", *command]

    def start(self, agent, version=1, capabilities=None, options=(), **params):
        """Start `agent` behind the proxy, and return a client with a new session, opened with `params`."""
        self.connect(self.configure(agent, *options), version, capabilities)
        self.client.new_session(self.workspace, **params)
        return self.client

    @contextlib.contextmanager
    def paused(self):
        """For starting an agent under a ceiling that is shorter than its start."""
        self.run(IDLENESS, "pause", "--db", self.db)
        yield
        self.run(IDLENESS, "resume", "--db", self.db)

    def restart(self, method="session/load"):
        """Close the editor and open it again: a new proxy on the same database reopens the session."""
        old = self.client
        old.process.stdin.close()
        old.process.wait(timeout=90)
        self.connect(old.process.args, old.version, old.capabilities)
        self.client.reopen_session(old.session, self.workspace, method)
        return self.client

    def connect(self, command, version=1, capabilities=None):
        """Run a command from `configure`, and return a client that has greeted it and has no session."""
        with self.log.open("ab") as log:
            proxy = subprocess.Popen(
                command,
                cwd=self.workspace,
                env=self.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self.client = Client(proxy, version, capabilities)
        self.client.initialize()
        return self.client

    def turn(self, prompt, *replies):
        """Run a turn in which the model gives `replies`, and return what the client received."""
        self.model.scripts[prompt] = replies
        return self.client.prompt(prompt)

    def run(self, *command):
        """Run a command as the agent's user would, and return its output."""
        with self.log.open("ab") as log:
            return subprocess.check_output(
                command,
                cwd=self.workspace,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stderr=log,
                text=True,
                timeout=90,
            )

    def state(self):
        status = json.loads(self.run(IDLENESS, "status", "--json", "--db", self.db))
        return {workspace["id"]: workspace["state"] for workspace in status["workspaces"]}.get("live")

    def why(self):
        return self.run(IDLENESS, "why", "live", "--db", self.db)

    def is_asleep(self):
        """By the proxy's log, which is far cheaper to poll than `state`."""
        return re.findall(r"live is (asleep|awake)", self.log.read_text())[-1:] == ["asleep"]

    def wait_until_asleep(self):
        wait_for("the agent to sleep", self.is_asleep)

    def stays_awake(self, seconds):
        before = self.logged("is asleep")
        time.sleep(seconds)
        return not self.is_asleep() and self.logged("is asleep") == before

    def heard(self, prompt):
        """The conversation that the model was last sent for this prompt."""
        return self.model.requests[prompt].conversation

    def mcp_server(self):
        """An entry for `mcpServers`, and the file that shows that it was started."""
        stamp, script = self.home / "mcp-started", Path(__file__).with_name("mcp_server.py")
        server = {"name": "idle", "command": sys.executable, "args": [str(script), str(stamp)], "env": []}
        return server, stamp

    def logged(self, word):
        return [line for line in self.log.read_text().splitlines() if word in line]

    def stamps(self):
        """What `job` has written, such as "build start" and "build end"."""
        stamps = self.workspace / "jobs.log"
        return stamps.read_text().splitlines() if stamps.exists() else []

    def processes(self):
        """All that this rig started and that still lives. In our own PID namespace, that includes orphans."""
        found = psutil.process_iter(["status", "cmdline"])
        return [
            process
            for process in found
            if process.pid not in self._earlier_pids and process.info["status"] != psutil.STATUS_ZOMBIE
        ]

    def agent_processes(self):
        return [process for process in self.processes() if process.pid != self.client.process.pid]

    def agent_commands(self):
        return [" ".join(process.info["cmdline"]) for process in self.agent_processes()]

    def agent_mib(self):
        """The proportional set size of the agent's processes, which counts shared pages once."""
        total = 0
        for process in self.agent_processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / MIB

    def proxy_mib(self):
        return psutil.Process(self.client.process.pid).memory_info().rss / MIB

    def close(self):
        while processes := self.processes():
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        if self.client:
            self.client.process.wait()
            with contextlib.suppress(BrokenPipeError):
                self.client.process.stdin.close()
