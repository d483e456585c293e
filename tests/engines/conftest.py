"""Each engine is started once, by the first test that needs it. So is one service on it."""

import os
import re

import pytest

from idleness import SystemClock
from idleness_adapters.cli.runtimes import open_runtimes
from idleness_adapters.cli.settings import load
from tests.engines.docker import Docker, Podman
from tests.engines.fleets import Fleet
from tests.engines.hosts import Host, lacking
from tests.engines.kubernetes import Kubernetes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A worker for each engine. The cluster's also builds the image that is deployed."""
    for item in items:
        if item.get_closest_marker("engines"):
            found = re.search("kubernetes|deploying|podman", item.nodeid)
            engine = found[0].replace("deploying", "kubernetes") if found else "docker"
            item.add_marker(pytest.mark.xdist_group(engine))


def _running(kind):
    if why := lacking(*kind.needs):
        (pytest.fail if os.environ.get("IDLENESS_TEST_REQUIRE_ENGINES") == "1" else pytest.skip)(why)
    with Host() as host:
        yield kind(host)


@pytest.fixture(scope="session")
def docker():
    yield from _running(Docker)


@pytest.fixture(scope="session")
def podman():
    yield from _running(Podman)


@pytest.fixture(scope="session")
def kubernetes():
    yield from _running(Kubernetes)


@pytest.fixture(params=["docker", "podman", "kubernetes"])
def engine(request):
    """A module narrows it with `pytest.mark.parametrize("engine", [...], indirect=True)`."""
    return request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def _cleared(request):
    """Or the next test's service would start a resident in each workspace that this one has left."""
    used = {"docker", "podman", "kubernetes"} & {*request.fixturenames}
    engines = [request.getfixturevalue(each) for each in used | ({"engine"} & {*request.fixturenames})]
    yield
    for engine in engines:
        engine.clear()


@pytest.fixture(scope="session")
def _fleets():
    fleets = {}
    yield fleets
    for fleet in fleets.values():
        fleet.__exit__()


@pytest.fixture
def fleet(engine, _fleets, tmp_path_factory):
    if engine not in _fleets:
        _fleets[engine] = Fleet(tmp_path_factory.mktemp("fleet"), engine).__enter__()
    yield _fleets[engine]
    assert [line for line in _fleets[engine].log() if "trace" in line] == []


@pytest.fixture
async def runtime(engine, tmp_path):
    """To call in this process, with nothing watching."""
    (config := tmp_path / "runtime.toml").write_text(f'db = "db"\n[runtimes.engine]\n{engine.table}')
    async with open_runtimes(load(config, None, {}), SystemClock(), check=True) as runtimes:
        yield runtimes["engine"]


@pytest.fixture
def name(request):
    """For the test's workspace."""
    return f"w{os.urandom(3).hex()}-" + re.sub(r"[^a-z]+", "-", request.node.originalname[5:25]).strip("-")
