"""Real Claude behind the gateway, on real containers and pods, against the scripted model."""

import json
import shlex
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import pytest

from tests.engines import kubernetes as cluster
from tests.engines.balancer import Balancer
from tests.engines.fleets import Fleet, editing
from tests.engines.hosts import PATH
from tests.forked import IDLENESS
from tests.live import agents
from tests.live.client import notices, said, updates
from tests.live.model import Model
from tests.live.model_apis import Call
from tests.service.processes import eventually
from tests.stores.postgres import PostgresServer

pytestmark = pytest.mark.engines

RELAY = """
const net = require('net');
const [from, to] = process.argv.slice(1).map(end => +end ? {port: +end, host: '127.0.0.1'} : {path: end});
net.createServer(caller => require('stream').pipeline(caller, net.connect(to), caller, () =>
{})).listen(from);
"""
JOB = """#!/bin/sh
echo "$1" >>begun
until [ -e "$1.go" ]; do sleep 0.2; done
"""


@pytest.fixture
def model(engine):
    """It listens in the engine's network."""
    with Model() as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        yield model
        model.shutdown()


@pytest.fixture
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("claude")


@pytest.fixture
def claude(engine, name, model, project):
    """Makes the workspace, and gives its runtime's `agent` line.

    The agent has a network of its own, with only loopback. A relay takes the model's port to a socket file.
    """
    node = str(agents.BIN / "node")
    command, variables = agents.claude(project / "home", model.url)
    variables |= {"HOME": f"{project}/home", "PATH": f"{agents.BIN}:/bin:/usr/bin", "SHELL": "/usr/bin/bash"}
    ends = str(model.server_port), f"{project}/model"
    inside = f"ip link set lo up; {shlex.join([node, '-e', RELAY, *ends])} & exec {shlex.join(command)}"
    agent = ["env", *map("=".join, variables.items()), "unshare", "-n", "sh", "-c", inside]
    create_with(engine, name, read=["/usr", "/lib", "/lib64", str(agents.INSTALL)], work=str(project))
    with subprocess.Popen([node, "-e", RELAY, *reversed(ends)]) as relay:
        yield f"agent = {json.dumps(agent)}\n"
        relay.kill()
    engine.remove(name)


def create_with(engine, name, read, work):
    """A workspace that sees these folders of this machine, and may make a network namespace."""
    folders, rights = {**dict.fromkeys(read, True), work: False}, ["SYS_ADMIN", "NET_ADMIN"]
    if not isinstance(engine, cluster.Kubernetes):
        mounts = (f"--volume={path}:{path}{':ro' * only_read}" for path, only_read in folders.items())
        added = (f"--cap-add={each}" for each in rights)
        return engine.create(name, "--network=none", f"--workdir={work}", *mounts, *added)
    pod = cluster.pod_spec(securityContext={"capabilities": {"add": rights}}, workingDir=work)
    for number, (path, only_read) in enumerate(folders.items()):
        pod.setdefault("volumes", []).append({"name": f"v{number}", "hostPath": {"path": path}})
        pod["containers"][0]["volumeMounts"].append(
            {"name": f"v{number}", "mountPath": path, "readOnly": only_read}
        )
    return engine.create(name, pod=pod)


@pytest.fixture
def replicas(engine, claude, tmp_path_factory):
    """Two on one database, and only the first runs."""
    with PostgresServer(fsync="off") as server, ExitStack() as stack:
        db = server.new_database()
        pair = [Fleet(tmp_path_factory.mktemp("fleet"), engine, claude, db=db) for _ in range(2)]
        stack.enter_context(pair[0])
        stack.push(pair[1])
        yield pair


def job(name, **how):
    return Call("Bash", {"command": f"./job {name}", "description": "Run a job", "timeout": 600_000, **how})


