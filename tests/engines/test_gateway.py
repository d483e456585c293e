"""The gateway, on real containers and pods."""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import acp
import pytest
from acp.schema import TextContentBlock
from acp.ws.client import create_websocket_stream

from tests.engines import images
from tests.engines import kubernetes as cluster
from tests.engines.fleets import Fleet, editing
from tests.engines.hosts import PATH
from tests.forked import IDLENESS
from tests.gateway.shell_agent import AGENT
from tests.live.client import notices, said
from tests.manual import PAGES, ROOT, blocks
from tests.service.processes import eventually

pytestmark = pytest.mark.engines

REMEMBER = "echo {} >>/data/history; cat /data/history"


@pytest.fixture
def gateway(engine, name, tmp_path):
    with Fleet(tmp_path, engine, f"agent = {json.dumps(['sh', '-c', AGENT])}\n") as fleet:
        yield fleet
    assert [line for line in fleet.log() if "trace" in line] == []
    engine.remove(name)


@pytest.fixture
def editor(gateway):
    with ExitStack() as stack:
        yield lambda *arguments, **env: stack.enter_context(
            editing([*IDLENESS, *arguments], gateway.env_of_a_client | env, "/data")
        )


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


def test_the_kit_needs_no_tar_no_root_and_only_a_volume_and_a_failure_is_named(
    gateway, editor, engine, name, tmp_path
):
    """The first five programs are those that the docs ask for, and the rest are the agent's."""
    programs = "head mkdir mv rm chmod sed grep cut xargs echo sleep yes id"
    engine.load(images.bare(tmp_path / "bare.tar", *programs.split()))
    if isinstance(engine, cluster.Kubernetes):
        rights = {"runAsUser": 1000, "readOnlyRootFilesystem": True}
        engine.create(name, pod=cluster.pod_spec(image=images.BARE, securityContext=rights))
    else:
        engine.create(name, "--user=1000", "--read-only", f"--volume={name}:/data", image=images.BARE)
    gateway.shows(name, state="awake")
    client = editor("connect", name)
    assert said(client.prompt("id -u; command -v tar; mkdir /bin/new || echo refused")) == "1000 refused"
    assert len(said(client.prompt("yes x | head -c 20000; : " + "y" * 100_000))) == 19_999
    answer = client.response(client.begin_prompt("echo out of luck >&2; exit 3"))
    assert re.fullmatch(r"idleness: the agent exited with code 3 .*out of luck\)", answer["error"]["message"])


@pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)
def test_it_pauses_while_a_stop_would_lose_a_server_and_at_last_names_the_loss(gateway, editor, engine, name):
    gateway.ok("PUT", "pause")
    discovered(gateway, name, settings={"idle-after": "2s", "ceiling": "3s", "max-frozen": "8s"})
    client = editor("connect", name)
    client.prompt("secret=kept; httpd -f -p 8080 </dev/null &")
    gateway.ok("DELETE", "pause")
    gateway.shows(name, state="asleep", depth="frozen")
    assert engine.read(name)["State"]["Paused"]
    assert said(client.prompt("echo $secret; pidof httpd | wc -w")) == "kept 1"
    gateway.shows(name, state="asleep", depth="stopped")
    turn = client.prompt("echo forgot $secret; cat /data/ended")
    assert said(turn).endswith("forgot gently")
    assert "server" in notices(turn)[0]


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


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_the_readmes_example_works_for_an_editor_on_another_path(engine, tmp_path):
    """The image's agent keeps all that it hears."""
    (tmp_path / "agent").write_text(f"#!/bin/sh\ntee /data/heard | sh -c {shlex.quote(AGENT)}\n")
    (tmp_path / "agent").chmod(0o755)
    (tmp_path / "Dockerfile").write_text(
        f"FROM {images.BUSYBOX}\nCOPY agent /bin/claude-agent-acp\nWORKDIR /workspace\n"
    )
    engine.cli("build", "--tag=my-image", tmp_path)
    [example] = (each for each in blocks(PAGES["README.md"], "sh") if "idleness connect" in each)
    export, *setup, connect = example.splitlines()
    env = os.environ | engine.env | {"PATH": f"{Path(sys.executable).parent}:{PATH}"}
    script = "\n".join([export, *setup, "read -r _ || kill $!; wait"])

    def is_discovered():
        return not subprocess.run(["sh", "-c", f"{export}; idleness why dev"], env=env).returncode

    with subprocess.Popen(["sh", "-ec", script], cwd=ROOT, env=env, stdin=-1):
        eventually(is_discovered)
        with editing(["sh", "-c", f"{export}\nexec {connect}"], env) as client:
            assert said(client.prompt("pwd")) == "/workspace"
        heard = map(json.loads, engine.sh("dev", "cat /data/heard").splitlines())
        assert [each["params"]["cwd"] for each in heard if each["method"] == "session/new"] == ["/workspace"]
    engine.remove("dev")
