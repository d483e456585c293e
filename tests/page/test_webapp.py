"""The example web app, in Chromium, with its own backend on another origin than the service's."""

import asyncio
import os
import sys
from functools import partial

import pytest

from idleness import State
from tests.gateway.fleet import ADMIN, Fleet
from tests.proxy.peers import until
from tests.service.processes import EXAMPLES

MARKUP = '<img src=x onerror="document.title = 1"><b>bold</b>'


class Chat:
    """The service runs in the test's event loop, so the browser is driven from a thread."""

    def __init__(self, fleet, browser):
        self.fleet, self.browser = fleet, browser

    def __getattr__(self, name):
        return partial(asyncio.to_thread, getattr(self.browser, name))

    async def type(self, keys):
        await asyncio.to_thread((await self.one("#draft")).send_keys, keys)

    async def reads(self, *thread):
        await self.lists("#thread p", list(thread))

    async def begin_a_long_turn(self):
        await self.type("hang\n")
        await until(lambda: "hang" in self.fleet.prompts)
        return self.fleet.agent.requests("session/prompt")[-1]["id"]


@pytest.fixture
async def chat(browser, tmp_path):
    async with Fleet(tmp_path) as fleet:
        env = os.environ | {"IDLENESS_SERVER": fleet.service.url, "IDLENESS_TOKEN": ADMIN, "no_proxy": "*"}
        backend = await asyncio.create_subprocess_exec(
            sys.executable, EXAMPLES / "webapp.py", "w", "0", env=env, stdout=-1
        )
        try:
            await asyncio.to_thread(browser.driver.get, (await backend.stdout.readline()).decode().strip())
            yield Chat(fleet, browser)
        finally:
            backend.kill()
            await backend.wait()


async def test_typing_wakes_the_workspace_before_enter_and_text_stays_text(chat):
    await chat.type(f"{MARKUP}\n")
    await chat.reads(MARKUP, f"heard {MARKUP}")
    assert await chat.value("document.querySelectorAll('img, b').length") == 0
    await chat.fleet.skip("61s")  # The visit's hold.
    await chat.fleet.sleep()
    await chat.fleet.until_state(State.ASLEEP)
    await chat.wait(61)
    await chat.type("ag")
    await chat.fleet.until_state(State.AWAKE)
    await chat.type("ain\n")
    await chat.reads(MARKUP, f"heard {MARKUP}", "again", "heard again")
    assert await chat.texts("#note") == [""]
    assert chat.fleet.prompts == [MARKUP, "again"]


async def test_a_turn_and_its_question_outlive_a_redeploy_and_nothing_shows_twice(chat):
    fleet, turn = chat.fleet, await chat.begin_a_long_turn()
    fleet.agent.say("one ")
    await chat.reads("hang", "one ")
    await (service := fleet.service).kill()
    fleet.agent.say("two ")
    asks = {
        "toolCall": {"toolCallId": "t", "title": MARKUP},
        "options": [{"optionId": "y", "name": "<i>Yes"}],
    }
    fleet.agent.send(id="q", method="session/request_permission", params={"sessionId": "s1", **asks})
    await chat.shows("#note", "cannot be reached")
    await fleet.serve(int(service.url.rpartition(":")[2]))
    await chat.shows("#questions", MARKUP)
    await chat.click("<i>Yes")
    assert (await fleet.agent.answer("q"))["result"]["outcome"]["optionId"] == "y"
    fleet.agent.say("three")
    fleet.agent.send(id=turn, result={"stopReason": "end_turn"})
    await chat.reads("hang", "one two three")
    await chat.type("next\n")
    await chat.reads("hang", "one two three", "next", "heard next")
    assert (fleet.prompts, len(fleet.boxes.agents)) == (["hang", "next"], 1)


async def test_a_redeploy_does_not_wake_an_idle_page_s_workspace_and_the_chat_goes_on(chat):
    await chat.type("hello\n")
    await chat.reads("hello", "heard hello")
    await chat.fleet.skip("61s")
    await chat.fleet.sleep()
    await chat.fleet.redeploy()
    await asyncio.sleep(3)  # Longer than the page waits before it would come back.
    assert await chat.fleet.state() is State.ASLEEP
    await chat.type("again\n")
    await chat.reads("hello", "heard hello", "again", "heard again")
    await asyncio.to_thread(chat.browser.driver.refresh)
    await chat.reads("hello", "heard hello", "again", "heard again")


async def test_a_message_that_a_redeploy_drops_during_the_wake_comes_back_to_the_input(chat):
    await chat.type("hello\n")
    await chat.reads("hello", "heard hello")
    await chat.fleet.sleep(force=True)
    chat.fleet.boxes.pause("wake")
    await chat.type("again\n")
    await until(lambda: "wake" in chat.fleet.boxes.steps)
    await chat.fleet.redeploy(after="31s")  # For the old replica's claim to expire.
    await chat.shows("#note", "did not arrive")
    await chat.type("\n")
    await chat.reads("hello", "heard hello", "again", "heard again")
