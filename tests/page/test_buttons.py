"""The notice about a button never contradicts the state beside it."""

import pytest
from selenium.webdriver import ActionChains

from idleness.signals import Released
from tests.core.engine import Inspectable
from tests.page.site import a_morning, flagged
from tests.service.processes import eventually


@pytest.fixture
def w(site, visit):
    site.run(site.world.add("w"))
    visit("id=w")


def press_until(site, browser, button, step):
    """Press it, and hold the run at this step of the runtime."""
    pause = site.world.runtime.pause(step)
    browser.click(button)
    eventually(lambda: step in site.world.runtime.steps)
    return pause


def test_the_buttons_sleep_and_wake_and_a_refusal_says_why(site, browser, visit):
    site.run(a_morning(site.world))
    visit("id=w")
    browser.click("Sleep")
    browser.shows("#answer", "was called off: work is in flight.")

    site.run(site.world.observe(Released("build")))
    browser.click("Sleep")
    browser.lists("#answer", ["It is asleep."])
    assert site.world.runtime.stopped == {"w"}
    browser.click("Wake")
    browser.lists("#answer", ["It is awake."])
    assert site.world.runtime.stopped == set()

    browser.wait(5)
    browser.lists("#answer", [])


def test_a_wake_that_outlasts_its_request_is_followed_to_its_end(site, browser, w):
    site.run(site.world.controller.sleep("w"))
    pause = press_until(site, browser, "Wake", "wake")
    site.advance("9s")
    eventually(lambda: browser.value("asked.answer"))
    browser.shows("h1", "waking")
    assert browser.texts("#answer") == ["Not known yet: the wake is under way."]

    site.do(pause.resume)
    browser.shows("h1", "awake")
    assert browser.texts("#answer") == ["It is awake."]


def test_a_refusal_goes_once_the_workspace_has_slept_after_all(site, browser, w):
    site.run(site.world.workspaces.hold("w", "short", 5000))
    browser.click("Sleep")
    browser.shows("#answer", "was called off: work is in flight.")
    site.advance("16m")
    browser.shows("h1", "asleep")
    assert browser.texts("#answer") in ([], ["It is asleep."])


def test_a_double_click_asks_once(site, browser, w):
    pause = site.world.runtime.pause("snapshot")
    ActionChains(browser.driver).double_click(browser.control("Sleep")).perform()
    browser.lists("#answer", ["Not known yet: the sleep is under way."])
    site.do(pause.resume)
    browser.lists("#answer", ["It is asleep."])
    assert site.posts == 1


def test_when_the_answer_is_lost_the_outcome_is_still_told(site, browser, w):
    pause = press_until(site, browser, "Sleep", "stop")
    site.cut = {"POST"}  # Chromium sends a request again if a connection that it has reused is closed.
    site.drop_connections()
    eventually(lambda: browser.value("asked.answer"))
    browser.shows("h1", "stopping")
    assert browser.texts("#answer") == ["Not known yet: the sleep is under way."]

    site.do(pause.resume)
    browser.shows("h1", "asleep")
    assert browser.texts("#answer") == ["It is asleep."]


def test_a_request_that_never_arrived_may_be_made_again(site, browser, w):
    site.cut = {"POST"}
    browser.click("Sleep")
    browser.shows("#answer", "so far there is no sign of the sleep. It is safe to ask again.")
    site.cut = ()
    browser.click("Sleep")
    browser.lists("#answer", ["It is asleep."])


def test_a_sleep_that_fails_says_how(site, browser, w):
    site.world.runtime.fail("verify")
    browser.click("Sleep")
    browser.shows("#answer", "the check of the snapshot failed: the runtime reported an error.")


def test_a_retry_that_fails_again_is_no_success(site, browser, visit):
    site.run(flagged(site.world))
    site.world.runtime.fail("verify")
    visit("id=w")
    browser.click("Retry")
    eventually(lambda: "verify" in site.world.runtime.steps)
    browser.refresh()
    browser.shows("#answer.notice", "failed, because the check of the snapshot failed")
    assert browser.texts("summary .pill") == ["failed", "recorded", "failed"]


@pytest.fixture
def engine(site):
    site.world.runtime = Inspectable()
    site.run(site.world.restart())
    return site.world.runtime


def test_a_crashed_workspace_is_not_said_to_have_been_put_to_sleep(site, browser, engine, w):
    engine.stopped.add("w")
    engine.fail("snapshot")
    browser.click("Sleep")
    browser.shows("#answer.notice", "nothing was saved")
    assert "the snapshot failed" in browser.texts("#answer")[0]
    assert "nothing was saved" in browser.texts("#lost")[0]


def test_a_missing_workspace_can_be_deleted_where_the_page_says_so(site, browser, engine, w):
    assert browser.texts("#delete") == []
    engine.gone.add("w")
    site.run(site.world.controller.wake("w"))
    browser.refresh()
    browser.shows("#troubles", "delete its record")
    browser.click("Delete")
    browser.driver.switch_to.alert.accept()
    browser.shows("#rows", "No workspaces yet.")


def test_a_pause_that_gets_no_answer_may_be_asked_for_again(site, browser, visit):
    visit()
    site.unanswered = {"POST"}
    browser.click("Pause sleeps")
    eventually(lambda: site.posts)
    browser.wait(11)
    browser.refresh()
    browser.shows("#answer", "There is no answer, and so far no sign of the pause.")
    site.unanswered = ()
    browser.click("Pause sleeps")
    browser.lists("#answer", ["Sleeps are paused."])


def test_a_request_that_no_owner_takes_up_is_not_called_under_way(site, browser, visit):
    async def story(world):
        await world.configure(owner="another").workspaces.register("w", ["s"])
        await world.restart()

    site.run(story(site.world))
    visit("id=w")
    browser.click("Sleep")
    eventually(lambda: site.run(site.world.get()).custody.queued)
    browser.refresh()
    browser.lists("#answer", ["Not known yet: the sleep has yet to begin."])
    site.advance("6s")
    browser.refresh()
    browser.shows("#answer", "is not answering")
