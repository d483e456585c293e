"""What is particular to Docker and Podman."""

import json
import re
import shutil
import subprocess

import pytest

from tests.engines import images
from tests.engines.docker import SLEEPER
from tests.engines.fleets import Fleet
from tests.engines.hosts import PATH
from tests.manual import PAGES, blocks
from tests.service.processes import EXAMPLES, Service, eventually
from tests.service.test_first_steps import AWAIT_THE_SERVICE

pytestmark = [pytest.mark.engines, pytest.mark.parametrize("engine", ["docker", "podman"], indirect=True)]


def test_the_page_takes_a_labelled_container_to_its_first_sleep(engine, tmp_path):
    start, *steps = blocks(PAGES["docs/first-sleep.md"], "sh")
    engine.cli("tag", images.BUSYBOX, "busybox")
    shutil.copy(EXAMPLES / "docker.toml", tmp_path)
    env = Service(tmp_path).env | engine.env
    env["PATH"] = env["PATH"].replace(":", f":{PATH}:", 1)
    script = ["sh", "-ec", "".join([start, AWAIT_THE_SERVICE, *steps])]
    done = subprocess.run(script, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stdout + done.stderr
    said = "until something reports on it", "dev stays awake: a turn is open", "dev is awake.\nstill here\n"
    assert re.search(".*".join(map(re.escape, said)), done.stdout, re.S), done.stdout
    assert "sleep of dev (due): completed" in done.stdout


def test_the_very_same_container_wakes_with_its_volumes_and_limits(fleet, engine, name):
    fleet.add(name, f"--volume={name}:/volume", "--memory=64m", "--tmpfs=/tmp", "--label=team=a")
    engine.sh(name, "echo kept > /volume/notes")
    before = engine.read(name)
    assert fleet.sleep(name)["phase"] == "completed"
    fleet.wake(name)
    after = engine.read(name)
    assert (after["Id"], after["HostConfig"]["Memory"]) == (before["Id"], 64 * 2**20)
    assert (engine.sh(name, "cat /volume/notes"), fleet.view(name)["labels"]["team"]) == ("kept", "a")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--rm", "create it without --rm"),
        ("--tmpfs=/work", "mount a lasting volume there"),
        ("--mount=type=tmpfs,target=/work", "mount a lasting volume there"),
        ("--volume={name}:/work", "mount a lasting volume there"),
    ],
    ids=["rm", "tmpfs", "mounted tmpfs", "volume in memory"],
)
def test_one_whose_files_would_not_survive_is_not_stopped_even_by_force(fleet, engine, name, flags, advice):
    engine.cli("volume", "create", "--opt=type=tmpfs", "--opt=device=tmpfs", name)
    fleet.add(name, flags.format(name=name))
    assert fleet.sleep(name, force=True)["run"]["failure"]["category"] == "degraded_snapshot"
    assert (engine.runs(name), advice in fleet.idleness("why", name)[1]) == (True, True)


def test_a_paused_one_is_asleep_and_a_wake_lets_it_go_on(fleet, engine, name):
    fleet.add(name)
    pid = engine.read(name)["State"]["Pid"]
    engine.cli("pause", name)
    fleet.shows(name, state="asleep")
    fleet.wake(name)
    assert (engine.sh(name, "echo up"), engine.read(name)["State"]["Pid"]) == ("up", pid)


def test_a_rename_is_one_workspace_gone_and_another_come(fleet, engine, name):
    fleet.add(name)
    engine.cli("rename", name, f"{name}-new")
    fleet.shows(name, attention="missing")
    fleet.shows(f"{name}-new", state="awake")
    assert "sleeps in" not in fleet.idleness("why", name)[1]


def test_a_restart_by_hand_is_recorded_and_a_crash_loop_does_not_keep_it_awake(fleet, engine, name):
    fleet.add(name)
    before = len(fleet.runs(name))
    engine.cli("restart", name)
    eventually(lambda: "outside_start completed" in fleet.runs(name)[before:])

    fleet.add(f"{name}-loop", "--restart=always", settings={"idle-after": "3s"}, script="sleep 0.5; exit 1")
    eventually(lambda: "sleep completed" in fleet.runs(f"{name}-loop"))
    engine.remove(f"{name}-loop")


def test_a_workspace_named_like_the_start_of_a_containers_id_does_not_reach_it(fleet, engine, name):
    fleet.add(name)
    prefix = engine.read(name)["Id"][:8]
    fleet.register(prefix, "engine")
    fleet.shows(prefix, attention="missing")


