"""Finding a workspace, and keeping one's place."""

from selenium.webdriver import ActionChains, Keys

from idleness.signals import TurnStarted
from tests.page.site import a_morning, flagged
from tests.service.processes import eventually

IDS = [f"w{number:03}" for number in range(120)]


async def many(world):
    for id in IDS:
        await world.add(id)


def test_each_count_is_a_filter_which_is_named_and_the_list_updates_by_itself(site, browser, visit):
    async def story(world):
        await world.add("sleeper")
        await world.clock.advance("75m")
        await flagged(world, "failing")
        await world.add("quiet")
        await world.add("busy")
        await world.observe(TurnStarted(), id="busy")

    site.run(story(site.world))
    visit()
    assert browser.texts(".tile b") == ["4", "1", "2", "1", "1"]
    assert browser.texts("#rows .pill") == ["working", "idle", "idle", "asleep"]
    assert browser.texts("#totals") == ["3 awake (2 idle), 1 asleep; 1h slept in all"]
    for tile, heading, ids in [
        ("Working", "Working, or held awake", ["busy"]),
        ("Idle", "Idle, and still awake", ["failing", "quiet"]),
        ("Needs attention", "Needs attention", ["failing"]),
        ("Asleep", "Asleep", ["sleeper"]),
    ]:
        browser.click(tile)
        browser.lists("#showing", [heading])
        assert browser.texts("#rows a") == ids
        assert [each.endswith(tile) for each in browser.texts("[aria-current=true]")] == [True]

    site.run(site.world.controller.wake("sleeper"))
    browser.shows("#rows", "No workspace matches.")


def test_all_that_need_attention_can_be_reached_and_push_nothing_out_of_view(site, browser, visit):
    for id in IDS[:60]:
        site.run(flagged(site.world, id))
    browser.emulate(320, 568)
    visit()
    assert browser.in_view("#find")
    assert browser.in_view("#rows a")
    browser.click("Needs attention")
    browser.lists("#showing", ["Needs attention"])
    assert browser.texts("#rows a") == IDS[:50]
    browser.click("Next page")
    browser.lists("#rows a", IDS[50:60])


def test_a_search_covers_names_and_labels_in_any_case(site, browser, visit):
    site.run(site.world.add("a", name="Zebra migration"))
    site.run(site.world.add("b", labels={"ticket": "PAY-4711"}))
    site.run(site.world.add("c"))
    visit()
    for words, id in ("zebra MIGRATION", "a"), ("ticket=pay-4711", "b"):
        browser.one("#find").send_keys(Keys.CONTROL, "a", Keys.NULL, words)
        browser.lists("#showing", [f"All workspaces, matching “{words}”"])
        assert browser.texts("#rows a") == [id]
        assert browser.value("document.activeElement.id") == "find"


def test_the_next_page_starts_at_its_top_and_there_is_a_way_back(site, browser, visit):
    site.run(many(site.world))
    visit()
    for link, ids in [
        ("Next page", IDS[50:100]),
        ("Next page", IDS[100:]),
        ("Previous page", IDS[50:100]),
        ("Next page", IDS[100:]),
        ("First page", IDS[:50]),
    ]:
        browser.click(link)
        browser.lists("#rows a", ids)
        assert browser.value("scrollY") == 0


def test_one_key_turns_page_after_page(site, browser, visit):
    site.run(many(site.world))
    visit()
    ActionChains(browser.driver).send_keys(Keys.TAB, Keys.ENTER).perform()
    browser.lists("#rows a", IDS[50:100])
    ActionChains(browser.driver).send_keys(Keys.ENTER).perform()
    browser.lists("#rows a", IDS[100:])


def test_back_leaves_a_search_in_one_step_and_stays_on_the_site(site, browser, visit):
    for id in "apple", "pear":
        site.run(site.world.add(id))
    visit()
    browser.one("#find").send_keys("app")
    browser.shows("#showing", "“app”")
    assert browser.texts("#matches") == ["1 match"]
    browser.driver.back()
    browser.lists("#rows a", ["apple", "pear"])
    assert browser.texts("#find", "value") == [""]


def test_back_restores_the_search_the_page_and_the_place_in_it(site, browser, visit):
    site.run(many(site.world))
    visit()
    browser.one("#find").send_keys("w0")
    browser.shows("#showing", "“w0”")
    browser.click("Next page")
    row = browser.control("w090")
    browser.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", row)
    top = browser.value("scrollY")
    row.click()
    browser.shows("#title", "w090")

    browser.driver.back()
    browser.lists("#rows a", IDS[50:100])
    assert (browser.texts("#find", "value"), browser.value("scrollY")) == (["w0"], top)
    assert (top > 0, browser.value("document.activeElement.innerText")) == (True, "w090")


def test_a_refresh_keeps_the_focus_and_the_row_under_the_pointer(site, browser, visit):
    for id in "bdfh":
        site.run(site.world.add(id))
    visit("show=idle")
    browser.driver.execute_script("arguments[0].focus()", browser.one("[data-key=h] a"))
    ActionChains(browser.driver).move_to_element(browser.one("[data-key=f] a")).perform()
    eventually(lambda: browser.texts("tr:hover a") == ["f"])
    place = browser.box("[data-key=f]")

    site.run(site.world.add("a"))
    site.run(site.world.add("c"))
    for id in "bh":
        site.run(site.world.controller.sleep(id))
    browser.refresh()
    assert (browser.box("[data-key=f]"), browser.value("document.activeElement.innerText")) == (place, "h")
    assert browser.texts("[data-key=b] td:last-child") == ["no longer in this list"]

    ActionChains(browser.driver).click(browser.one("#find")).perform()
    browser.lists("#rows a", [*"acdf"])


def test_a_refresh_keeps_an_open_receipt_and_its_focus(site, browser, visit):
    site.run(a_morning(site.world))
    visit("id=w")
    runs = len(browser.texts("details"))
    browser.one("details:last-child summary").click()
    site.run(site.world.controller.sleep("w"))
    eventually(lambda: len(browser.texts("details")) == runs + 1)
    assert browser.value("document.activeElement.matches('details[open]:last-child summary')")
    assert browser.texts("details[open] td:first-child") == [
        *("the first gate", "the snapshot", "the second gate"),
        *("the check of the snapshot", "the third gate", "the stop"),
    ]
