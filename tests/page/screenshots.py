"""Takes the status page in light and dark, wide and at phone width: `tasks/screenshots FOLDER`."""

import itertools
import sys
import tempfile
from pathlib import Path

from idleness import Policy, SystemClock
from idleness.durations import MINUTE
from idleness.signals import Named, Opened, TurnStarted, WorkKind
from tests.page.browser import Browser
from tests.page.site import Site, a_dev_server, a_morning, a_shared_shop


async def story(world):
    world.clock.jump(SystemClock().now() - world.clock.now() - 88 * MINUTE)
    await a_dev_server(world, "storefront")
    world.runtime.fail("snapshot")
    await world.add("legacy-import", policy=Policy(max_attempts=1, idle_after="1m"))
    for id in "billing", "docs-site", "mobile-app", "search":
        await world.add(id)
    await world.add("notebook", name="Churn analysis", policy=Policy(sleep_mode="freeze"))
    await a_morning(world, "checkout", "release", labels={"team": "payments"})
    await world.controller.tasks.put("review", "in_progress", "release")
    await world.controller.alarms.set("billing", "standup", world.clock.now() + 90 * MINUTE)
    await world.clock.advance("2m")
    await world.controller.wake("docs-site")
    await world.observe(Opened("k", "job", kind=WorkKind.JOB), Named("k", "make"), id="docs-site")
    await world.controller.sleep("docs-site", force=True)
    await world.controller.wake("docs-site")
    await world.controller.wake("search")
    await world.observe(TurnStarted(), id="search")
    await a_shared_shop(world)


with tempfile.TemporaryDirectory() as folder, Site(Path(folder)) as site, Browser() as browser:
    site.run(story(site.world))
    browser.driver.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
    browser.sign_in(site.url, site.token)
    screens = {
        "fleet": ("#show=all", "#rows a"),
        "workspace": ("#id=checkout", ".span"),
        "kept": ("#id=storefront", ".span"),
        "lost": ("#id=docs-site", ".span"),
        "group": ("#id=shop-app", ".span"),
        "flagged": ("#id=legacy-import", ".span"),
    }
    for screen, width, scheme in itertools.product(screens, (1000, 320), ("light", "dark")):
        browser.emulate(width, 4000, scheme)
        browser.driver.get(f"{site.url}/{screens[screen][0]}")
        browser.driver.refresh()
        browser.one(screens[screen][1])
        last = browser.box("#fleet" if screen == "fleet" else "#workspace")
        browser.emulate(width, round(last["bottom"]) + 16, scheme)
        browser.driver.save_screenshot(Path(sys.argv[1]) / f"{screen}-{width}-{scheme}.png")
    browser.emulate(1000, 900)
    browser.driver.get(f"{site.url}/docs")
    browser.one("summary").click()
    browser.driver.save_screenshot(Path(sys.argv[1]) / "reference.png")
