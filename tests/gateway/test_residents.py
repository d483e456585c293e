"""Real residents, in a workspace that is a folder of this machine, behind a real service."""

import contextlib
import getpass
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from idleness.values import digest
from tests.forked import IDLENESS, outcome
from tests.gateway.shell_agent import AGENT
from tests.live.client import Client, notices, said
from tests.service.processes import Service, eventually
from tests.stores.postgres import free_port

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux makes a kit")

SECRET = "s3cr3t-of-a-login-and-an-mcp-server"


class Box(Service):
    """Its one workspace has the service's own `idleness` on its path, or else gets the kit."""

    def __init__(self, folder):
        super().__init__(folder)
        self.id, self.home, self._editors = secrets.token_hex(6), folder / "home", []
        self.home.mkdir()

    def sh(self, path=f"{Path(sys.executable).parent}:/usr/bin:/bin"):
        own = {"HOME": self.home, "DATA": self.home, "PATH": path, "spring.profiles.active": "dev"}
        return ["env", "-i", "-C", str(self.home), *(f"{name}={each}" for name, each in own.items()), "sh"]

    def serve(self, shell):
        steps = {"snapshot": ["echo", "none"], "verify": ["true"], "stop": ["true"], "wake": ["true"]}
        table = steps | {"shell": shell, "agent": ["sh", "-c", AGENT]}
        lines = (f"{name} = {json.dumps(each)}" for name, each in table.items())
        (self.folder / "box.toml").write_text(
            "\n".join(['db = "db"\n[runtimes.box]\nkind = "command"', *lines])
        )
        self.start()
        self.ok("PUT", f"workspaces/{self.id}", {"runtime": "box"})

    def editor(self, **params):
        env = self.env | {"IDLENESS_SERVER": self.url, "IDLENESS_TOKEN": self.token}
        self._editors.append(subprocess.Popen([*IDLENESS, "connect", self.id], env=env, stdin=-1, stdout=-1))
        client = Client(self._editors[-1], 1)
        client.initialize()
        client.call("authenticate", methodId="key", _meta={"key": SECRET})
        client.new_session("/an/editors/own/path", **params)
        return client

    def residents(self):
        def is_ours(words):
            return "idleness_adapters.resident" in words and words[-1].endswith(digest(self.id))

        return [each for each in psutil.process_iter(["cmdline"]) if is_ours(each.info["cmdline"] or [])]

    def __exit__(self, *_):
        super().__exit__()
        for editor in self._editors:
            editor.kill()
            editor.wait()
        for resident in self.residents():
            for each in *resident.children(recursive=True), resident:
                with contextlib.suppress(psutil.Error):
                    each.kill()
        for path in Path(f"/dev/shm/idleness-{os.getuid()}").glob(f"{digest(self.id)}*"):
            path.unlink()


@pytest.fixture
def box(tmp_path):
    with Box(tmp_path) as box:
        yield box


def outlives_a_kill(box):
    client = box.editor(mcpServers=[{"name": "m", "env": [{"name": "KEY", "value": SECRET}]}])
    turn = client.begin_prompt("touch begun; until [ -e go ]; do sleep 0.05; done; echo finished")
    eventually((box.home / "begun").exists)
    box.end(signal.SIGKILL)
    (box.home / "go").touch()
    box.start()
    assert client.response(turn)["result"] == {"stopReason": "end_turn"}
    assert said(client.received) == "finished"
    return client


def test_a_turn_outlives_the_service_and_a_killed_resident_is_a_crash(box):
    box.serve(box.sh())
    client = outlives_a_kill(box)
    assert not (box.home / ".cache").exists()

    turn = client.begin_prompt("touch again; sleep 600")
    eventually(lambda: "prompt_turn_active" in str(box.ok("GET", f"workspaces/{box.id}")))
    box.residents()[0].kill()
    assert "was restarted" in client.response(turn)["error"]["message"]
    assert said(client.prompt("echo back")).endswith("back")
    [crash] = box.ok("GET", f"workspaces/{box.id}/runs")["runs"]
    assert (crash["trigger"], len(notices(client.received))) == ("crash", 1)

    written = [*box.folder.rglob("*"), *Path(f"/dev/shm/idleness-{os.getuid()}").iterdir()]
    assert [each for each in written if each.is_file() and SECRET.encode() in each.read_bytes()] == []


