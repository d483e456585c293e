"""Work that outlives its turn finishes before the agent sleeps."""

import datetime
import re
import time

import pytest

from tests.live.agents import claude, codex
from tests.live.client import said
from tests.live.model import Slowly
from tests.live.model_apis import Call
from tests.live.rig import IDLE_AFTER, SETTLING
from tests.live.tools import claude_command, codex_command

pytestmark = [pytest.mark.live, pytest.mark.parametrize("version", [1, 2])]

# Long enough that a proxy which missed the work would have slept, even after settling.
LONG = SETTLING + IDLE_AFTER + 4


def test_claude_finishes_a_background_command_and_the_turn_that_it_starts(rig, version):
    client = rig.start(claude, version)
    in_the_turn = [claude_command(f"./job build {LONG}", background=True), "Started."]
    once_it_ends = [Slowly(IDLE_AFTER + 1, claude_command("./job check 3")), "All checked."]
    rig.turn("Build it.", *in_the_turn, *once_it_ends)
    assert "build end" not in rig.stamps()

    rig.wait_until_asleep()

    assert rig.stamps() == ["build start", "build end", "check start", "check end"]
    assert said(client.received).endswith("All checked.")
    assert "_claude/sdkMessage" not in {message.get("method") for message in client.received}


def test_codex_finishes_a_command_that_outlives_its_turn(rig, version):
    rig.start(codex, version)
    rig.turn("Build it.", codex_command(f"./job build {LONG}", wait_ms=500), "Started.")
    assert "build end" not in rig.stamps()

    rig.wait_until_asleep()

    assert rig.stamps() == ["build start", "build end"]


def test_claude_stays_awake_for_a_recurring_timer_until_it_is_deleted(rig, version):
    rig.start(claude, version)
    minute = (datetime.datetime.now().minute + 30) % 60  # Hourly, and never during this test.
    timer = {"cron": f"{minute} * * * *", "prompt": "Check the build.", "recurring": True}
    rig.turn("Check every hour.", Call("CronCreate", timer), "Scheduled.")
    timer_id = re.search(r"recurring job (\w+)", rig.model.requests["Check every hour."].conversation)[1]

    deadline = time.monotonic() + LONG
    while time.monotonic() < deadline:
        assert rig.state() != "asleep"
        time.sleep(1)

    rig.turn("Stop checking.", Call("CronDelete", {"id": timer_id}), "Deleted.")
    assert f"Cancelled job {timer_id}" in rig.model.requests["Stop checking."].conversation
    rig.wait_until_asleep()
