"""The chart of usage."""

from idleness.durations import DAY, HOUR


def test_the_chart_has_a_column_for_each_day_with_its_parts_in_proportion(site, browser, visit):
    async def two_days(world):
        world.clock.jump(DAY - world.clock.now() % DAY)
        await world.add("w")
        await world.report("prompting")
        world.clock.jump(6 * HOUR)
        await world.controller.sleep("w", force=True)
        world.clock.jump(DAY)

    site.run(two_days(site.world))
    visit()
    browser.one("#usage summary").click()
    browser.lists("#usage .key span", ["6h work", "24h stopped"])
    work, stopped, today = (
        each.rect["height"] for each in browser.driver.find_elements("css selector", "#usage .columns i")
    )
    assert (round(stopped / work), round(today / work), len(browser.texts("#usage .columns div"))) == (
        3,
        1,
        30,
    )