def test_one_that_is_registered_first_has_its_token_before_it_exists(fleet, engine, name):
    token = fleet.ok("PUT", f"workspaces/{name}", {"runtime": "engine", "labels": {"owner": "a"}})["token"]
    fleet.shows(name, attention="missing")
    engine.create(name, settings={"idle-after": "1h"})
    view = fleet.shows(name, attention=None, state="awake", labels={"owner": "a"})
    own = fleet.client.get(f"/v1/workspaces/{name}/holds", headers={"Authorization": f"Bearer {token}"})
    assert (own.status_code, view["policy"]["idleAfter"]) == (200, 3_600_000)


def test_a_wake_that_the_engine_refuses_says_so_and_goes_on_trying(fleet, engine, name, tmp_path):
    (source := tmp_path / "source").mkdir()
    fleet.add(name, f"--mount=type=bind,source={source},target=/source")
    fleet.sleep(name)
    source.rmdir()
    code, said = fleet.idleness("wake", name)
    assert (code, "(cannot_start)" in said) == (1, True)
    source.mkdir()
    fleet.shows(name, state="awake", cause=None)


def test_commands_in_the_table_take_a_copy_and_a_failed_one_stops_nothing(engine, name, tmp_path):
    copy = f"docker -H unix://{engine.socket} cp $IDLENESS_WORKSPACE:/data $IDLENESS_RUN; echo $IDLENESS_RUN"
    steps = {"snapshot": copy, "verify": 'test -s "$IDLENESS_SNAPSHOT/notes"'}
    more = "".join(f"{step} = {json.dumps(['sh', '-c', script])}\n" for step, script in steps.items())
    with Fleet(tmp_path, engine, more) as fleet:
        fleet.add(name)
        assert (fleet.sleep(name)["error"], engine.runs(name)) == ("sleep_failed", True)
        engine.sh(name, "echo kept > /data/notes")
        run = fleet.sleep(name)
    assert ((tmp_path / run["id"] / "notes").read_text(), engine.runs(name)) == ("kept\n", False)


def test_cpu_and_requests_are_progress_and_pings_are_not(fleet, engine, name):
    engine.create(f"{name}-peer", enable=None, script=f"httpd -h /etc; nc -ll -p 7 -e cat & {SLEEPER}")
    peer = engine.sh(f"{name}-peer", "ip -4 -o address show eth0").split()[3].partition("/")[0]
    scripts = {
        "build": "md5sum /dev/zero",
        "poll": f"while :; do wget -qO- http://{peer}/passwd; sleep 1; done",
        "ping": f"while :; do echo ping; sleep 1; done | nc {peer} 7",
    }
    settings = {"idle-after": "1s", "ceiling": "12s"}
    for each, script in scripts.items():
        # With no room for a resident, only the engine's own measure shows progress.
        engine.create(f"{name}-{each}", "--memory=64m", settings=settings, script=f"({script}) & {SLEEPER}")
        fleet.shows(f"{name}-{each}", state="awake")
    for each in scripts:
        fleet.report(f"{name}-{each}", runtimeWorkState="active")

    fleet.shows(f"{name}-ping", state="asleep")
    for each in "build", "poll":
        [lease] = fleet.view(f"{name}-{each}")["verdict"]["blockers"]
        assert (each, lease["limit"] - lease["since"] > 12_000) == (each, True)
        engine.remove(f"{name}-{each}")
    assert eventually(lambda: engine.cli("logs", f"{name}-ping")).startswith("ping"), "it did ping"


def test_a_late_report_of_a_turns_end_does_not_undo_a_pause(fleet, engine, name):
    fleet.add(name)
    fleet.report(name, "prompting")
    engine.cli("pause", name)
    fleet.shows(name, state="asleep")
    fleet.report(name)
    found = fleet.view(name)["wakeOwed"], engine.read(name)["State"]["Status"], fleet.runs(name)[-1]
    fleet.wake(name)  # Under cgroups v1 a frozen process cannot be killed, so its engine would never end.
    assert found == (False, "paused", "outside_stop completed")


def test_a_backend_hears_of_a_turn_a_sleep_and_a_wake_and_finance_sees_the_time(fleet, engine, name):
    fleet.add(name, f"--label=team={name}")
    with fleet.client.stream("GET", "/v1/events", params={"label": f"team={name}"}) as response:
        fleet.report(name, "prompting")
        fleet.report(name)
        fleet.sleep(name)
        fleet.wake(name)
        kinds = (line.removeprefix("event: ") for line in response.iter_lines() if line.startswith("event: "))
        assert [next(kinds) for _ in range(3)] == ["turn_ended", "slept", "woke"]
    rows = [row for row in fleet.ok("GET", "usage?by=team")["rows"] if row["label"] == name]
    assert all(sum(row[use] for row in rows) for use in ("work", "idle", "stopped"))