@pytest.mark.engines
def test_the_kit_is_copied_past_a_copy_that_was_cut_short_and_leaks_nothing(box):
    cut_short = box.home / ".cache/idleness-kits/copy.99999999"
    cut_short.mkdir(parents=True)
    (cut_short / "python.sh").write_text("exit 1")
    box.serve(box.sh(path="/usr/bin:/bin"))
    client = box.editor()
    names = {
        each.partition("=")[0] for each in said(client.prompt("cat /proc/$$/environ | xargs -0")).split()
    }
    assert names == {"HOME", "DATA", "PATH", "spring.profiles.active", "PWD", "IDLENESS_AGENT"}
    assert str(box.home) in box.residents()[0].exe()
    assert not cut_short.exists()


@pytest.fixture
def ssh(box):
    """The command that gives a shell, through a private sshd on loopback."""
    if not (sshd := shutil.which("sshd", path="/usr/sbin")) or os.geteuid():
        pytest.skip("it needs sshd, and root")
    port, key = free_port(), box.folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    (box.folder / "hosts").write_text(f"[127.0.0.1]:{port} {key.with_suffix('.pub').read_text()}")
    options = f"AuthorizedKeysFile={key}.pub StrictModes=no PidFile=none ListenAddress=127.0.0.1:{port}"
    options += f" SetEnv=HOME={box.home}"  # So that no login runs this user's own start-up files.
    server = [sshd, "-D", "-f/dev/null", f"-h{key}", *(f"-o{each}" for each in options.split())]
    # It is the first process of a machine of its own, with the /run/sshd that it needs.
    machine = ["unshare", "--mount-proc", "--pid", "--kill-child", "sh", "-c"]
    server = [*machine, 'mount -t tmpfs - /run && mkdir /run/sshd && exec "$@"', "-", *server]
    login = (
        f"ssh -F/dev/null -i{key} -p{port} -oBatchMode=yes -oUserKnownHostsFile={box.folder}/hosts".split()
    )
    login.append(f"{getpass.getuser()}@127.0.0.1")
    with subprocess.Popen(server) as process:
        eventually(lambda: process.poll() or subprocess.run([*login, "true"], check=False).returncode == 0)
        yield login
        process.kill()


@pytest.mark.engines
def test_over_ssh_a_turn_outlives_the_service_and_a_person_is_seen(box, ssh):
    box.serve([*ssh, *box.sh(path="/usr/bin:/bin")])
    outlives_a_kill(box)

    def sleep():
        return box.client.post(f"/v1/workspaces/{box.id}/sleep").json()

    with subprocess.Popen([*ssh, "-tt", f"touch {box.home}/here; exec sh"], stdin=-1, stdout=-3) as person:
        eventually((box.home / "here").exists)
        assert [(each["source"], each["program"]) for each in sleep()["verdict"]["blockers"]] == [
            ("terminal", "sh")
        ]
        person.communicate(b"exit\n")
    assert (sleep()["phase"], box.state(box.id)) == ("completed", "asleep")


def test_an_agent_that_outlives_its_editor_has_the_answer_for_the_next_and_then_exits(box):
    def editor():
        command = ["run", "--db", "db", "--outlive", "--workspace", "w", "--", "sh", "-c", AGENT]
        env = box.env | {"DATA": str(box.home)}
        client = Client(
            subprocess.Popen([*IDLENESS, *command], cwd=box.home, env=env, stdin=-1, stdout=-1), 1
        )
        client.initialize()
        return client

    first = editor()
    first.new_session(box.home)
    first.begin_prompt("echo $PPID >begun; until [ -e go ]; do sleep 0.05; done; echo finished")
    daemon = psutil.Process(
        int(eventually(lambda: (box.home / "begun").exists() and (box.home / "begun").read_text()))
    )
    try:
        first.process.kill()
        first.process.wait()
        (box.home / "go").touch()
        second = editor()
        second.reopen_session("s", box.home, "session/resume")
        eventually(lambda: said(second.received) == "finished")
        second.process.stdin.close()
        assert second.process.wait(60) == 0
        assert daemon.is_running()
        eventually(lambda: outcome("sleep", "w", "--db", str(box.home / "db"), env=box.env)[0] == 0)
        eventually(lambda: not daemon.is_running() or daemon.status() == psutil.STATUS_ZOMBIE)
    finally:
        with contextlib.suppress(psutil.Error):
            daemon.terminate()
