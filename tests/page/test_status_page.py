import pytest

from idleness.signals import Released
from tests.page.site import a_morning
from tests.service.processes import eventually

MARKUP = '<img src=x onerror="document.title=1">&amp; #?/%'


def test_it_shows_nothing_without_the_admin_token_and_puts_that_in_no_url(site, browser):
    site.run(site.world.register("w"))
    browser.requested()
    for wrong in "a-guess", site.world.tokens["w"]:
        browser.sign_in(site.url, wrong)
        browser.shows("#trouble", "not the admin token")
        assert browser.texts("#fleet") == []
    browser.sign_in(site.url, site.token)
    browser.one("#rows a").click()
    browser.shows("#verdict", "sleeps in 15m")
    browser.driver.refresh()
    browser.shows("#verdict", "sleeps in 15m")

    urls = [url for url in browser.requested() if not url.startswith("data:")]
    assert f"{site.url}/v1/page/workspace?id=w" in urls
    assert [url for url in urls if site.token in url or not url.startswith(site.url)] == []
    browser.click("Sign out")
    assert (browser.value("sessionStorage.length"), browser.texts("#workspace")) == (0, [])


def test_the_fleet_is_counted_by_state_with_what_needs_attention_and_updates_by_itself(site, browser):
    async def story(world):
        world.runtime.fail("snapshot")
        await world.add("failing", policy=world.controller.policy.overridden({"maxAttempts": 1}))
        await world.clock.advance("1m")
        await world.add("sleeper")
        await world.clock.advance("75m")

    site.run(story(site.world))
    browser.sign_in(site.url, site.token)
    browser.shows("#flagged tr", "its sleeps keep failing")
    assert browser.texts(".tile b") == ["1", "0", "0", "1", "0", "1h"]

    browser.click("Asleep")
    eventually(lambda: browser.texts("#rows a") == ["sleeper"])
    site.run(site.world.controller.wake("sleeper"))
    browser.shows("#rows", "No workspace matches.")


def test_a_long_list_comes_in_pages_and_can_be_searched(site, browser):
    ids = sorted(f"w{number}" for number in range(70))
    for id in ids:
        site.run(site.world.add(id))
    browser.sign_in(site.url, site.token)
    eventually(lambda: browser.texts("#rows a") == ids[:50])
    browser.click("Next page")
    eventually(lambda: browser.texts("#rows a") == ids[50:])
    browser.one("#find").send_keys("w2")
    eventually(lambda: browser.texts("#rows a") == ["w2", *(f"w2{n}" for n in range(10))])


def test_a_workspace_has_its_verdict_its_timeline_and_its_receipts(site, browser):
    site.run(a_morning(site.world))
    browser.sign_in(f"{site.url}/#id=w", site.token)
    browser.shows("#verdict", "Not idle: work is in flight.")
    browser.shows("#title", "awake for 13m")  # The refused sleep does not count.
    browser.shows("#verdict li", "for 8m; ends when it finishes, or lapses in 22m")

    assert browser.texts(".row .name") == ["turns", "a tool call", "a subagent", "gates", "asleep"]
    notes = [title.partition("  ")[2] for title in browser.texts(".span:not(.ahead)", "title")]
    assert notes == [
        *["a turn for 5m"] * 2,
        *("a tool call for 3m", "a tool call", "a subagent for 5m"),
        *("before_sleep: passed", "after_snapshot: passed", "at_stop: passed"),
        *("before_sleep: work is in flight", "asleep for 15m: nothing is owed"),
    ]
    now, expiry, ceiling = (browser.texts(each, "offsetLeft")[0] for each in (".now", ".expiry", ".ceiling"))
    assert (expiry - now) / (ceiling - now) == pytest.approx(5 / 22, abs=0.01)

    browser.one("details:last-child summary").click()
    site.run(site.world.clock.advance("1m"))
    browser.shows("#verdict li", "for 9m")
    assert browser.texts("details[open] td:first-child") == [
        *("before_sleep", "snapshot", "after_snapshot", "verify", "at_stop", "stop")
    ]


def test_the_buttons_sleep_and_wake_and_a_refusal_says_why(site, browser):
    site.run(a_morning(site.world))
    browser.sign_in(f"{site.url}/#id=w", site.token)
    browser.click("Sleep")
    browser.shows("#answer", "work is in flight")

    site.run(site.world.observe(Released("build")))
    browser.click("Sleep")
    browser.shows("h1", "asleep")
    assert site.world.runtime.stopped == {"w"}
    browser.click("Wake")
    browser.shows("h1", "awake")
    assert site.world.runtime.stopped == set()


def test_users_names_stay_text(site, browser):
    site.run(site.world.add(MARKUP, name=MARKUP, labels={"team": MARKUP}))
    site.run(site.world.workspaces.hold(MARKUP, MARKUP, 60_000))
    site.run(site.world.report(id=MARKUP, runtimeWorkState="active", runtimeWorkSource="b"))
    browser.sign_in(site.url, site.token)
    browser.one("#rows a").click()
    for place in "h1", "#title p", "#verdict":
        browser.shows(place, MARKUP)
    browser.click("Sleep")
    browser.shows("#answer", "work is in flight")
    assert browser.value("document.images.length") == 0


def test_an_outage_is_shown_and_passes_by_itself(site, browser):
    site.run(site.world.add("w"))
    browser.sign_in(site.url, site.token)
    browser.one("#rows a")
    site.world.link.broken = True
    browser.shows("#trouble", "Out of date: the store is unavailable")
    site.world.link.broken = False
    eventually(lambda: browser.texts("#trouble") == [])


@pytest.mark.parametrize("screen", ["", "#id=" + "long" * 30])
def test_it_fits_a_phone_and_follows_a_dark_scheme(site, browser, screen):
    site.run(a_morning(site.world, "long" * 30))
    browser.emulate(360, scheme="dark")
    browser.sign_in(f"{site.url}/{screen}", site.token)
    browser.shows("main", "work is in flight")
    assert browser.value("document.documentElement.scrollWidth") <= 360
    assert browser.value("getComputedStyle(document.body).backgroundColor") == "rgb(16, 19, 24)"
