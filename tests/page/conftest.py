import os
import shutil

import pytest

from tests.page.browser import Browser
from tests.page.site import Site

MISSING = "Chromium is not installed (on Debian: apt install chromium chromium-driver)"


@pytest.fixture(scope="session")
def _chromium():
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        (pytest.fail if os.environ.get("IDLENESS_TEST_REQUIRE_CHROMIUM") else pytest.skip)(MISSING)
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    yield _chromium
    # The next site may get the same port, and would find itself signed in.
    _chromium.driver.execute_script("location.protocol === 'http:' && sessionStorage.clear()")
    _chromium.driver.get("about:blank")
    assert [each for each in _chromium.console() if "Failed to load resource" not in each] == []
    _chromium.emulate()


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def visit(site, browser):
    """Sign in at a place, and wait until it is drawn."""

    def sign_in(place="", token=site.token):
        browser.sign_in(f"{site.url}/#{place}", token)
        browser.one("#showing, #title")

    return sign_in
