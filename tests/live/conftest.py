import os
import socket
import threading

import psutil
import pytest

from tests.live import agents
from tests.live.model import Model
from tests.live.rig import Rig


@pytest.fixture(scope="session")
def isolation():
    """Real agents must reach nothing but the scripted model, and the rig must see no process but its own."""
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"] or "isolated-init" not in psutil.Process(1).cmdline():
        pytest.exit(f"Run the live tests under tests/live/isolated, with only loopback (found {interfaces}).")
    if "PYTEST_XDIST_WORKER" in os.environ and os.getppid() != 1:
        pytest.exit("Each worker needs a tests/live/isolated of its own, as `tasks/test --live` gives it.")
    if not (agents.BIN / "acpx").exists():
        pytest.exit(f"No agents in {agents.INSTALL}: run tasks/install-agents.")


@pytest.fixture
def model():
    with Model() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def rig(isolation, model, tmp_path):
    rig = Rig(tmp_path, model)
    rig.env["NODE_COMPILE_CACHE"] = str(agents.INSTALL / "compiled")  # Most of an agent's start is compiling.
    yield rig
    rig.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (rig := item.funcargs.get("rig")):
        report.sections.append(("stderr of the proxy and the agent", rig.log.read_text()[-8000:]))
    return report
