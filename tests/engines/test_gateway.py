"""The gateway, on real containers and pods."""

import asyncio
import json
import shlex
import signal
import subprocess
import threading

import acp
import pytest
from acp.schema import TextContentBlock
from acp.ws.client import create_websocket_stream

from tests.engines import kubernetes as cluster
from tests.engines.fleets import Fleet
from tests.engines.hosts import PATH
from tests.forked import IDLENESS
from tests.gateway.shell_agent import AGENT
from tests.live import agents
from tests.live.client import Client, said
from tests.live.model import Model
from tests.service.processes import eventually

pytestmark = pytest.mark.engines

REMEMBER = "echo {} >>/data/history; cat /data/history"


@pytest.fixture
def gateway(engine, name, tmp_path):
    with Fleet(tmp_path, engine, f"agent = {json.dumps(['sh', '-c', AGENT])}\n") as fleet:
        yield fleet
    assert [line for line in fleet.log() if "trace" in line] == []
    engine.remove(name)


def with_tokens(fleet):
    return fleet.env | {"IDLENESS_SERVER": fleet.url, "IDLENESS_TOKEN": fleet.token}


@pytest.fixture
def editor(gateway):
    """Runs an `idleness` command as an editor would, and gives a client with a session."""
    started = []

    def start(*arguments, **env):
        started.append(
            subprocess.Popen([*IDLENESS, *arguments], env=with_tokens(gateway) | env, stdin=-1, stdout=-1)
        )
        client = Client(started[-1], 1)
        client.initialize()
        client.new_session("/data")
        return client

    yield start
    for each in started:
        each.stdin.close()
        each.wait(60)


def discovered(fleet, name, **how):
    fleet.engine.create(name, **how)
    fleet.shows(name, state="awake")


async def test_the_sdks_websocket_client_prompts_across_a_sleep(gateway, engine, name):
    gateway.ok("PUT", "pause")  # Or on a busy machine it could sleep before its first prompt.
    discovered(gateway, name, settings={"idle-after": "3s"})
    heard = []

    class Listener:
        async def session_update(self, update, **_):
            heard.append(update.content.text)

    ticket = gateway.ok("POST", f"workspaces/{name}/tickets")["ticket"]
    stream = await create_websocket_stream(f"ws{gateway.url[4:]}/v1/workspaces/{name}/acp?ticket={ticket}")
    agent = acp.connect_to_agent(Listener(), stream)
    await agent.initialize(protocol_version=1)
    session = (await agent.new_session(cwd="/data", mcp_servers=[])).session_id
    await agent.prompt(
        session_id=session, prompt=[TextContentBlock(type="text", text=REMEMBER.format("one"))]
    )
    gateway.ok("DELETE", "pause")
    await asyncio.to_thread(gateway.shows, name, state="asleep")
    assert not engine.runs(name)
    await agent.prompt(
        session_id=session,
        prompt=[TextContentBlock(type="text", text=REMEMBER.format("two") + " /data/ended")],
    )
    await agent.close()
    assert heard == ["one", "one two gently"]
    assert ticket[-40:] not in str(gateway.log())


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_restart_leaves_only_what_had_detached_and_the_editor_carries_on(
    gateway, editor, engine, name, how
):
    discovered(gateway, name)
    client = editor("connect", name)
    client.prompt("sleep 1111 & setsid sleep 2222 </dev/null >/dev/null 2>&1 & " + REMEMBER.format("one"))
    gateway.end(how)
    if how == signal.SIGTERM:
        assert "sleep 1111" not in engine.sh(name, "ps")
    gateway.start(config="fleet.toml")
    assert said(client.prompt(REMEMBER.format("two"))) == "one two"
    running = engine.sh(name, "ps")
    assert ("sleep 1111" in running, "sleep 2222" in running) == (False, True)


def test_an_agent_that_fails_is_named_and_large_frames_cross(gateway, editor, name):
    discovered(gateway, name)
    client = editor("connect", name)
    assert len(said(client.prompt("yes x | head -c 20000; : " + "y" * 100_000))) == 19_999
    answer = client.response(client.begin_prompt("echo out of luck >&2; exit 3"))
    assert answer["error"]["message"] == "idleness: the agent exited with code 3 (out of luck)"


@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
def test_a_freeze_pauses_the_container_and_keeps_the_agent(gateway, editor, engine, name):
    discovered(gateway, name, settings={"sleep-mode": "freeze", "max-frozen": "6s", "idle-after": "3s"})
    client = editor("connect", name)
    client.prompt("secret=kept")
    gateway.shows(name, state="asleep", depth="frozen")
    assert engine.read(name)["State"]["Paused"]
    assert said(client.prompt("echo $secret")) == "kept"
    gateway.shows(name, state="asleep", depth="stopped")
    assert said(client.prompt("echo forgot $secret; cat /data/ended")) == "forgot gently"


