"""The example's alert rules, against what a service really gives."""

import json
import os
import re
import shutil
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from idleness import StoreError
from tests.service.processes import EXAMPLES

RULES = EXAMPLES / "alerts.yaml"
MISSING = "promtool is not installed (on Debian: apt install prometheus)"
CAUSES = {
    "IdlenessDown": ("up", {}, "0x300"),
    "IdlenessCannotWrite": ("idleness_store_writable", {}, "0x300"),
    "IdlenessStoreFailing": ("idleness_run_failures_total", {"category": "store_unavailable"}, "0+1x300"),
    "IdlenessWakesFailing": ("idleness_flagged_workspaces", {"attention": "wake_failing"}, "1x300"),
    "IdlenessWorkLost": ("idleness_losses_total", {"trigger": "max_awake"}, "0+1x300"),
    "IdlenessWakesSlow": ("idleness_wake_seconds_bucket", {"le": "+Inf"}, "0+1x300"),
    "IdlenessPromptsSlow": (
        "idleness_prompt_wait_seconds_bucket",
        {"le": "+Inf", "depth": "stopped"},
        "0+1x300",
    ),
    "IdlenessNeedsAttention": ("idleness_flagged_workspaces", {"attention": "missing"}, "1x300"),
    "IdlenessPaused": ("idleness_paused", {}, "1x300"),
}
"""For each alert: the series that must set it off, and their values, a minute apart."""


async def test_each_alert_fires_on_its_own_cause_and_none_on_a_healthy_service(api, tmp_path):
    if not shutil.which("promtool"):
        (pytest.fail if os.environ.get("IDLENESS_TEST_REQUIRE_PROMTOOL") else pytest.skip)(MISSING)
    families = text_string_to_metric_families((await api.call("GET", "/metrics")).text)
    scraped = [("up", {}, 1), *(sample[:3] for family in families for sample in family.samples)]
    assert re.findall(r"alert: (\w+)", RULES.read_text()) == [*CAUSES]

    def case(alert, changed="", having=None, values=""):
        series = [
            {
                "series": name + "{" + "".join(f'{k}="{v}",' for k, v in labels.items()) + 'job="idleness"}',
                "values": values if name == changed and having.items() <= labels.items() else f"{value}x300",
            }
            for name, labels, value in scraped
            if name in RULES.read_text()
        ]
        firing = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "250m"}
        expected = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        return {
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": [firing | {"exp_samples": expected}],
        }

    cases = [case(None), *(case(alert, *cause) for alert, cause in CAUSES.items())]
    script = {"rule_files": [str(RULES)], "evaluation_interval": "10m", "tests": cases}
    (tmp_path / "cases.yaml").write_text(json.dumps(script))
    for command in ("check", "rules", RULES), ("test", "rules", tmp_path / "cases.yaml"):
        done = subprocess.run(["promtool", *command], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


async def test_a_store_that_reads_but_cannot_write_shows_in_the_metrics(api):
    async def full(*_):
        raise StoreError("the disk is full")

    api.store.commit = full
    await api.clock.advance("6s")
    assert "idleness_store_writable 0.0" in (await api.call("GET", "/metrics")).text
