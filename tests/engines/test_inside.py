"""What is seen inside real containers and pods: people, builds, services and mounts."""

import json
import os
import pty
import subprocess

import pytest

from tests.engines import images
from tests.engines import kubernetes as cluster
from tests.engines.fleets import Fleet, editing
from tests.engines.hosts import PATH
from tests.forked import IDLENESS
from tests.gateway.shell_agent import AGENT
from tests.live.client import Client
from tests.service.processes import eventually

pytestmark = pytest.mark.engines

SERVICES = """
mkdir -p /var/spool/cron/crontabs; echo '* * * * * sleep 50' >/var/spool/cron/crontabs/root; crond
httpd -p 127.0.0.1:8080 -h /; httpd -p 127.0.0.1:8081 -h /data -u 1000
(while :; do timeout 1 md5sum /dev/zero; sleep 9; done) &
trap 'exit 0' TERM; sleep inf & wait
"""
"""Daemons that leave their session, one of them another user's, and a supervisor with a busy child."""
HOST_PROGRAMS = [f"--volume={each}:{each}:ro" for each in ("/usr", "/lib", "/lib64")]
CHECK = "true && sleep 5"
"""It is slow, and nearly always running."""


@pytest.fixture
def service(engine, name, tmp_path):
    with Fleet(tmp_path, engine, f"agent = {json.dumps(['sh', '-c', AGENT])}\n") as fleet:
        yield fleet
    engine.remove(name)


def exec_in(engine, name, *flags):
    if isinstance(engine, cluster.Kubernetes):
        return ["kubectl", "exec", *flags, f"{name}-0", "--"]
    return ["docker", "exec", *flags, name]


def holders(service, name):
    refusal = service.sleep(name)
    return sorted(f"{each['source']} {each['program']}" for each in refusal["verdict"]["blockers"])


def test_a_person_and_their_build_hold_it_and_its_own_services_do_not(service, engine, name):
    if isinstance(engine, cluster.Kubernetes):
        probe = {"exec": {"command": ["sh", "-c", CHECK]}, "periodSeconds": 1, "timeoutSeconds": 30}
        engine.create(name, pod=cluster.pod_spec(SERVICES, livenessProbe=probe))
    else:
        engine.create(name, f"--health-cmd={CHECK}", "--health-interval=1s", script=SERVICES)
    service.shows(name, state="awake")
    engine.sh(name, "setsid tail -f /dev/null >/dev/null 2>&1 & echo $! >/data/build")
    ours, theirs = pty.openpty()
    command, env = [*exec_in(engine, name, "-it"), "sh"], os.environ | engine.env | {"PATH": PATH}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as person:
        try:
            os.write(ours, b"touch /data/here\n")
            eventually(lambda: "here" in engine.sh(name, "ls /data"))
            assert holders(service, name) == ["job tail", "terminal sh"]
            assert "a person's terminal" in service.idleness("why", name)[1]
        finally:
            os.write(ours, b"kill $(cat /data/build); exit\n")
            person.wait(60)
            os.close(ours), os.close(theirs)
    run = service.sleep(name)
    assert (run["phase"], run["depth"], run["lost"]) == ("completed", "stopped", [])


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_build_in_a_detached_tmux_holds_it_and_so_does_a_server_from_its_first_minute(
    service, engine, name
):
    engine.create(name, *HOST_PROGRAMS, "--env=LC_ALL=C.UTF-8", "--env=SHELL=/bin/sh")
    service.shows(name, state="awake")
    engine.sh(name, "cd /data; httpd -f -p 127.0.0.1:8080 >/dev/null 2>&1 & echo $! >server")
    engine.sh(name, "/usr/bin/tmux new-session -d \\; send-keys 'touch /data/here; tail -f /dev/null' Enter")
    eventually(lambda: "here" in engine.sh(name, "ls /data"))
    assert holders(service, name) == ["job tail", "server httpd"]

    engine.sh(name, "kill $(cat /data/server); /usr/bin/tmux send-keys C-c")
    run = eventually(lambda: (run := service.sleep(name)).get("phase") == "completed" and run)
    assert (run["depth"], service.view(name)["choice"]["losses"]) == ("frozen", ["shell"])


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_beside_a_proxy_outside_another_exec_and_its_agents_build_hold_it(service, engine, name):
    engine.create(name)
    service.shows(name, state="awake")
    token = service.ok("POST", f"workspaces/{name}/token")["token"]
    env = service.env_of_a_client | engine.env | {"PATH": PATH, "IDLENESS_TOKEN": token}
    inside = exec_in(engine, name, "-i")
    with editing([*IDLENESS, "run", "--workspace", name, "--", *inside, "sh", "-c", AGENT], env) as client:
        client.prompt("setsid tail -f /dev/null </dev/null >/dev/null & echo $! >/data/build")
        eventually(lambda: "job tail" in holders(service, name))
        client.prompt("kill $(cat /data/build)")
        with subprocess.Popen([*inside, "tee", "/data/here"], env=env, stdin=-1, stdout=-3):
            eventually(lambda: "here" in engine.sh(name, "ls /data"))
            assert "job tee" in holders(service, name)
        run = eventually(lambda: (run := service.sleep(name)).get("phase") == "completed" and run)
    assert (run["depth"], run["lost"]) == ("stopped", [])


