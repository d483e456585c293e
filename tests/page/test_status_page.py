"""Signing in, what the page says of one workspace, and what it says when it cannot know."""

import pytest

from idleness import Policy
from idleness.durations import HOUR
from tests.page.site import a_dev_server, a_morning, a_shared_shop, flagged
from tests.service.processes import eventually
from tests.service.served import READER

MARKUP = '<img src=x onerror="document.title=1">&amp; #?/%'


def test_it_shows_nothing_without_a_token_and_puts_that_in_no_url(site, browser):
    site.run(site.world.register("w"))
    browser.requested()
    for wrong in "a-guess", site.world.tokens["w"]:
        browser.sign_in(site.url, wrong)
        browser.shows("#refusal", "neither the admin's token nor the reader's")
        assert 0 <= browser.box("#token")["top"] - browser.box("#refusal")["bottom"] < 30  # Above a keyboard.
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


def test_a_reader_sees_everything_and_can_change_nothing(site, browser, visit):
    site.run(flagged(site.world))
    visit(token=READER)
    browser.shows("header", "read-only")
    assert browser.texts("[data-action]") == []
    browser.one("#rows a").click()
    browser.shows("#troubles", "its sleeps keep failing")
    assert browser.texts("[data-action]") == []
    for path in "/v1/page/retry?id=w", "/v1/page/pause?paused=true":
        assert site.run(site.world.call("POST", path, token=READER)).status_code == 403


def test_in_a_paused_fleet_it_promises_no_sleep(site, browser, visit):
    site.run(site.world.add("w"))
    visit()
    browser.shows("#rows", "it sleeps in 15m")
    browser.click("Pause sleeps")
    browser.shows("#rows", "it stays awake, because scheduled sleeps are paused")
    site.advance("1h")
    browser.one("#rows a").click()
    browser.shows("#verdict", "It will stay awake, because scheduled sleeps are paused.")
    assert "It sleeps" not in browser.texts("#verdict")[0]

    browser.click("Workspaces")
    browser.click("Resume sleeps")
    browser.shows("#answer", "Sleeps are resumed.")
    site.advance("5m")
    browser.lists("#rows .pill", ["asleep"])


def test_a_flagged_workspace_says_what_failed_and_what_to_do_and_can_be_retried(site, browser, visit):
    run = site.run(flagged(site.world))
    visit("id=w")
    assert browser.texts("#troubles p") == [
        "It needs attention: its sleeps keep failing (sleep_failing).",
        "Its last sleep failed, so sleeps have stopped until you retry it.",
        "The last time, the snapshot failed: the runtime reported an error (runtime_error).",
        f"The error's text is in the service's log, under run {run.id}.",
        "What to do: mend what that text names, and retry.",
    ]
    assert "It will stay awake, because no sleep is attempted" in browser.texts("#verdict")[0]
    assert "It sleeps" not in browser.texts("#verdict")[0]

    browser.click("Retry")
    eventually(lambda: site.world.runtime.stopped)
    browser.refresh()
    browser.lists("#answer", ["It is asleep."])
    assert (browser.texts("#troubles"), site.world.runtime.stopped) == ([], {"w"})


def test_the_list_tells_of_failing_sleeps_and_of_the_next_attempt(site, browser, visit):
    site.run(site.world.add("w"))
    site.world.runtime.fail("snapshot", times=4)
    site.advance("15m45s")  # It fails at once, and after 5, 10 and 20 seconds more.
    visit()
    assert browser.texts("#rows td:last-child") == ["its last 4 sleeps failed; it will try again in 30s"]
    site.advance("30s")
    browser.lists("#rows .pill", ["asleep"])


def test_a_frozen_workspace_says_why_when_it_will_stop_and_when_its_alarm_rings(site, browser, visit):
    site.run(site.world.add("w", policy=Policy(sleep_mode="freeze")))
    site.run(site.world.controller.alarms.set("w", "standup", site.world.clock.now() + 2 * HOUR))
    site.advance("1h")
    visit()
    assert browser.texts("#rows td:last-child") == ["frozen; an alarm rings in 1h"]
    browser.one("#rows a").click()
    browser.lists("h1 .pill", ["asleep", "frozen"])
    assert browser.texts("#verdict p")[1:] == [
        "It is frozen, because sleep_mode says so.",
        "It will be stopped in 23h15m.",
        "The alarm standup rings in 1h.",
    ]
    assert "sleep_mode freeze" in browser.texts("#policy")[0]


def test_what_was_done_outside_is_said_and_a_deletion_leaves_nothing_shown(site, browser, visit):
    site.run(site.world.add("w"))
    visit("id=w")
    site.run(site.world.controller.admin.record_stop("w"))
    browser.refresh()
    browser.shows("#verdict", "Something else put it to sleep 0s ago.")
    site.run(site.world.controller.admin.delete("w"))
    browser.refresh()
    browser.shows("#trouble", "there is no workspace 'w'")
    assert browser.texts("#workspace") == []