@pytest.mark.parametrize("engine", ["kubernetes"], indirect=True)
def test_a_runtime_that_cannot_freeze_stops_and_says_so(gateway, name):
    discovered(gateway, name, settings={"sleep-mode": "freeze"})
    assert gateway.sleep(name)["depth"] == "stopped"
    assert "It is stopped, because it cannot be frozen." in gateway.idleness("why", name)[1]


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
@pytest.mark.parametrize("mode", ["stop", "freeze"])
def test_a_proxy_outside_wakes_the_workspace(gateway, editor, engine, name, mode):
    discovered(gateway, name, settings={"sleep-mode": mode})
    own = gateway.ok("POST", f"workspaces/{name}/token")["token"]
    docker = ["docker", "exec", "-i", name, "sh", "-c", AGENT]
    client = editor("run", "--workspace", name, "--", *docker, **engine.env, PATH=PATH, IDLENESS_TOKEN=own)
    client.prompt(REMEMBER.format("one"))
    eventually(lambda: gateway.sleep(name).get("phase") == "completed")
    assert said(client.prompt(REMEMBER.format("two"))) == "one two"


def test_a_hold_wakes_it_for_a_shell(gateway, engine, name):
    discovered(gateway, name)
    gateway.sleep(name)
    shell = (
        ["kubectl", "exec", f"{name}-0", "--"]
        if isinstance(engine, cluster.Kubernetes)
        else ["docker", "exec", name]
    )
    gateway.env |= {**engine.env, "PATH": PATH}
    assert gateway.idleness("hold", "--workspace", name, "--", *shell, "echo", "in") == (0, "in\n")


RELAY = """
const net = require('net');
const [from, to] = process.argv.slice(1).map(end => +end ? {port: +end, host: '127.0.0.1'} : {path: end});
net.createServer(caller => require('stream').pipeline(caller, net.connect(to), caller, () =>
{})).listen(from);
"""


@pytest.mark.parametrize("engine", ["docker", "kubernetes"], indirect=True)
def test_acpx_carries_a_conversation_with_claude_across_a_sleep(engine, name, tmp_path_factory):
    """The agent has a network of its own, with only loopback.

    A relay takes the model's port to a socket file.
    """
    folder, node = tmp_path_factory.mktemp("claude"), str(agents.BIN / "node")
    with Model() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        model.scripts |= {"Name a bird.": ["A heron."], "Name a fish.": ["A pike."]}
        command, variables = agents.claude(folder / "home", model.url)
        variables |= {
            "HOME": f"{folder}/home",
            "PATH": f"{agents.BIN}:/bin:/usr/bin",
            "SHELL": "/usr/bin/bash",
        }
        ends = str(model.server_port), f"{folder}/model"
        inside = f"ip link set lo up; {shlex.join([node, '-e', RELAY, *ends])} & exec {shlex.join(command)}"
        agent = ["env", *map("=".join, variables.items()), "unshare", "-n", "sh", "-c", inside]
        create_with(engine, name, read=["/usr", "/lib", "/lib64", str(agents.INSTALL)], write=str(folder))
        with (
            subprocess.Popen([node, "-e", RELAY, *reversed(ends)]) as relay,
            Fleet(tmp_path_factory.mktemp("fleet"), engine, f"agent = {json.dumps(agent)}\n") as fleet,
        ):
            try:
                fleet.shows(name, state="awake")
                env = with_tokens(fleet) | {"HOME": str(fleet.folder), "PATH": f"{agents.BIN}:{PATH}"}
                acpx = [
                    "acpx",
                    "--agent",
                    shlex.join([*IDLENESS, "connect", name]),
                    "--ttl",
                    "60",
                    "--format",
                    "quiet",
                ]

                def ask(*words):
                    return subprocess.check_output(
                        [*acpx, *words], cwd=folder, env=env, stdin=-3, text=True, timeout=180
                    )

                ask("sessions", "new")
                assert ask("Name a bird.").strip() == "A heron."
                eventually(lambda: fleet.sleep(name).get("phase") == "completed")
                assert (engine.runs(name), fleet.view(name)["attachments"][0]["connected"]) == (False, True)
                assert ask("Name a fish.").strip() == "A pike."
                assert "A heron." in model.requests["Name a fish."].conversation
                ask("sessions", "close")
            finally:
                relay.kill()
                model.shutdown()
                engine.remove(name)


def create_with(engine, name, read, write):
    """A workspace that sees these folders of this machine, and may make a network namespace."""
    folders, rights = {**dict.fromkeys(read, True), write: False}, ["SYS_ADMIN", "NET_ADMIN"]
    if not isinstance(engine, cluster.Kubernetes):
        mounts = (f"--volume={path}:{path}{':ro' * only_read}" for path, only_read in folders.items())
        return engine.create(name, "--network=none", *mounts, *(f"--cap-add={each}" for each in rights))
    pod = cluster.pod_spec(securityContext={"capabilities": {"add": rights}})
    for number, (path, only_read) in enumerate(folders.items()):
        pod.setdefault("volumes", []).append({"name": f"v{number}", "hostPath": {"path": path}})
        pod["containers"][0]["volumeMounts"].append(
            {"name": f"v{number}", "mountPath": path, "readOnly": only_read}
        )
    return engine.create(name, pod=pod)