@pytest.mark.parametrize(
    ("engine", "mount"),
    [("podman", "overlay"), ("podman", "image"), ("kubernetes", None)],
    indirect=["engine"],
)
def test_no_stop_loses_a_folder_that_is_not_on_lasting_storage(service, engine, name, tmp_path, mount):
    folder = "/src" if mount else "/tmp"
    if mount == "overlay":
        (tmp_path / "src").mkdir()
        engine.create(name, f"--volume={tmp_path}/src:/src:O", "--workdir=/src")
    elif mount == "image":  # Docker's command line cannot ask for one.
        volume = {"Source": images.BUSYBOX, "Destination": folder, "ReadWrite": True}
        spec = {"name": name, "image": images.BUSYBOX, "work_dir": folder, "image_volumes": [volume]}
        labelled = spec | {"labels": {"idleness.enable": "true"}, "stop_timeout": 0}
        engine.api.post("/v4.0.0/libpod/containers/create", json=labelled).raise_for_status()
        engine.start(name)
    else:
        engine.create(name, pod=cluster.pod_spec(env=[{"name": "HOME", "value": folder}]))
    service.shows(name, notKept=folder, cause="folder_not_kept")
    assert f"{folder} is on storage that a stop does not keep" in service.idleness("why", name)[1]
    service.sleep(name, force=True)
    assert (engine.runs(name), service.runs(name)[-1]) == (True, "sleep failed")


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_second_service_sees_the_firsts_agent_at_work(service, engine, name, tmp_path_factory):
    engine.create(name)
    service.shows(name, state="awake")
    env = service.env | {"IDLENESS_SERVER": service.url, "IDLENESS_TOKEN": service.token}
    with (
        subprocess.Popen([*IDLENESS, "connect", name], env=env, stdin=-1, stdout=-1) as editor,
        Fleet(tmp_path_factory.mktemp("second"), engine) as second,
    ):
        (client := Client(editor, 1)).initialize()
        client.new_session("/data")
        client.begin_prompt("touch /data/begun; sleep 600")
        eventually(lambda: "begun" in engine.sh(name, "ls /data"))
        second.shows(name, state="awake")
        second.report(name)
        assert "prompt_turn_active" in str(second.sleep(name)["verdict"])
        editor.kill()


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
@pytest.mark.parametrize(("flag", "script"), [("--memory=1g", "rm /bin/sh"), ("--memory=64m", "true")])
def test_one_that_has_no_room_or_no_shell_sleeps_by_its_reports_and_says_so(
    engine, name, tmp_path, flag, script
):
    with Fleet(tmp_path, engine) as service:
        service.add(name, flag)
        engine.sh(name, script)
        assert service.sleep(name)["phase"] == "completed"
        assert "cannot look inside" in service.idleness("why", name)[1]
    engine.remove(name)
