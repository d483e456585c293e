import gc
import os
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.stores.databases"]

# Hundreds of tests start a process, which would otherwise compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a browser, an old release or a server go to one worker, which prepares it once."""
    for item in items:
        given = getattr(item, "callspec", None)
        needs = {*item.fixturenames, *(map(str, given.params.values()) if given else ())}
        if shared := next((name for name in ("browser", "old", "postgres") if name in needs), None):
            item.add_marker(pytest.mark.xdist_group(shared))
    # The long ones begin first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: not ("rig" in item.fixturenames or item.path.parent.name == "simulation"))


def pytest_collection_finish():
    """What has been imported stays, so the collector need not go through it again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    """Not among the other temporary folders, all of which pytest lists to number a new one."""
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch, _homes):
    """Tests may themselves run behind a proxy, and must never touch the user's own state or settings."""
    for name in list(os.environ):
        if name.startswith("IDLENESS_") and not name.startswith("IDLENESS_TEST_"):
            monkeypatch.delenv(name)
    for name in "XDG_STATE_HOME", "XDG_CONFIG_HOME":
        monkeypatch.setenv(name, tempfile.mkdtemp(dir=_homes))