def test_users_names_stay_text(site, browser, visit):
    site.run(site.world.add(MARKUP, name=MARKUP, labels={"team": MARKUP}))
    site.run(site.world.workspaces.hold(MARKUP, MARKUP, 60_000))
    visit()
    browser.one("#find").send_keys(MARKUP)
    browser.shows("#showing", MARKUP)
    browser.one("#rows a").click()
    for place in "h1", "#facts", "#verdict", ".row .name":
        browser.shows(place, MARKUP)
    browser.click("Sleep")
    browser.shows("#answer", "work is in flight")
    assert browser.value("document.images.length") == 0


def test_a_name_cannot_turn_a_sentence_round(site, browser, visit):
    site.run(site.world.add("w", name="a\u202eb"))
    site.run(site.world.workspaces.hold("w", "a\u202eb", 60_000))
    visit("id=w")
    browser.shows("#verdict", r"a hold (a\u202eb) for 0s")
    assert "\u202e" not in browser.value("document.body.innerText") + "".join(browser.notes())


def test_what_is_kept_and_then_what_was_lost_are_shown(site, browser, visit):
    site.run(a_dev_server(site.world))
    visit("id=w")
    assert browser.texts("#kept p") == [
        "It is frozen, because a stop would lose a server.",
        'With may_lose = ["server"] it would be stopped instead.',
    ]
    assert browser.notes(".span.kept") == ["a server (`vite`) no longer holds, but a stop would end it"]
    assert browser.texts("#lost") == []

    site.run(site.world.controller.admin.record_stop("w", "saved"))
    browser.refresh()
    assert browser.texts("#lost p") == [
        "Its latest loss was 0s ago, by a stop made outside: a server (vite)."
    ]
    assert browser.notes(".span.lost") == ["lost by a stop made outside: a server (`vite`)"]
    assert (browser.texts("#kept"), browser.texts("summary .lost")) == ([], ["lost"])
    browser.click("Workspaces")
    browser.shows("#rows", "Stops that have lost something: 1")


def test_an_outage_of_the_store_is_shown_and_passes_by_itself(site, browser, visit):
    site.run(site.world.add("w"))
    visit()
    site.world.link.broken = True
    browser.refresh()
    browser.shows("#trouble", "Out of date: the store is unavailable")
    site.world.link.broken = False
    browser.lists("#trouble", [])


@pytest.mark.parametrize("trouble", [("hung", True), ("cut", {"GET"})], ids=["hung", "stopped"])
def test_a_service_that_does_not_answer_gets_a_warning_in_view_with_the_datas_age(
    site, browser, visit, trouble
):
    site.run(a_morning(site.world))
    browser.emulate(height=400)
    visit("id=w")
    browser.value("scrollTo(0, document.body.scrollHeight)")
    assert not browser.in_view("h1#title")

    setattr(site, *trouble)
    browser.wait(6)
    browser.shows("#trouble", "This is how things stood 6s ago.")
    assert browser.in_view("#trouble")
    assert browser.texts("#sleep", "ariaDisabled") == ["true"]

    site.hung, site.cut = False, ()
    browser.lists("#trouble", [])


@pytest.mark.parametrize("place", ["", "id=" + "long" * 30], ids=["list", "workspace"])
def test_it_fits_a_phone_and_follows_a_dark_scheme(site, browser, visit, place):
    site.run(a_morning(site.world, "long" * 30))
    browser.emulate(320, scheme="dark")
    visit(place)
    browser.shows("main", "work is in flight")
    assert browser.value("document.documentElement.scrollWidth") <= 320
    assert browser.value("getComputedStyle(document.body).backgroundColor") == "rgb(16, 19, 24)"


def test_on_a_phone_no_word_of_a_receipt_is_broken_or_cut_off(site, browser, visit):
    site.run(a_morning(site.world))
    browser.emulate(320)
    visit("id=w")
    browser.one("details:last-child summary").click()
    words = browser.driver.execute_script("""
        return [...document.querySelectorAll("details[open] td")].flatMap((cell) =>
          [...cell.textContent.matchAll(/\\S+/g)].map(({ 0: word, index }) => {
            const range = new Range();
            range.setStart(cell.firstChild, index);
            range.setEnd(cell.firstChild, index + word.length);
            return [word, range.getClientRects().length, range.getBoundingClientRect().right];
          }))
    """)
    assert {"snapshot", "committed", "owed"} <= {word for word, *_ in words}
    assert [word for word, lines, right in words if lines > 1 or right > 320] == []


def test_a_group_and_who_is_connected_show_in_the_list_and_on_each_members_page(site, browser, visit):
    site.run(a_shared_shop(site.world))
    visit()
    browser.lists("#rows small", ["group shop · 2 clients, 1 terminal connected", "group shop"])
    browser.shows("#rows", "shop-app, of its group, is not idle")
    assert browser.texts("#rows .pill") == ["working", "held"]
    browser.click("shop-app")
    browser.shows("#facts", "group shop · 2 clients, 1 terminal connected")
    browser.shows("#verdict li", "a person's terminal (zsh)")
    browser.shows("#verdict", "It sleeps and wakes with the group shop: shop-db (awake).")
    assert browser.texts("#verdict code") == ["zsh"]
    assert min(each["left"] for each in browser.boxes(".bound span")) >= browser.box(".scroller")["left"]
