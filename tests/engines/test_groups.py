"""Groups, selectors and readiness, on Docker, Podman and Kubernetes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engines.docker import Docker, Podman
from tests.engines.fleets import Fleet
from tests.engines.kubernetes import STATEFUL_SETS, pod_spec
from tests.service.processes import eventually

pytestmark = pytest.mark.engines

NOT_READY_AT_FIRST = 'rm -f /data/ready; trap "exit 0" TERM; sleep inf & wait'


def test_an_app_and_its_database_sleep_and_wake_together(fleet, engine, name):
    app, db, settings = f"{name}-app", f"{name}-db", {"idle-after": "2s", "recheck": "1s"}
    for id in app, db:
        if isinstance(engine, Docker):
            engine.create(id, f"--label=com.docker.compose.project={name}", settings=settings)
        else:
            engine.create(id, settings={**settings, "group": name})
        fleet.shows(id, state="awake", group=name)
    fleet.report(app, "prompting")
    reported_at = fleet.view(db)["now"]
    eventually(lambda: fleet.view(db)["now"] > reported_at + 4000)
    assert (fleet.sleep(db)["reason"], engine.runs(db)) == ("group_member_active", True)
    assert f"{app}, of its group, is not idle: a turn is open" in fleet.idleness("why", db)[1]

    fleet.report(app)
    for id in app, db:
        fleet.shows(id, state="asleep")
        assert not engine.runs(id)

    fleet.ok("PUT", f"workspaces/{app}/holds/work", {"for": "1h"})
    fleet.wake(app)
    assert (fleet.view(db)["state"], engine.sh(db, "echo up")) == ("awake", "up")

    engine.remove(db)
    fleet.shows(db, attention="missing")
    code, said = fleet.idleness("wake", app)
    assert (code, f"{db}, of its group, cannot wake" in said) == (0, True)


def test_a_service_touches_only_what_its_selector_names(engine, name, tmp_path):
    def create(id, team):
        if isinstance(engine, Docker):
            return engine.create(id, f"--label=team={team}")
        engine.create(id)
        engine.patch(f"{STATEFUL_SETS}/{id}", metadata={"labels": {"team": team}})

    create(f"{name}-a", name)
    create(f"{name}-b", "other")
    with Fleet(tmp_path, engine, f'selector = {{ team = "{name}" }}\n') as fleet:
        fleet.shows(f"{name}-a", state="awake")
        create(f"{name}-c", "other")
        create(f"{name}-d", name)
        fleet.shows(f"{name}-d", state="awake")
        listed = fleet.ok("GET", "workspaces")["workspaces"]
        assert [each["id"] for each in listed] == [f"{name}-a", f"{name}-d"]

        fleet.ok("PUT", f"workspaces/{name}-b", {"runtime": "engine"})
        assert (fleet.sleep(f"{name}-b", force=True)["error"][:6], engine.runs(f"{name}-b")) == (
            "sleep_",
            True,
        )


def test_a_visit_is_answered_once_the_check_passes(fleet, engine, name):
    def check():
        if isinstance(engine, Podman):  # It leaves its timers to systemd.
            engine.api.get(f"/v4.0.0/libpod/containers/{name}/healthcheck")

    if isinstance(engine, Docker):
        health = "--health-cmd=test -e /data/ready", "--health-interval=1s", "--health-retries=1"
        engine.create(name, *health, script=NOT_READY_AT_FIRST, running=False)
    else:
        probe = {"exec": {"command": ["test", "-e", "/data/ready"]}, "periodSeconds": 1}
        engine.create(name, pod=pod_spec(NOT_READY_AT_FIRST, readinessProbe=probe), running=False)
    fleet.shows(name, state="asleep")

    def runs():
        if isinstance(engine, Docker):
            return engine.runs(name)
        return "Running" in engine.cli("get", "pods", f"--selector=app={name}")

    for _ in "first start", "after a sleep":
        with ThreadPoolExecutor() as pool:
            visit = pool.submit(fleet.client.get, f"/v1/workspaces/{name}/visit", timeout=150)
            eventually(runs)
            with pytest.raises(TimeoutError):
                visit.result(2)
            check()
            with pytest.raises(TimeoutError):
                visit.result(1)
            engine.sh(name, "touch /data/ready")
            check()
            assert visit.result().status_code == 204
        assert fleet.sleep(name, force=True)["phase"] == "completed"


@pytest.mark.parametrize("engine", ["docker"], indirect=True)
def test_a_visit_after_a_pause_does_not_wait_for_the_next_check(fleet, engine, name):
    once = "--health-cmd=test ! -e /data/checked && touch /data/checked || sleep 999"
    engine.create(name, once, "--health-interval=1s", "--health-timeout=1h")
    eventually(lambda: engine.read(name)["State"]["Health"]["Status"] == "healthy")
    engine.cli("pause", name)
    fleet.shows(name, state="asleep")
    assert fleet.client.get(f"/v1/workspaces/{name}/visit", timeout=30).status_code == 204
