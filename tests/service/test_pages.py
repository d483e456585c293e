"""The service's pages say what it does."""

import re

from idleness import Call, SystemClock
from idleness_adapters.cli.runtimes import open_runtimes
from idleness_adapters.cli.settings import load
from tests.service.processes import EXAMPLES

SERVICE, RUNTIMES = ((EXAMPLES.parent / f"{name}.md").read_text() for name in ("service", "runtimes"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page, re.M | re.S)


async def test_every_route_and_metric_is_listed(api):
    listed = set(re.findall(r"`([A-Z]+) ([/{]\S+)`", SERVICE.replace("{ws}", "/v1/workspaces/{id}")))
    paths = api.app.openapi()["paths"]
    assert listed == {(method.upper(), path) for path in paths for method in paths[path]}
    metrics = re.findall(r"# TYPE idleness_(\w+)(?<!_created) ", (await api.call("GET", "/metrics")).text)
    assert metrics == re.findall(r"^\| `(\w+)` \|", SERVICE.partition("## Metrics")[2], re.M)


async def test_the_example_report_is_accepted_as_a_lease(api):
    await api.ok("POST", "/v1/workspaces/w/sessions/s/activity", content=blocks(SERVICE, "json")[0])
    assert (await api.view())["verdict"]["blockers"][0]["source"] == "build"


async def test_the_configured_webhook_passes_the_documented_check(tmp_path, monkeypatch, respx_mock):
    monkeypatch.setenv("IDLENESS_CLOUD_SECRET", "key")
    (tmp_path / "fleet.toml").write_text("".join(blocks(RUNTIMES, "toml")))
    route = respx_mock.post("https://provider.example/idleness").respond(204)
    async with open_runtimes(load(tmp_path / "fleet.toml", None, {}), SystemClock()) as runtimes:
        await runtimes["cloud"].stop(Call("w", "r", 1, None, {}))

    exec(blocks(RUNTIMES, "python")[0], page := {})
    header, body = route.calls.last.request.headers["Idleness-Signature"], route.calls.last.request.content
    assert page["is_genuine"](b"key", header, body)
    assert not page["is_genuine"](b"key", header, body + b" ")