def test_a_turn_a_job_and_a_timer_outlive_replicas_and_the_engines_api(
    engine, name, model, project, replicas
):
    """The turn has a tool call for each upset, which ends while nothing can carry that news."""
    first, second = replicas

    @contextmanager
    def ended(how):
        first.end(how)
        yield
        first.start(config="fleet.toml")

    @contextmanager
    def rolled():
        second.start(config="fleet.toml")
        with ended(signal.SIGTERM):
            eventually(lambda: balancer.latest is second)
        second.end(signal.SIGTERM)
        yield
        second.start(config="fleet.toml")

    upsets = {"sigterm": ended(signal.SIGTERM), "kill": ended(signal.SIGKILL), "deploy": rolled()}
    upsets["api"] = engine.down()
    (project / "job").write_text(JOB)
    (project / "job").chmod(0o755)
    timer = Call("CronCreate", {"cron": "* * * * *", "prompt": "Check it.", "recurring": False})
    steps = timer, job("build", run_in_background=True), *map(job, upsets), job("last"), "Done."
    model.scripts |= {"Work.": steps, "Check it.": ["Checked.", "Built."]}

    def begun():
        return (project / "begun").read_text().split() if (project / "begun").exists() else []

    def completed():
        return [each["toolCallId"] for each in updates(client.received) if each.get("status") == "completed"]

    first.shows(name, state="awake")
    with (
        Balancer(first, second) as balancer,
        editing([*IDLENESS, "connect", name, "--server", balancer.url], first.env_of_a_client) as client,
    ):
        client.permission = "allow_once"
        turn = client.begin_prompt("Work.")
        eventually(lambda: {"build", "sigterm"} <= {*begun()})
        for step, upset in upsets.items():
            jobs, calls = len(begun()), len(completed())
            with upset:
                (project / f"{step}.go").touch()
                eventually(lambda jobs=jobs: len(begun()) > jobs)
            eventually(lambda calls=calls: len(completed()) > calls)
        (project / "last.go").touch()
        assert client.response(turn)["result"]["stopReason"] == "end_turn"
        eventually(lambda: "Checked." in said(client.received))
        assert first.sleep(name).get("phase") != "completed"
        (project / "build.go").touch()
        eventually(lambda: "Built." in said(client.received))

        assert said(client.received) == "Done.Checked.Built."
        assert sorted(begun()) == sorted(["build", *upsets, "last"])
        assert len(completed()) == len({*completed()}) == len(steps) - 1
        assert [each.get("id") for each in client.received if "method" not in each].count(turn) == 1
        assert {*first.runs(name)} <= {"wake completed", "sleep aborted"}
        assert notices(client.received) == []


@pytest.mark.parametrize("engine", ["docker", "kubernetes"], indirect=True)
def test_acpx_carries_a_conversation_across_a_sleep(engine, name, model, project, claude, tmp_path):
    model.scripts |= {"Name a bird.": ["A heron."], "Name a fish.": ["A pike."]}
    with Fleet(tmp_path, engine, claude) as fleet:
        fleet.shows(name, state="awake")
        env = fleet.env_of_a_client | {"HOME": str(fleet.folder), "PATH": f"{agents.BIN}:{PATH}"}
        acpx = ["acpx", "--agent", shlex.join([*IDLENESS, "connect", name]), "--ttl=60", "--format=quiet"]

        def ask(*words):
            return subprocess.check_output(
                [*acpx, *words], cwd=project, env=env, stdin=-3, text=True, timeout=180
            )

        ask("sessions", "new")
        assert ask("Name a bird.").strip() == "A heron."
        eventually(lambda: fleet.sleep(name).get("phase") == "completed")
        assert not engine.runs(name)
        assert ask("Name a fish.").strip() == "A pike."
        assert "A heron." in model.requests["Name a fish."].conversation
        ask("sessions", "close")


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_dev_server_is_browsed_before_and_after_a_sleep(engine, name, model, project, claude, tmp_path):
    """The container itself has only loopback, so here the agent shares its network."""
    (project / "index.html").write_text("the preview")
    serve = {
        "command": "busybox httpd -f -p 127.0.0.1:8000",
        "description": "Serve",
        "run_in_background": True,
    }
    model.scripts |= {"Serve it.": [Call("Bash", serve), "It is up."]}
    table = (
        claude.replace('"unshare", "-n", ', "")
        + '[policy]\nceiling = "5s"\nidle_after = "5s"\nsettle = "1s"\n'
    )
    with Fleet(tmp_path, engine, table) as fleet:

        def browse():
            fleet.ok("GET", f"workspaces/{name}/visit")
            return engine.sh(name, "busybox wget -qO- 127.0.0.1:8000 || true")

        fleet.ok("PUT", "pause")  # Claude's start may outlast these short bounds.
        fleet.shows(name, state="awake")
        with editing([*IDLENESS, "connect", name], fleet.env_of_a_client) as client:
            client.permission = "allow_once"
            client.prompt("Serve it.")
            eventually(lambda: browse() == "the preview")
        fleet.ok("DELETE", "pause")
        fleet.shows(name, state="asleep", depth="frozen")
        assert browse() == "the preview"
