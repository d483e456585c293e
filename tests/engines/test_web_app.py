"""The example web app in Chromium, and what an operator sees of its waits, on a real container."""

import json
import signal
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.engines.fleets import Fleet
from tests.gateway.shell_agent import AGENT
from tests.page.browser import Browser
from tests.service.processes import EXAMPLES, eventually

pytestmark = [pytest.mark.engines, pytest.mark.parametrize("engine", ["docker"], indirect=True)]

LONG_TURN = "touch /data/begun; until [ -e /data/go ]; do sleep 0.1; done; echo finished"


@pytest.fixture
def service(engine, name, tmp_path):
    engine.create(name)
    with Fleet(tmp_path, engine, f"agent = {json.dumps(['sh', '-c', AGENT])}\n") as fleet:
        fleet.shows(name, state="awake")
        yield fleet


@pytest.fixture
def browser(service, name):
    command, env = (
        [sys.executable, EXAMPLES / "webapp.py", name, "0"],
        service.env_of_a_client | {"no_proxy": "*"},
    )
    with Browser() as browser, subprocess.Popen(command, env=env, stdout=-1, text=True) as backend:
        try:
            browser.driver.get(backend.stdout.readline().strip())
            yield browser
        finally:
            backend.kill()


def test_the_page_outlives_a_redeploy_and_its_typing_wakes_the_container(service, browser, engine, name):
    browser.one("#draft").send_keys(f"{LONG_TURN}\n")
    eventually(lambda: "begun" in engine.sh(name, "ls /data"))
    service.end(signal.SIGKILL)
    browser.shows("#note", "cannot be reached")
    service.start(config="fleet.toml")
    browser.lists("#note", [""])
    engine.sh(name, "touch /data/go")
    browser.lists("#thread p", [LONG_TURN, "finished"])

    assert service.sleep(name, force=True)["phase"] == "completed"  # The first visit still holds it.
    assert not engine.runs(name)
    browser.wait(61)
    browser.one("#draft").send_keys("echo ag")
    service.shows(name, state="awake")
    browser.one("#draft").send_keys("ain\n")
    browser.lists("#thread p", [LONG_TURN, "finished", "echo again", "again"])
    assert prompts_that_waited(service) == 0

    assert service.sleep(name, force=True)["phase"] == "completed"
    browser.one("#draft").send_keys("echo cold\n")  # Too soon after the last visit for another.
    browser.shows("#thread p:last-child", "cold")
    eventually(lambda: prompts_that_waited(service) == 1)
    assert metric(service, "prompt_wait_seconds_sum") > metric(service, "wake_seconds_sum") / 2


def prompts_that_waited(service):
    return metric(service, "prompt_wait_seconds_count")


def metric(service, name):
    families = text_string_to_metric_families(service.client.get("/metrics").text)
    return sum(
        each.value for family in families for each in family.samples if each.name == f"idleness_{name}"
    )
