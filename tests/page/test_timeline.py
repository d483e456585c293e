"""The timeline agrees with the verdict and the runs."""

import pytest
from selenium.webdriver import Keys

from idleness.durations import HOUR
from idleness.evidence.ledger import PAST
from idleness.signals import Opened, Released, TurnEnded, TurnStarted
from tests.page.site import a_morning


async def naps(world, count):
    await world.add("w")
    for _ in range(count):
        await world.controller.wake("w")
        await world.observe(TurnStarted())
        await world.clock.advance("1m")
        await world.observe(TurnEnded())
        await world.clock.advance("20m")


def test_it_shows_turns_work_gates_and_sleeps_in_the_verdicts_words(site, browser, visit):
    site.run(a_morning(site.world))
    visit("id=w")
    assert browser.texts("#verdict .lead") == ["Not idle: work is in flight."]
    assert "awake for 13m" in browser.texts("#verdict")[0]  # The refused sleep does not count.
    (blocker,) = browser.texts("#verdict li")
    assert blocker.startswith("a tool call for 8m; ends when it finishes, or lapses in 22m")

    assert browser.texts(".row .name") == ["turns", "a tool call", "a subagent", "gates", "asleep"]
    assert browser.notes() == [
        *["a turn for 5m"] * 2,
        *("a tool call for 3m", blocker, "a subagent for 5m"),
        *("all three gates passed: nothing is owed", "a sleep was called off: work is in flight"),
        "asleep for 15m: nothing is owed",
    ]
    now, expiry, ceiling = (browser.texts(each, "offsetLeft")[0] for each in (".now", ".expiry", ".ceiling"))
    assert (expiry - now) / (ceiling - now) == pytest.approx(5 / 22, abs=0.01)


def test_the_arrow_keys_read_it_span_by_span(site, browser, visit):
    site.run(a_morning(site.world))
    visit("id=w")
    browser.one(".scroller").send_keys(Keys.RIGHT, Keys.RIGHT)
    browser.refresh()
    assert browser.texts(".caption")[0].endswith("a tool call for 3m")


def test_the_arrow_keys_pass_calls_that_start_in_one_millisecond(site, browser, visit):
    site.run(site.world.add("w"))
    site.run(site.world.observe(*(Opened(key, "acp_tool_call") for key in "abc")))
    visit("id=w")
    browser.one(".scroller").send_keys(*[Keys.RIGHT] * 3)
    browser.refresh()
    assert [each.endswith("chosen") for each in browser.texts(".span.lease", "className")] == [
        False,
        False,
        True,
    ]


def test_a_lease_that_holds_again_after_a_restart_is_not_drawn_as_lapsed(site, browser, visit):
    async def story(world):
        await world.add("w")
        await world.observe(Opened("build", "acp_tool_call"))
        world.clock.jump("10m")
        await world.restart()

    site.run(story(site.world))
    visit("id=w")
    assert browser.notes(".span.lapsed") == []
    assert browser.notes(".span.lease") == browser.texts("#verdict li") != []

    site.advance("6m")
    browser.shows("h1", "asleep")
    assert browser.notes(".span.lapsed") == ["a tool call for 5m; lapsed: its reporter went silent"]


def test_a_sleep_that_a_takeover_finished_is_ours(site, browser, visit):
    async def story(world):
        await world.add("w")
        _, sleep = await world.sleep_until("stop")
        await world.kill(sleep)
        await world.restart()
        await world.clock.advance("1m")

    site.run(story(site.world))
    visit("id=w")
    assert browser.notes() == [
        "a sleep, on request: the stop failed: the process that ran it died or stalled",
        "asleep: a takeover finished its stop; nothing is owed",
    ]


def test_a_forced_sleep_passes_no_gate(site, browser, visit):
    site.run(site.world.add("w"))
    site.run(site.world.observe(TurnStarted()))
    site.run(site.world.controller.sleep("w", force=True))
    visit("id=w")
    assert browser.notes(".span.mark") == [
        "a sleep was forced: the gates were overridden, though a turn is open; that ended a turn",
        "lost by a sleep, by force: a turn",
    ]
    browser.one("summary").click()
    assert browser.texts("details td:nth-child(2)") == ["overridden", "committed"] * 3


def test_thirteen_turns_have_thirteen_sleeps(site, browser, visit):
    site.run(naps(site.world, 13))
    visit("id=w")
    assert [len(browser.notes(f".span.{kind}")) for kind in ("turn", "passed", "sleep")] == [13] * 3
    assert browser.notes(".span.forgotten") == []


def test_a_turn_of_many_tool_calls_hides_no_sleep_and_what_is_forgotten_is_marked(site, browser, visit):
    async def story(world):
        await naps(world, 13)
        await world.controller.wake("w")
        for number in range(PAST + 1):
            await world.observe(Opened(f"call-{number}", "acp_tool_call"))
            await world.clock.advance("5s")
            await world.observe(Released(f"call-{number}"))

    site.run(story(site.world))
    visit("id=w")
    assert [len(browser.notes(f".span.{kind}")) for kind in ("turn", "lease", "sleep")] == [0, PAST, 13]
    forgotten, frame = browser.box(".span.forgotten"), browser.box(".scroller")
    assert all(
        forgotten["left"] <= each["left"] <= forgotten["right"] for each in browser.boxes(".span.sleep")
    )
    assert sum(browser.texts(".span.lease", "offsetWidth")) > frame["width"] / 2


def test_it_starts_at_the_oldest_run_that_it_has_read_and_says_so(site, browser, visit):
    site.run(naps(site.world, 40))
    visit("id=w")
    assert len(browser.notes(".span.sleep")) == len(browser.texts("details")) / 2 == 30
    assert "Nothing from before" in browser.texts("#timeline")[0]


def test_children_and_holds_have_rows_by_name_and_failures_are_marked(site, browser, visit):
    async def story(world):
        await world.add("w", task="parent")
        world.runtime.fail("snapshot")
        await world.controller.sleep("w")
        await world.controller.tasks.put("review", "in_progress", "parent")
        await world.workspaces.hold("w", "deploy", HOUR)
        await world.clock.advance("10m")

    site.run(story(site.world))
    visit("id=w")
    assert browser.texts(".row .name") == ["a hold (deploy)", "a child task (review)", "failures"]
    assert browser.notes() == [
        *browser.texts("#verdict li"),
        "a sleep, on request: the snapshot failed: the runtime reported an error",
    ]
